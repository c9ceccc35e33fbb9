"""The state of many episodes, one in each row of every array."""

from typing import NamedTuple

import numpy as np

from tieline_sim.kernels.compile import inline_kernel
from tieline_sim.model.action_types.busbar_switching import PATTERN_BITS
from tieline_sim.model.grid import Grid

RUNNING, COMPLETED, BLACKOUT = range(3)
NEVER = np.iinfo(np.int32).max


_INTEGER_FIELDS = (
    "schedule first_row step horizon status next_event next_outage split overloaded_lines "
    "overloaded_steps voltage_violation_steps interventions trips "
    "attacked_steps next_attack attack_cooldown_end attack_rng_state"
)
_FLOAT_FIELDS = "peak excess congestion_cost highest min_voltage first_hour hours_per_step"
STATUS_DTYPE = np.dtype(
    [(name, np.int64) for name in _INTEGER_FIELDS.split()] + [(name, np.float64) for name in _FLOAT_FIELDS.split()]
)


class State(NamedTuple):
    """Waits and cooldowns are stored as the step at which they end, so no step has to decrement them."""

    episode_status: np.ndarray  # STATUS_DTYPE records
    busbar: np.ndarray
    closed: np.ndarray
    overloaded: np.ndarray  # by line: consecutive overloaded steps
    line_free: np.ndarray  # the first step at which the line may be reclosed
    substation_free: np.ndarray  # the first step at which the substation may be switched
    loading: np.ndarray
    power: np.ndarray
    voltage_magnitude: np.ndarray  # as in `GridState.voltage`
    voltage: np.ndarray  # the twin's warm start


class OpponentParameters(NamedTuple):
    """The fields of `Opponent` that are applied while an episode runs."""

    lines: np.ndarray
    area_starts: np.ndarray  # each area's first index in `lines`, and then the length of `lines`
    loading_scales: np.ndarray  # empty if a target is chosen uniformly
    initial_budget: float
    budget_per_step: float
    duration: int
    cooldown: int
    period: int


class EpisodeSchedule(NamedTuple):
    """The exogenous inputs of episodes, which no action changes. A copied episode shares the original's schedule."""

    rows: np.ndarray  # every scenario's injections, concatenated
    scale: np.ndarray  # (schedules, width): a factor on each injection
    outages: np.ndarray  # (schedules, outages, 3): first step out, first step free, line; in order, ending in NEVER
    voltage_band: np.ndarray  # (schedules, 2, substations)
    opponent: OpponentParameters


class Layout(NamedTuple):
    substation_start: np.ndarray
    substation_element: np.ndarray
    loads: int
    gens: int


def build_layout(grid: Grid) -> Layout:
    sizes = [len(elements) for elements in grid.substation_elements]
    return Layout(np.cumsum([0, *sizes]), np.concatenate(grid.substation_elements), grid.loads, grid.gens)


def build_state(grid: Grid, count: int) -> State:
    return State(
        episode_status=np.zeros(count, STATUS_DTYPE),
        busbar=np.zeros((count, len(grid.element_substation)), np.uint8),
        closed=np.ones((count, grid.lines), np.uint8),
        overloaded=np.zeros((count, grid.lines), np.int32),
        line_free=np.zeros((count, grid.lines), np.int32),
        substation_free=np.zeros((count, grid.substations), np.int32),
        loading=np.zeros((count, grid.lines)),
        power=np.zeros((count, grid.lines)),
        voltage_magnitude=np.zeros((count, 2 * grid.substations)),
        voltage=np.zeros((count, 2 * grid.substations), complex),
    )


@inline_kernel
def count_remaining_steps(episode_status: np.record, first_free_step: int) -> int:
    """The cooldown that an observation shows. An action for the next step is legal when it is 0."""
    return max(first_free_step - episode_status.step - 1, 0)


@inline_kernel
def get_pattern_bit(pattern: int, local_index: int) -> int:
    """The busbar that `pattern` assigns to the substation's element at `local_index`."""
    return pattern >> min(local_index, PATTERN_BITS) & 1
