"""Vectors of pairs and matrices of 2×2 blocks in SIMD lanes, and the solution of a factorised system."""

import numpy as np

from tieline_sim.kernels.compile import inline_kernel
from tieline_sim.kernels.lanes import Lanes, load_lanes, store_lanes
from tieline_sim.kernels.network import SolverWorkspace
from tieline_sim.kernels.topology import count_nodes

Pair = tuple[Lanes, Lanes]
Block = tuple[Lanes, Lanes, Lanes, Lanes]


@inline_kernel
def load_pair(array: np.ndarray, index: int) -> Pair:
    return load_lanes(array, 2 * index), load_lanes(array, 2 * index + 1)


@inline_kernel
def store_pair(array: np.ndarray, index: int, first: Lanes, second: Lanes) -> None:
    store_lanes(array, 2 * index, first)
    store_lanes(array, 2 * index + 1, second)


@inline_kernel
def load_block(array: np.ndarray, slot: int) -> Block:
    return (
        load_lanes(array, 4 * slot),
        load_lanes(array, 4 * slot + 1),
        load_lanes(array, 4 * slot + 2),
        load_lanes(array, 4 * slot + 3),
    )


@inline_kernel
def store_block(array: np.ndarray, slot: int, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> None:
    store_lanes(array, 4 * slot, a)
    store_lanes(array, 4 * slot + 1, b)
    store_lanes(array, 4 * slot + 2, c)
    store_lanes(array, 4 * slot + 3, d)


@inline_kernel
def _substitute_row(
    workspace: SolverWorkspace, vector: np.ndarray, node: int, start: int | np.uint32, stop: int
) -> Pair:
    x, y = load_pair(vector, node)
    for slot in range(start, stop):
        a, b, c, d = load_block(workspace.factors, slot)
        u, v = load_pair(vector, workspace.slot_column[slot])
        x -= a * u + b * v
        y -= c * u + d * v
    return x, y


@inline_kernel
def substitute_forward(workspace: SolverWorkspace, vector: np.ndarray) -> None:
    """Replace `vector` with L⁻¹ `vector`."""
    for node in range(count_nodes(workspace)):
        x, y = _substitute_row(workspace, vector, node, workspace.slot_start[node], workspace.slot_diagonal[node])
        store_pair(vector, node, x, y)


@inline_kernel
def substitute_back(workspace: SolverWorkspace, vector: np.ndarray, node: int) -> Pair:
    """Solve for one node's entry of U⁻¹ `vector`, in place. Every later node must be solved already."""
    diagonal = workspace.slot_diagonal[node]
    x, y = _substitute_row(workspace, vector, node, np.uint32(diagonal + 1), workspace.slot_start[node + 1])
    a, b, c, d = load_block(workspace.factors, diagonal)
    x, y = a * x + b * y, c * x + d * y
    store_pair(vector, node, x, y)
    return x, y


@inline_kernel
def solve_factorised(workspace: SolverWorkspace, vector: np.ndarray) -> None:
    """Replace `vector` with J⁻¹ `vector`, on the LU factors in `workspace.factors`."""
    substitute_forward(workspace, vector)
    for node in range(count_nodes(workspace) - 1, -1, -1):
        substitute_back(workspace, vector, node)
