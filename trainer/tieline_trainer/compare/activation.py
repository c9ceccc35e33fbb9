"""Analysis of a learned coordinator: its activation patterns by region, and an ablation that shuffles them."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tieline_sim.simulation.metrics import EpisodeResult
from tieline_trainer.controllers.base import Controller, PolicyController
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy
from tieline_wire.common.documents import Record


class ActivationAnalysis(Record, frozen=True):
    counts: dict[str, dict[str, int]]  # decision counts by most loaded region, then by activation pattern
    shuffled: list[EpisodeResult]


class RecordingController(PolicyController):
    """Acts as the policy does, and records the coordinator's activations."""

    def __init__(self, policy: MultiAgentPolicy) -> None:
        super().__init__(policy)
        self._policy = policy
        self._loading_slice = policy.model_spec.observation_spec.slices["loading"]
        self._decisions: list[tuple[Tensor, np.ndarray, np.ndarray]] = []

    def decide(self, observations: np.ndarray, steps: np.ndarray) -> np.ndarray:
        policy_output = self._policy.decide(self._policy.build_batch(observations))
        self._decisions.append(
            (policy_output.pattern, policy_output.active.numpy(), observations[:, self._loading_slice].argmax(axis=1))
        )
        return self._policy.model_spec.decode_actions(policy_output.action.numpy())

    def get_patterns(self) -> list[Tensor]:
        return [pattern for pattern, _, _ in self._decisions]

    def count_patterns(self) -> dict[str, dict[str, int]]:
        """Count activation patterns by most loaded region. A tie line counts for the region at its origin."""
        model_spec = self._policy.model_spec
        names = np.array([region.name for region in model_spec.regions])
        substation_region = {
            substation: region.name for region in model_spec.regions for substation in region.substations
        }
        decision_counts = Counter(
            (line, *row)
            for _, active, most_loaded_lines in self._decisions
            for line, row in zip(most_loaded_lines.tolist(), active.tolist(), strict=True)
        )
        counts: dict[str, Counter[str]] = {region.name: Counter() for region in model_spec.regions}
        for (line, *active), count in decision_counts.items():
            pattern = "(all)" if all(active) else " + ".join(names[active]) or "(none)"
            counts[substation_region[model_spec.case.grid.line_origin[line]]][pattern] += count
        return {name: dict(pattern_counts) for name, pattern_counts in counts.items()}


class ShuffledController(PolicyController):
    """Runs the policy's actors with activations sampled from `patterns`, independently of the state."""

    def __init__(self, policy: MultiAgentPolicy, patterns: Tensor, seed: int) -> None:
        super().__init__(policy)
        self._policy = policy
        self._patterns, self._rng = patterns, np.random.default_rng(seed)

    def decide(self, observations: np.ndarray, steps: np.ndarray) -> np.ndarray:
        sampled_patterns = self._patterns[self._rng.integers(len(self._patterns), size=len(observations))]
        policy_output = self._policy.decide(self._policy.build_batch(observations), pattern=sampled_patterns)
        return self._policy.model_spec.decode_actions(policy_output.action.numpy())


def analyse_activations(
    policy: MultiAgentPolicy, run_episodes: Callable[[Controller], list[EpisodeResult]], seed: int
) -> tuple[list[EpisodeResult], ActivationAnalysis | None]:
    """Return the policy's episodes, and the analysis if a learned coordinator made any decision in them."""
    recorder = RecordingController(policy)
    episodes = run_episodes(recorder)
    if not any(pattern.numel() for pattern in recorder.get_patterns()):
        return episodes, None
    return episodes, ActivationAnalysis(
        recorder.count_patterns(), run_episodes(ShuffledController(policy, torch.cat(recorder.get_patterns()), seed))
    )
