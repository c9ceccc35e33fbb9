"""Inference on a bundle's ONNX models, used by both the daemons and the evaluation.

The first dimension of every array is the batch.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tieline_wire.bundle.manifest import Manifest, ModelFile, read_manifest
from tieline_wire.common.errors import UserError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
import onnxruntime

Shapes = dict[str, tuple[int, ...]]

_SHORTLIST_SIZE = 64
_SAME_SUBSTATION_PENALTY = 2.0  # in logits


class OnnxModel:
    """An ONNX session with a verified checksum. `inputs` and `outputs` give shapes without the batch dimension."""

    def __init__(self, directory: Path, model: ModelFile, inputs: Shapes, outputs: Shapes) -> None:
        content = model.read(directory)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # a thread pool would spin while idle
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
            # The ONNX exporter drops unused inputs.
            self._inputs = [node.name for node in self._session.get_inputs()]
            test_outputs = self.run(
                list(outputs), {name: np.zeros((1, *shape), np.float32) for name, shape in inputs.items()}
            )
        except Exception as error:  # onnxruntime's errors share no other base
            raise UserError(f"{directory / model.file} does not run as the manifest describes it: {error}") from None
        for (name, shape), output in zip(outputs.items(), test_outputs, strict=True):
            if output.shape[1:] != shape:
                raise UserError(
                    f"{directory / model.file} outputs {name} with shape {output.shape[1:]}, expected {shape}"
                )

    def run(self, outputs: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return self._session.run(outputs, {name: np.asarray(inputs[name], np.float32) for name in self._inputs})


class RegionModel:
    def __init__(self, directory: Path, manifest: Manifest, name: str) -> None:
        self.manifest = manifest
        self.region = manifest.region(name)
        inputs: Shapes = {"observation": (self.region.observation_size,), "heard": (manifest.message_size,)}
        outputs: Shapes = {"scores": (self.region.action_count,)}
        if manifest.message_size:
            outputs["message"] = (manifest.message_size,)
        self._model = OnnxModel(directory, self.region.model, inputs, outputs)

    def encode_message(self, observation: np.ndarray) -> np.ndarray:
        """The message [B, message_size] for the other agents; empty if the policy does not communicate."""
        zero_message = self._build_zero_message(observation)
        if not self.manifest.message_size:
            return zero_message
        return self._model.run(["message"], {"observation": observation, "heard": zero_message})[0]

    def compute_scores(self, observation: np.ndarray, received_message: np.ndarray | None = None) -> np.ndarray:
        received_message = self._build_zero_message(observation) if received_message is None else received_message
        return self._model.run(["scores"], {"observation": observation, "heard": received_message})[0]

    def act(
        self, observation: np.ndarray, active: np.ndarray, received_message: np.ndarray | None = None
    ) -> np.ndarray:
        """The highest-scoring action in rows where `active` is true, and no-op in the others."""
        actions = np.zeros(len(observation), np.int64)
        if active.any():
            scores = self.compute_scores(
                observation[active], None if received_message is None else received_message[active]
            )
            actions[active] = np.where(np.isnan(scores).any(axis=1), 0, scores.argmax(axis=1))
        return actions

    def propose_actions(self, observation: np.ndarray, count: int) -> np.ndarray:
        """`count` candidate actions for the shield, best first. Masked actions come last, if at all.

        Splits of one substation have similar effects, so an action's score is penalised once for each higher-scoring
        action of the same substation.
        """
        scores, rows = self.compute_scores(observation), np.arange(len(observation))[:, None]
        shortlist = np.argpartition(-scores, min(_SHORTLIST_SIZE, scores.shape[1]) - 1, axis=1)[:, :_SHORTLIST_SIZE]
        score, substation = scores[rows, shortlist], self.region.switchings[shortlist, 0]
        higher_score_count = ((substation[:, None] == substation[..., None]) & (score[:, None] > score[..., None])).sum(
            axis=2
        )
        order = np.lexsort((shortlist, _SAME_SUBSTATION_PENALTY * higher_score_count - score))[:, :count]
        return np.where(np.isnan(scores).any(axis=1, keepdims=True), 0, shortlist[rows, order])

    def _build_zero_message(self, observation: np.ndarray) -> np.ndarray:
        return np.zeros((len(observation), self.manifest.message_size), np.float32)


class CoordinatorModel:
    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self.manifest = manifest
        region_count = len(manifest.regions)
        self._sizes = [region.observation_size for region in manifest.regions]
        starts = np.cumsum([0, *self._sizes[:-1]])
        self._loading_indices, self._busbar_indices = (
            np.concatenate(
                [
                    start + np.arange(region.observation_size)[region.slices[block]]
                    for start, region in zip(starts, manifest.regions, strict=True)
                ]
            )
            for block in ("loading", "busbar")
        )
        message_shape = (region_count, manifest.message_size)
        inputs: Shapes = {"observations": (sum(self._sizes),), "present": (region_count,), "messages": message_shape}
        outputs: Shapes = {"active": (region_count,)}
        if manifest.message_size:
            outputs["heard"] = message_shape
        self._outputs = list(outputs)
        self._model = OnnxModel(directory, manifest.coordinator, inputs, outputs)

    def is_open(self, observations: np.ndarray, step: int | np.ndarray) -> np.ndarray:
        """Whether the gate is open, given the concatenated regional `observations` (zeros for an absent region)."""
        peak = observations[:, self._loading_indices].max(axis=1, initial=0)
        return self.manifest.gate.is_open(peak, observations[:, self._busbar_indices].any(axis=1), step)

    def activate(
        self, observations: np.ndarray, messages: np.ndarray, present: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the activation mask [B, regions] and the aggregated messages [B, regions, message_size].

        Call it only where the gate is open. An absent region's observation and message must be zeros.
        """
        inputs = {"observations": observations, "present": present, "messages": messages}
        active, *received_message = self._model.run(self._outputs, inputs)
        return (active > 0.5) & present, received_message[0] if received_message else np.zeros_like(messages)


class BundlePolicy:
    """The gate, the coordinator and every agent in one process."""

    def __init__(self, directory: Path) -> None:
        self.manifest = read_manifest(directory)
        self.agents = [RegionModel(directory, self.manifest, name) for name in self.manifest.region_names]
        self.coordinator = CoordinatorModel(directory, self.manifest)

    def decide(
        self,
        observations: Sequence[np.ndarray],
        step: int | np.ndarray,
        present: np.ndarray | None = None,
        coordinated: bool = True,
    ) -> np.ndarray:
        """Return each region's action index [B, regions].

        Args:
            observations: one array [B, observation_size] for each region.
            step: the step index, as a scalar or [B].
            present: [regions] or [B, regions]; false for an agent that is offline.
            coordinated: false if the coordinator is offline.
        """
        shape = (len(observations[0]), len(self.agents))
        present = np.ones(shape, bool) if present is None else np.broadcast_to(np.asarray(present, bool), shape)
        masked_observations = [
            np.where(present[:, [i]], observation, np.float32(0)) for i, observation in enumerate(observations)
        ]
        agents = list(zip(self.agents, masked_observations, strict=True))
        active = present & (not coordinated)  # local mode: every agent acts at every step
        received_message = np.zeros((*shape, self.manifest.message_size), np.float32)
        reports = np.concatenate(masked_observations, axis=1)
        if coordinated and (rows := self.coordinator.is_open(reports, step)).any():
            messages = (
                np.stack([agent.encode_message(observation[rows]) for agent, observation in agents], axis=1)
                * present[rows, :, None]
            )
            active[rows], received_message[rows] = self.coordinator.activate(reports[rows], messages, present[rows])
        return np.stack(
            [
                agent.act(observation, active[:, i], received_message[:, i])
                for i, (agent, observation) in enumerate(agents)
            ],
            axis=1,
        )
