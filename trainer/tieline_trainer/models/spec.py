"""The specification of the networks: each region's observation and action spaces, and observation normalisation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.case import Case
from tieline_sim.model.observations import ObservationSpec

_MAX_SAMPLED_ROWS = 20_000
_VOLTAGE_SCALE = 20.0


@dataclass(frozen=True, eq=False)
class RegionSpec:
    name: str
    substations: tuple[int, ...]
    observation_spec: ObservationSpec
    action_space: ActionSpace
    global_indices: np.ndarray  # each action's index in the global action space


@dataclass(frozen=True, eq=False)
class ModelSpec:
    case: Case
    single: bool  # one region for the whole grid, instead of the case's regions
    action_space: ActionSpace  # global
    centre: np.ndarray  # the normalisation offset of the global observation
    scale: np.ndarray  # the normalisation factor; 0 excludes a value from the features

    @cached_property
    def regions(self) -> list[RegionSpec]:
        grid, regions = self.case.grid, []
        for name, substations in (
            {"grid": tuple(range(grid.substations))} if self.single else self.case.regions
        ).items():
            action_indices = np.flatnonzero(np.isin(self.action_space.substation, [-1, *substations]))
            action_space = self.action_space.select_actions(action_indices)
            regions.append(
                RegionSpec(name, substations, ObservationSpec(grid, substations), action_space, action_indices)
            )
        return regions

    @cached_property
    def observation_spec(self) -> ObservationSpec:
        return ObservationSpec(self.case.grid)

    def decode_actions(self, actions: np.ndarray) -> np.ndarray:
        """Convert local action indices (..., regions) to (substation, pattern) pairs (..., regions, 2)."""
        action_indices = np.stack(
            [region.global_indices[actions[..., i]] for i, region in enumerate(self.regions)], axis=-1
        )
        return self.action_space.actions[action_indices]


def sample_rows(rows: np.ndarray) -> np.ndarray:
    """An evenly spaced subsample of `rows`, for estimating each injection's mean and standard deviation."""
    return rows[:: len(rows) // _MAX_SAMPLED_ROWS + 1].astype(float)


def build_model_spec(case: Case, single: bool, action_space: ActionSpace, rows: np.ndarray) -> ModelSpec:
    """Compute the fixed observation normalisation from the grid's ratings and the training `rows`."""
    grid, rules, spec = case.grid, case.rules, ObservationSpec(case.grid)
    slices, centre, scale = spec.slices, np.zeros(spec.size), np.zeros(spec.size)
    centre[slices["loading"]], scale[slices["loading"]] = 0.6, 3 * np.isfinite(grid.line_limit)
    scale[slices["power"]] = 2 / (grid.line_limit * grid.base_mva)
    centre[slices["closed"]], scale[slices["closed"]] = 1, 2
    scale[slices["overloaded"]] = 1
    scale[slices["wait"]] = 2 / max(rules.trip_wait, 1)
    for substation in np.unique(action_space.substation[1:]):
        scale[slices["busbar"]][grid.substation_elements[substation][1:]] = 2
        scale[slices["cooldown"]][substation] = 2 / rules.substation_cooldown if rules.substation_cooldown else 0
    sample = sample_rows(rows)
    for block in ("load_p", "gen_p"):
        values = sample[:, grid.row_slices[block]]
        std = values.std(axis=0) + 0.1 * np.abs(values).mean(axis=0)
        centre[slices[block]] = values.mean(axis=0)
        scale[slices[block]] = 1 / np.where(std > 0, std, np.inf)
    scale[slices["clock"]] = 1
    if case.voltage_limits.enforce:
        centre[slices["voltage"]] = np.repeat(np.abs(grid.start_voltage), 2)
        scale[slices["voltage"]][::2] = _VOLTAGE_SCALE
        scale[slices["voltage"]][2 * action_space.substation[1:] + 1] = _VOLTAGE_SCALE
    return ModelSpec(case, single, action_space, centre.astype(np.float32), scale.astype(np.float32))
