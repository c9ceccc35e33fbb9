"""End-to-end tests of each method: training, resuming, export, and inference in the daemons."""

import json

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.harness import run_program
from tests.support.policies import sample_observations
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.single_episode import Simulation
from tieline_trainer.cli import main
from tieline_trainer.config.settings import resolve_settings
from tieline_trainer.learners import LEARNERS
from tieline_trainer.runs.export import check_against_torch, export_bundle
from tieline_trainer.runs.run import BEST_CHECKPOINT, LATEST_CHECKPOINT, Run
from tieline_trainer.training.fit import fit_run, resume_run
from tieline_trainer.training.tensorboard_logger import DIRECTORY, TensorBoardLogger
from tieline_wire.bundle.inference import BundlePolicy
from tieline_wire.common.errors import UserError
from tieline_wire.service.recording import find_recordings, read_recording

MINIMAL_SETTINGS = {"steps": 1, "workers": 1, "imitation": 0, "grids": 8, "decisions": 2, "validations": 1}
MINIMAL_SETTINGS |= {"validation_episodes": 1, "width": 16, "critic_width": 16}
STEPS = 20


def read_scalars(directory):
    log = EventAccumulator(str(directory / DIRECTORY)).Reload()
    return {tag: [(event.step, event.value) for event in log.Scalars(tag)] for tag in log.Tags()["scalars"]}


@pytest.mark.parametrize("method", LEARNERS)
def test_learner_resumes_and_logs_documented_scalars(method, tmp_path, request):
    before = fit_run(resolve_settings(MINIMAL_SETTINGS | {"method": method}), tmp_path / "run").load(LATEST_CHECKPOINT)

    after = resume_run(tmp_path / "run", {"steps": before["progress"]["steps"] + 1}).load(LATEST_CHECKPOINT)
    assert after["progress"]["iterations"] == 2
    assert after["optimiser"]["state"][0]["step"] == 2 * before["optimiser"]["state"][0]["step"]
    logged, methods_docs = read_scalars(tmp_path / "run"), (request.config.rootpath / "docs" / "methods.md").read_text()
    assert [step for step, _ in logged["training/value_error"]] == [
        checkpoint["progress"]["steps"] for checkpoint in (before, after)
    ]
    assert logged["validation/duration_pct"][0][1] == pytest.approx(before["progress"]["curve"][0]["duration_pct"])
    assert [tag for tag in logged if f"`{tag}`" not in methods_docs] == []


def test_resumed_logger_purges_events_after_checkpoint(tmp_path):
    for checkpoint, steps in ((0, (10, 20, 30)), (20, (25,))):
        logger = TensorBoardLogger(tmp_path, checkpoint)
        for step in steps:
            logger.log("training", {"entropy": 1.0}, step)

    assert [step for step, _ in read_scalars(tmp_path)["training/entropy"]] == [10, 20, 25]


@pytest.fixture(
    scope="module",
    params=[
        {"method": "ippo", "policy": "two-lane", "messages": "tarmac", "coordinator": "factorized"},
        {"method": "qmix", "policy": "graph", "messages": "commnet"},
    ],
    ids=lambda settings: "-".join(settings.values()),
)
def exported(request, tmp_path_factory):
    """A run and its bundle without a gate, with large random weights so that every input affects the actions."""
    run = fit_run(
        resolve_settings(MINIMAL_SETTINGS | request.param | {"gate": "off"}), tmp_path_factory.mktemp("method") / "run"
    )
    checkpoint = run.load(BEST_CHECKPOINT)
    torch.manual_seed(0)
    for name, weight in checkpoint["team"].items():
        if weight.ndim == 2 and "embeddings" not in name and "no_op" not in name:
            weight.normal_(0, 1.5 / weight.shape[1] ** 0.5)
        elif "no_op" in name and weight.ndim == 1:
            weight.fill_(-100)  # otherwise a flat policy might always select no-op
    run.save(BEST_CHECKPOINT, checkpoint)
    export_bundle(run, run.directory.with_name("bundle"))
    return run, run.directory.with_name("bundle")


@pytest.mark.parametrize(("present", "coordinated"), [((1, 1, 1), True), ((1, 0, 1), True), ((1, 1, 1), False)])
def test_bundle_actions_match_policy_with_absent_daemons(exported, present, coordinated):
    run, bundle = exported
    policy, observations = run.load_best_policy(), sample_observations(run.model_spec, 50)
    observation_batch = policy.build_batch(observations)
    observation_batch = observation_batch._replace(
        present=observation_batch.present * torch.tensor(present),
        coordinated=observation_batch.coordinated & coordinated,
    )
    region_observations = [observations[:, region.observation_spec.index] for region in run.model_spec.regions]
    actions = BundlePolicy(bundle).decide(region_observations, 0, np.array(present), coordinated)
    assert actions.tolist() == policy.decide(observation_batch).action.tolist() and len(np.unique(actions)) > 2


def test_export_detects_message_encoder_mismatch(exported):
    run, bundle = exported
    policy = run.load_best_policy()
    for actor in policy.actors:
        torch.nn.init.constant_(actor.voice.layers[-1].bias, 3)
    with pytest.raises(UserError, match="does not agree with torch"):
        check_against_torch(BundlePolicy(bundle), policy, sample_observations(run.model_spec, 4))


def test_onnx_model_has_no_unused_weights(exported):
    _, bundle = exported
    names = [item.name for item in onnx.load(bundle / "agent-r0.onnx").graph.initializer]
    assert any("voice" in name for name in names)
    assert not any("blocks" in name or "embeddings" in name or "critic" in name for name in names)


def test_daemons_exchange_messages_and_match_policy(exported, tmp_path):
    run, bundle = exported
    finished = run_program("sim", "up", bundle, "--json", limit=1, max_steps=STEPS, record=tmp_path, deadline=60)
    assert finished.returncode == 0, finished.stderr
    case, policy = run.model_spec.case, run.load_best_policy()
    simulation, expected = Simulation(case, PandapowerEngine(case)), []
    simulation.reset(load_scenarios(case)[0])
    while not simulation.done and simulation.step_index < STEPS:
        actions = policy.decide(policy.build_batch(simulation.observe()[None])).action.numpy()
        expected.append(dict(zip(case.regions, actions[0].tolist(), strict=True)))
        simulation.step(run.model_spec.decode_actions(actions)[0].tolist())
    simulator_entries, coordinator_entries = (
        list(read_recording(find_recordings(tmp_path, role)[0])) for role in ("simulator", "coordinator")
    )
    assert [{item.region: item.action for item in entry.decided} for entry in simulator_entries] == expected
    assert any(any(step.values()) for step in expected)
    assert {len(report.message) for entry in coordinator_entries for report in entry.given} == {
        4 * policy.communication.size
    }


def invoke_trainer(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def graph_run(tmp_path_factory):
    settings = resolve_settings(MINIMAL_SETTINGS | {"policy": "graph", "coordinator": "flat", "withhold": 0.5})
    return fit_run(settings, tmp_path_factory.mktemp("graph") / "run")


def get_splits(run):
    return {tuple(item) for item in run.model_spec.action_space.actions.tolist() if item[1]}


def test_graph_policy_transfers_to_held_out_actions(graph_run, tmp_path):
    assert invoke_trainer("transfer", graph_run.directory, "--out", tmp_path / "all").exit_code == 0
    assert invoke_trainer("transfer", graph_run.directory, "--out", tmp_path / "unseen", "--unseen").exit_code == 0
    complete, unseen = Run(tmp_path / "all"), Run(tmp_path / "unseen")
    assert get_splits(unseen) == get_splits(complete) - get_splits(graph_run) != set()
    torch.testing.assert_close(
        unseen.load_best_policy().state_dict(), graph_run.load_best_policy().state_dict(), rtol=0, atol=0
    )
    assert resume_run(unseen.directory).load(LATEST_CHECKPOINT)["progress"]["iterations"] == 1


def test_graph_policy_transfers_to_another_case(graph_run, tmp_path):
    assert invoke_trainer("transfer", graph_run.directory, "--out", tmp_path, "--case", "bus14-sandbox").exit_code == 0
    assert json.loads(invoke_trainer("evaluate", tmp_path, "--limit", 1, "--json").stdout)["case"] == "bus14-sandbox"
    torch.testing.assert_close(Run(tmp_path).load_best_policy().state_dict(), graph_run.load_best_policy().state_dict())


def test_transfer_rejects_grid_specific_weights(run, graph_run, tmp_path):
    assert "use graph" in invoke_trainer("transfer", run.directory, "--out", tmp_path / "a").stderr
    coordinated = fit_run(resolve_settings(MINIMAL_SETTINGS | {"policy": "graph"}), tmp_path / "coordinated")
    assert "learned coordinator" in invoke_trainer("transfer", coordinated.directory, "--out", tmp_path / "a").stderr
    other_case = invoke_trainer("transfer", graph_run.directory, "--out", tmp_path / "a", "--case", "bus36", "--unseen")
    assert "every action is unseen" in other_case.stderr and not (tmp_path / "a").exists()
