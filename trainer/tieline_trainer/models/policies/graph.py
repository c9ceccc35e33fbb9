"""A graph neural network over a region's elements. An action's logit depends on the elements of each busbar.

All regions share one network, whose parameters are independent of the actions and the grid. Tensors are
(elements, batch, channels), so that a sum over fixed neighbours is one matrix product.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from tieline_sim.model.action_types.busbar_switching import decode_patterns
from tieline_sim.model.grid import Grid
from tieline_trainer.config.settings import Settings
from tieline_trainer.models.communication import COMMUNICATION_METHODS
from tieline_trainer.models.layers import register_constants
from tieline_trainer.models.policies.base import Policy
from tieline_trainer.models.spec import ModelSpec, RegionSpec
from tieline_wire.common.errors import UserError

_MAX_REGION_ACTIONS = 2000  # in a region: each costs a pass through the scoring layers
_CHANNELS = 32
_LAYER_COUNT = 2
_FEATURE_COUNT = 14


def _aggregate(matrix: Tensor, values: Tensor) -> Tensor:
    """`matrix` (m, n) applied along the first axis of `values` (n, batch, channels)."""
    return (matrix @ values.flatten(1)).unflatten(1, (-1, values.shape[2]))


class ElementFeatures(nn.Module):
    """Grid-independent features of each of a region's elements."""

    index: Tensor
    sign: Tensor
    static_features: Tensor
    incidence: Tensor
    line_adjacency: Tensor

    def __init__(self, grid: Grid, region: RegionSpec) -> None:
        super().__init__()
        layout, locate = region.observation_spec.layout, region.observation_spec.locate_elements
        elements = np.array(layout["busbar"])
        first_gen, first_load = 2 * grid.lines, 2 * grid.lines + grid.gens
        is_line, is_load, line = elements < first_gen, elements >= first_load, elements % grid.lines
        is_gen = ~is_line & ~is_load

        injection = np.where(is_load, locate("load_p", elements - first_load), locate("gen_p", elements - first_gen))
        index = [np.where(is_line, locate("power", line), injection), locate("busbar", elements)]
        index += [locate(block, line) * is_line for block in ("loading", "closed", "overloaded")]
        incidence = grid.element_substation[elements] == np.array(layout["cooldown"])[:, None]
        line_adjacency = is_line[:, None] & is_line & (line[:, None] == line) & (elements[:, None] != elements)
        admittance = np.abs(grid.line_admittance[line, 1]) * is_line
        admittance_fraction = admittance / np.maximum(admittance @ incidence.T @ incidence, 1e-9)
        register_constants(
            self,
            index=np.array(index),
            sign=np.where(is_load | (elements < grid.lines), -1.0, 1.0)[:, None],
            static_features=np.stack(
                [is_line, is_gen, is_load, is_line & ~line_adjacency.any(axis=1), 2 * admittance_fraction], axis=1
            )[:, None],
            incidence=incidence * 1.0,
            line_adjacency=line_adjacency * 1.0,
        )

    def forward(self, observation: Tensor) -> Tensor:
        """(elements, batch, features). Feature 0 is injected power as a fraction of the substation's throughput."""
        power, on_second_busbar, loading, closed, overloaded = observation.T[self.index]
        is_line = self.static_features[:, :, 0]
        with torch.autocast(observation.device.type, enabled=False):
            throughput = self.incidence.T @ (self.incidence @ power.abs()) / 2
            is_split = (self.incidence.T @ (self.incidence @ on_second_busbar)).clamp(max=1)
        power_fraction, loading = self.sign * power / throughput.clamp(min=1e-6), loading.clamp(max=2) * is_line
        congestion, direction = ((loading - 0.8) * 8).clamp(0, 4), (power_fraction * 20).clamp(-1, 1)
        dynamic_features = [
            power_fraction,
            power_fraction.abs(),
            2 * loading,
            congestion,
            2 * loading * direction,
            congestion * direction,
        ]
        dynamic_features += [(1 - closed) * is_line, overloaded.clamp(max=3) * is_line, is_split]
        return torch.cat(
            [torch.stack(dynamic_features, dim=2), self.static_features.expand(-1, observation.shape[0], -1)], dim=2
        )


class GraphNetwork(nn.Module):
    def __init__(self, message_size: int) -> None:
        super().__init__()

        def build_layers(input_size: int) -> nn.ModuleList:
            return nn.ModuleList(nn.Linear(input_size, _CHANNELS) for _ in range(_LAYER_COUNT))

        self.embed = nn.Linear(_FEATURE_COUNT, _CHANNELS)
        self.from_neighbours, self.from_region = build_layers(3 * _CHANNELS), build_layers(_CHANNELS)
        self.contribution = nn.Linear(_CHANNELS + _FEATURE_COUNT, 2 * _CHANNELS)
        self.context = nn.Linear(_CHANNELS + message_size, 2 * _CHANNELS)
        self.score = nn.Sequential(nn.Linear(_CHANNELS, _CHANNELS), nn.ReLU(True), nn.Linear(_CHANNELS, 1))
        self.no_op = nn.Sequential(nn.ReLU(), nn.Linear(_CHANNELS, 1))


class GraphPolicy(Policy):
    fits_any_grid = True
    busbar_membership: Tensor

    def __init__(self, model_spec: ModelSpec, region: RegionSpec, settings: Settings) -> None:
        super().__init__(model_spec, region, settings)
        grid, action_space = model_spec.case.grid, region.action_space
        if action_space.size > _MAX_REGION_ACTIONS:
            raise UserError(
                f"--policy graph scores at most {_MAX_REGION_ACTIONS:,} actions in a region, and {region.name} has "
                f"{action_space.size:,}: reduce them with --catalogue, or use --policy two-lane"
            )
        self.elements = ElementFeatures(grid, region)
        self.weights = GraphNetwork(COMMUNICATION_METHODS[settings.messages].size)  # `weights` is a checkpoint key
        region_elements = region.observation_spec.layout["busbar"]
        busbar_membership = np.zeros((2, action_space.size - 1, len(region_elements)))  # (busbar, action, element)
        for action, (substation, pattern) in enumerate(action_space.actions[1:]):
            elements = grid.substation_elements[substation]
            on_second_busbar = decode_patterns(np.array([pattern]), len(elements))[0]
            busbar_membership[on_second_busbar * 1, action, np.searchsorted(region_elements, elements)] = 1
        register_constants(self, busbar_membership=busbar_membership.reshape(-1, len(region_elements)))

    @classmethod
    def build_for_regions(cls, model_spec: ModelSpec, settings: Settings) -> list[Self]:
        policies = super().build_for_regions(model_spec, settings)
        for policy in policies:
            policy.weights = policies[0].weights
        return policies

    def compute_embeddings(self, features: Tensor, on_second_busbar: Tensor) -> Tensor:
        """Each layer aggregates over an element's busbar, its line's other end, and the whole region."""
        incidence, network = self.elements.incidence, self.weights
        hidden = network.embed(features).relu()
        on_second_busbar = on_second_busbar.to(hidden.dtype)
        for from_neighbours, from_region in zip(network.from_neighbours, network.from_region, strict=True):
            second_busbar_hidden = hidden * on_second_busbar
            busbar = _aggregate(incidence.T / 4, _aggregate(incidence, hidden - second_busbar_hidden)).lerp(
                _aggregate(incidence.T / 4, _aggregate(incidence, second_busbar_hidden)), on_second_busbar
            )
            neighbours = torch.cat([hidden, busbar, _aggregate(self.elements.line_adjacency, hidden)], dim=2)
            hidden = hidden + (from_neighbours(neighbours) + from_region(hidden.amax(dim=0))).relu()
        return hidden

    def forward(self, observation: Tensor, received_message: Tensor | None) -> Tensor:
        network, features = self.weights, self.elements(observation)
        hidden = self.compute_embeddings(features, observation.T[self.elements.index[1], :, None])
        pooled = hidden.amax(dim=0)
        if received_message is not None:
            pooled = torch.cat([pooled, received_message], dim=1)
        context, no_op_context = network.context(pooled).chunk(2, dim=1)
        no_op = network.no_op(no_op_context)
        if not len(self.busbar_membership):
            return no_op
        features = features.to(hidden.dtype)
        intercept, slope = network.contribution(torch.cat([hidden, features], dim=2)).chunk(2, dim=2)
        # A busbar's net injection must flow out through its lines, so it multiplies a function of their state.
        net_injection = _aggregate(self.busbar_membership, features[:, :, :1])
        first_busbar, second_busbar = (
            (_aggregate(self.busbar_membership, intercept) + net_injection * _aggregate(self.busbar_membership, slope))
            .relu()
            .chunk(2)
        )
        return torch.cat([no_op, network.score(first_busbar + second_busbar + context)[:, :, 0].T], dim=1)
