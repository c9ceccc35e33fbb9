"""The solver's constant description of a grid, and its preallocated workspace."""

import heapq
from typing import NamedTuple

import numpy as np

from tieline_sim.kernels.lanes import allocate_lanes
from tieline_sim.model.grid import Grid

# Unsigned, so that Numba does not test each index for being negative.
INDEX = np.uint32


class Network(NamedTuple):
    """A substation's *rank* is its index in the elimination order. `pattern_*` is the LU sparsity pattern, as CSR."""

    rank: np.ndarray  # by substation
    pattern_start: np.ndarray
    pattern_column: np.ndarray
    pattern_diagonal: np.ndarray
    element_rank: np.ndarray
    line_entry: np.ndarray  # (lines, 2): the pattern's entries for origin-extremity and extremity-origin
    admittance: np.ndarray
    inverse_limit: np.ndarray
    squared_end_weight: np.ndarray  # (lines, 2); empty where only the origin is monitored
    is_power_rated: np.ndarray
    shunt: np.ndarray  # by rank
    start_voltage: np.ndarray  # both busbars of each rank, like every warm start
    gen_regulates: np.ndarray
    gen_q: np.ndarray
    gen_is_reference: np.ndarray
    slack_phasor: np.ndarray
    base_mva: float


class GeneratorControls(NamedTuple):
    """The constants, in per unit, and the buffers of distributed slack and generator limits."""

    distributes_slack: bool
    reference_element: int  # the generator whose node sets the angle, if the slack is distributed
    slack_weight: np.ndarray
    p_limits: np.ndarray  # (gens, 2)
    q_limits: np.ndarray  # (gens, 2); 0 for a generator that does not regulate
    # By node.
    node_weight: np.ndarray
    node_q_limits: np.ndarray
    slack_response: np.ndarray
    trial_step: np.ndarray
    limited_lanes: np.ndarray


class SolverWorkspace(NamedTuple):
    """Eight power flows. A *node* is a busbar that some lane uses; a *slot* is an entry of the nodes' LU pattern."""

    # Inputs: lane masks by element and by line, and a row of injections in each lane.
    on_second_busbar: np.ndarray
    closed: np.ndarray
    row: np.ndarray
    # Derived by `build_admittance_matrix`.
    first_node: np.ndarray  # by rank, followed by the node count
    element_node: np.ndarray  # the first busbar's; the second's follows it
    entry_offset: np.ndarray
    slot_start: np.ndarray
    slot_column: np.ndarray
    slot_diagonal: np.ndarray
    slot_linked: np.ndarray  # the lanes in which a line joins the two nodes
    node_lanes: np.ndarray  # (4, nodes): in use, reached from a slack, angle unknown, magnitude unknown
    admittance: np.ndarray  # (slots, 2): real and imaginary
    # Internal to `solve_power_flow`.
    voltage: np.ndarray
    specified_power: np.ndarray
    calculated_power: np.ndarray
    correction: np.ndarray
    factors: np.ndarray  # (slots, 4): 2×2 blocks
    column_slot: np.ndarray
    controls: GeneratorControls | None
    # Its outputs.
    loading: np.ndarray
    power: np.ndarray
    peak: np.ndarray
    # Outputs of `measure_voltages`.
    min_voltage: np.ndarray
    voltage_violation: np.ndarray


def _order_by_minimum_degree(grid: Grid) -> dict[int, set[int]]:
    """Map each substation, in minimum-degree elimination order, to its neighbours when it is eliminated."""
    neighbours: list[set[int]] = [set() for _ in range(grid.substations)]
    for origin, extremity in zip(grid.line_origin.tolist(), grid.line_extremity.tolist(), strict=True):
        if origin != extremity:
            neighbours[origin].add(extremity)
            neighbours[extremity].add(origin)
    queue = sorted((len(adjacent), substation) for substation, adjacent in enumerate(neighbours))
    eliminated: dict[int, set[int]] = {}
    while queue:
        degree, substation = heapq.heappop(queue)
        if substation in eliminated or degree != len(neighbours[substation]):
            continue
        eliminated[substation] = neighbours[substation]
        for other in neighbours[substation]:
            neighbours[other] = (neighbours[other] | neighbours[substation]) - {other, substation}
            heapq.heappush(queue, (len(neighbours[other]), other))
    return eliminated


def _get_or_default(value: np.ndarray | None, default: np.ndarray) -> np.ndarray:
    return default if value is None else value


def build_network(grid: Grid) -> Network:
    eliminated = _order_by_minimum_degree(grid)
    order, count = np.array(list(eliminated)), grid.substations
    rank = np.argsort(order)
    pairs = np.array(
        [(substation, other) for substation, adjacent in eliminated.items() for other in (substation, *adjacent)]
    )
    rows, columns = rank[pairs].T
    keys = np.union1d(rows * count + columns, columns * count + rows)
    origin, extremity = rank[grid.line_origin], rank[grid.line_extremity]
    line_keys = np.stack([origin * count + extremity, extremity * count + origin], axis=1)
    return Network(
        rank=rank.astype(INDEX),
        pattern_start=np.searchsorted(keys, np.arange(count + 1) * count).astype(INDEX),
        pattern_column=(keys % count).astype(INDEX),
        pattern_diagonal=np.searchsorted(keys, np.arange(count) * (count + 1)).astype(INDEX),
        element_rank=rank[grid.element_substation].astype(INDEX),
        line_entry=np.searchsorted(keys, line_keys).astype(INDEX),
        admittance=np.array(grid.line_admittance, complex, order="C"),
        inverse_limit=1 / grid.line_limit.astype(float),
        squared_end_weight=np.array(_get_or_default(grid.line_end_weight, np.zeros((0, 2))) ** 2, float, order="C"),
        is_power_rated=np.array(_get_or_default(grid.line_is_power_rated, np.zeros(grid.lines)), bool),
        shunt=grid.shunt[order].astype(complex),
        start_voltage=np.repeat(grid.start_voltage[order].astype(complex), 2),
        gen_regulates=np.array(grid.gen_regulates | grid.gen_is_slack),
        gen_q=grid.gen_q.astype(float),
        gen_is_reference=np.array(grid.gen_is_reference, bool),
        slack_phasor=np.exp(1j * grid.gen_angle.astype(float)),
        base_mva=float(grid.base_mva),
    )


def _build_controls(grid: Grid) -> GeneratorControls | None:
    if grid.gen_slack_weight is None and grid.gen_p_limits is None and grid.gen_q_limits is None:
        return None
    node_count, unlimited = 2 * grid.substations, np.tile([-np.inf, np.inf], (grid.gens, 1))
    q_limits = np.where(grid.gen_is_slack[:, None], unlimited, _get_or_default(grid.gen_q_limits, unlimited))
    return GeneratorControls(
        distributes_slack=grid.gen_slack_weight is not None,
        reference_element=2 * grid.lines + int(grid.gen_is_reference.argmax()),
        slack_weight=np.array(_get_or_default(grid.gen_slack_weight, np.zeros(grid.gens)), float),
        p_limits=np.ascontiguousarray(_get_or_default(grid.gen_p_limits, unlimited) / grid.base_mva),
        q_limits=np.ascontiguousarray(np.where(grid.gen_regulates[:, None], q_limits / grid.base_mva, 0.0)),
        node_weight=allocate_lanes(node_count),
        node_q_limits=allocate_lanes(node_count, 2),
        slack_response=allocate_lanes(node_count, 2),
        trial_step=allocate_lanes(node_count, 2),
        limited_lanes=np.zeros(node_count, np.uint8),
    )


def build_workspace(grid: Grid, network: Network) -> SolverWorkspace:
    node_count, slot_count = 2 * grid.substations, 4 * len(network.pattern_column)
    element_count = len(network.element_rank)
    return SolverWorkspace(
        on_second_busbar=np.zeros(element_count, np.uint8),
        closed=np.zeros(grid.lines, np.uint8),
        row=allocate_lanes(len(grid.default_row)),
        first_node=np.zeros(grid.substations + 1, INDEX),
        element_node=np.zeros(element_count, INDEX),
        entry_offset=np.zeros(len(network.pattern_column), INDEX),
        slot_start=np.zeros(node_count + 1, INDEX),
        slot_column=np.zeros(slot_count, INDEX),
        slot_diagonal=np.zeros(node_count, INDEX),
        slot_linked=np.zeros(slot_count, np.uint8),
        node_lanes=np.zeros((4, node_count), np.uint8),
        admittance=allocate_lanes(slot_count, 2),
        voltage=allocate_lanes(node_count, 2),
        specified_power=allocate_lanes(node_count, 2),
        calculated_power=allocate_lanes(node_count, 2),
        correction=allocate_lanes(node_count, 2),
        factors=allocate_lanes(slot_count, 4),
        column_slot=np.zeros(node_count, INDEX),
        controls=_build_controls(grid),
        loading=allocate_lanes(grid.lines),
        power=allocate_lanes(grid.lines),
        peak=allocate_lanes(),
        min_voltage=allocate_lanes(),
        voltage_violation=allocate_lanes(),
    )
