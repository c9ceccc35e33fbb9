"""Validation during training, on a fixed set of augmented episodes from held-out rows."""

from collections.abc import Sequence

import numpy as np
import torch

from tieline_sim.model.case import Case
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_sim.simulation.metrics import summarise_episodes
from tieline_sim.simulation.vector_simulator import VectorSimulator
from tieline_trainer.config.settings import Settings
from tieline_trainer.controllers.base import Controller, DoNothingController, PolicyController
from tieline_trainer.controllers.episode_runner import run_vector_episodes
from tieline_trainer.envs.augmentation import sample_injection_scale
from tieline_trainer.learners.distributed import WorkerGroup
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy
from tieline_trainer.runs.run import BaselineComparison

_METRICS = ("duration_pct", "overloaded_pct", "voltage_violation_pct", "interventions_per_day")
_TOLERATED_STANDARD_ERRORS = 2
_MEAN_BLACKOUT_LOSS_PCT = 50  # duration that a blackout costs an episode, on average


def validate_policy(
    policy: MultiAgentPolicy, case: Case, scenario_buffer: ScenarioBuffer, settings: Settings, workers: WorkerGroup
) -> dict[str, float]:
    """Return the mean validation metrics, and the standard error of the duration."""
    episode_metrics = _run_episodes(PolicyController(policy), case, scenario_buffer, settings, workers)
    duration_error = compute_duration_error(episode_metrics[:, 0], len(scenario_buffer.scenarios))
    return _label_metrics(episode_metrics.mean(axis=0)) | {"duration_error_pct": duration_error}


def compare_with_do_nothing(
    controller: Controller, case: Case, scenario_buffer: ScenarioBuffer, settings: Settings
) -> BaselineComparison:
    """`controller` is better if its paired gain in score is significant and its mean duration is not lower."""
    policy_metrics, baseline_metrics = (
        _run_episodes(candidate, case, scenario_buffer, settings, WorkerGroup())
        for candidate in (controller, DoNothingController())
    )
    differences = policy_metrics - baseline_metrics
    gains = np.array([compute_validation_score(_label_metrics(row), case) for row in differences])
    gain, gain_error = float(gains.mean()), _compute_standard_error(gains)
    is_better = gain > _TOLERATED_STANDARD_ERRORS * gain_error and bool(differences[:, 0].mean() >= 0)
    policy_means, baseline_means = (_label_metrics(rows.mean(axis=0)) for rows in (policy_metrics, baseline_metrics))
    return BaselineComparison(policy_means, baseline_means, gain, gain_error, is_better)


def _run_episodes(
    controller: Controller, case: Case, scenario_buffer: ScenarioBuffer, settings: Settings, workers: WorkerGroup
) -> np.ndarray:
    """Return `_METRICS` for each validation episode. The episodes are sharded over the workers."""
    episode_indices = range(workers.rank, settings.validation_episodes, workers.count)
    episode_metrics = np.zeros((settings.validation_episodes, len(_METRICS)))
    if episode_indices:
        simulator = VectorSimulator(case, scenario_buffer, len(episode_indices))
        for env_index, index in enumerate(episode_indices):
            rng = np.random.default_rng(index)
            simulator.reset_episode(
                env_index, index % len(scenario_buffer.scenarios), rng if settings.opponent else None
            )
            if index >= len(scenario_buffer.scenarios):
                simulator.schedule.scale[env_index] = sample_injection_scale(case.grid, settings, rng)
        for index, episode in zip(episode_indices, run_vector_episodes(simulator, controller), strict=True):
            summary = summarise_episodes([episode], 0)
            episode_metrics[index] = [summary[name] for name in _METRICS]
    return workers.all_reduce(torch.from_numpy(episode_metrics)).numpy()


def _label_metrics(values: np.ndarray) -> dict[str, float]:
    return dict(zip(_METRICS, values.tolist(), strict=True))


def _compute_standard_error(samples: Sequence[float] | np.ndarray) -> float:
    return float(np.std(samples) / max(len(samples) - 1, 1) ** 0.5)


def compute_duration_error(durations: np.ndarray, scenario_count: int) -> float:
    """Return the standard error of the mean duration, over scenarios or over episodes, whichever is larger.

    Episode i uses scenario i mod `scenario_count`. If all episodes complete, the sample variance is zero, so the
    result has a floor: the expected effect of one blackout.
    """
    scenario_means = [durations[index::scenario_count].mean() for index in range(min(scenario_count, len(durations)))]
    errors = [_compute_standard_error(samples) for samples in (scenario_means, durations)]
    return float(max(*errors, _MEAN_BLACKOUT_LOSS_PCT / len(durations)))


def compute_validation_score(metrics: dict[str, float], case: Case) -> float:
    """Return duration minus overloaded time and, if `case` enforces voltage, violation time; all in per cent."""
    score = metrics["duration_pct"] - metrics["overloaded_pct"]
    return score - metrics["voltage_violation_pct"] if case.voltage_limits.enforce else score


def is_best_checkpoint(curve: Sequence[dict[str, float]], case: Case) -> bool:
    """Return whether the latest score is within tolerance of the best, which on few scenarios is often noise."""
    scores = [compute_validation_score(metrics, case) for metrics in curve]
    return scores[-1] + _TOLERATED_STANDARD_ERRORS * curve[-1]["duration_error_pct"] >= max(scores)
