"""`trainer export`: convert a run's best checkpoint to ONNX, verify it against torch, and write the bundle."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tieline_sim.cases.store import compute_fingerprint, save_case
from tieline_trainer.models.actor import Actor
from tieline_trainer.models.critic import AfterstateValue
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy, select_argmax
from tieline_trainer.runs.resources import isolate_torch_state, report_resource_errors
from tieline_trainer.runs.run import BEST_CHECKPOINT, Run, pad_observations
from tieline_wire.bundle.inference import BundlePolicy, OnnxModel
from tieline_wire.bundle.manifest import CASE_DIRECTORY, Manifest, ModelFile, RegionManifest, write_manifest
from tieline_wire.common.errors import UserError
from tieline_wire.common.files import create_directory_atomically

_TOLERANCE = 1e-3


class _AgentModule(nn.Module):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor

    def forward(self, observation: Tensor, received_message: Tensor | None = None) -> tuple[Tensor, ...]:
        scores = self.actor(observation, received_message)
        return (scores,) if self.actor.voice is None else (scores, self.actor.voice(observation))


class _CoordinatorModule(nn.Module):
    def __init__(self, policy: MultiAgentPolicy) -> None:
        super().__init__()
        self.coordinator, self.messages = policy.coordinator, policy.communication

    def forward(self, observations: Tensor, present: Tensor, messages: Tensor | None = None) -> tuple[Tensor, ...]:
        active = self.coordinator.decode_pattern(select_argmax(self.coordinator(observations, present)), present) * 1
        return (active,) if messages is None else (active, self.messages.aggregate_messages(messages, present))


def write_model(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], path: Path) -> ModelFile:
    """Export `module` as one ONNX file with a dynamic batch size, without metadata that holds local source paths."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch = torch.export.Dim("batch")
    with torch.no_grad():
        module(*inputs.values())  # fills the caches that the export stores as constants (two-lane's keys)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=tuple({0: batch} for _ in inputs),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    protos: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for proto in protos:
        proto.ClearField("metadata_props")
        proto.ClearField("doc_string")
    path.write_bytes(model.SerializeToString())
    return ModelFile.from_path(path)


@report_resource_errors()
@isolate_torch_state()
def export_bundle(run: Run, directory: Path) -> None:
    with create_directory_atomically(directory) as temporary_directory:
        policy, case = run.load_best_policy(), run.model_spec.case
        checkpoint = run.load(BEST_CHECKPOINT)
        observations = pad_observations(checkpoint["observations"].numpy(), run.model_spec.observation_spec)
        observation_batch = policy.build_batch(observations[[0, -1]])
        regions = []
        message_size = policy.communication.size
        zero_messages = torch.zeros((*observation_batch.present.shape, message_size))
        for region, actor in zip(run.model_spec.regions, policy.actors, strict=True):
            inputs = {"observation": observation_batch.observation[:, region.observation_spec.index]}
            inputs |= {"heard": zero_messages[:, 0].clone()} if message_size else {}
            outputs = ["scores", "message"] if message_size else ["scores"]
            model = write_model(_AgentModule(actor), inputs, outputs, temporary_directory / f"agent-{region.name}.onnx")
            layout = {quantity: tuple(indices) for quantity, indices in region.observation_spec.layout.items()}
            substation, pattern = (tuple(array.tolist()) for array in region.action_space.actions.T)
            regions.append(RegionManifest(region.name, region.substations, layout, substation, pattern, model))
        inputs = {
            "observations": observation_batch.observation[:, policy.report_index],
            "present": observation_batch.present,
        }
        inputs |= {"messages": zero_messages} if message_size else {}
        outputs = ["active", "heard"] if message_size else ["active"]
        manifest = Manifest(
            case=case.name,
            fingerprint=compute_fingerprint(case),
            gate=policy.gate,
            message_size=message_size,
            trained_on=run.metadata.scenarios,
            coordinator=write_model(
                _CoordinatorModule(policy), inputs, outputs, temporary_directory / "coordinator.onnx"
            ),
            value=checkpoint["value"]
            and _write_value_model(run, checkpoint["value"], observations, temporary_directory),
            trust=run.settings.trust,
            threatened=case.opponent.lines if case.opponent and run.settings.opponent else (),
            regions=tuple(regions),
        )
        write_manifest(manifest, temporary_directory)
        save_case(case, temporary_directory / CASE_DIRECTORY)
        check_against_torch(BundlePolicy(temporary_directory), policy, observations)


@torch.no_grad()
def _write_value_model(run: Run, state_dict: dict[str, Tensor], observations: np.ndarray, directory: Path) -> ModelFile:
    inputs = torch.from_numpy(observations)
    value = AfterstateValue(run.model_spec, run.settings.critic_width)
    run.restore_weights(value, state_dict, BEST_CHECKPOINT)
    model_file = write_model(value, {"observation": inputs[[0, -1]]}, ["value"], directory / "value.onnx")
    model = OnnxModel(directory, model_file, {"observation": observations.shape[1:]}, {"value": (1,)})
    predictions = model.run(["value"], {"observation": observations})[0]
    if not np.allclose(predictions, value(inputs), _TOLERANCE, _TOLERANCE):
        raise UserError("the shield's ONNX model does not agree with torch; nothing was written")
    return model_file


@torch.no_grad()
def check_against_torch(bundle_policy: BundlePolicy, policy: MultiAgentPolicy, observations: np.ndarray) -> None:
    """Raise `UserError` if the ONNX scores differ from torch's, or the activations do where the logits are not tied."""
    observation_batch = policy.build_batch(observations)
    reports = policy.build_reports(observation_batch)
    region_observations = [observations[:, region.observation_spec.index] for region in policy.model_spec.regions]
    messages = np.stack(
        [
            agent.encode_message(observation)
            for agent, observation in zip(bundle_policy.agents, region_observations, strict=True)
        ],
        axis=1,
    )
    present = np.ones(observation_batch.present.shape, bool)
    active, received_message = bundle_policy.coordinator.activate(
        np.concatenate(region_observations, axis=1), messages, present
    )
    for index, (agent, actor, inputs) in enumerate(
        zip(bundle_policy.agents, policy.actors, policy.split_actor_inputs(reports), strict=True)
    ):
        if not np.allclose(
            agent.compute_scores(region_observations[index], received_message[:, index]),
            actor(*inputs),
            _TOLERANCE,
            _TOLERANCE,
        ):
            name = agent.region.name
            raise UserError(f"the ONNX model of region {name} does not agree with torch; nothing was written")
    logits = policy.coordinator(reports, observation_batch.present)
    is_unambiguous = ((logits >= logits.amax(dim=-1, keepdim=True) - _TOLERANCE).sum(dim=-1) == 1).all(dim=1).numpy()
    if (active != policy.decide(observation_batch).active.numpy())[is_unambiguous].any():
        raise UserError("the coordinator's ONNX model does not agree with torch; nothing was written")
