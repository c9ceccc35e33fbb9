"""The policy base class and its input features."""

from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from tieline_trainer.config.settings import Settings
from tieline_trainer.models.communication import COMMUNICATION_METHODS
from tieline_trainer.models.layers import FeatureExtractor
from tieline_trainer.models.spec import ModelSpec, RegionSpec


class Policy(nn.Module):
    """Maps a region's observation and received message to action logits (batch, actions).

    Args:
        model_spec: the case and the observation normalisation.
        region: the region's observation spec and action space.
        settings: the hyperparameters.
    """

    fits_any_grid: ClassVar[bool] = False  # true when no weight belongs to an action, an element or a region

    def __init__(self, model_spec: ModelSpec, region: RegionSpec, settings: Settings) -> None:
        super().__init__()

    @classmethod
    def build_for_regions(cls, model_spec: ModelSpec, settings: Settings) -> list[Self]:
        return [cls(model_spec, region, settings) for region in model_spec.regions]


class ObservationFeatures(nn.Module):
    """The normalised observation, concatenated with the received message."""

    def __init__(self, model_spec: ModelSpec, region: RegionSpec, settings: Settings) -> None:
        super().__init__()
        self.features = FeatureExtractor(model_spec, [region.observation_spec])
        self.size = self.features.size + COMMUNICATION_METHODS[settings.messages].size

    def forward(self, observation: Tensor, received_message: Tensor | None) -> Tensor:
        features = self.features(observation)
        return features if received_message is None else torch.cat([features, received_message], dim=1)
