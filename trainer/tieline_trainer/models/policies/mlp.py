"""An MLP policy with one output for each action."""

from torch import Tensor

from tieline_trainer.config.settings import Settings
from tieline_trainer.models.layers import build_mlp
from tieline_trainer.models.policies.base import ObservationFeatures, Policy
from tieline_trainer.models.spec import ModelSpec, RegionSpec


class MlpPolicy(Policy):
    def __init__(self, model_spec: ModelSpec, region: RegionSpec, settings: Settings) -> None:
        super().__init__(model_spec, region, settings)
        self.senses = ObservationFeatures(model_spec, region, settings)  # `senses` is a checkpoint key
        self.layers = build_mlp(self.senses.size, settings.width, region.action_space.size)

    def forward(self, observation: Tensor, received_message: Tensor | None) -> Tensor:
        return self.layers(self.senses(observation, received_message))
