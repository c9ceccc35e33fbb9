"""Predicts the next observation from an observation and switchings, with constant injections."""

from datetime import datetime, timedelta

import numpy as np

from tieline_sim.kernels.state import BLACKOUT
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_sim.simulation.vector_simulator import CLOSED_GATE, VectorSimulator

_CURRENT_STEP = 1  # not step 0, at which no line trips for being overloaded too long


class OneStepSimulator:
    """Simulates one step under the case's rules (cooldowns, reclosing, cascading trips), without a scenario."""

    def __init__(self, case: Case, capacity: int) -> None:
        placeholder = Scenario("", np.zeros((capacity, len(case.grid.default_row))), datetime.min, timedelta(0))
        self._simulator = VectorSimulator(case, ScenarioBuffer([placeholder]), capacity)

    def simulate_step(self, observations: np.ndarray, switchings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each global observation and its (k, 2) switchings: the next observation, and whether it is a blackout."""
        simulator, batch_size = self._simulator, len(observations)
        state, status, env_indices = simulator.state, simulator.episode_status[:batch_size], np.arange(batch_size)
        observed = simulator.observation_spec.decode(observations)
        simulator.scenario_buffer.rows[:batch_size] = observed.row
        status[:] = 0
        status["step"], status["horizon"], status["first_row"] = (
            _CURRENT_STEP,
            _CURRENT_STEP + 1,
            env_indices - _CURRENT_STEP - 1,
        )
        status["first_hour"] = np.arctan2(*observed.clock.T) * (12 / np.pi)
        status["overloaded_lines"] = 1
        state.busbar[:batch_size] = observed.busbar != 0
        state.closed[:batch_size] = observed.closed != 0
        state.overloaded[:batch_size] = observed.overloaded
        state.line_free[:batch_size] = observed.wait + _CURRENT_STEP + 1
        state.substation_free[:batch_size] = observed.cooldown + _CURRENT_STEP + 1
        state.voltage[:batch_size] = simulator.twin.start_voltage
        simulator.advance(env_indices, switchings, CLOSED_GATE)
        return simulator.observe(env_indices), status["status"] == BLACKOUT
