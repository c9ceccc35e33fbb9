"""MADDPG: each agent has a centralised Q-network, and maximises it through a Gumbel-softmax sample."""

import torch
from torch import Tensor, nn

from tieline_trainer.envs.rollout import Rollout
from tieline_trainer.learners.off_policy import OffPolicyLearner, compute_lambda_returns
from tieline_trainer.learners.ppo import compute_entropy
from tieline_trainer.models.action_mask import MASKED_LOGIT
from tieline_trainer.models.layers import FeatureExtractor, build_mlp
from tieline_trainer.models.multi_agent_policy import ObservationBatch, PolicyOutput, sample_categorical
from tieline_trainer.models.spec import ModelSpec

_ACTION_EMBEDDING_SIZE = 16
_LOGIT_L2_COEF = 1e-3  # a saturated softmax passes no gradient, and would never recover


class CentralisedQNetworks(nn.Module):
    """Q_i(s, a) for all of agent i's actions in one pass: it is linear in that agent's one-hot action."""

    def __init__(self, model_spec: ModelSpec, hidden_size: int) -> None:
        super().__init__()
        action_counts = [region.action_space.size for region in model_spec.regions]
        self.features = FeatureExtractor(model_spec, [model_spec.observation_spec])
        self.embeddings = nn.ModuleList(
            nn.Embedding(action_count, _ACTION_EMBEDDING_SIZE) for action_count in action_counts
        )
        input_size = self.features.size + _ACTION_EMBEDDING_SIZE * (len(action_counts) - 1)
        self.critics = nn.ModuleList(
            build_mlp(input_size, hidden_size, 1 + action_count) for action_count in action_counts
        )

    def forward(self, observation_batch: ObservationBatch, action: Tensor) -> list[Tensor]:
        """For each agent, Q-values (batch, actions), with the other agents' actions fixed at `action`."""
        features, q_values = self.features(observation_batch.observation), []
        action_embeddings = [embedding(indices) for embedding, indices in zip(self.embeddings, action.T, strict=True)]
        for agent, critic in enumerate(self.critics):
            outputs = critic(
                torch.cat([features, *action_embeddings[:agent], *action_embeddings[agent + 1 :]], dim=1)
            ).float()
            q_values.append(outputs[:, :1] + 0.3 * outputs[:, 1:])  # duelling: value plus advantage
        return q_values


def _gather_q_values(action: Tensor, q_values: list[Tensor]) -> Tensor:
    return torch.cat([agent_q.gather(1, action[:, [agent]]) for agent, agent_q in enumerate(q_values)], dim=1)


class Maddpg(OffPolicyLearner):
    def build_critic(self) -> nn.Module:
        return CentralisedQNetworks(self.team.model_spec, self.settings.critic_width)

    def explore(self, observation_batch: ObservationBatch) -> PolicyOutput:
        return self.team.decide(observation_batch, sample_categorical)

    def compute_loss(self, batch: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.no_grad():
            target_action = self.target.team.decide(batch.observation_batch).action
            q_values = _gather_q_values(target_action, self.target.critic(batch.observation_batch, target_action))
            returns = compute_lambda_returns(batch, q_values, self.settings.trace)
        policy_output, policy = batch.policy_output, self.team
        observation_batch = batch.observation_batch.select_rows(slice(len(returns)))
        all_q_values = self.online.critic(observation_batch, policy_output.action)
        taken_q_values = _gather_q_values(policy_output.action, all_q_values)
        value_loss = (taken_q_values - returns).square().mean()
        objective = entropy = logit_l2 = value_loss.new_zeros(())
        for agent, rows, logits in policy.compute_logits(policy.build_reports(observation_batch), policy_output.active):
            # Straight-through estimator: a one-hot sample forward, and the softmax's gradient backward.
            one_hot_action = nn.functional.gumbel_softmax(logits, hard=True)
            objective = objective + (one_hot_action * all_q_values[agent].detach()[rows]).sum() / len(returns)
            entropy = entropy + compute_entropy(logits.log_softmax(dim=1)).sum() / len(returns)
            logit_l2 = logit_l2 + (logits * (logits > MASKED_LOGIT / 2)).square().mean(dim=1).sum() / len(returns)
        entropy_coef = self.settings.entropy * (1 - self.progress)
        loss = value_loss + _LOGIT_L2_COEF * logit_l2 - objective - entropy_coef * entropy
        return loss, {"value_error": value_loss, "value": taken_q_values.mean(), "entropy": entropy}
