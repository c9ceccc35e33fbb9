"""A two-tower policy: the observation gives a query, the actions give keys, and a logit is q·k / √d."""

import numpy as np
import torch
from torch import Tensor, nn

from tieline_sim.model.action_types.busbar_switching import decode_patterns
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.grid import Grid
from tieline_trainer.config.settings import Settings
from tieline_trainer.models.layers import build_mlp
from tieline_trainer.models.policies.base import ObservationFeatures, Policy
from tieline_trainer.models.spec import ModelSpec, RegionSpec

_EMBEDDING_SIZE = 32  # d
_INDUCING_POINT_COUNT = 8


class Attention(nn.Module):
    """Attention from `queries` to `context`, then a feed-forward layer: the Set Transformer's MAB."""

    def __init__(self) -> None:
        super().__init__()
        # `feed` is the feed-forward layer's checkpoint key.
        self.query, self.value, self.feed = (nn.Linear(_EMBEDDING_SIZE, _EMBEDDING_SIZE) for _ in range(3))
        self.first_norm, self.second_norm = nn.LayerNorm(_EMBEDDING_SIZE), nn.LayerNorm(_EMBEDDING_SIZE)

    def forward(self, queries: Tensor, context: Tensor) -> Tensor:
        # With one head the key's projection folds into the query's, and both can be applied to the smaller set.
        if len(queries) <= len(context):
            attended = self.value((self.query(queries) @ context.T / _EMBEDDING_SIZE**0.5).softmax(dim=1) @ context)
        else:
            attended = (self.query(context) @ queries.T / _EMBEDDING_SIZE**0.5).softmax(dim=0).T @ self.value(context)
        hidden = self.first_norm(queries + attended)
        return self.second_norm(hidden + self.feed(hidden).relu())


class InducedAttention(nn.Module):
    """The Set Transformer's ISAB: attention through learned inducing points, linear in the number of actions."""

    def __init__(self) -> None:
        super().__init__()
        # Checkpoint keys: `summaries` are the inducing points; `summarise` and `inform` are the two MABs.
        self.summaries = nn.Parameter(torch.randn(_INDUCING_POINT_COUNT, _EMBEDDING_SIZE))
        self.summarise, self.inform = Attention(), Attention()

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.inform(embeddings, self.summarise(self.summaries, embeddings))


def _initialise_embeddings(grid: Grid, action_space: ActionSpace) -> Tensor:
    """Random embeddings, correlated between similar splits: most of a large action space is never sampled."""
    embeddings = torch.randn(action_space.size, _EMBEDDING_SIZE)
    for substation in np.unique(action_space.substation[1:]):
        split_indices = np.flatnonzero((action_space.substation == substation) & (action_space.pattern != 0))
        element_count = len(grid.substation_elements[substation])
        busbar_signs = torch.from_numpy(decode_patterns(action_space.pattern[split_indices], element_count)) * 2.0 - 1
        embeddings[split_indices] = (
            0.3 * embeddings[split_indices]
            + busbar_signs @ torch.randn(element_count, _EMBEDDING_SIZE) / element_count**0.5
        )
    return embeddings


class TwoLanePolicy(Policy):
    def __init__(self, model_spec: ModelSpec, region: RegionSpec, settings: Settings) -> None:
        super().__init__(model_spec, region, settings)
        self.senses = ObservationFeatures(model_spec, region, settings)  # `senses` is a checkpoint key
        self.query = build_mlp(self.senses.size, settings.width, _EMBEDDING_SIZE)
        self.embeddings = nn.Parameter(_initialise_embeddings(model_spec.case.grid, region.action_space))
        self.blocks = nn.Sequential(InducedAttention(), InducedAttention())
        self._cached_keys = self._cached_parameters = torch.empty(0)

    def forward(self, observation: Tensor, received_message: Tensor | None) -> Tensor:
        return self.query(self.senses(observation, received_message)) / _EMBEDDING_SIZE**0.5 @ self.get_keys()

    def get_keys(self) -> Tensor:
        """(d, actions). Keys do not depend on the observation, so inference caches them and export stores them."""
        if torch.compiler.is_exporting():
            return self._cached_keys
        if torch.is_grad_enabled() and self.embeddings.requires_grad:
            return self.blocks(self.embeddings).T
        # The cache key is the blocks' parameters, which are few and change at every update. Tensor version counters
        # do not register the updates of fused Adam.
        parameters = nn.utils.parameters_to_vector(self.blocks.parameters())
        if self._cached_parameters.device != parameters.device or not torch.equal(parameters, self._cached_parameters):
            with torch.autocast(parameters.device.type, enabled=False):
                self._cached_keys = self.blocks(self.embeddings).T.contiguous()
            self._cached_parameters = parameters
        return self._cached_keys
