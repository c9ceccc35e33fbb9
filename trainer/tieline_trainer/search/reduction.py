"""Action space reduction: control episodes by search over all actions, and keep the splits that reduce cost most."""

import numpy as np

from tieline_sim.model.actions import ActionSpace
from tieline_trainer.envs.training_env import TrainingEnv
from tieline_trainer.search.action_evaluator import ActionEvaluator

_SAMPLE_SIZE = 1000  # actions sampled at each decision, in addition to the previously selected ones
_HILL_CLIMBING_STEPS = 3
_MAX_STEPS_PER_STATE = 10_000  # ends the collection on a grid that is rarely congested


class _LocalSearch:
    """Evaluates a random sample and the previously selected actions, then hill-climbs by moving single elements."""

    def __init__(self, evaluator: ActionEvaluator, action_space: ActionSpace, rng: np.random.Generator) -> None:
        self._evaluator, self._action_space, self._rng = evaluator, action_space, rng
        self._merge_indices = np.flatnonzero(action_space.pattern == 0)  # includes no-op
        self.selected_indices = set(self._merge_indices.tolist())
        # A substation's sampling probability grows sublinearly with its action count.
        _, inverse, action_counts = np.unique(action_space.substation, return_inverse=True, return_counts=True)
        self._cumulative_weights = np.cumsum(action_counts[inverse] ** -0.7)

    def select_action_index(self, observation: np.ndarray, is_congested: bool) -> int:
        substation, pattern = self._action_space.substation, self._action_space.pattern
        candidate_indices = self._merge_indices
        if is_congested:
            uniform_samples = self._rng.random(_SAMPLE_SIZE) * self._cumulative_weights[-1]
            sampled_indices = np.searchsorted(self._cumulative_weights, uniform_samples)
            candidate_indices = np.union1d(sampled_indices, list(self.selected_indices))
        best_index = self._find_lowest_cost_index(observation, candidate_indices)
        for _ in range(_HILL_CLIMBING_STEPS if is_congested else 0):
            substation_indices = np.flatnonzero(substation == substation[best_index])
            hamming_distances = np.bitwise_count(pattern[substation_indices] ^ pattern[best_index])
            best_index = self._find_lowest_cost_index(observation, substation_indices[hamming_distances <= 1])
        self.selected_indices.add(best_index)
        return best_index

    def _find_lowest_cost_index(self, observation: np.ndarray, action_indices: np.ndarray) -> int:
        costs = self._evaluator.compute_immediate_costs(observation, self._action_space.actions[action_indices])
        return int(action_indices[costs.argmin()])


def reduce_action_space(env: TrainingEnv, action_space: ActionSpace, max_splits: int, state_count: int) -> ActionSpace:
    """At most `max_splits` splits, selected greedily by marginal cost reduction over `state_count` congested states."""
    evaluator = ActionEvaluator(env.simulator, env.settings)
    search = _LocalSearch(evaluator, action_space, env.rng)
    states: list[np.ndarray] = []
    while len(states) < state_count:
        observations = env.observe()
        is_congested = env.simulator.episode_status["peak"] >= env.gate.alarm_threshold
        states += list(observations[is_congested])
        env.step(action_space.actions[list(map(search.select_action_index, observations, is_congested)), None])
        if env.step_count > _MAX_STEPS_PER_STATE * state_count:
            break
    candidate_indices = np.array(sorted(search.selected_indices))
    candidates = action_space.actions[candidate_indices]
    costs = np.array([evaluator.compute_immediate_costs(state, candidates) for state in states])
    costs = costs.reshape(-1, len(candidates))  # `states` may be empty
    min_costs = costs[:, action_space.pattern[candidate_indices] == 0].min(axis=1)
    split_indices = []
    for _ in range(max_splits):
        marginal_gains = np.maximum(min_costs[:, None] - costs, 0).sum(axis=0)
        if marginal_gains.max() <= 0:
            break
        split_indices.append(candidate_indices[marginal_gains.argmax()])
        min_costs = np.minimum(min_costs, costs[:, marginal_gains.argmax()])
    return action_space.reduce_actions(np.array(split_indices, np.int64))
