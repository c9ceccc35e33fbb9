"""MAPPO: PPO with one global critic, and a probability ratio for each actor and for the coordinator."""

import torch
from torch import Tensor, nn

from tieline_trainer.config.settings import Settings
from tieline_trainer.envs.rollout import Rollout
from tieline_trainer.learners.base import Learner
from tieline_trainer.learners.distributed import WorkerGroup
from tieline_trainer.models.critic import GlobalCritic
from tieline_trainer.models.layers import autocast
from tieline_trainer.models.multi_agent_policy import (
    MultiAgentPolicy,
    ObservationBatch,
    PolicyOutput,
    gather_log_probability,
    sample_categorical,
)

_VALUE_LOSS_COEF = 5.0  # returns lie between -1 and 0, while advantages are normalised to unit variance


def compute_advantages(rollout: Rollout, value: Tensor, gae_lambda: float) -> Tensor:
    """GAE: A_t = δ_t + d_t λ A_{t+1}, with δ_t = r_t + d_t V_{t+1} − V_t, and A_t = 0 at a truncation.

    `value` is (time steps + 1, env_count, critics).
    """
    reward, discount, is_truncated = (
        field[..., None] for field in (rollout.reward, rollout.discount, rollout.is_truncated)
    )
    advantage = (reward + discount * value[1:] - value[:-1]).masked_fill(is_truncated, 0)
    for t in reversed(range(len(advantage) - 1)):
        advantage[t] += discount[t] * gae_lambda * advantage[t + 1]
    return advantage


def compute_clipped_objective(log_ratio: Tensor, advantage: Tensor, clip_coef: float) -> Tensor:
    """min(ρA, clip(ρ, 1 − ε, 1 + ε)A), for each sample."""
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip_coef, 1 + clip_coef) * advantage)


def compute_entropy(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(dim=-1)


class Ppo(Learner):
    def __init__(self, policy: MultiAgentPolicy, settings: Settings, workers: WorkerGroup) -> None:
        super().__init__(policy, settings, workers)
        self.critic = self.build_critic()

    def build_critic(self) -> nn.Module:
        """A network of state values: (batch, 1) if shared, or (batch, regions + 1)."""
        return GlobalCritic(self.team.model_spec, self.settings.critic_width)

    def explore(self, observation_batch: ObservationBatch) -> PolicyOutput:
        return self.team.decide(observation_batch, sample_categorical)

    def learn(self, rollout: Rollout) -> dict[str, float]:
        settings, device, metrics = self.settings, rollout.reward.device, []
        advantage, returns = self.estimate_advantages(rollout)
        advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        entropy_coef = settings.entropy * (1 - self.progress)
        for _ in range(settings.epochs):
            for rows in torch.randperm(len(returns), device=device).split(settings.minibatch):
                observation_batch = rollout.observation_batch.select_rows(rows)
                policy_output = PolicyOutput(*(field[rows] for field in rollout.policy_output))
                with autocast(device):
                    objective, entropy = self.compute_policy_terms(observation_batch, policy_output, advantage[rows])
                    value_loss = self.compute_value_loss(observation_batch, returns[rows])
                self.apply_gradients(_VALUE_LOSS_COEF * value_loss - objective - entropy_coef * entropy)
                metrics.append(torch.stack([objective, entropy, value_loss]).detach())
        return dict(zip(("objective", "entropy", "value_error"), torch.stack(metrics).mean(0).tolist(), strict=True))

    @torch.no_grad()
    def estimate_advantages(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Each decision's advantage and λ-return."""
        time_step_count, env_count = len(rollout.reward) + 1, rollout.reward.shape[1]
        with autocast(rollout.reward.device):
            step_values = [
                self.critic(rollout.observation_batch.select_rows(slice(t * env_count, (t + 1) * env_count)))
                for t in range(time_step_count)
            ]
        values = torch.stack(step_values)
        advantage = compute_advantages(rollout, values, self.settings.trace)
        return advantage.flatten(0, 1), (advantage + values[:-1]).flatten(0, 1)

    def compute_value_loss(self, observation_batch: ObservationBatch, returns: Tensor) -> Tensor:
        return (self.critic(observation_batch) - returns).square().mean()

    def compute_policy_terms(
        self, observation_batch: ObservationBatch, policy_output: PolicyOutput, advantage: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The clipped objective and the entropy, summed over the coordinator and active actors, averaged over rows."""
        policy, reports = self.team, self.team.build_reports(observation_batch)
        log_probabilities = policy.coordinator(reports, observation_batch.present).log_softmax(dim=-1)
        rows = observation_batch.coordinated.nonzero()[:, 0]
        log_probability = gather_log_probability(policy_output.pattern, log_probabilities).sum(1)[rows]
        # Each term: a column of `policy_output.log_probability`, row indices, new log-probabilities and entropies.
        terms = [(-1, rows, log_probability, compute_entropy(log_probabilities).sum(1)[rows])]
        for region, rows, logits in policy.compute_logits(reports, policy_output.active):
            log_probabilities = logits.log_softmax(dim=-1)
            log_probability = gather_log_probability(policy_output.action[rows, region], log_probabilities)
            terms.append((region, rows, log_probability, compute_entropy(log_probabilities)))
        advantage = advantage.expand_as(policy_output.log_probability)
        log_ratio = torch.cat(
            [
                log_probability - policy_output.log_probability[rows, column]
                for column, rows, log_probability, _ in terms
            ]
        )
        term_advantage = torch.cat([advantage[rows, column] for column, rows, _, _ in terms])
        objective = compute_clipped_objective(log_ratio, term_advantage, self.settings.clip)
        return objective.sum() / len(reports), torch.cat([entropy for *_, entropy in terms]).sum() / len(reports)
