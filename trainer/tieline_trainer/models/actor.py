"""A region's actor: its policy, action mask and message encoder. A deployed agent runs this network."""

import math

import torch
from torch import Tensor, nn

from tieline_trainer.config.settings import Settings
from tieline_trainer.models.action_mask import build_action_mask
from tieline_trainer.models.communication import COMMUNICATION_METHODS, MessageEncoder
from tieline_trainer.models.policies.base import Policy
from tieline_trainer.models.spec import ModelSpec, RegionSpec


class Actor(nn.Module):
    """Computes masked logits from the region's observation and the received message only."""

    def __init__(self, model_spec: ModelSpec, region: RegionSpec, policy: Policy, settings: Settings) -> None:
        super().__init__()
        self.policy, self.mask = policy, build_action_mask(region)
        # Simultaneous random switchings nearly always cause a blackout, which gives no learning signal. So if all
        # regions may act, the no-op logit is biased so that an untrained policy switches about one substation at once.
        other_region_count = len(model_spec.regions) - 1 if settings.coordinator == "flat" else 0
        self._no_op_bias = math.log(other_region_count * region.action_space.size) if other_region_count else 0.0
        message_size = COMMUNICATION_METHODS[settings.messages].size
        # `voice` is the message encoder's checkpoint key.
        self.voice = MessageEncoder(model_spec, region, settings.width, message_size) if message_size else None

    def forward(self, observation: Tensor, received_message: Tensor | None = None) -> Tensor:
        logits = self.policy(observation, received_message).float()
        if self._no_op_bias:
            logits = torch.cat([logits[:, :1] + self._no_op_bias, logits[:, 1:]], dim=1)
        return logits if self.mask is None else logits + self.mask(observation)
