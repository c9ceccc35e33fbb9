"""Layers and tensor utilities shared by all networks."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from tieline_sim.model.observations import ObservationSpec
from tieline_trainer.models.spec import ModelSpec

_MAX_FEATURE = 6.0
_HIGH_LOADING, _HIGH_LOADING_SCALE = 0.85, 15.0
_POOLED_FEATURE_COUNT = 4


def register_constants(module: nn.Module, **arrays: np.ndarray) -> None:
    """Register `arrays` as non-persistent buffers: they derive from the `ModelSpec`, and are not in checkpoints."""
    for name, array in arrays.items():
        tensor = torch.tensor(array)
        module.register_buffer(name, tensor.float() if tensor.is_floating_point() else tensor, persistent=False)


class FeatureExtractor(nn.Module):
    """Normalises the concatenated observations of `specs`. Each loading has a second feature, scaled up near the limit.

    Features max-pooled over each spec's lines follow. They signal congestion even on a line that was rarely congested
    in training. `spec_indices` maps each feature to its spec.
    """

    index: Tensor
    centre: Tensor
    scale: Tensor
    lower_bound: Tensor
    upper_bound: Tensor
    line_positions: Tensor

    def __init__(self, model_spec: ModelSpec, specs: Sequence[ObservationSpec]) -> None:
        super().__init__()
        columns, line_positions, offset = [], [], 0
        max_line_count = max(len(spec.layout["loading"]) for spec in specs)
        for spec_index, spec in enumerate(specs):
            centre, scale = model_spec.centre[spec.index], model_spec.scale[spec.index]
            loading, overloaded = spec.slices["loading"], spec.slices["overloaded"]
            line_positions.append([np.resize(offset + np.r_[block], max_line_count) for block in (loading, overloaded)])
            for i in np.flatnonzero(scale):
                columns.append((spec_index, offset + i, centre[i], scale[i], -_MAX_FEATURE))
                if loading.start <= i < loading.stop:
                    columns.append((spec_index, offset + i, _HIGH_LOADING, _HIGH_LOADING_SCALE, 0.0))
            offset += spec.size
        spec_indices, index, centre, scale, lower_bound = map(np.array, zip(*columns, strict=True))
        self.spec_indices = np.concatenate([spec_indices, np.tile(np.arange(len(specs)), _POOLED_FEATURE_COUNT)])
        self.size = len(self.spec_indices)
        self._pooling_shape = (2, len(specs), max_line_count)
        register_constants(self, line_positions=np.stack(line_positions, axis=1).ravel())
        register_constants(
            self, index=index, centre=centre, scale=scale, lower_bound=lower_bound, upper_bound=np.array(_MAX_FEATURE)
        )

    def forward(self, observation: Tensor) -> Tensor:
        normalised = gather_columns(observation, self.index).sub_(self.centre).mul_(self.scale)
        normalised = normalised.clamp_(self.lower_bound, self.upper_bound)
        line_values = gather_columns(observation, self.line_positions).unflatten(1, self._pooling_shape)
        peak, max_overloaded_steps = line_values.amax(dim=3).unbind(dim=1)
        peak_excess = (peak - _HIGH_LOADING) * _HIGH_LOADING_SCALE
        pooled = torch.cat(
            [peak_excess, peak_excess / 4, 2 * max_overloaded_steps.clamp(max=1), max_overloaded_steps], dim=1
        )
        return torch.cat([normalised, pooled.clamp_(0.0, _MAX_FEATURE)], dim=1)


def gather_columns(matrix: Tensor, index: Tensor) -> Tensor:
    return matrix.gather(1, index.expand(matrix.shape[0], -1))


def build_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    """Two hidden layers. The output is initialised near 0, so an initial policy is near uniform and a value near 0."""
    output_layer = nn.Linear(hidden_size, output_size)
    with torch.no_grad():
        output_layer.weight.mul_(0.1)
        output_layer.bias.zero_()
    return nn.Sequential(
        nn.Linear(input_size, hidden_size),
        nn.ReLU(True),
        nn.Linear(hidden_size, hidden_size),
        nn.ReLU(True),
        output_layer,
    )


@cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def autocast(device: torch.device) -> AbstractContextManager[None]:
    """Autocast to bfloat16 if the hardware supports it natively. For training only: deployment uses float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device.type))
