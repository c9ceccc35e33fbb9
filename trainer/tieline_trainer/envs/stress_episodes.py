"""Stress episodes (the `drills` setting): short episodes that start just before congestion, oversampling rare kinds.

A policy soon learns to prevent the most frequent congestion, and full episodes then give few samples of any other.
"""

import numpy as np

from tieline_sim.kernels.state import RUNNING
from tieline_sim.model.case import Case
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_sim.simulation.vector_simulator import VectorSimulator
from tieline_trainer.models.spec import sample_rows
from tieline_wire.bundle.manifest import Gate

STRESS_EPISODE_STEPS = 96
_MAX_LEAD_STEPS = 12  # exclusive bound on the steps between an episode's start and its congested row
_BATCH_SIZE = 1000
_BATCH_COUNT = 30
_MAX_EXTRAPOLATION = 1.0  # a row moves away from the mean row by up to this multiple of its distance from it
_MAX_NOISE_STD = 0.5  # of the noise on each injection, in that injection's standard deviations
_MAX_SCALE = 2.0
_MAX_LOADING = 1.5  # states at or above this loading count as unrecoverable, and are discarded
_BALANCING_EXPONENT = 0.7  # 0 samples each congestion class at its natural frequency, and 1 all classes uniformly
_PSEUDOCOUNT = 10  # added to each class count, so that outliers are not sampled as often as recurring classes


class StressEpisodeSampler:
    """Samples congested states of the scenarios, with extrapolated injections.

    A state's congestion class is its most loaded line and that line's flow direction.
    """

    def __init__(
        self, case: Case, scenario_buffer: ScenarioBuffer, alarm_threshold: float, rng: np.random.Generator
    ) -> None:
        self._rng = rng
        simulator = VectorSimulator(case, scenario_buffer, _BATCH_SIZE)
        rows = sample_rows(scenario_buffer.rows)
        self._mean, self._std = rows.mean(axis=0), rows.std(axis=0)
        batches = [self._find_congested_states(simulator, alarm_threshold) for _ in range(_BATCH_COUNT)]
        self._scenario_indices, self._row_indices, self._scales, classes = map(
            np.concatenate, zip(*batches, strict=True)
        )
        self._cumulative_weights = np.cumsum((np.bincount(classes)[classes] + _PSEUDOCOUNT) ** -_BALANCING_EXPONENT)

    def __len__(self) -> int:
        return len(self._cumulative_weights)

    def sample_episode(self) -> tuple[int, int, np.ndarray]:
        """(scenario index, start row, injection scale)."""
        index = np.searchsorted(self._cumulative_weights, self._rng.random() * self._cumulative_weights[-1])
        start_row = max(int(self._row_indices[index] - self._rng.integers(_MAX_LEAD_STEPS)), 0)
        return int(self._scenario_indices[index]), start_row, self._scales[index]

    def _find_congested_states(self, simulator: VectorSimulator, alarm_threshold: float) -> tuple[np.ndarray, ...]:
        """Solve one random batch. Returns its congested states' scenario indices, row indices, scales and classes."""
        scenario_buffer, status, scale = simulator.scenario_buffer, simulator.episode_status, simulator.schedule.scale
        env_indices = np.arange(simulator.env_count)
        scenario_indices = self._rng.integers(len(scenario_buffer.scenarios), size=simulator.env_count)
        row_indices = self._rng.integers([scenario_buffer.scenarios[index].horizon for index in scenario_indices])
        for env_index in range(simulator.env_count):
            simulator.reset_episode(env_index, int(scenario_indices[env_index]), None, int(row_indices[env_index]))
        scale[:] = self._sample_scale(scenario_buffer.rows[status["first_row"]])
        scale[:, simulator.case.grid.row_slices["gen_v"]] = 1
        simulator.start(env_indices, Gate(None))
        peak, peak_line = status["peak"], simulator.state.loading.argmax(axis=1)
        classes = 2 * peak_line + (simulator.state.power[env_indices, peak_line] > 0)
        mask = (status["status"] == RUNNING) & (peak >= alarm_threshold) & (peak < _MAX_LOADING)
        return scenario_indices[mask], row_indices[mask], scale[mask].astype(np.float32), classes[mask]

    def _sample_scale(self, rows: np.ndarray) -> np.ndarray:
        """Factors that extrapolate each of `rows` away from the mean, which preserves the injections' correlations."""
        extrapolation, noise_level = self._rng.random((2, len(rows), 1))
        delta = _MAX_EXTRAPOLATION * extrapolation * (rows - self._mean)
        delta += _MAX_NOISE_STD * noise_level * self._std * self._rng.standard_normal(rows.shape)
        return np.clip(1 + delta / np.where(rows == 0, np.inf, rows), 0, _MAX_SCALE)
