"""The action mask, from a local observation: masks actions that are in cooldown, change nothing or isolate a busbar."""

import numpy as np
import torch
from torch import Tensor, nn

from tieline_sim.model.action_types.base import CONSTRAINT_COUNT
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.observations import ObservationSpec
from tieline_trainer.models.layers import gather_columns, register_constants
from tieline_trainer.models.spec import RegionSpec

MASKED_LOGIT = -1e4  # finite, so that a masked action adds 0 to an entropy and not NaN

_MAX_DENSE_ACTIONS = 1000


class _LinearConstraints(nn.Module):
    """Evaluates `ActionSpace.build_mask_constraints`. A constraint of 0 masks its action."""

    positions: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, action_space: ActionSpace, spec: ObservationSpec, elements: slice = slice(None)) -> None:
        super().__init__()
        positions, weight, bias = action_space.build_mask_constraints(spec, elements)
        register_constants(self, positions=positions, weight=weight, bias=bias)

    def forward(self, observation: Tensor) -> Tensor:
        """(batch, constraints, actions)"""
        values = torch.addmm(self.bias, gather_columns(observation, self.positions).clamp(max=1), self.weight)
        return values.unflatten(1, (CONSTRAINT_COUNT, -1))


class DenseActionMask(_LinearConstraints):
    def __init__(self, region: RegionSpec) -> None:
        super().__init__(region.action_space, region.observation_spec)

    def forward(self, observation: Tensor) -> Tensor:
        """The term to add to the logits: 0 or `MASKED_LOGIT`."""
        return (1 - super().forward(observation).amin(dim=1).clamp(0, 1).float()) * MASKED_LOGIT


class _HalfConstraints(_LinearConstraints):
    """The constraints on the elements of one `parity`. 65,536 patterns have only 256 distinct halves."""

    inverse_indices: Tensor
    bit_values: Tensor

    def __init__(self, region: RegionSpec, parity: int) -> None:
        substation, pattern = region.action_space.actions.T
        half_keys = np.stack([substation, pattern == 0, pattern & 0x1555_5555_5555_5555 << parity], axis=1)
        _, unique_indices, inverse_indices = np.unique(half_keys, axis=0, return_index=True, return_inverse=True)
        super().__init__(
            region.action_space.select_actions(unique_indices), region.observation_spec, slice(parity, None, 2)
        )
        register_constants(
            self, inverse_indices=inverse_indices, bit_values=2.0 ** np.arange(CONSTRAINT_COUNT)[:, None]
        )

    def forward(self, observation: Tensor) -> Tensor:
        """(batch, actions): a bit mask of the constraints that are 0 on this half of the action."""
        zero_bits = ((super().forward(observation) < 0.5) * self.bit_values).sum(dim=1)
        return gather_columns(zero_bits.to(torch.uint8), self.inverse_indices)


class FactoredActionMask(nn.Module):
    """The mask for a large action space, at a few bytes per action: a constraint is 0 if it is 0 in both halves."""

    def __init__(self, region: RegionSpec) -> None:
        super().__init__()
        self.even, self.odd = _HalfConstraints(region, 0), _HalfConstraints(region, 1)

    def forward(self, observation: Tensor) -> Tensor:
        return (self.even(observation) & self.odd(observation)).float().clamp_(max=1).mul_(MASKED_LOGIT)


def build_action_mask(region: RegionSpec) -> nn.Module | None:
    if region.action_space.size == 1:
        return None
    return (DenseActionMask if region.action_space.size <= _MAX_DENSE_ACTIONS else FactoredActionMask)(region)
