"""The coordinator, which selects the regions that may act.

Each mode outputs independent categorical distributions (heads): none for `flat` and `single`, one over n + 2
activation patterns for `categorical`, and n binary ones for `factorized`.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tieline_trainer.config.settings import Settings
from tieline_trainer.models.action_mask import MASKED_LOGIT
from tieline_trainer.models.layers import FeatureExtractor, build_mlp, gather_columns, register_constants
from tieline_trainer.models.spec import ModelSpec


class FlatCoordinator(nn.Module):
    """Every region acts."""

    def __init__(self, model_spec: ModelSpec, settings: Settings) -> None:
        super().__init__()

    def forward(self, observations: Tensor, present: Tensor) -> Tensor:
        """Logits (batch, heads, categories), from the regions' concatenated observations."""
        return present.new_zeros((present.shape[0], 0, 1))

    def decode_pattern(self, pattern: Tensor, present: Tensor) -> Tensor:
        """(batch, regions): 1 for each present region that `pattern` (batch, heads) activates, else 0."""
        return present

    def build_imitation_target(self, probabilities: Tensor) -> Tensor:
        """The heads' target distributions, from `probabilities` (batch, 1 + regions) of no region or each acting."""
        return probabilities.new_zeros((len(probabilities), 0, 1))


class _LearnedCoordinator(FlatCoordinator):
    feature_regions: Tensor

    def __init__(self, model_spec: ModelSpec, settings: Settings, output_size: int) -> None:
        super().__init__(model_spec, settings)
        self.features = FeatureExtractor(model_spec, [region.observation_spec for region in model_spec.regions])
        self.layers = build_mlp(self.features.size + len(model_spec.regions), settings.width, output_size)
        register_constants(self, feature_regions=self.features.spec_indices)

    def _compute_logits(self, observations: Tensor, present: Tensor) -> Tensor:
        features = self.features(observations).mul_(gather_columns(present, self.feature_regions))
        return self.layers(torch.cat([features, 1 - present], dim=1)).float()


class CategoricalCoordinator(_LearnedCoordinator):
    """Activates no region, one region, or all regions."""

    patterns: Tensor

    def __init__(self, model_spec: ModelSpec, settings: Settings) -> None:
        region_count = len(model_spec.regions)
        super().__init__(model_spec, settings, region_count + 2)
        register_constants(
            self, patterns=np.vstack([np.zeros(region_count), np.eye(region_count), np.ones(region_count)])
        )

    def forward(self, observations: Tensor, present: Tensor) -> Tensor:
        return (self._compute_logits(observations, present) + nn.functional.pad((1 - present) * MASKED_LOGIT, (1, 1)))[
            :, None
        ]

    def decode_pattern(self, pattern: Tensor, present: Tensor) -> Tensor:
        return self.patterns[pattern[:, 0]] * present

    def build_imitation_target(self, probabilities: Tensor) -> Tensor:
        # The search evaluates single actions only. The all-regions pattern gets 0.05, so that PPO still explores it.
        return nn.functional.pad(0.95 * probabilities, (0, 1), value=0.05)[:, None]


class FactorizedCoordinator(_LearnedCoordinator):
    """An independent Bernoulli activation for each region."""

    def __init__(self, model_spec: ModelSpec, settings: Settings) -> None:
        super().__init__(model_spec, settings, len(model_spec.regions))

    def forward(self, observations: Tensor, present: Tensor) -> Tensor:
        activation_logits = self._compute_logits(observations, present) + (1 - present) * MASKED_LOGIT
        return torch.stack([torch.zeros_like(activation_logits), activation_logits], dim=2)

    def decode_pattern(self, pattern: Tensor, present: Tensor) -> Tensor:
        return pattern * present

    def build_imitation_target(self, probabilities: Tensor) -> Tensor:
        return torch.stack([1 - probabilities[:, 1:], probabilities[:, 1:]], dim=2)


COORDINATORS: dict[str, type[FlatCoordinator]] = {
    "single": FlatCoordinator,
    "flat": FlatCoordinator,
    "categorical": CategoricalCoordinator,
    "factorized": FactorizedCoordinator,
}
