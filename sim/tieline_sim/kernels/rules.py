"""The rules of a step, for every engine.

The order is `apply_switching`, `begin_step`, `apply_line_events`, solve, `trip_lines` and solve again, `end_step`.
"""

import numpy as np

from tieline_sim.kernels.compile import inline_kernel, kernel
from tieline_sim.kernels.state import (
    COMPLETED,
    NEVER,
    EpisodeSchedule,
    Layout,
    OpponentParameters,
    State,
    count_remaining_steps,
    get_pattern_bit,
)
from tieline_sim.model.case import Rules

CONGESTION_THRESHOLD = 0.85  # the peak loading above which a step adds to `congestion_cost`
_LCG_MULTIPLIER, _LCG_INCREMENT = 6364136223846793005, 1442695040888963407  # Knuth's MMIX, modulo 2**64


@kernel
def apply_switching(rules: Rules, layout: Layout, state: State, episode: int, substation: int, pattern: int) -> None:
    """Set a substation's busbars to `pattern` for the next step, unless it is in cooldown."""
    status, busbar = state.episode_status[episode], state.busbar[episode]
    if substation < 0 or count_remaining_steps(status, state.substation_free[episode, substation]):
        return
    start, changed = layout.substation_start[substation], False
    for local_index in range(layout.substation_start[substation + 1] - start):
        element, target_busbar = layout.substation_element[start + local_index], get_pattern_bit(pattern, local_index)
        changed |= busbar[element] != target_busbar
        status.split += target_busbar - busbar[element]
        busbar[element] = target_busbar
    if changed:
        status.interventions += 1
        state.substation_free[episode, substation] = status.step + 2 + rules.substation_cooldown


@inline_kernel
def _compute_budget(opponent: OpponentParameters, status: np.record) -> float:
    return opponent.initial_budget + opponent.budget_per_step * status.step - status.attacked_steps


@inline_kernel
def _select_ranked_target(opponent: OpponentParameters, state: State, episode: int, index: int, duration: int) -> int:
    """The geometric opponent's target: `index` is its area's start plus its rank by loading in that area.

    -1 if `duration` exceeds the budget, or any target of the area is open.
    """
    status, loading = state.episode_status[episode], state.loading[episode]
    if _compute_budget(opponent, status) < duration:
        return -1
    area = 0
    while opponent.area_starts[area + 1] <= index:
        area += 1
    targets, selected = opponent.lines[opponent.area_starts[area] : opponent.area_starts[area + 1]], -1
    for line in targets:
        if not state.closed[episode, line]:
            return -1
        line_index = opponent.area_starts[area]
        for other in targets:
            line_index += loading[other] < loading[line] or (loading[other] == loading[line] and other < line)
        selected = line if line_index == index else selected
    status.attacked_steps += duration
    return selected


@inline_kernel
def _draw_uniform(status: np.record) -> float:
    """A number in [0, 1), from a linear congruential generator whose state is copied with the episode."""
    status.attack_rng_state = status.attack_rng_state * _LCG_MULTIPLIER + _LCG_INCREMENT
    return (status.attack_rng_state >> 11 & 2**53 - 1) / 2**53


@inline_kernel
def _draw_target(opponent: OpponentParameters, state: State, episode: int) -> int:
    """A closed target, by weighted reservoir sampling; -1 if there is none."""
    selected, total_weight = -1, 0.0
    for index in range(len(opponent.lines)):
        line = opponent.lines[index]
        if state.closed[episode, line]:
            weight = (
                state.loading[episode, line] / opponent.loading_scales[index] if len(opponent.loading_scales) else 1.0
            )
            total_weight += weight
            if _draw_uniform(state.episode_status[episode]) * total_weight < weight:
                selected = line
    return selected


@inline_kernel
def _apply_random_attack(opponent: OpponentParameters, state: State, episode: int) -> None:
    """The random-line or weighted-random attack that is due. It waits for enough budget and for a closed target."""
    status = state.episode_status[episode]
    shortfall = opponent.duration - _compute_budget(opponent, status)
    if shortfall > 0:
        wait = np.ceil(shortfall / opponent.budget_per_step) if opponent.budget_per_step > 0 else NEVER
        status.next_attack = status.step + int(min(wait, NEVER))
        return
    line = _draw_target(opponent, state, episode)
    if line < 0:
        status.next_attack = status.step + 1
        return
    first_free_step = status.step + opponent.duration
    state.closed[episode, line], state.line_free[episode, line] = (
        0,
        max(state.line_free[episode, line], first_free_step),
    )
    status.attacked_steps += opponent.duration
    status.next_attack = max(first_free_step, status.attack_cooldown_end)
    if status.next_attack > status.step + 1:  # Grid2Op draws a new wait only after a step without a decision
        status.next_attack += int(_draw_uniform(status) * opponent.period)
    status.attack_cooldown_end = max(status.attack_cooldown_end, status.step) + opponent.cooldown


@kernel
def apply_line_events(rules: Rules, schedule: EpisodeSchedule, state: State, episode: int) -> None:
    """Open the lines whose outage begins, and reclose those whose wait has ended."""
    status, closed, line_free = state.episode_status[episode], state.closed[episode], state.line_free[episode]
    if 0 < status.next_attack <= status.step:  # first, since Grid2Op's opponent sees the previous step's lines
        _apply_random_attack(schedule.opponent, state, episode)
    outages = schedule.outages[status.schedule]
    while outages[status.next_outage, 0] <= status.step:
        first_free_step, line = outages[status.next_outage, 1], outages[status.next_outage, 2]
        status.next_outage += 1
        if line < 0:  # an attack names its target by rank: -1 for the least loaded
            line = _select_ranked_target(schedule.opponent, state, episode, -1 - line, first_free_step - status.step)
        if line >= 0:
            closed[line], line_free[line] = 0, max(line_free[line], first_free_step)
    status.next_event = min(outages[status.next_outage, 0], status.next_attack if status.next_attack else NEVER)
    for line in range(len(closed) if rules.reclose else 0):
        if not closed[line] and line_free[line] <= status.step:
            closed[line], line_free[line] = 1, status.step + 1 + rules.line_cooldown
        elif not closed[line]:
            status.next_event = min(status.next_event, line_free[line])


@kernel
def begin_step(status: np.record) -> bool:
    """Advance one row. Returns whether `apply_line_events` must be called."""
    status.step += 1
    return status.step >= status.next_event


@kernel
def trip_lines(rules: Rules, state: State, episode: int) -> bool:
    """Open the lines whose protection acts on the loadings in `state`. Returns whether any did."""
    status, tripped = state.episode_status[episode], False
    for line in range(state.loading.shape[1]):
        loading = state.loading[episode, line]
        is_timed_out = loading > 1 and status.step > 0 and state.overloaded[episode, line] >= rules.overload_steps
        if is_timed_out or loading > rules.hard_limit:
            state.closed[episode, line] = 0
            state.line_free[episode, line] = status.step + 1 + rules.trip_wait
            status.next_event = min(status.next_event, status.step + 1 + rules.trip_wait if rules.reclose else NEVER)
            status.trips += 1
            tripped = True
    return tripped


@kernel
def end_step(
    status: np.record, overloaded: np.ndarray, loading: np.ndarray, peak: float, min_voltage: float, violation: float
) -> None:
    """Record a step that ended with every load served. `loading` is read only when `peak` exceeds 1."""
    status.peak, status.highest = peak, max(status.highest, peak)
    status.min_voltage = min(status.min_voltage, min_voltage)
    if status.step == 0:
        return
    status.voltage_violation_steps += violation > 0
    status.congestion_cost += max(peak - CONGESTION_THRESHOLD, 0.0)
    if peak >= 1:
        status.overloaded_steps += 1
        status.excess += peak - 1
    if peak > 1 or status.overloaded_lines:
        status.overloaded_lines = peak > 1
        for line in range(len(overloaded)):
            overloaded[line] = overloaded[line] + 1 if peak > 1 and loading[line] > 1 else 0
    if status.step >= status.horizon:
        status.status = COMPLETED
