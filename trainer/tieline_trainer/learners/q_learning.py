"""Multi-agent double Q-learning. IQL, VDN and QMIX differ only in how the agents' Q-values are mixed.

Q_i(o_i, a) = V_i(o_i) + ADVANTAGE_SCALE · logit_i(a), as in duelling networks, so the largest logit has the largest Q.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from tieline_trainer.config.settings import Settings
from tieline_trainer.envs.rollout import Rollout
from tieline_trainer.learners.local_critics import LocalValues
from tieline_trainer.learners.off_policy import OffPolicyLearner, compute_lambda_returns
from tieline_trainer.models.multi_agent_policy import ObservationBatch, PolicyOutput, sample_categorical, select_argmax
from tieline_trainer.models.spec import ModelSpec

ADVANTAGE_SCALE = 0.03
_MIN_TEMPERATURE = 1e-4


class IdentityMixer(nn.Module):
    """No mixing: each agent's Q-value is trained independently."""

    def __init__(self, model_spec: ModelSpec, settings: Settings) -> None:
        super().__init__()

    def forward(self, values: Tensor, observation_batch: ObservationBatch) -> Tensor:
        """The prediction that is regressed on the return, from the agents' Q-`values` (batch, regions)."""
        return values


class VdnMixer(IdentityMixer):
    def forward(self, values: Tensor, observation_batch: ObservationBatch) -> Tensor:
        return values.sum(dim=1, keepdim=True)


class _MixedQNetwork(nn.Module):
    def __init__(self, model_spec: ModelSpec, settings: Settings, mixer: nn.Module) -> None:
        super().__init__()
        self.values = LocalValues(
            model_spec, [region.observation_spec for region in model_spec.regions], settings.critic_width
        )
        self.mixer = mixer

    def forward(
        self, observation_batch: ObservationBatch, logits: list[Tensor], action: Tensor, active: Tensor
    ) -> Tensor:
        action_logits = torch.cat(
            [agent_logits.gather(1, action[:, [region]]) for region, agent_logits in enumerate(logits)], dim=1
        )
        values = self.values(observation_batch) + ADVANTAGE_SCALE * action_logits
        return self.mixer(torch.where(active, values, values.detach()), observation_batch)


class Iql(OffPolicyLearner):
    mixer: ClassVar[type[IdentityMixer]] = IdentityMixer

    def build_critic(self) -> nn.Module:
        return _MixedQNetwork(self.team.model_spec, self.settings, self.mixer(self.team.model_spec, self.settings))

    def explore(self, observation_batch: ObservationBatch) -> PolicyOutput:
        """Boltzmann exploration at the temperature `settings.entropy`, annealed.

        Most actions cause a blackout, and ε-greedy exploration would keep sampling them.
        """
        temperature = max(self.settings.entropy * (1 - self.progress), _MIN_TEMPERATURE)
        return self.team.decide(
            observation_batch, lambda logits: sample_categorical(logits * (ADVANTAGE_SCALE / temperature))
        )

    def compute_loss(self, batch: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        observation_batch, policy_output = batch.observation_batch, batch.policy_output
        logits, transition_rows = self.online.compute_logits(observation_batch), slice(len(policy_output.action))
        with torch.no_grad():
            active = observation_batch.present > 0
            greedy_action = torch.stack([select_argmax(agent_logits) for agent_logits in logits], dim=1) * active
            target_values = self.target.critic(
                observation_batch, self.target.compute_logits(observation_batch), greedy_action, active
            )
            returns = compute_lambda_returns(batch, target_values, self.settings.trace)
        q_values = self.online.critic(
            observation_batch.select_rows(transition_rows),
            [agent_logits[transition_rows] for agent_logits in logits],
            policy_output.action,
            policy_output.active,
        )
        td_error = q_values - returns
        value_loss = td_error.square().mean()
        return value_loss, {"value_error": value_loss, "value": q_values.mean()}


class Vdn(Iql):
    mixer = VdnMixer
