"""The centralised critic, used in training, and the afterstate value network derived from it."""

import torch
from torch import Tensor, nn

from tieline_trainer.models.layers import FeatureExtractor, build_mlp
from tieline_trainer.models.multi_agent_policy import ObservationBatch
from tieline_trainer.models.spec import ModelSpec


class GlobalCritic(nn.Module):
    """V(s): (batch, 1), from the global observation and the agent and coordinator dropout flags."""

    def __init__(self, model_spec: ModelSpec, hidden_size: int) -> None:
        super().__init__()
        self.features = FeatureExtractor(model_spec, [model_spec.observation_spec])
        layers = build_mlp(self.features.size + len(model_spec.regions) + 1, hidden_size, 1)
        self.hidden, self.output = layers[:-1], layers[-1]

    def forward(self, observation_batch: ObservationBatch) -> Tensor:
        dropout_flags = 1 - observation_batch.present, (~observation_batch.coordinated[:, None]).float()
        hidden = self.hidden(torch.cat([self.features(observation_batch.observation), *dropout_flags], dim=1))
        with torch.autocast(hidden.device.type, enabled=False):  # advantages are small differences of values
            return self.output(hidden.float())


class AfterstateValue(nn.Module):
    """The critic's network on a simulated global observation, with no dropout: (batch, 1)."""

    def __init__(self, model_spec: ModelSpec, hidden_size: int) -> None:
        super().__init__()
        self.critic, self._region_count = GlobalCritic(model_spec, hidden_size), len(model_spec.regions)

    def forward(self, observation: Tensor) -> Tensor:
        present = observation.new_ones((observation.shape[0], self._region_count))
        return self.critic(ObservationBatch(observation, present, present[:, 0] > 0))
