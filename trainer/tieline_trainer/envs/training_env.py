"""The vectorised training environment. It resets automatically, and skips the steps at which the gate is closed."""

from collections.abc import Iterator

import numpy as np

from tieline_sim.kernels.state import BLACKOUT, COMPLETED, NEVER, RUNNING
from tieline_sim.model.case import Case
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_sim.simulation.vector_simulator import VectorSimulator
from tieline_trainer.config.settings import Settings
from tieline_trainer.envs.augmentation import sample_injection_scale
from tieline_trainer.envs.stress_episodes import STRESS_EPISODE_STEPS, StressEpisodeSampler
from tieline_wire.bundle.manifest import Gate
from tieline_wire.common.errors import UserError

_SNAPSHOT_PROBABILITY = 0.12  # per decision, so a retry rolls back about eight decisions
_TOPOLOGY_COPY_PROBABILITY = 0.5  # that a stress episode starts in a topology that the policy has reached
_COUNTER_FIELDS = ("step", "overloaded_steps", "voltage_violation_steps", "interventions")
_MAX_FAILED_RESETS = 5000  # consecutive episodes that end before their first decision


class TrainingEnv:
    """`settings.grids` parallel episodes, with augmentation, stress episodes, and agent and coordinator dropout.

    Attributes:
        present: (env_count, region_count): 1, or 0 for an agent that is dropped out of the episode.
        coordinated: (env_count,) bool: false where the coordinator is dropped out.
    """

    def __init__(
        self,
        case: Case,
        scenario_buffer: ScenarioBuffer,
        settings: Settings,
        region_count: int,
        rng: np.random.Generator,
    ) -> None:
        env_count = settings.grids
        self.settings, self.rng, self.gate = settings, rng, settings.gate_rule
        self.simulator = VectorSimulator(case, scenario_buffer, env_count)
        self.env_indices = np.arange(env_count)
        self.present = np.ones((env_count, region_count), np.float32)
        self.coordinated = self.env_indices >= int(settings.coordinator_dropout * env_count)
        self._stress_sampler = (
            StressEpisodeSampler(case, scenario_buffer, self.gate.alarm_threshold, rng) if settings.drills else None
        )
        self._is_stress_env = self.env_indices * settings.drills % 1 >= 1 - settings.drills  # evenly spaced
        self.step_count = self.blackout_count = 0
        self._snapshot = [array.copy() for array in self.simulator.state]
        self._reset_envs(self.env_indices)

    @property
    def is_truncated(self) -> np.ndarray:
        """(env_count,) bool: true where the present observation is the final one of a completed episode."""
        return self.simulator.episode_status["status"] == COMPLETED

    def observe(self) -> np.ndarray:
        return self.simulator.observe(self.env_indices)

    def advance(self, simulator: VectorSimulator, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply `actions` and run the episodes of `simulator` to their next decisions. Returns (reward, discount)."""
        status, gamma = simulator.episode_status, self.settings.discount
        previous_status = status.copy()
        for env_indices, gate, max_steps in self._group_by_gate(np.arange(simulator.env_count)):
            simulator.advance(env_indices, actions[env_indices], gate, max_steps)
        elapsed_steps, overloaded_steps, violation_steps, interventions = (
            status[field] - previous_status[field] for field in _COUNTER_FIELDS
        )
        # Each cost is modelled as a small probability of a blackout, so no return is below that of a blackout, −1.
        survival = (status["status"] != BLACKOUT) * (1 - self.settings.overload_cost) ** overloaded_steps
        survival *= (1 - self.settings.switching_cost) ** interventions
        reward = (survival - 1) * gamma ** (elapsed_steps - 1)
        discount = survival * gamma**elapsed_steps
        if simulator.case.voltage_limits.enforce:
            # A violation does not open the gate, so it may lie anywhere in the interval: take the mean discount.
            interval = np.maximum(elapsed_steps, 1)
            mean_discount = (1 - gamma**interval) / ((1 - gamma) * interval) if gamma < 1 else 1.0
            voltage_survival = (1 - self.settings.voltage_cost) ** (violation_steps * mean_discount)
            reward, discount = voltage_survival * (reward + 1) - 1, voltage_survival * discount
        return reward.astype(np.float32), discount.astype(np.float32)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`advance` the training episodes, then roll back or reset those that ended. Returns (reward, discount).

        An episode that reaches its horizon is truncated, not terminated. It is reset by the next call, which ignores
        its action, so that a learner can bootstrap from its final observation.
        """
        was_truncated = self.is_truncated
        simulator, status = self.simulator, self.simulator.episode_status
        self._save_snapshot(np.flatnonzero(self.rng.random(len(status)) < _SNAPSHOT_PROBABILITY))
        self.step_count -= int(status["step"].sum())
        reward, discount = self.advance(simulator, actions)
        is_blackout = status["status"] == BLACKOUT
        discount[was_truncated] = 0
        self.step_count += int(status["step"].sum())
        self.blackout_count += int(is_blackout.sum())
        is_retried = is_blackout & (self.rng.random(len(status)) < self.settings.retry)
        if is_retried.any():
            for array, snapshot in zip(simulator.state, self._snapshot, strict=True):
                array[is_retried] = snapshot[is_retried]
        self._reset_envs(np.flatnonzero(was_truncated | (is_blackout & ~is_retried)))
        return reward, discount

    def _group_by_gate(self, env_indices: np.ndarray) -> Iterator[tuple[np.ndarray, Gate, int]]:
        """Partition `env_indices` into (indices, gate, maximum steps between decisions).

        Agents without a gate or a coordinator decide at every step. Training subsamples their uncongested steps.
        """
        is_ungated = ~self.coordinated[env_indices % len(self.env_indices)] | (self.gate.threshold is None)
        if not is_ungated.all():
            yield env_indices[~is_ungated], self.gate, NEVER
        if is_ungated.any():
            yield env_indices[is_ungated], Gate(self.gate.alarm_threshold), self.settings.calm_stride

    def _save_snapshot(self, env_indices: np.ndarray) -> None:
        for array, snapshot in zip(self.simulator.state, self._snapshot, strict=True):
            snapshot[env_indices] = array[env_indices]

    def _reset_envs(self, env_indices: np.ndarray) -> None:
        """Start new episodes at `env_indices`, and resample any that ends before its first decision."""
        simulator, status = self.simulator, self.simulator.episode_status
        pending_indices, failed_resets = env_indices, 0
        while failed_resets < _MAX_FAILED_RESETS:
            if not len(pending_indices):
                return self._save_snapshot(env_indices)
            for env_index in pending_indices:
                self._sample_episode(env_index)
            for group_indices, gate, max_steps in self._group_by_gate(pending_indices):
                simulator.start(group_indices, gate, max_steps)
            self.step_count += int(status["step"][pending_indices].sum())
            has_ended = status["status"][pending_indices] != RUNNING
            failed_resets = failed_resets + len(pending_indices) if has_ended.all() else 0
            pending_indices = pending_indices[has_ended]
        if (status["status"][pending_indices] == BLACKOUT).any():
            raise UserError("these scenarios black out before anybody can act (no decision step): see `sim check`")
        raise UserError(
            "the gate hardly ever opens on these scenarios, so there is nothing to learn: "
            f"{failed_resets:,} consecutive episodes had no decision step; see `sim check`"
        )

    def _sample_episode(self, env_index: int) -> None:
        simulator, settings, rng = self.simulator, self.settings, self.rng
        opponent_rng = rng if settings.opponent else None
        if self._stress_sampler and self._is_stress_env[env_index]:
            scenario_index, start_row, scale = self._stress_sampler.sample_episode()
            simulator.reset_episode(env_index, scenario_index, opponent_rng, start_row, STRESS_EPISODE_STEPS)
            if rng.random() < _TOPOLOGY_COPY_PROBABILITY:
                simulator.state.busbar[env_index] = simulator.state.busbar[rng.integers(simulator.env_count)]
                simulator.episode_status["split"][env_index] = simulator.state.busbar[env_index].sum()
        else:
            scenarios = simulator.scenario_buffer.scenarios
            scenario_index, scale = int(rng.integers(len(scenarios))), np.ones(1)
            start_row = int(rng.integers(scenarios[scenario_index].horizon * 7 // 8 + 1))
            simulator.reset_episode(env_index, scenario_index, opponent_rng, start_row)
        simulator.schedule.scale[env_index] = scale * sample_injection_scale(simulator.case.grid, settings, rng)
        self.present[env_index] = 1
        if (region_count := self.present.shape[1]) > 1 and rng.random() < settings.agent_dropout:
            self.present[env_index, rng.integers(region_count)] = 0
