"""`sim up`, replay, and error messages."""

import bz2
import json
import re
import shutil
import signal
import socket
import subprocess
from dataclasses import asdict, replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.fixtures import make_bundle
from tests.support.harness import run_program, wait_until
from tieline_sim.cases.built_in import get_environment_directory
from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import save_case
from tieline_sim.cli import main as sim
from tieline_sim.live.processes import build_command_line
from tieline_sim.live.region_index import build_region_indices
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.single_episode import Simulation
from tieline_trainer.cli import main as trainer
from tieline_trainer.controllers.base import BundleController
from tieline_wire.bundle.inference import BundlePolicy
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.common.errors import UserError
from tieline_wire.protocol.messages import to_msgpack
from tieline_wire.service.recording import find_recordings, read_recording

STEPS = 100


@pytest.fixture(scope="module")
def recorded_run(messaging_bundle, tmp_path_factory):
    recordings = tmp_path_factory.mktemp("recordings")
    completed = run_program("sim", "up", messaging_bundle, "--json", max_steps=STEPS, record=recordings, deadline=60)
    assert completed.returncode == 0, completed.stderr
    return completed, recordings


def read_entries(recordings, role):
    (path,) = find_recordings(recordings, role)
    return list(read_recording(path))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_daemons_match_in_process_inference(recorded_run, messaging_bundle, bus14):
    completed, recordings = recorded_run
    policy, simulation = BundlePolicy(messaging_bundle), Simulation(bus14, PandapowerEngine(bus14))
    regions = policy.manifest.regions
    region_indices = [ObservationSpec(bus14.grid, region.substations).index for region in regions]
    expected, episodes = [], []
    for scenario in load_scenarios(bus14, None):
        simulation.reset(replace(scenario, rows=scenario.rows[: STEPS + 1]))
        while not simulation.done:
            (actions,) = policy.decide(
                [simulation.observe()[None, index] for index in region_indices], simulation.step_index
            )
            expected.append(dict(zip(bus14.regions, actions.tolist(), strict=True)))
            simulation.step(region.switching(action) for region, action in zip(regions, actions, strict=True))
        episodes.append(pytest.approx(asdict(simulation.get_result())))

    assert [
        {item.region: item.action for item in entry.decided} for entry in read_entries(recordings, "simulator")
    ] == expected
    result = json.loads(completed.stdout)
    assert result["episodes"] == episodes
    assert sum(episode["interventions"] for episode in result["episodes"]) >= 5
    assert result["do_nothing"]["interventions_per_day"] == 0 and result["do_nothing"]["steps"] == 2 * STEPS
    assert not any([*result["missed_deadlines"].values(), *result["local_decisions"].values()])


@pytest.fixture
def assert_live_matches_evaluation(bus14, tmp_path, monkeypatch):
    """Checks that `sim up` and `trainer evaluate` take the same actions in the first rows of a scenario."""
    evaluated, decide = set(), BundleController.decide

    def decide_and_record(controller, observations, steps):
        (switchings,) = outputs = decide(controller, observations, steps)
        evaluated.update((steps.item(), *pair) for pair in switchings.tolist() if pair[0] >= 0)
        return outputs

    def compare(bundle, rows, *flags):
        scenario = shutil.copytree(load_scenarios(bus14, None, 1)[0].source, tmp_path / "first rows")
        for table in scenario.glob("*.bz2"):
            table.write_bytes(bz2.compress(b"".join(bz2.decompress(table.read_bytes()).splitlines(True)[: rows + 1])))
        arguments = [str(bundle), "--scenarios", str(scenario), "--json", *flags]
        evaluation = CliRunner().invoke(
            trainer, ["evaluate", *arguments, "--engine=pandapower"], catch_exceptions=False
        )
        live = run_program("sim", "up", *arguments, record=tmp_path, deadline=60)
        assert live.returncode == 0, live.stderr
        region = read_manifest(bundle).region
        applied = [action for entry in read_entries(tmp_path, "simulator") for action in entry.decided if action.action]
        assert applied and {(item.step, *region(item.region).switching(item.action)) for item in applied} == evaluated
        assert json.loads(live.stdout)["episodes"] == list(
            map(pytest.approx, json.loads(evaluation.stdout)["episodes"])
        )

    monkeypatch.setattr(BundleController, "decide", decide_and_record)
    return compare


def test_a_trained_bundle_acts_as_in_trainer_evaluate(bundle, assert_live_matches_evaluation):
    assert_live_matches_evaluation(bundle, 820)


def test_the_shield_grants_as_in_trainer_evaluate_and_replays(
    untrained_bundle, assert_live_matches_evaluation, tmp_path
):
    assert_live_matches_evaluation(untrained_bundle, 100, "--shield")
    assert any(item.grant for entry in read_entries(tmp_path, "coordinator") for item in entry.decided)
    assert run_program("sim", "replay", untrained_bundle, tmp_path).returncode == 0


def test_no_message_to_an_agent_carries_another_regions_measurements(recorded_run, manifest):
    _, recordings = recorded_run
    received = {name: read_entries(recordings, f"agent-{name}") for name in manifest.region_names}
    for index, step in enumerate(read_entries(recordings, "coordinator")):
        for region in manifest.regions:
            foreign = set()
            for report in step.given:
                if report.region != region.name:
                    other = manifest.region(report.region)
                    loadings = np.frombuffer(report.values, "<f4")[other.slices["loading"]]
                    is_foreign = ~np.isin(other.layout["loading"], region.layout["loading"])
                    foreign |= {value.tobytes() for value in loadings[is_foreign] if value}
            assert len(foreign) > 5
            observation, activation = received[region.name][index].given
            inputs = to_msgpack([observation, activation])
            assert not [value for value in foreign if value in inputs]


def test_prints_training_scenarios_and_the_page_url(recorded_run):
    completed, _ = recorded_run
    assert json.loads(completed.stdout)["trained_on"] == ["001"]
    assert "trained on scenario 001" in completed.stderr
    assert "Live page: http://127.0.0.1:" in completed.stderr
    pids = re.findall(r"process (\d+)", completed.stderr)
    assert len(pids) == 4 and not any(map(is_running, pids))


def test_replay_gives_the_same_decisions(recorded_run, messaging_bundle):
    completed = run_program("sim", "replay", messaging_bundle, recorded_run[1])
    assert completed.returncode == 0
    assert completed.stdout.count(f"{2 * STEPS} steps decided the same, 0 differently") == 4


def test_replay_refuses_a_report_from_a_region_that_the_bundle_lacks(recorded_run, messaging_bundle, tmp_path):
    (path,) = find_recordings(recorded_run[1], "coordinator")
    (tmp_path / path.name).write_bytes(path.read_bytes().replace(b"\xa6region\xa2r0", b"\xa6region\xa2r9", 1))
    completed = run_program("sim", "replay", messaging_bundle, tmp_path)
    assert completed.returncode == 1
    assert "is not a coordinator's recording" in completed.stderr and "Traceback" not in completed.stderr


def test_replay_finds_a_changed_decision(recorded_run, messaging_bundle, tmp_path):
    (path,) = find_recordings(recorded_run[1], "agent-r0")
    (tmp_path / path.name).write_bytes(path.read_bytes().replace(b"\xa6action\x00", b"\xa6action\x01", 1))
    completed = run_program("sim", "replay", messaging_bundle, tmp_path)
    assert completed.returncode == 1
    assert "first difference at step" in completed.stdout and "1 differently" in completed.stdout


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=lambda value: value.name)
def test_child_processes_exit_with_the_launcher(messaging_bundle, signal_number, stack):
    process = subprocess.Popen(
        build_command_line("sim", "up", messaging_bundle, limit=1, interval=0.1), stderr=subprocess.PIPE, text=True
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    pids = []
    while "Live page" not in (line := process.stderr.readline()):
        assert line
        pids += re.findall(r"process (\d+)", line)
    assert len(pids) == 4 and all(map(is_running, pids))
    process.send_signal(signal_number)
    assert process.wait(30) in (128 + signal_number, -signal_number)
    wait_until(lambda: not any(map(is_running, pids)))
    assert "Traceback" not in process.stderr.read()


def assert_single_error(completed, *fragments):
    assert completed.returncode == 1
    (line,) = completed.stderr.splitlines()
    assert all(str(word) in line for word in fragments), line


def test_unknown_region(messaging_bundle):
    assert_single_error(run_program("agent", "run", messaging_bundle, region="north"), "--region north", "r0, r1, r2")


def test_no_shield_for_agents_that_exchange_messages(messaging_bundle):
    assert_single_error(
        run_program("coordinator", "run", messaging_bundle, shield=True, http="127.0.0.1:0"), "--shield", "messages"
    )


def test_bundle_for_another_case(messaging_bundle):
    assert_single_error(
        run_program("sim", "up", messaging_bundle, case="bus14-sandbox"),
        messaging_bundle,
        "another case (bus14)",
        "bus14-sandbox",
    )


@pytest.mark.parametrize("option", ["listen", "http"])
def test_port_in_use(messaging_bundle, option):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        address = f"127.0.0.1:{occupied_socket.getsockname()[1]}"
        ports = {"listen": "127.0.0.1:0", "http": "127.0.0.1:0"} | {option: address}
        assert_single_error(
            run_program("coordinator", "run", messaging_bundle, **ports), f"--{option} {address}", "in use"
        )


def test_a_model_with_a_wrong_checksum_is_not_loaded(messaging_bundle, bus14, tmp_path):
    bundle = shutil.copytree(messaging_bundle, tmp_path / "bundle")
    shutil.copy(make_bundle(tmp_path / "other", bus14, seed=1, message_size=4) / "r1.onnx", bundle)
    assert_single_error(run_program("agent", "run", bundle, region="r1", http="127.0.0.1:0"), "r1.onnx", "checksum")


def test_a_manifest_cannot_give_a_region_anothers_substation(messaging_bundle, manifest, bus14):
    first, second, third = manifest.regions
    swapped = (
        msgspec.structs.replace(first, name=second.name),
        msgspec.structs.replace(second, name=first.name),
        third,
    )
    with pytest.raises(UserError, match="regions are not those of case bus14"):
        build_region_indices(messaging_bundle, msgspec.structs.replace(manifest, regions=swapped), bus14)


@pytest.mark.parametrize("arguments", [["--deadline", "nan"], ["--interval", "0"], ["--http", "9750"]])
def test_error_names_the_invalid_option(messaging_bundle, arguments):
    result = CliRunner().invoke(sim, ["up", str(messaging_bundle), *arguments])
    assert result.exit_code == 2 and arguments[0] in result.stderr


def test_bundle_of_a_grid2op_directory_runs_without_scenarios(tmp_path):
    directory = shutil.copytree(get_environment_directory("l2rpn_case14_sandbox"), tmp_path / "environment")
    bundle = make_bundle(tmp_path / "bundle", load_case(directory))
    completed = run_program("sim", "up", bundle, "--json", limit=1, max_steps=5)
    assert completed.returncode == 0, completed.stderr
    assert "--scenarios" in completed.stderr and "generated" in completed.stderr
    assert json.loads(completed.stdout)["steps"] == 5


def test_network_saved_by_a_newer_pandapower_is_refused(untrained_bundle, bus14, tmp_path):
    bundle = shutil.copytree(untrained_bundle, tmp_path / "bundle")
    network_json = re.sub(r'version": "3\.[\d.]+"', 'version": "9.0.0"', bus14.network_json)
    save_case(replace(bus14, network_json=network_json), bundle / "case")
    assert_single_error(run_program("sim", "up", bundle, limit=1), bundle, "9.0.0", "pandapower")
