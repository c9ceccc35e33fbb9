"""The cost of each action: immediate, by a power flow on the twin, and future, by a rollout of the episode."""

import numpy as np

from tieline_sim.kernels.rules import CONGESTION_THRESHOLD
from tieline_sim.kernels.state import BLACKOUT
from tieline_sim.model.actions import ActionSpace
from tieline_sim.planning.congestion_cost import SCREENING_TOLERANCE, compute_congestion_cost
from tieline_sim.planning.screening import CandidateScreener
from tieline_sim.simulation.vector_simulator import CLOSED_GATE, VectorSimulator
from tieline_trainer.config.settings import Settings

BLACKOUT_COST = 1.0  # also the upper bound on an action's cost
_SWITCHING_COST = 0.002
_BLACKOUT_STEP_COST = 0.3  # the congestion cost of each rollout step after a blackout
_ROLLOUT_ACTION_COUNT = 6  # per episode, including no-op
_MAX_SPLIT_THRESHOLD = 0.9  # upper bound on the peak loading from which splits are evaluated


class ActionEvaluator:
    def __init__(self, simulator: VectorSimulator, settings: Settings) -> None:
        self.simulator, self.settings = simulator, settings
        self._split_threshold = min(settings.gate_rule.alarm_threshold, _MAX_SPLIT_THRESHOLD)
        self._screener = CandidateScreener(simulator.case, SCREENING_TOLERANCE)
        self._rollout_simulator = VectorSimulator(
            simulator.case, simulator.scenario_buffer, simulator.env_count * _ROLLOUT_ACTION_COUNT
        )

    def compute_immediate_costs(self, observation: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The cost of each of `actions` (candidates, 2) at the injections of `observation`."""
        action_space, state = self.simulator.action_space, self.simulator.observation_spec.decode(observation)
        substation, pattern = actions.T
        is_switching = substation >= 0
        # Without congestion, only busbar merges (pattern 0) justify a power flow.
        is_relevant = (pattern == 0) | (state.loading.max() >= self._split_threshold)
        is_evaluated = ~is_switching | (is_relevant & action_space.is_effective(state, actions))
        loading = self._screener.screen_candidates(state, actions[is_evaluated, None])
        congestion_costs = np.full(len(actions), BLACKOUT_COST)
        congestion_costs[is_evaluated] = compute_congestion_cost(loading)
        split_count_delta = (pattern != 0).astype(int) - (action_space.get_present_values(state, actions) != 0)
        switching_costs = is_switching * (_SWITCHING_COST + self.settings.split_cost * split_count_delta)
        return np.minimum(congestion_costs + switching_costs, BLACKOUT_COST)

    def compute_costs(self, observations: np.ndarray, action_space: ActionSpace) -> np.ndarray:
        """(episodes, actions): the immediate cost, plus half the mean congestion cost of a no-op rollout after it.

        Only no-op and the actions of lowest immediate cost are rolled out. The others get the highest rollout cost.
        """
        actions = action_space.actions
        immediate_costs = np.stack([self.compute_immediate_costs(observation, actions) for observation in observations])
        sort_keys = np.where(np.arange(action_space.size) == 0, -np.inf, immediate_costs)
        top_indices = np.argsort(sort_keys, axis=1)[:, :_ROLLOUT_ACTION_COUNT]
        is_feasible = np.take_along_axis(immediate_costs, top_indices, axis=1) < BLACKOUT_COST
        rollout_costs = self._compute_rollout_costs(actions[top_indices], is_feasible)
        future_costs = np.repeat(rollout_costs.max(axis=1, keepdims=True), action_space.size, axis=1)
        np.put_along_axis(future_costs, top_indices, rollout_costs, axis=1)
        total_costs = np.minimum(immediate_costs + future_costs / 2, BLACKOUT_COST)
        return np.where(immediate_costs < BLACKOUT_COST, total_costs, BLACKOUT_COST).astype(np.float32)

    def _compute_rollout_costs(self, actions: np.ndarray, is_feasible: np.ndarray) -> np.ndarray:
        """The mean congestion cost over the horizon after `actions` (episodes, k, 2); 0 where not `is_feasible`."""
        simulator, horizon = self._rollout_simulator, self.settings.foresight
        episode_count, action_count = is_feasible.shape
        env_indices = simulator.copy_episodes(self.simulator, np.repeat(np.arange(episode_count), action_count))
        initial_status = simulator.episode_status[env_indices]
        simulator.advance(env_indices[is_feasible.ravel()], actions[is_feasible][:, None], CLOSED_GATE, horizon)
        final_status = simulator.episode_status[env_indices]
        remaining_steps = initial_status["step"] + horizon + 1 - final_status["step"]
        blackout_steps = (final_status["status"] == BLACKOUT) * remaining_steps
        congestion_costs = final_status["congestion_cost"] - initial_status["congestion_cost"]
        if simulator.case.voltage_limits.enforce:
            violation_steps = final_status["voltage_violation_steps"] - initial_status["voltage_violation_steps"]
            congestion_costs += (1 - CONGESTION_THRESHOLD) * violation_steps  # as for a line at its limit
        return ((congestion_costs + _BLACKOUT_STEP_COST * blackout_steps) / horizon).reshape(is_feasible.shape)
