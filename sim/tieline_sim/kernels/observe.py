"""Kernels that read an episode's injections and write its observation."""

import numpy as np

from tieline_sim.kernels.compile import inline_kernel, kernel
from tieline_sim.kernels.lanes import LANES, broadcast, compare_greater, load_lanes, maximum, select, sqrt, store_lanes
from tieline_sim.kernels.network import Network, SolverWorkspace
from tieline_sim.kernels.state import EpisodeSchedule, Layout, State, count_remaining_steps
from tieline_sim.kernels.topology import REACHED
from tieline_sim.model.observations import GridState
from tieline_sim.model.voltage import VOLTAGE_TOLERANCE


@inline_kernel
def read_rows(layout: Layout, schedule: EpisodeSchedule, status: np.record, out: np.ndarray) -> None:
    """Fill the lanes with an episode's current row and the seven that follow, scaled.

    The active power imbalance that scaling causes is distributed over the generators, in proportion to gen_p.
    """
    scale, first_gen = schedule.scale[status.schedule], 2 * layout.loads
    for lane in range(LANES):
        row = schedule.rows[status.first_row + min(status.step + lane, status.horizon)]
        for column in range(len(row)):
            out[column, lane] = row[column]
    imbalance, generation = broadcast(0.0), broadcast(0.0)
    for column in range(first_gen + layout.gens):
        value = load_lanes(out, column)
        scaled = value * scale[column]
        store_lanes(out, column, scaled)
        if column < layout.loads:
            imbalance += scaled - value
        elif column >= first_gen:
            imbalance -= scaled - value
            generation += scaled
    gen_scale = select(
        compare_greater(generation, 0.0) & compare_greater(generation + imbalance, 0.0),
        1.0 + imbalance / generation,
        1.0,
    )
    for column in range(first_gen, first_gen + layout.gens):
        store_lanes(out, column, load_lanes(out, column) * gen_scale)


@kernel
def write_observations(
    layout: Layout,
    offsets: GridState,
    schedule: EpisodeSchedule,
    state: State,
    episodes: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each episode's global observation, with its blocks at `offsets`. `rows` is a scratch buffer."""
    for i in range(len(episodes)):
        episode, vector = episodes[i], out[i]
        status = state.episode_status[episode]
        for line in range(state.closed.shape[1]):
            vector[offsets.loading + line] = state.loading[episode, line]
            vector[offsets.power + line] = state.power[episode, line]
            vector[offsets.closed + line] = state.closed[episode, line]
            vector[offsets.overloaded + line] = state.overloaded[episode, line]
            vector[offsets.wait + line] = count_remaining_steps(status, state.line_free[episode, line])
        for element in range(state.busbar.shape[1]):
            vector[offsets.busbar + element] = state.busbar[episode, element]
        for index in range(state.substation_free.shape[1]):
            vector[offsets.cooldown + index] = count_remaining_steps(status, state.substation_free[episode, index])
        read_rows(layout, schedule, status, rows)
        for column in range(len(rows)):
            vector[offsets.load_p + column] = rows[column, 0]
        angle = (status.first_hour + status.step * status.hours_per_step) * (np.pi / 12)
        vector[offsets.clock], vector[offsets.clock + 1] = np.sin(angle), np.cos(angle)
        for busbar in range(state.voltage_magnitude.shape[1]):
            vector[offsets.voltage + busbar] = state.voltage_magnitude[episode, busbar]


@inline_kernel
def measure_voltages(network: Network, workspace: SolverWorkspace, band: np.ndarray) -> None:
    """Store each lane's lowest voltage, and its largest distance outside `band` (0 inside it)."""
    negated_min, violation = broadcast(-np.inf), broadcast(0.0)
    for substation in range(len(network.rank)):
        rank = np.int64(network.rank[substation])
        for node in range(workspace.first_node[rank], workspace.first_node[rank + 1]):
            e, f = load_lanes(workspace.voltage, 2 * node), load_lanes(workspace.voltage, 2 * node + 1)
            magnitude, lanes = sqrt(e * e + f * f), workspace.node_lanes[REACHED, node]
            distance = maximum(band[0, substation] - magnitude, magnitude - band[1, substation])
            violation = maximum(violation, select(lanes, distance, 0.0))
            negated_min = maximum(negated_min, select(lanes, 0.0 - magnitude, -np.inf))
    store_lanes(workspace.min_voltage, 0, 0.0 - negated_min)
    store_lanes(workspace.voltage_violation, 0, select(compare_greater(violation, VOLTAGE_TOLERANCE), violation, 0.0))


@inline_kernel
def read_voltage(network: Network, workspace: SolverWorkspace, lane: int, substation: int, busbar: int) -> float:
    """One lane's voltage magnitude, as in `GridState.voltage`."""
    rank = np.int64(network.rank[substation])
    first, last = np.int64(workspace.first_node[rank]), np.int64(workspace.first_node[rank + 1]) - 1
    node, other = (last, first) if busbar else (first, last)
    if not workspace.node_lanes[REACHED, node] >> lane & 1:
        node = other
    e, f = workspace.voltage[node, 0, lane], workspace.voltage[node, 1, lane]
    return np.sqrt(e * e + f * f) if workspace.node_lanes[REACHED, node] >> lane & 1 else 0.0
