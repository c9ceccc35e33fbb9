"""Action evaluation for an action space that is too large to search exhaustively at each decision."""

import numpy as np

from tieline_sim.model.actions import ActionSpace
from tieline_sim.simulation.vector_simulator import VectorSimulator
from tieline_trainer.config.settings import Settings
from tieline_trainer.search.action_evaluator import BLACKOUT_COST, ActionEvaluator

MAX_EXHAUSTIVE_ACTIONS = 2000
_SAMPLE_SIZE = 600


class SampledActionEvaluator(ActionEvaluator):
    """Evaluates the merges, the previously best actions and a random sample. All others get `BLACKOUT_COST`."""

    def __init__(self, simulator: VectorSimulator, settings: Settings, rng: np.random.Generator) -> None:
        super().__init__(simulator, settings)
        self._rng, self._best_indices = rng, np.zeros(0, np.int64)

    def compute_costs(self, observations: np.ndarray, action_space: ActionSpace) -> np.ndarray:
        # Each substation's first action is its merge.
        _, first_indices, action_counts = np.unique(action_space.substation, return_index=True, return_counts=True)
        weights = np.sqrt(action_counts)
        group_indices = self._rng.choice(len(action_counts), _SAMPLE_SIZE, p=weights / weights.sum())
        sampled_indices = first_indices[group_indices] + self._rng.integers(action_counts[group_indices])
        candidate_indices = np.unique(np.concatenate([first_indices, self._best_indices, sampled_indices]))
        candidate_costs = super().compute_costs(observations, action_space.select_actions(candidate_indices))
        self._best_indices = np.union1d(self._best_indices, candidate_indices[candidate_costs.argmin(axis=1)])
        costs = np.full((len(observations), action_space.size), BLACKOUT_COST, np.float32)
        costs[:, candidate_indices] = candidate_costs
        return costs
