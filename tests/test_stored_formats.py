"""Files written by released versions open, resume, export and replay. See stored/README.md."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.support.harness import run_program
from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import compute_fingerprint, read_case
from tieline_trainer import api
from tieline_trainer.training.fit import resume_run
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.transport.keys import read_key

RELEASES = sorted(path for path in (Path(__file__).parent / "stored").iterdir() if path.is_dir())
EVALUATIONS = {
    "run": {"subject": "run"},
    "bundle": {"subject": "bundle"},
    "shield": {"subject": "bundle", "shield": True, "opponent_seed": 0},
    "pandapower": {"subject": "bundle", "engine": "pandapower"},
}


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda path: path.name)
def release_directory(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))


def assert_same_episodes(evaluation, **overrides):
    expected_episodes = json.loads(Path("episodes.json").read_text())[evaluation]
    episodes = api.evaluate(scenarios="scenarios", **EVALUATIONS[evaluation] | overrides)["episodes"]
    for episode, expected in zip(episodes, expected_episodes, strict=True):
        assert {key: episode[key] for key in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("evaluation", EVALUATIONS)
def test_stored_policies_play_the_same_episodes(evaluation):
    assert_same_episodes(evaluation)


def test_a_stored_run_exports_an_equivalent_bundle():
    assert_same_episodes("shield", subject=api.export("run", "exported"))


def test_a_stored_run_resumes_from_its_checkpoint():
    before = torch.load("run/latest.pt")["progress"]
    resume_run(Path("run"), {"steps": before["steps"] + 3000})
    after = torch.load("run/latest.pt")["progress"]
    assert after["steps"] >= before["steps"] + 3000
    assert after["curve"][: len(before["curve"])] == before["curve"]


def test_a_saved_case_and_a_case_file_open():
    saved, imported = read_case(Path("run/case")), load_case("case.toml")
    assert compute_fingerprint(saved) == read_manifest(Path("bundle")).fingerprint
    assert (saved.regions, saved.rules, saved.opponent) == (imported.regions, imported.rules, imported.opponent)
    assert saved.grid.line_limit == pytest.approx(imported.grid.line_limit)


def test_recordings_replay_with_the_same_decisions():
    result = run_program("sim", "replay", "bundle", "recordings")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("40 steps decided the same, 0 differently") == 3


def test_a_stored_bundle_runs_live():
    result = run_program("sim", "up", "bundle", scenarios="scenarios", json=True)
    assert result.returncode == 0, result.stderr
    expected_episodes = json.loads(Path("episodes.json").read_text())["pandapower"]
    for episode, expected in zip(json.loads(result.stdout)["episodes"], expected_episodes, strict=True):
        assert {key: episode[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_a_key_file_opens():
    path = Path("agent-r0.key.json")
    path.chmod(0o600)
    assert set(read_key(path, "agent-r0", ["r0", "r1"]).peers) == {"simulator", "coordinator"}
