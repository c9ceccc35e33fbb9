"""Decentralised critics: state values from each agent's local observation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tieline_sim.model.observations import ObservationSpec
from tieline_trainer.models.layers import FeatureExtractor, build_mlp, gather_columns, register_constants
from tieline_trainer.models.multi_agent_policy import ObservationBatch
from tieline_trainer.models.spec import ModelSpec


class _LocalValue(nn.Module):
    index: Tensor

    def __init__(self, model_spec: ModelSpec, spec: ObservationSpec, hidden_size: int) -> None:
        super().__init__()
        self.features = FeatureExtractor(model_spec, [spec])
        layers = build_mlp(self.features.size, hidden_size, 1)
        self.hidden, self.output = layers[:-1], layers[-1]
        register_constants(self, index=spec.index)

    def forward(self, observation_batch: ObservationBatch) -> Tensor:
        hidden = self.hidden(self.features(gather_columns(observation_batch.observation, self.index)))
        with torch.autocast(hidden.device.type, enabled=False):  # advantages are small differences of values
            return self.output(hidden.float())


class LocalValues(nn.Module):
    """V_i(o_i) for each of `specs`: (batch, specs)."""

    def __init__(self, model_spec: ModelSpec, specs: Sequence[ObservationSpec], hidden_size: int) -> None:
        super().__init__()
        self.values = nn.ModuleList(_LocalValue(model_spec, spec, hidden_size) for spec in specs)

    def forward(self, observation_batch: ObservationBatch) -> Tensor:
        return torch.cat([value(observation_batch) for value in self.values], dim=1)
