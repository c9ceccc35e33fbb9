"""An agent's decision logic. It uses no socket and no clock, so that a recording can be replayed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tieline_wire.bundle.inference import RegionModel
from tieline_wire.bundle.manifest import PROPOSAL_COUNT, Manifest
from tieline_wire.protocol.messages import (
    Action,
    Activation,
    Observation,
    RefusedError,
    Report,
    check_vector,
    pack_vector,
    unpack_vector,
)
from tieline_wire.protocol.plausibility import MeasurementValidator
from tieline_wire.service.recording import RecordedInput

_ACTIVE = np.ones(1, bool)


class Actor:
    def __init__(self, directory: Path, manifest: Manifest, region: str) -> None:
        self._model = RegionModel(directory, manifest, region)
        self._region = self._model.region
        self._message_size = manifest.message_size
        self._validator = MeasurementValidator(self._region)

    def build_report(self, observation: Observation, with_proposals: bool) -> Report:
        """Build the report for the coordinator. Raises `RefusedError` for an invalid `observation`."""
        self._validate_observation(observation)
        self._validator.validate(observation.values)
        message = (
            pack_vector(self._model.encode_message(self._decode_values(observation))) if self._message_size else b""
        )
        proposals = self._propose_actions(self._decode_values(observation)) if with_proposals else ()
        return Report(
            self._region.name, *observation.step_key, observation.deadline, observation.values, message, proposals
        )

    def act(self, observation: Observation, activation: Activation | None = None) -> Action:
        """Select the action. Without `activation`, the agent is in local mode and acts at every step."""
        mode = activation.mode if activation else "local"
        action = 0 if mode == "inactive" else self._select_action(self._decode_values(observation), activation)
        return Action(self._region.name, *observation.step_key, mode, action)

    def _select_action(self, values: np.ndarray, activation: Activation | None) -> int:
        if activation is None or activation.mode == "local":
            return int(self._model.act(values, _ACTIVE)[0])
        if activation.grant is None:
            return int(self._model.act(values, _ACTIVE, unpack_vector(activation.heard, self._message_size)[None])[0])
        if activation.grant not in (0, *self._propose_actions(values)):
            raise RefusedError("action", f"a grant of action {activation.grant}, which this agent did not propose")
        return activation.grant

    def _propose_actions(self, values: np.ndarray) -> tuple[int, ...]:
        return tuple(self._model.propose_actions(values, PROPOSAL_COUNT)[0].tolist())

    def _validate_observation(self, observation: Observation) -> None:
        if observation.region != self._region.name:
            raise RefusedError("identity", f"an observation of region {observation.region!r}")
        check_vector(observation.values, self._region.observation_size)

    def _decode_values(self, observation: Observation) -> np.ndarray:
        self._validate_observation(observation)
        return np.frombuffer(observation.values, "<f4")[None]

    def replay(self, inputs: Sequence[RecordedInput]) -> list[Action]:
        match inputs:
            case [Observation() as observation]:
                return [self.act(observation)]
            case [Observation() as observation, Activation() as activation]:
                return [self.act(observation, activation)]
        raise RefusedError("malformed", "it is not an agent's recording")
