"""QMIX: the joint Q-value is monotonic in each agent's, with mixing weights from a hypernetwork on the global state."""

import torch
from torch import Tensor, nn

from tieline_trainer.config.settings import Settings
from tieline_trainer.learners.q_learning import IdentityMixer, Iql
from tieline_trainer.models.layers import FeatureExtractor, build_mlp
from tieline_trainer.models.multi_agent_policy import ObservationBatch
from tieline_trainer.models.spec import ModelSpec

_MIXING_HIDDEN_SIZE = 8


class QmixMixer(IdentityMixer):
    """Q_tot = |w₂(s)| · elu(|W₁(s)| q + b₁(s)) + b₂(s). The weights start near 1, where it is nearly a sum."""

    def __init__(self, model_spec: ModelSpec, settings: Settings) -> None:
        super().__init__(model_spec, settings)
        self.features = FeatureExtractor(model_spec, [model_spec.observation_spec])
        self._parameter_sizes = [
            len(model_spec.regions) * _MIXING_HIDDEN_SIZE,
            _MIXING_HIDDEN_SIZE,
            _MIXING_HIDDEN_SIZE,
            1,
        ]
        self.hypernetwork = build_mlp(self.features.size, settings.critic_width, sum(self._parameter_sizes))

    def forward(self, values: Tensor, observation_batch: ObservationBatch) -> Tensor:
        parameters = self.hypernetwork(self.features(observation_batch.observation)).float()
        hidden_weight, hidden_bias, output_weight, output_bias = parameters.split(self._parameter_sizes, dim=1)
        weighted = (1 + hidden_weight).abs().unflatten(1, (-1, _MIXING_HIDDEN_SIZE)) * values[:, :, None]
        hidden = nn.functional.elu(weighted.sum(dim=1) + hidden_bias)
        return torch.mean((1 + output_weight).abs() * hidden, dim=1, keepdim=True) + output_bias


class Qmix(Iql):
    mixer = QmixMixer
