"""The training/validation split of the scenarios, and data augmentation by random injection scaling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tieline_sim.model.grid import Grid
from tieline_sim.model.scenario import Scenario
from tieline_trainer.config.settings import Settings
from tieline_wire.common.errors import UserError

_MIN_SCENARIOS_FOR_SCENARIO_SPLIT = 10
_MAX_VALIDATION_SCENARIOS = 40
_VALIDATION_ROW_FRACTION = 0.15
_MIN_ROWS = 14


def _slice_scenario(scenario: Scenario, start: int, stop: int) -> Scenario:
    maintenance = scenario.maintenance - [0, start, start]
    start_time = scenario.start + start * scenario.interval
    return replace(scenario, rows=scenario.rows[start:stop], start=start_time, maintenance=maintenance)


def split_validation_scenarios(scenarios: Sequence[Scenario]) -> tuple[list[Scenario], list[Scenario]]:
    """Disjoint (training, validation) scenarios.

    With ten or more `scenarios`, a tenth of them are held out whole. With fewer, the last rows of each are held out.
    """
    if len(scenarios) >= _MIN_SCENARIOS_FOR_SCENARIO_SPLIT:
        validation_count = min(len(scenarios) // 10, _MAX_VALIDATION_SCENARIOS)
        validation_indices = {(2 * i + 1) * len(scenarios) // (2 * validation_count) for i in range(validation_count)}
        training = [scenario for index, scenario in enumerate(scenarios) if index not in validation_indices]
        return training, [scenarios[index] for index in sorted(validation_indices)]
    training, validation = [], []
    for scenario in scenarios:
        row_count = len(scenario.rows)
        if row_count < _MIN_ROWS:
            raise UserError(f"scenario {scenario.name} has {row_count} rows, and training needs at least {_MIN_ROWS}")
        split_row = row_count - int(row_count * _VALIDATION_ROW_FRACTION)
        training.append(_slice_scenario(scenario, 0, split_row))
        validation.append(_slice_scenario(scenario, split_row, row_count))
    return training, validation


def sample_injection_scale(grid: Grid, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    """A log-normal factor for each column of a row: a common load level times a factor per element; 1 for `gen_v`."""
    log_level = settings.load_spread * rng.standard_normal()
    factors = np.exp(log_level + settings.element_spread * rng.standard_normal(grid.loads + grid.gens))
    return np.concatenate([factors[: grid.loads], factors, np.ones(grid.gens)])
