"""Batched power flows: many topologies on one row of injections, or one topology on many rows."""

import numpy as np

from tieline_sim.kernels.compile import inline_kernel, kernel
from tieline_sim.kernels.lanes import ALL_LANES, LANES, store_lanes
from tieline_sim.kernels.network import Network, SolverWorkspace
from tieline_sim.kernels.newton import load_warm_start, save_warm_start, solve_power_flow
from tieline_sim.kernels.observe import measure_voltages, read_voltage
from tieline_sim.kernels.state import Layout, get_pattern_bit
from tieline_sim.kernels.topology import build_admittance_matrix, set_topology


@inline_kernel
def _read_lane(workspace: SolverWorkspace, lane: int, solved: int, loading: np.ndarray) -> None:
    for line in range(len(loading)):
        loading[line] = workspace.loading[line, lane] if solved >> lane & 1 else np.inf


@kernel
def solve_time_series(
    network: Network,
    workspace: SolverWorkspace,
    rows: np.ndarray,
    busbar: np.ndarray,
    closed: np.ndarray,
    voltage: np.ndarray,
    tolerance: float,
    loading: np.ndarray,
    magnitude: np.ndarray,
) -> None:
    """Solve one topology on each of `rows`. `voltage` is the warm start, and is updated in place.

    `magnitude` (rows, 2 × substations) gets the voltages, unless it has no columns. They are 0 without a solution.
    """
    set_topology(workspace, busbar, closed)
    connected_lanes, solved = build_admittance_matrix(network, workspace), 0
    for first in range(0, len(rows), LANES):
        if solved != ALL_LANES:
            load_warm_start(workspace, voltage)
        for lane in range(LANES):
            row = rows[min(first + lane, len(rows) - 1)]
            for column in range(len(row)):
                workspace.row[column, lane] = row[column]
        solved = solve_power_flow(network, workspace, connected_lanes, solved == ALL_LANES, tolerance)
        if solved & 1:
            save_warm_start(workspace, voltage)
        for lane in range(min(LANES, len(rows) - first)):
            _read_lane(workspace, lane, solved, loading[first + lane])
            for column in range(magnitude.shape[1]):
                value = read_voltage(network, workspace, lane, column >> 1, column & 1)
                magnitude[first + lane, column] = value if solved >> lane & 1 else 0.0


@kernel
def solve_candidates(
    network: Network,
    workspace: SolverWorkspace,
    layout: Layout,
    row: np.ndarray,
    busbar: np.ndarray,
    closed: np.ndarray,
    voltage: np.ndarray,
    switchings: np.ndarray,
    lost_line: np.ndarray,
    tolerance: float,
    band: np.ndarray,
    loading: np.ndarray,
    violation: np.ndarray,
) -> None:
    """Solve each candidate: the topology after its `switchings`, without its `lost_line` (-1 for none).

    `violation` gets each candidate's largest distance outside the voltage `band`, unless that is empty.
    """
    for column in range(len(row)):
        store_lanes(workspace.row, column, row[column])
    for first in range(0, len(loading), LANES):
        lane_count = min(LANES, len(loading) - first)
        set_topology(workspace, busbar, closed)
        for lane in range(lane_count):
            if lost_line[first + lane] >= 0:
                workspace.closed[lost_line[first + lane]] &= ~(1 << lane)
            for k in range(switchings.shape[1]):
                substation, pattern = switchings[first + lane, k, 0], switchings[first + lane, k, 1]
                if substation >= 0:
                    start = layout.substation_start[substation]
                    for local_index in range(layout.substation_start[substation + 1] - start):
                        element = layout.substation_element[start + local_index]
                        other_lanes = workspace.on_second_busbar[element] & ~(1 << lane)
                        workspace.on_second_busbar[element] = (
                            other_lanes | get_pattern_bit(pattern, local_index) << lane
                        )
        connected_lanes = build_admittance_matrix(network, workspace) & (1 << lane_count) - 1
        load_warm_start(workspace, voltage)
        solved = solve_power_flow(network, workspace, connected_lanes, False, tolerance)
        if band.size:
            measure_voltages(network, workspace, band)
        for lane in range(lane_count):
            _read_lane(workspace, lane, solved, loading[first + lane])
            violation[first + lane] = workspace.voltage_violation[lane] if band.size and solved >> lane & 1 else 0.0
