"""One episode, step by step, on any engine."""

from collections.abc import Iterable

import numpy as np

from tieline_sim.kernels.rules import apply_line_events, apply_switching, begin_step, end_step, trip_lines
from tieline_sim.kernels.state import BLACKOUT, RUNNING
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.model.voltage import compute_violations, find_min_voltage
from tieline_sim.powerflow.engine import PowerFlowEngine
from tieline_sim.simulation.episode_batch import EpisodeBatch, ScenarioBuffer
from tieline_sim.simulation.metrics import EpisodeResult
from tieline_sim.simulation.outages import create_opponent_rng

_ENV_INDICES = np.zeros(1, np.int64)


class Simulation:
    """Call `reset` before `step`. With an `opponent_seed`, lines are also attacked and maintained at random."""

    def __init__(self, case: Case, engine: PowerFlowEngine, opponent_seed: int | None = None) -> None:
        self.case, self.engine, self.opponent_seed = case, engine, opponent_seed

    def reset(self, scenario: Scenario) -> None:
        self._batch = EpisodeBatch(self.case, ScenarioBuffer([scenario]), 1)
        self._batch.reset_episode(0, 0, create_opponent_rng(self.opponent_seed, scenario))
        self._state, self._status = self._batch.state, self._batch.episode_status[0]
        self.step(())

    def step(self, switchings: Iterable[tuple[int, int]]) -> None:
        """Apply (substation, pattern) pairs, and advance by one row."""
        if self.done:
            raise RuntimeError("the episode is over: call reset")
        rules, state, status, batch = self.case.rules, self._state, self._status, self._batch
        pairs = np.array(list(switchings), np.int64).reshape(1, -1, 2)
        batch.action_space.check_actions(pairs)
        for substation, pattern in pairs[0]:
            apply_switching(rules, batch.layout, state, 0, substation, pattern)
        if begin_step(status):
            apply_line_events(rules, batch.schedule, state, 0)
        row = batch.scenario_buffer.rows[self.step_index]
        while (flows := self.engine.solve(row, self.busbar, self.closed)) is not None:
            state.loading[0], state.power[0], state.voltage_magnitude[0] = flows
            if not trip_lines(rules, state, 0):
                voltages = find_min_voltage(flows.voltage), compute_violations(flows.voltage, self.voltage_band).max()
                end_step(status, state.overloaded[0], state.loading[0], flows.loading.max(), *voltages)
                return
        status["status"] = BLACKOUT

    def observe(self) -> np.ndarray:
        return self._batch.observe(_ENV_INDICES)[0]

    def get_result(self) -> EpisodeResult:
        return self._batch.get_result(0)

    @property
    def step_index(self) -> int:
        return int(self._status["step"])

    @property
    def done(self) -> bool:
        return bool(self._status["status"] != RUNNING)

    @property
    def blackout(self) -> bool:
        return bool(self._status["status"] == BLACKOUT)

    @property
    def loading(self) -> np.ndarray:
        return self._state.loading[0].copy()

    @property
    def voltage(self) -> np.ndarray:
        """As in `GridState.voltage`."""
        return self._state.voltage_magnitude[0].copy()

    @property
    def voltage_band(self) -> np.ndarray:
        return self._batch.schedule.voltage_band[0]

    @property
    def busbar(self) -> np.ndarray:
        return self._state.busbar[0].copy()

    @property
    def closed(self) -> np.ndarray:
        return self._state.closed[0].astype(bool)

    @property
    def trips(self) -> int:
        return int(self._status["trips"])

    @property
    def interventions(self) -> int:
        return int(self._status["interventions"])
