"""The rules and the power flow in one compiled loop, which returns to Python only when a decision is needed."""

from typing import NamedTuple

import numpy as np

from tieline_sim.kernels.compile import inline_kernel, kernel
from tieline_sim.kernels.lanes import LANES
from tieline_sim.kernels.network import Network, SolverWorkspace
from tieline_sim.kernels.newton import TOLERANCE, load_warm_start, save_warm_start, solve_power_flow
from tieline_sim.kernels.observe import measure_voltages, read_rows, read_voltage
from tieline_sim.kernels.rules import apply_line_events, apply_switching, begin_step, end_step, trip_lines
from tieline_sim.kernels.state import BLACKOUT, RUNNING, EpisodeSchedule, Layout, State
from tieline_sim.kernels.topology import build_admittance_matrix, set_topology
from tieline_sim.model.case import Rules


class StopCondition(NamedTuple):
    """An episode advances until its peak loading reaches `threshold`, or for at most `steps`.

    While a substation is split, it also stops every `review` steps (0: never).
    """

    threshold: float
    review: int
    steps: int


@inline_kernel
def _copy_lane(workspace: SolverWorkspace, lane: int, state: State, episode: int) -> None:
    for line in range(state.loading.shape[1]):
        state.loading[episode, line] = workspace.loading[line, lane]
        state.power[episode, line] = workspace.power[line, lane]


@inline_kernel
def _advance_episode(
    rules: Rules,
    layout: Layout,
    network: Network,
    workspace: SolverWorkspace,
    schedule: EpisodeSchedule,
    state: State,
    episode: int,
    stop: StopCondition,
) -> None:
    """The lanes hold eight successive rows. They are solved ahead, and discarded if the topology changes."""
    status = state.episode_status[episode]
    overloaded, loading, voltage = state.overloaded[episode], state.loading[episode], state.voltage[episode]
    last_step, has_matrix, lane, connected_lanes, solved = status.step + stop.steps, False, 0, 0, 0
    while True:
        if begin_step(status):
            if has_matrix:
                _copy_lane(workspace, lane, state, episode)  # the opponent ranks its targets by loading
            apply_line_events(rules, schedule, state, episode)
            has_matrix = False
        lane += 1
        while True:
            if not has_matrix:
                set_topology(workspace, state.busbar[episode], state.closed[episode])
                connected_lanes = build_admittance_matrix(network, workspace)
                load_warm_start(workspace, voltage)
            if not has_matrix or lane == LANES:
                read_rows(layout, schedule, status, workspace.row)
                solved = solve_power_flow(network, workspace, connected_lanes, has_matrix, TOLERANCE)
                has_matrix, lane = True, 0
                if solved & 1:
                    save_warm_start(workspace, voltage)
                measure_voltages(network, workspace, schedule.voltage_band[status.schedule])
            if not solved >> lane & 1:
                status.status = BLACKOUT
                return
            if workspace.peak[lane] <= 1:
                break
            _copy_lane(workspace, lane, state, episode)
            if not trip_lines(rules, state, episode):
                break
            has_matrix = False
        end_step(
            status,
            overloaded,
            loading,
            workspace.peak[lane],
            workspace.min_voltage[lane],
            workspace.voltage_violation[lane],
        )
        is_review_step = stop.review > 0 and status.split > 0 and status.step % stop.review == 0
        if (
            np.float32(status.peak) >= stop.threshold
            or is_review_step
            or status.step >= last_step
            or status.status != RUNNING
        ):
            _copy_lane(workspace, lane, state, episode)
            for busbar in range(state.voltage_magnitude.shape[1]):
                state.voltage_magnitude[episode, busbar] = read_voltage(
                    network, workspace, lane, busbar >> 1, busbar & 1
                )
            return


@kernel
def advance_episodes(
    rules: Rules,
    layout: Layout,
    network: Network,
    workspace: SolverWorkspace,
    schedule: EpisodeSchedule,
    state: State,
    episodes: np.ndarray,
    switchings: np.ndarray,
    stop: StopCondition,
) -> None:
    """Apply each running episode's switchings, and advance it by at least one step."""
    for i in range(len(episodes)):
        episode = episodes[i]
        if state.episode_status[episode].status == RUNNING:
            for k in range(switchings.shape[1]):
                apply_switching(rules, layout, state, episode, switchings[i, k, 0], switchings[i, k, 1])
            _advance_episode(rules, layout, network, workspace, schedule, state, episode, stop)
