"""The states and schedules of a batch of episodes, shared by `VectorSimulator` and `Simulation`."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from tieline_sim.kernels.lanes import allocate_lanes
from tieline_sim.kernels.observe import write_observations
from tieline_sim.kernels.state import BLACKOUT, NEVER, EpisodeSchedule, build_layout, build_state
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.case import Case
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.model.scenario import Scenario
from tieline_sim.model.voltage import VoltageBands
from tieline_sim.powerflow.twin import Twin
from tieline_sim.simulation.metrics import EpisodeResult
from tieline_sim.simulation.outages import build_opponent_parameters, plan_outages, reset_opponent


def compute_scenario_band(case: Case, twin: Twin, scenario: Scenario) -> np.ndarray:
    """The voltage band of `case`, widened where the unswitched grid leaves it during `scenario`."""
    bands = VoltageBands(case.voltage_limits, case.grid.substations)
    return bands.compute_band(twin.compute_voltage_range(scenario.rows))


class ScenarioBuffer:
    """Scenarios with their rows concatenated in one array, as the kernels read them."""

    def __init__(self, scenarios: Sequence[Scenario]) -> None:
        self.first_row = np.cumsum([0, *(len(scenario.rows) for scenario in scenarios)])
        self.rows = np.concatenate([scenario.rows for scenario in scenarios], dtype=np.float32)
        # Views into `rows`, so that the caller can free the original arrays.
        views = np.split(self.rows, self.first_row[1:-1])
        self.scenarios = [replace(scenario, rows=rows) for scenario, rows in zip(scenarios, views, strict=True)]
        self._voltage_bands: dict[tuple[Case, int], np.ndarray] = {}

    def get_voltage_band(self, scenario_index: int, case: Case, twin: Twin) -> np.ndarray:
        """A scenario's voltage band, computed on first use."""
        if (key := (case, scenario_index)) not in self._voltage_bands:
            self._voltage_bands[key] = compute_scenario_band(case, twin, self.scenarios[scenario_index])
        return self._voltage_bands[key]


class EpisodeBatch:
    """`env_count` environments, each running one episode on a scenario of `scenario_buffer`."""

    def __init__(self, case: Case, scenario_buffer: ScenarioBuffer, env_count: int) -> None:
        grid = case.grid
        self.case, self.scenario_buffer, self.env_count = case, scenario_buffer, env_count
        self.layout, self.state = build_layout(grid), build_state(grid, env_count)
        self.episode_status = self.state.episode_status
        self.twin = Twin(grid)
        self.schedule = EpisodeSchedule(
            rows=scenario_buffer.rows,
            scale=np.ones((env_count, scenario_buffer.rows.shape[1])),
            outages=np.full((env_count, 1, 3), NEVER),
            voltage_band=np.zeros((env_count, 2, grid.substations)),
            opponent=build_opponent_parameters(case.opponent),
        )
        self.scenario = np.zeros(env_count, np.int64)
        self._scratch = allocate_lanes(scenario_buffer.rows.shape[1])
        self.observation_spec, self.action_space = ObservationSpec(grid), ActionSpace(grid)
        self._offsets = self.observation_spec.get_offsets()

    def reset_episode(
        self, env_index: int, scenario_index: int, rng: np.random.Generator | None, start: int = 0, steps: int = NEVER
    ) -> None:
        """Reset an environment to the step before row `start` of a scenario. An `rng` enables the opponent."""
        scenario, state = self.scenario_buffer.scenarios[scenario_index], self.state
        for array in state:
            array[env_index] = 0
        state.closed[env_index] = 1
        status, start_time = self.episode_status[env_index], scenario.start + start * scenario.interval
        status["schedule"], status["step"], status["min_voltage"] = env_index, -1, np.inf
        status["first_row"] = self.scenario_buffer.first_row[scenario_index] + start
        status["horizon"] = min(scenario.horizon - start, steps)
        status["first_hour"] = start_time.hour + start_time.minute / 60
        status["hours_per_step"] = scenario.interval / timedelta(hours=1)
        self.scenario[env_index] = scenario_index
        self.schedule.voltage_band[env_index] = self.scenario_buffer.get_voltage_band(
            scenario_index, self.case, self.twin
        )
        outages = plan_outages(self.case, scenario, start, rng)
        reset_opponent(self.case.opponent, status, rng)
        self.reserve_outages(len(outages) + 1)
        self.schedule.outages[env_index] = NEVER
        self.schedule.outages[env_index, : len(outages)] = outages

    def reserve_outages(self, outage_count: int) -> None:
        if (missing_count := outage_count - self.schedule.outages.shape[1]) > 0:
            padded = np.pad(self.schedule.outages, ((0, 0), (0, missing_count), (0, 0)), constant_values=NEVER)
            self.schedule = self.schedule._replace(outages=padded)

    def observe(self, env_indices: np.ndarray) -> np.ndarray:
        """The global observation of each environment in `env_indices`."""
        observations = np.empty((len(env_indices), self.observation_spec.size), np.float32)
        write_observations(
            self.layout,
            self._offsets,
            self.schedule,
            self.state,
            self.check_indices(env_indices),
            self._scratch,
            observations,
        )
        return observations

    def check_indices(self, env_indices: np.ndarray) -> np.ndarray:
        """`env_indices` in the kernels' dtype. Raises IndexError for an index that is out of range."""
        return np.arange(self.env_count)[env_indices]

    def get_result(self, env_index: int) -> EpisodeResult:
        status = self.episode_status[env_index]
        scenario = self.scenario_buffer.scenarios[self.scenario[env_index]]
        return EpisodeResult(
            name=scenario.name,
            steps=int(status["step"]),
            horizon=int(status["horizon"]),
            blackout=bool(status["status"] == BLACKOUT),
            overloaded_steps=int(status["overloaded_steps"]),
            excess=float(status["excess"]),
            peak_loading=float(status["highest"]),
            interventions=int(status["interventions"]),
            days=float(status["step"] * status["hours_per_step"] / 24),
            voltage_violation_steps=int(status["voltage_violation_steps"]),
            min_voltage_pu=float(status["min_voltage"]) if np.isfinite(status["min_voltage"]) else None,
        )
