"""The learner base class: a multi-agent policy, an optimiser and the gradient step."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from tieline_trainer.config.settings import Settings
from tieline_trainer.envs.rollout import Rollout
from tieline_trainer.learners.distributed import WorkerGroup
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy, ObservationBatch, PolicyOutput

_MAX_GRAD_NORM = 1.0


def build_optimiser(module: nn.Module) -> torch.optim.Optimizer:
    trainable_parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return torch.optim.Adam(trainable_parameters, betas=(0.9, 0.99), eps=1e-6, fused=True)


class Learner(nn.Module, ABC):
    """Base class of the learning algorithms. Its `state_dict` is a checkpoint.

    `progress` rises from 0 to 1 over the learner's training budget, and anneals the learning rate.

    Args:
        policy: the multi-agent policy to train.
        settings: the hyperparameters.
        workers: the processes over which gradients are averaged.
    """

    def __init__(self, policy: MultiAgentPolicy, settings: Settings, workers: WorkerGroup) -> None:
        super().__init__()
        self.team = policy  # `team` is the multi-agent policy's checkpoint key
        self.settings, self.workers = settings, workers
        self.progress = 0.0
        self._optimiser: torch.optim.Optimizer | None = None

    @abstractmethod
    def explore(self, observation_batch: ObservationBatch) -> PolicyOutput: ...

    @abstractmethod
    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Update the policy and return training metrics. All workers must take the same number of gradient steps."""

    @property
    def optimiser(self) -> torch.optim.Optimizer:
        if self._optimiser is None:  # built lazily, after the subclass has registered its networks
            self._optimiser = build_optimiser(self)
        return self._optimiser

    def apply_gradients(self, loss: Tensor, optimiser: torch.optim.Optimizer | None = None) -> None:
        optimiser = optimiser or self.optimiser
        param_group = optimiser.param_groups[0]
        param_group["lr"] = self.settings.learning_rate * (1 - self.progress)
        optimiser.zero_grad()
        loss.backward()
        self.workers.average_gradients(param_group["params"])
        nn.utils.clip_grad_norm_(param_group["params"], _MAX_GRAD_NORM, foreach=True)
        optimiser.step()
