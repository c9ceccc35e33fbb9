"""The base of the off-policy learners: replay buffer, target networks and λ-returns."""

from abc import abstractmethod
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tieline_trainer.config.settings import Settings
from tieline_trainer.envs.rollout import Rollout
from tieline_trainer.learners.base import Learner
from tieline_trainer.learners.distributed import WorkerGroup
from tieline_trainer.learners.ppo import compute_advantages
from tieline_trainer.learners.replay_buffer import ReplayBuffer
from tieline_trainer.models.layers import autocast
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy, ObservationBatch, PolicyOutput

_REPLAY_BUFFER_BYTES = 100e6
_update_target_parameters = get_ema_multi_avg_fn(decay=0.95)  # Polyak averaging, at each gradient step


def compute_lambda_returns(rollout: Rollout, values: Tensor, gae_lambda: float) -> Tensor:
    """G_t = r_t + d_t ((1 − λ) V_{t+1} + λ G_{t+1}). `values` has a row for each observation, and any columns."""
    values = values.unflatten(0, (len(rollout.reward) + 1, -1))
    advantage = compute_advantages(rollout, values, gae_lambda)
    return (advantage + values[:-1]).flatten(0, 1)


class ActorCritic(nn.Module):
    def __init__(self, policy: MultiAgentPolicy, critic: nn.Module) -> None:
        super().__init__()
        self.team = policy  # `team` is the multi-agent policy's checkpoint key
        self.critic = critic

    def compute_logits(self, observation_batch: ObservationBatch) -> list[Tensor]:
        """Each actor's logits on every row, whether or not it is active."""
        actor_inputs = self.team.split_actor_inputs(self.team.build_reports(observation_batch))
        return [actor(*inputs) for actor, inputs in zip(self.team.actors, actor_inputs, strict=True)]


class OffPolicyLearner(Learner):
    """The replay buffer stores each environment's whole sequence, for multi-step returns. It is not checkpointed."""

    def __init__(self, policy: MultiAgentPolicy, settings: Settings, workers: WorkerGroup) -> None:
        super().__init__(policy, settings, workers)
        self.online = ActorCritic(policy, self.build_critic())
        self.target = deepcopy(self.online, {id(policy.model_spec): policy.model_spec}).requires_grad_(False)
        self.replay_buffer = ReplayBuffer(_REPLAY_BUFFER_BYTES)

    @abstractmethod
    def build_critic(self) -> nn.Module: ...

    @abstractmethod
    def compute_loss(self, batch: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss on a replayed `batch`, and training metrics."""

    def learn(self, rollout: Rollout) -> dict[str, float]:
        settings, (decision_count, env_count) = self.settings, rollout.reward.shape
        fields = *rollout.observation_batch, *rollout.policy_output, *(field.ravel() for field in rollout[2:])
        self.replay_buffer.add(
            *(field.unflatten(0, (len(field) // env_count, env_count)).transpose(0, 1) for field in fields)
        )
        sequence_count, metric_history = max(settings.minibatch // decision_count, 1), []
        for _ in range(settings.epochs * max(env_count // sequence_count, 1)):
            with autocast(rollout.reward.device):
                loss, metrics = self.compute_loss(self._sample_batch(sequence_count))
            self.apply_gradients(loss)
            _update_target_parameters(list(self.target.parameters()), list(self.online.parameters()), None)
            metric_history.append(torch.stack(list(metrics.values())).detach())
        return dict(zip(metrics, torch.stack(metric_history).mean(0).tolist(), strict=True))

    def _sample_batch(self, sequence_count: int) -> Rollout:
        *fields, reward, discount, is_truncated = (
            field.transpose(0, 1) for field in self.replay_buffer.sample(sequence_count)
        )
        flat_fields, observation_field_count = [field.flatten(0, 1) for field in fields], len(ObservationBatch._fields)
        return Rollout(
            ObservationBatch(*flat_fields[:observation_field_count]),
            PolicyOutput(*flat_fields[observation_field_count:]),
            reward,
            discount,
            is_truncated,
        )
