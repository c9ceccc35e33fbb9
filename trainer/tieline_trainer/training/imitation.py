"""Imitation of the twin's search on the states that the policy visits (DAgger)."""

import numpy as np
import torch
from torch import Tensor

from tieline_trainer.envs.rollout import collect_rollout
from tieline_trainer.envs.training_env import TrainingEnv
from tieline_trainer.learners.ppo import Ppo
from tieline_trainer.learners.replay_buffer import ReplayBuffer
from tieline_trainer.models.layers import autocast
from tieline_trainer.models.multi_agent_policy import ObservationBatch, PolicyOutput, sample_categorical
from tieline_trainer.search.action_evaluator import ActionEvaluator
from tieline_trainer.search.sampled_evaluator import MAX_EXHAUSTIVE_ACTIONS, SampledActionEvaluator

_TEMPERATURE = 0.01  # in cost units: actions within this of the best share its probability
_ROLLOUT_LENGTH = 4
_UPDATES_PER_ITERATION = 6  # also the expected number of times that a label is sampled
_BUFFER_BYTES = 300e6
_REGRET_WEIGHT = 10.0


class ImitationTrainer:
    """Pretrains the learner's policy on the search's action costs, and its critic on the same rollouts, for PPO."""

    def __init__(self, learner: Ppo, env: TrainingEnv) -> None:
        self.learner, self.policy, self.env = learner, learner.team, env
        self.evaluator, self.buffer = ActionEvaluator(env.simulator, env.settings), ReplayBuffer(_BUFFER_BYTES)
        if self.policy.model_spec.action_space.size > MAX_EXHAUSTIVE_ACTIONS:
            self.evaluator = SampledActionEvaluator(env.simulator, env.settings, env.rng)
        device = self.policy.report_index.device
        self._global_indices = [
            torch.tensor(region.global_indices, device=device) for region in self.policy.model_spec.regions
        ]
        self._expert_probability = 1.0

    def update(self, progress: float) -> dict[str, float]:
        """Collect a rollout and train on it. As `progress` goes from 0 to 1, control passes from expert to policy."""
        learner, self._expert_probability = self.learner, max(1 - 3 * progress, 0)
        rollout = collect_rollout(self.env, self.policy, self._label_and_act, _ROLLOUT_LENGTH)
        _, returns = learner.estimate_advantages(rollout)
        metrics = []
        for rows in torch.randperm(len(returns), device=returns.device).tensor_split(_UPDATES_PER_ITERATION):
            *fields, costs = self.buffer.sample(len(returns))
            with autocast(returns.device):
                loss, regret = self.compute_loss(ObservationBatch(*fields), costs)
                value_loss = learner.compute_value_loss(rollout.observation_batch.select_rows(rows), returns[rows])
            learner.apply_gradients(loss + value_loss)
            metrics.append(torch.stack([loss, regret, value_loss]).detach())
        return dict(
            zip(("imitation_loss", "regret", "value_error"), torch.stack(metrics).mean(0).tolist(), strict=True)
        )

    def _label_and_act(self, observation_batch: ObservationBatch) -> PolicyOutput:
        costs = self.evaluator.compute_costs(
            observation_batch.observation.cpu().numpy(), self.policy.model_spec.action_space
        )
        self.buffer.add(*observation_batch, torch.from_numpy(costs).to(observation_batch.observation.device))
        policy_output = self.policy.decide(observation_batch, sample_categorical)
        expert_rows = np.flatnonzero(self.env.rng.random(len(costs)) < self._expert_probability)
        expert_actions = torch.from_numpy(costs[expert_rows].argmin(axis=1)).to(policy_output.action.device)
        policy_output.action[expert_rows] = torch.stack(
            [(expert_actions[:, None] == indices).long().argmax(1) for indices in self._global_indices], 1
        )
        return policy_output

    def compute_loss(self, observation_batch: ObservationBatch, costs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and the mean regret.

        The loss is the cross-entropy to softmax(−cost / temperature), plus the expected regret. An actor is trained
        mostly on states in which its region has the best action, or would act without a coordinator. The
        coordinator is trained to activate the region whose current actor has the lowest cost.
        """
        policy, reports = self.policy, self.policy.build_reports(observation_batch)
        region_costs = [costs[:, indices] for indices in self._global_indices]
        gains = torch.stack([costs[:, 0] - action_costs.amin(dim=1) for action_costs in region_costs], dim=1)
        relevance = (gains > 0) * ((gains - gains.amax(dim=1, keepdim=True)) / (3 * _TEMPERATURE)).exp()
        relevance = torch.maximum(relevance, 0.5 * policy.find_congested_regions(observation_batch))
        # The probability floor also trains each actor on states in which it is activated needlessly.
        is_queried = (torch.rand_like(relevance) < relevance.clamp(min=0.05)) & (observation_batch.present > 0)
        actor_costs, actor_loss = (costs[:, :1] + _TEMPERATURE).repeat(1, len(region_costs)), costs.new_zeros(())
        for region, rows, logits in policy.compute_logits(reports, is_queried):
            action_costs, log_probs = region_costs[region][rows], logits.log_softmax(dim=1)
            target = (logits.detach().clamp(max=-1e3) + 1e3 - action_costs / _TEMPERATURE).softmax(dim=1)  # 0 if masked
            action_regrets = (action_costs - action_costs.amin(dim=1, keepdim=True)).clamp(max=0.3)
            regret = (log_probs.exp() * action_regrets).sum(dim=1)
            actor_loss = actor_loss + (_REGRET_WEIGHT * regret - (target * log_probs).sum(dim=1)).sum()
            actor_costs[rows, region] = action_costs.gather(1, logits.argmax(dim=1, keepdim=True))[:, 0]
        activation_costs = torch.cat([costs[:, :1], actor_costs + (1 - observation_batch.present) * 10], dim=1)
        target_probs = (-activation_costs / _TEMPERATURE).softmax(dim=1)
        log_probs = policy.coordinator(reports, observation_batch.present).log_softmax(dim=-1)
        loss = (actor_loss - (policy.coordinator.build_imitation_target(target_probs) * log_probs).sum()) / len(costs)
        return loss, (activation_costs.amin(dim=1) - costs.amin(dim=1)).mean()
