"""The joint policy: the coordinator and the actors, composed as in deployment."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tieline_trainer.config.settings import Settings
from tieline_trainer.models.actor import Actor
from tieline_trainer.models.communication import COMMUNICATION_METHODS
from tieline_trainer.models.coordinator import COORDINATORS
from tieline_trainer.models.layers import gather_columns, register_constants
from tieline_trainer.models.policies import POLICIES
from tieline_trainer.models.spec import ModelSpec


class ObservationBatch(NamedTuple):
    observation: Tensor  # global: only a critic may read all of it
    present: Tensor  # (batch, regions): 1, or 0 for an unavailable agent
    coordinated: Tensor  # (batch,) bool: false when the coordinator is unavailable

    def select_rows(self, rows: Tensor | slice) -> "ObservationBatch":
        return ObservationBatch(*(field[rows] for field in self))


class PolicyOutput(NamedTuple):
    pattern: Tensor  # (batch, coordinator heads)
    active: Tensor  # (batch, regions) bool
    action: Tensor  # (batch, regions); no-op where inactive
    log_probability: Tensor  # (batch, regions + 1): each actor's, then the coordinator's


def select_argmax(logits: Tensor) -> Tensor:
    return logits.argmax(dim=-1)


def sample_categorical(logits: Tensor) -> Tensor:
    """Sample from softmax(`logits`) by inverse transform sampling."""
    cumulative = logits.softmax(dim=-1).cumsum(dim=-1)
    threshold = (1 - torch.rand_like(cumulative[..., :1])) * cumulative[..., -1:]
    return (cumulative < threshold).sum(dim=-1)


def gather_log_probability(indices: Tensor, log_probabilities: Tensor) -> Tensor:
    return log_probabilities.gather(-1, indices[..., None])[..., 0]


def _pad_row_indices(rows: Tensor) -> Tensor:
    """Pad `rows` to one of a few lengths: oneDNN compiles and caches a bfloat16 kernel for every batch size."""
    return nn.functional.pad(rows, (0, -len(rows) % (1 << max(len(rows).bit_length() - 3, 0))))


class MultiAgentPolicy(nn.Module):
    actors: Any  # a ModuleList of Actor, but ModuleList is not generic
    report_index: Tensor
    line_region_incidence: Tensor

    def __init__(self, model_spec: ModelSpec, settings: Settings) -> None:
        super().__init__()
        self.model_spec, self.gate = model_spec, settings.gate_rule
        regions, policies = model_spec.regions, POLICIES[settings.policy].build_for_regions(model_spec, settings)
        self.actors = nn.ModuleList(
            Actor(model_spec, region, policy, settings) for region, policy in zip(regions, policies, strict=True)
        )
        self.communication = COMMUNICATION_METHODS[settings.messages]
        self.coordinator = COORDINATORS[settings.coordinator](model_spec, settings)
        self._observation_sizes = [region.observation_spec.size for region in regions]
        self._loading_slice = model_spec.observation_spec.slices["loading"]
        lines = np.arange(model_spec.case.grid.lines)
        incidence = [np.isin(lines, region.observation_spec.layout["loading"]) for region in regions]
        register_constants(
            self,
            report_index=np.concatenate([region.observation_spec.index for region in regions]),
            line_region_incidence=np.stack(incidence, axis=1) * 1.0,
        )

    def build_batch(self, observation: np.ndarray) -> ObservationBatch:
        """A batch in which every agent and the coordinator are available."""
        device = self.report_index.device
        present = torch.ones(len(observation), len(self.actors), device=device)
        return ObservationBatch(torch.from_numpy(observation).to(device), present, present[:, 0] > 0)

    def build_reports(self, observation_batch: ObservationBatch) -> Tensor:
        """The regions' concatenated observations, followed by their received messages if communication is on."""
        observations = gather_columns(observation_batch.observation, self.report_index)
        if not self.communication.size:
            return observations
        is_connected = observation_batch.present * observation_batch.coordinated[:, None]
        received_message = self.communication.aggregate_messages(self.encode_messages(observations), is_connected)
        return torch.cat([observations, received_message.flatten(1).float()], dim=1)

    def encode_messages(self, observations: Tensor) -> Tensor:
        """(batch, regions, message size), from the regions' concatenated observations."""
        local_observations = observations.split(self._observation_sizes, dim=1)
        return torch.stack(
            [actor.voice(observation) for actor, observation in zip(self.actors, local_observations, strict=True)],
            dim=1,
        )

    def split_actor_inputs(self, reports: Tensor) -> list[tuple[Tensor, ...]]:
        """Each actor's arguments: its observation and, if communication is on, its received message."""
        region_count, message_size = len(self.actors), self.communication.size
        chunks = reports.split(self._observation_sizes + [message_size] * (region_count if message_size else 0), dim=1)
        return [chunks[region::region_count] for region in range(region_count)]

    def find_congested_regions(self, observation_batch: ObservationBatch) -> Tensor:
        """(batch, regions) bool: whether a region is present and has a line at or above the alarm threshold."""
        is_congested = observation_batch.observation[:, self._loading_slice] >= self.gate.alarm_threshold
        return (is_congested.float() @ self.line_region_incidence > 0) & (observation_batch.present > 0)

    def compute_logits(self, reports: Tensor, active: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """For each region that is `active` in any row: its index, those row indices, and its masked logits."""
        for region, (actor, inputs) in enumerate(zip(self.actors, self.split_actor_inputs(reports), strict=True)):
            if len(rows := active[:, region].nonzero()[:, 0]):
                padded_rows = _pad_row_indices(rows)
                yield region, rows, actor(*(tensor.index_select(0, padded_rows) for tensor in inputs))[: len(rows)]

    @torch.no_grad()
    def decide(
        self,
        observation_batch: ObservationBatch,
        select_action: Callable[[Tensor], Tensor] = select_argmax,
        pattern: Tensor | None = None,
    ) -> PolicyOutput:
        """Select the active regions, then an action for each.

        Args:
            observation_batch: the global observations and the availability flags.
            select_action: maps logits to indices, for the coordinator and for the actors.
            pattern: if given, overrides the coordinator's selection.
        """
        reports = self.build_reports(observation_batch)
        coordinator_logits = self.coordinator(reports, observation_batch.present)
        pattern = select_action(coordinator_logits) if pattern is None else pattern
        active = self.coordinator.decode_pattern(pattern, observation_batch.present) > 0
        active = torch.where(observation_batch.coordinated[:, None], active, observation_batch.present > 0)
        action = torch.zeros_like(active, dtype=torch.int64)
        log_probability = reports.new_zeros((len(active), len(self.actors) + 1))
        log_probability[:, -1] = gather_log_probability(pattern, coordinator_logits.log_softmax(-1)).sum(1)
        for region, rows, logits in self.compute_logits(reports, active):
            action[rows, region] = indices = select_action(logits)
            log_probability[rows, region] = gather_log_probability(indices, logits.log_softmax(-1))
        return PolicyOutput(pattern, active, action, log_probability)
