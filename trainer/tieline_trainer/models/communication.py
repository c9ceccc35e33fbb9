"""Communication: each actor encodes a message, and receives an aggregate of the others' before it selects an action.

Encoding runs in the actor. Aggregation runs in the coordinator, and has no parameters.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from tieline_trainer.models.action_mask import MASKED_LOGIT
from tieline_trainer.models.layers import FeatureExtractor
from tieline_trainer.models.spec import ModelSpec, RegionSpec


class NoCommunication:
    """No messages."""

    size: ClassVar[int] = 0

    @staticmethod
    def aggregate_messages(messages: Tensor, present: Tensor) -> Tensor:
        """Each region's aggregate of `messages` (batch, regions, size); zeros if no other region is present."""
        return messages


def _build_adjacency(present: Tensor) -> Tensor:
    """(batch, receiver, sender): 1 for every other region that is present."""
    return present[:, None] * (1 - torch.eye(present.shape[1], device=present.device))


class CommNet(NoCommunication):
    """The mean of the others' messages."""

    size = 16

    @staticmethod
    def aggregate_messages(messages: Tensor, present: Tensor) -> Tensor:
        adjacency = _build_adjacency(present)
        return adjacency / adjacency.sum(dim=2, keepdim=True).clamp(min=1) @ messages


class TarMac(NoCommunication):
    """A message is a query, a key and a value. A region receives Σ softmax(query·key / √8) value, zero-padded."""

    size = 32

    @staticmethod
    def aggregate_messages(messages: Tensor, present: Tensor) -> Tensor:
        query, key, value = messages.split([8, 8, 16], dim=2)
        adjacency = _build_adjacency(present)
        attention = (query @ key.mT / 8**0.5 + (1 - adjacency) * MASKED_LOGIT).softmax(dim=2) * adjacency
        return nn.functional.pad(attention @ value, (0, 16))


COMMUNICATION_METHODS: dict[str, type[NoCommunication]] = {
    "none": NoCommunication,
    "commnet": CommNet,
    "tarmac": TarMac,
}


class MessageEncoder(nn.Module):
    """Encodes a region's message from its local observation."""

    def __init__(self, model_spec: ModelSpec, region: RegionSpec, hidden_size: int, message_size: int) -> None:
        super().__init__()
        self.features = FeatureExtractor(model_spec, [region.observation_spec])
        self.layers = nn.Sequential(
            nn.Linear(self.features.size, hidden_size), nn.ReLU(True), nn.Linear(hidden_size, message_size)
        )

    def forward(self, observation: Tensor) -> Tensor:
        return self.layers(self.features(observation)).float()
