"""Rollout collection, shared by all learners."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tieline_trainer.envs.training_env import TrainingEnv
from tieline_trainer.models.layers import autocast
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy, ObservationBatch, PolicyOutput


class Rollout(NamedTuple):
    """Transitions in time-major order: row i + env_count is the successor of row i.

    `observation_batch` has one more time step than the other fields, for bootstrapping.
    """

    observation_batch: ObservationBatch
    policy_output: PolicyOutput
    reward: Tensor  # (decision_count, env_count)
    discount: Tensor  # (decision_count, env_count): γ to the power of the elapsed grid steps; 0 where an episode ended
    is_truncated: (
        Tensor  # (decision_count, env_count): the observation only serves to bootstrap the previous transition
    )


def collect_rollout(
    env: TrainingEnv,
    policy: MultiAgentPolicy,
    explore: Callable[[ObservationBatch], PolicyOutput],
    decision_count: int,
) -> Rollout:
    """Step `env` `decision_count` times with the actions that `explore` selects, on the device of `policy`."""
    device = policy.report_index.device

    def observe_batch() -> ObservationBatch:
        arrays = env.observe(), env.present.copy(), env.coordinated.copy()
        return ObservationBatch(*(torch.from_numpy(array).to(device) for array in arrays))

    observation_batches, policy_outputs, rewards, discounts, truncations = [observe_batch()], [], [], [], []
    with torch.no_grad(), autocast(device):
        for _ in range(decision_count):
            truncations.append(torch.from_numpy(env.is_truncated))
            policy_outputs.append(explore(observation_batches[-1]))
            reward, discount = env.step(policy.model_spec.decode_actions(policy_outputs[-1].action.cpu().numpy()))
            rewards.append(torch.from_numpy(reward))
            discounts.append(torch.from_numpy(discount))
            observation_batches.append(observe_batch())
    return Rollout(
        ObservationBatch(*map(torch.cat, zip(*observation_batches, strict=True))),
        PolicyOutput(*map(torch.cat, zip(*policy_outputs, strict=True))),
        torch.stack(rewards).to(device),
        torch.stack(discounts).to(device),
        torch.stack(truncations).to(device),
    )
