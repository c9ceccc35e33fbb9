"""An episode's outages: planned maintenance and, with the opponent, random maintenance and attacks."""

from datetime import datetime, time, timedelta

import numpy as np

from tieline_sim.kernels.state import OpponentParameters
from tieline_sim.model.case import Case
from tieline_sim.model.opponent import GeometricOpponent, Opponent, RandomLineOpponent, WeightedRandomOpponent
from tieline_sim.model.scenario import Scenario
from tieline_wire.common.errors import UserError


def draw_maintenance(scenario: Scenario, rng: np.random.Generator) -> np.ndarray:
    """Each working day, each listed line is maintained with the month's probability, up to the month's limit."""
    probabilities, outages = scenario.maintenance_probabilities, []
    if probabilities is not None:
        midnight = datetime.combine(scenario.start.date(), time())
        # Grid2Op dates its days from the step before row 0: a day early, for a scenario that starts at midnight.
        lag = scenario.start.date() - (scenario.start - scenario.interval).date()
        for day_index in range((scenario.start + scenario.horizon * scenario.interval - midnight).days + 1):
            day = midnight + timedelta(day_index)
            if (day - lag).weekday() in probabilities.weekdays:
                month = (day - lag).month - 1
                lines = np.array(probabilities.lines)[
                    rng.random(len(probabilities.lines)) < probabilities.daily_probability[month]
                ]
                hours = (probabilities.start_hour, probabilities.end_hour)
                rows = [(day + timedelta(hours=hour) - scenario.start) // scenario.interval for hour in hours]
                outages += [(line, *rows) for line in rng.permutation(lines)[: probabilities.daily_limit[month]]]
    return np.array(outages, np.int64).reshape(-1, 3)


def get_maintenance(scenario: Scenario, rng: np.random.Generator | None) -> np.ndarray:
    """The scenario's planned maintenance and, given the opponent's `rng`, its sampled maintenance."""
    planned = scenario.maintenance
    return planned if rng is None else np.concatenate([planned, draw_maintenance(scenario, rng)])


def draw_attacks(opponent: GeometricOpponent, horizon: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of (first step out, first step reclosable, target), area by area.

    A target is encoded as -1 - (its area's start + its loading rank in that area), and resolved at attack time.
    """
    attacks = []
    for area in opponent.areas:
        weights = opponent.preference ** np.linspace(0, 1, len(area))
        step, cooldown_end, attacked_steps = int(rng.geometric(1 / opponent.mean_wait)) + 1, opponent.cooldown, 0
        while step <= horizon:
            duration = opponent.min_duration + rng.geometric(1 / opponent.mean_extra_duration)
            wait_start = step + duration
            if duration <= opponent.max_duration:
                rank = rng.choice(len(area), p=weights / weights.sum())
                attacks.append((step, step + duration, -1 - area[rank]))
                # The kernel skips an attack that exceeds the budget, and a skipped attack adds no cooldown.
                if attacked_steps + duration <= opponent.initial_budget + opponent.budget_per_step * step:
                    attacked_steps += duration
                    wait_start = max(wait_start, cooldown_end)
                    cooldown_end = max(cooldown_end, step) + opponent.cooldown
            step = wait_start + rng.geometric(1 / opponent.mean_wait)
    return np.array(attacks, np.int64).reshape(-1, 3)


def build_opponent_parameters(opponent: Opponent | None) -> OpponentParameters:
    """`opponent` as the kernels read it."""
    opponent = opponent or RandomLineOpponent(lines=(), max_duration=0, cooldown=0, initial_budget=0, budget_per_step=0)
    area_starts = opponent.area_starts if isinstance(opponent, GeometricOpponent) else (0,)
    scales, period = (
        (opponent.loading_scales, opponent.period) if isinstance(opponent, WeightedRandomOpponent) else ((), 1)
    )
    return OpponentParameters(
        lines=np.array(opponent.lines, np.int64),
        area_starts=np.array([*area_starts, len(opponent.lines)], np.int64),
        loading_scales=np.array(scales, float),
        initial_budget=float(opponent.initial_budget),
        budget_per_step=float(opponent.budget_per_step),
        duration=int(opponent.max_duration),
        cooldown=int(opponent.cooldown),
        period=int(period),
    )


def reset_opponent(opponent: Opponent | None, status: np.record, rng: np.random.Generator | None) -> None:
    """Seed the opponents whose attack times depend on the grid's state, and are therefore sampled by the kernels."""
    if rng is not None and isinstance(opponent, RandomLineOpponent | WeightedRandomOpponent):
        wait = rng.integers(opponent.period) if isinstance(opponent, WeightedRandomOpponent) else 0
        status["next_attack"], status["attack_cooldown_end"] = 1 + wait, opponent.cooldown
        status["attack_rng_state"] = rng.integers(2**63)


def check_opponent(case: Case, scenario: Scenario) -> None:
    """Refuse to enable the opponent where its attacks would be omitted, or where it would add nothing."""
    if case.opponent is None and scenario.maintenance_probabilities is None:
        raise UserError(
            f"--opponent would add nothing: {case.name} has no opponent, and scenario {scenario.name} has no "
            "maintenance_meta.json. Describe one in the [opponent] section of a case file"
        )
    if case.opponent is not None and (reason := case.opponent.inactive_reason):
        raise UserError(f"--opponent cannot attack {case.name}: {reason}. See the [opponent] section of a case file")


def plan_outages(case: Case, scenario: Scenario, start: int, rng: np.random.Generator | None) -> np.ndarray:
    """Sorted rows of (first step out, first step reclosable, line), for an episode that begins at row `start`."""
    if rng is not None:
        check_opponent(case, scenario)
    maintenance = get_maintenance(scenario, rng)
    line, first_row, end_row = maintenance[maintenance[:, 2] > start].T
    # As in Grid2Op, a maintained line may be reclosed one step after its outage has ended.
    outages = np.stack([first_row - start, end_row + 1 - start, line], axis=1)
    if rng is not None and isinstance(case.opponent, GeometricOpponent):
        outages = np.concatenate([outages, draw_attacks(case.opponent, scenario.horizon - start, rng)])
    return outages[np.argsort(outages[:, 0], kind="stable")]


def create_opponent_rng(seed: int | None, scenario: Scenario) -> np.random.Generator | None:
    """Seeded by `seed` and the scenario's name only, so that every policy and engine gets the same outages."""
    return None if seed is None else np.random.default_rng([seed, *scenario.name.encode()])
