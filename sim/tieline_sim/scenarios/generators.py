"""Generating scenarios, by resampling existing ones or from a network's set points, and splitting them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise

import numpy as np

from tieline_sim.model.case import Case
from tieline_sim.model.grid import Grid
from tieline_sim.model.scenario import DEFAULT_INTERVAL, DEFAULT_START, Scenario
from tieline_wire.common.errors import UserError

DAY = timedelta(days=1)
_SAME_SCENARIO_PROBABILITY = 0.7  # that a day is drawn from the base scenario, which sets the season
_BLEND_HOURS = 2
# Standard deviations of the slowly varying scale factors.
_TOTAL_LOAD_STD = 0.02
_LOAD_STD = 0.03
_GEN_STD = 0.04


def _sample_noise(rng: np.random.Generator, hours: np.ndarray, period: float, count: int) -> np.ndarray:
    """Return (len(hours), count) of standard normal noise with a correlation time of about `period` hours."""
    position = hours / period + rng.random()
    knot, phase = position.astype(int), (position % 1)[:, None] * np.pi / 2
    knots = rng.standard_normal((knot[-1] + 2, count), np.float32)
    return knots[knot] * np.cos(phase, dtype=np.float32) + knots[knot + 1] * np.sin(phase, dtype=np.float32)


def _round_power(grid: Grid, rows: np.ndarray) -> np.ndarray:
    """Round power in place to five digits of each column's maximum, which keeps written files small."""
    power = rows[:, : grid.row_slices["gen_v"].start]
    resolution = 10.0 ** (np.floor(np.log10(np.maximum(np.abs(power).max(axis=0), 1e-9), dtype=float)) - 4)
    power[:] = np.round(power / resolution) * resolution
    return rows


def generate_from_set_points(case: Case, days: int, rng: np.random.Generator, name: str) -> Scenario:
    """Generate load with morning and evening peaks near the set points, and generation that follows it."""
    grid = case.grid
    start = DEFAULT_START + DAY * int(rng.integers(365))
    hours = np.arange(days * (DAY // DEFAULT_INTERVAL) + 1) * (DEFAULT_INTERVAL / timedelta(hours=1))
    load_p, load_q, gen_p, gen_v = (grid.default_row[columns] for columns in grid.row_slices.values())

    def compute_peak(centre: float | np.ndarray, width: float) -> np.ndarray:
        return np.exp((np.cos((hours[:, None] - centre) * np.pi / 12) - 1) * (12 / np.pi / width) ** 2)

    peak_delay, residential_fraction = rng.normal(0, 0.5, grid.loads), rng.uniform(0.3, 0.7, grid.loads)
    daily = (
        0.62
        + 0.55 * (1 - residential_fraction) * compute_peak(10.5 + peak_delay, 3)
        + 0.7 * residential_fraction * compute_peak(18.5 + peak_delay, 2.5)
    )
    weekend = np.interp((start.weekday() + hours / 24) % 7, [0, 0.25, 5, 5.25, 7], [0.9, 1, 1, 0.9, 0.9])
    season = 0.96 + 0.04 * np.cos(2 * np.pi * start.timetuple().tm_yday / 365)
    weather = 0.03 * _sample_noise(rng, hours, 36, 1) + 0.04 * _sample_noise(rng, hours, 8, grid.loads)
    demand = daily * season * weekend[:, None] * (1 + weather + 0.005 * _sample_noise(rng, hours, 0.25, grid.loads))
    demand[:, np.array(case.load_tables, str) == "storage"] = 1

    # Static generators follow a wind profile. The others supply the residual load in slowly varying proportions.
    wind = 1 / (1 + np.exp(-1.2 * _sample_noise(rng, hours, 18, 1) - 0.6 * _sample_noise(rng, hours, 6, grid.gens)))
    output = gen_p * np.where(grid.gen_regulates, np.exp(0.08 * _sample_noise(rng, hours, 12, grid.gens)), wind)
    is_dispatchable = grid.gen_regulates & (gen_p > 0)
    losses = gen_p.sum() - load_p.sum()
    required_generation = (
        (demand @ load_p) + losses * demand.mean(axis=1) ** 2 if grid.loads else np.full(len(hours), losses)
    )
    if is_dispatchable.any():
        scale = (required_generation - output[:, ~is_dispatchable].sum(axis=1)) / output[:, is_dispatchable].sum(axis=1)
        output[:, is_dispatchable] *= np.clip(scale, 0, 1.5)[:, None]
    rows = np.hstack([demand * load_p, demand * load_q, output, np.tile(gen_v, (len(hours), 1))], dtype=np.float32)
    return Scenario(name, _round_power(grid, rows), start, DEFAULT_INTERVAL)


class Resampler:
    """Block bootstrap of whole days, which preserves daily profiles and correlations, with added noise."""

    def __init__(self, case: Case, scenarios: Sequence[Scenario]):
        self.grid, self.scenarios = case.grid, scenarios
        first = scenarios[0]
        self.interval = first.interval
        if other := next((scenario for scenario in scenarios if scenario.interval != self.interval), None):
            raise UserError(f"{first.name} has an interval of {self.interval}, and {other.name} of {other.interval}")
        if DAY % self.interval:
            raise UserError(f"{first.name}: a day is not a whole number of its intervals of {self.interval}")
        self.day_rows = DAY // self.interval
        # Each day is (scenario index, first row, is weekend). All start at the first scenario's time of day.
        self.days = np.array(
            [
                (index, row, self._is_weekend(scenario.start + row * self.interval))
                for index, scenario in enumerate(scenarios)
                for row in range(
                    (first.start - scenario.start) % DAY // self.interval,
                    len(scenario.rows) - self.day_rows + 1,
                    self.day_rows,
                )
            ]
        )
        if not len(self.days):
            raise UserError(f"no scenario covers a whole day of {self.day_rows} rows")
        self.minimum = np.min([scenario.rows.min(axis=0) for scenario in scenarios], axis=0)
        self.maximum = np.max([scenario.rows.max(axis=0) for scenario in scenarios], axis=0)

    @staticmethod
    def _is_weekend(start: datetime) -> bool:
        return (start + DAY / 2).weekday() >= 5

    def generate_scenario(self, days: int, rng: np.random.Generator, name: str) -> Scenario:
        base_index, first_row, _ = rng.choice(self.days)
        start = self.scenarios[base_index].start + int(first_row) * self.interval
        segments, outages = [], []
        for day in range(days + 1):
            candidates = self.days
            for column, target in (
                (2, self._is_weekend(start + day * DAY)),
                (0, base_index if rng.random() < _SAME_SCENARIO_PROBABILITY else -1),
            ):
                if (candidates[:, column] == target).any():
                    candidates = candidates[candidates[:, column] == target]
            index, row, _ = rng.choice(candidates)
            segments.append(self.scenarios[index].rows[row : row + self.day_rows])
            for line, *span in self.scenarios[index].maintenance:
                first, end = np.clip(np.array(span) - row, 0, self.day_rows) + day * self.day_rows
                if first < end and day < days:
                    outages.append((line, first, end))
        rows = self._perturb_rows(self._concatenate_days(segments)[: days * self.day_rows + 1], rng)
        maintenance = np.array(outages, np.int64).reshape(-1, 3)
        return Scenario(
            name, rows, start, self.interval, maintenance, self.scenarios[base_index].maintenance_probabilities
        )

    def _concatenate_days(self, segments: list[np.ndarray]) -> np.ndarray:
        """Concatenate the days, blending the step at each boundary into the following `_BLEND_HOURS`."""
        rows = np.concatenate(segments)
        width = min(timedelta(hours=_BLEND_HOURS) // self.interval, self.day_rows)
        weights = np.linspace(1, 0, width + 2, dtype=np.float32)[1:-1, None]
        for boundary in range(self.day_rows, len(rows), self.day_rows):
            rows[boundary : boundary + width] += (rows[boundary - 1] - rows[boundary]) * weights
        return np.clip(rows, self.minimum, self.maximum)

    def _perturb_rows(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        grid = self.grid
        hours = np.arange(len(rows)) * (self.interval / timedelta(hours=1))
        load_p, load_q, gen_p, _ = (rows[:, columns] for columns in grid.row_slices.values())
        total_factor = 1 + _TOTAL_LOAD_STD * _sample_noise(rng, hours, 48, 1)
        demand = total_factor * (1 + _LOAD_STD * _sample_noise(rng, hours, 12, grid.loads))
        minimum, maximum = (bound[grid.row_slices["gen_p"]] for bound in (self.minimum, self.maximum))
        # Generators cover the change in load within their observed ranges, so the slack power does not grow.
        target = gen_p.sum(axis=1) + (load_p * (demand - 1)).sum(axis=1)
        output = gen_p * (1 + _GEN_STD * _sample_noise(rng, hours, 12, grid.gens))
        for _ in range(3):
            magnitude = np.abs(output)
            output += magnitude * ((target - output.sum(axis=1)) / np.maximum(magnitude.sum(axis=1), 1e-9))[:, None]
            output = np.clip(output, minimum, maximum)
        load_p *= demand
        load_q *= demand
        gen_p[:] = output
        return _round_power(grid, rows)


def generate_scenarios(
    case: Case, source_scenarios: Sequence[Scenario], count: int, days: int, seed: int | None
) -> Iterator[Scenario]:
    """Scenario i depends only on `seed` and i. `seed=None` gives the default set of a case without time series."""
    generate_scenario = (
        Resampler(case, source_scenarios).generate_scenario
        if source_scenarios
        else partial(generate_from_set_points, case)
    )
    for index in range(count):
        rng = np.random.default_rng([index, 0 if seed is None else seed + 1])
        yield generate_scenario(days, rng, f"generated-{'' if seed is None else f'{seed}-'}{index:04}")


def split_scenario(scenario: Scenario, days: int) -> list[Scenario]:
    """Split into disjoint segments of `days` days. The remainder is appended to the last segment."""
    length = max(days * DAY // scenario.interval, 2)
    edges = [*range(0, max(len(scenario.rows) // length, 1) * length, length), len(scenario.rows)]
    if len(edges) == 2:
        return [scenario]
    segments = []
    for index, (first, end) in enumerate(pairwise(edges)):
        outages = scenario.maintenance.copy()
        outages[:, 1:] = np.clip(outages[:, 1:], first, end) - first
        name, start = f"{scenario.name}-{index:03}", scenario.start + first * scenario.interval
        maintenance = outages[outages[:, 1] < outages[:, 2]]
        segments.append(
            replace(
                scenario, name=name, rows=scenario.rows[first:end], start=start, maintenance=maintenance, source=None
            )
        )
    return segments
