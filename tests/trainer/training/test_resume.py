"""Resuming loses no checkpoint and ignores no change, and a corrupt checkpoint is rejected."""

import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support.project import EDITS, RELEASE_DIRECTORY, TINY_SETTINGS, copy_project, replace_text
from tieline_sim.model.scenario import MaintenanceProbabilities
from tieline_sim.scenarios.loading import load_scenarios
from tieline_trainer import api
from tieline_trainer.config.settings import resolve_settings
from tieline_trainer.runs.digests import compute_schedule_digest
from tieline_trainer.runs.run import BEST_CHECKPOINT, LATEST_CHECKPOINT, Run
from tieline_trainer.training.fit import TrainingInterruptedError, fit_run, resume_run
from tieline_trainer.training.loop import TrainingLoop
from tieline_wire.bundle.inference import OnnxModel
from tieline_wire.bundle.manifest import read_manifest
from tieline_wire.common.errors import UserError

RUN = Path("run")
LARGER_BUDGET = {"steps": 1200}


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    project = copy_project(tmp_path_factory.mktemp("project"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(project)
        api.fit(RUN, case="case.toml", **TINY_SETTINGS)
    return project


@pytest.fixture
def project(trained_project, tmp_path, monkeypatch):
    """A copy of the trained project, as the working directory."""
    monkeypatch.chdir(shutil.copytree(trained_project, tmp_path / "project"))
    return Path.cwd()


def read_run_files():
    return {path: path.read_bytes() for path in RUN.rglob("*") if path.is_file()}


def set_best_duration(duration_pct):
    checkpoint = Run(RUN).load(BEST_CHECKPOINT)
    checkpoint["at"] |= {"duration_pct": duration_pct, "overloaded_pct": 0, "voltage_violation_pct": 0}
    Run(RUN).save(BEST_CHECKPOINT, checkpoint)


@pytest.mark.parametrize("expected", EDITS)
def test_edited_input_is_rejected(project, expected):
    before = read_run_files()
    EDITS[expected](project)
    with pytest.raises(UserError, match=expected):
        resume_run(RUN, LARGER_BUDGET, {"case": "case.toml"})
    assert read_run_files() == before


@pytest.mark.parametrize("expected", [name for name in EDITS if name not in ("interval", "table_options")])
def test_edited_case_of_a_released_run_is_rejected(tmp_path, monkeypatch, expected):
    monkeypatch.chdir(shutil.copytree(RELEASE_DIRECTORY, tmp_path / "release"))
    EDITS[expected](Path.cwd())
    with pytest.raises(UserError, match=expected):
        resume_run(RUN)


def test_case_is_found_from_another_directory_and_may_be_moved(project, trained_project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resume_run(project / RUN).metadata.case_path == str(trained_project / "case.toml")
    moved = (project / "case.toml").rename(project / "renamed.toml")
    replace_text(moved, "[rules]", "# a comment\n[rules]")
    assert resume_run(project / RUN, {"case": str(moved)}).metadata.case_path == str(moved)


def test_saved_case_can_be_selected_after_an_edit(project):
    limits = Run(RUN).model_spec.case.grid.line_limit
    EDITS["line_limit"](project)
    resume_run(RUN, {"case": "run/case", "scenarios": "scenarios"})
    np.testing.assert_array_equal(resume_run(RUN).model_spec.case.grid.line_limit, limits)


def test_schedule_digest_covers_times_and_maintenance(bus14):
    scenario = load_scenarios(bus14)[0]
    changes = [
        {},
        {"start": scenario.start + timedelta(hours=1)},
        {"interval": 2 * scenario.interval},
        {"maintenance": np.array([[1, 5, 9]])},
        {"maintenance_probabilities": MaintenanceProbabilities((1,), 9, 17, (0.1,) * 12, (1,) * 12)},
    ]
    assert len({compute_schedule_digest([replace(scenario, **change)]) for change in changes}) == len(changes)


def test_run_without_latest_checkpoint_is_not_restarted(project):
    (RUN / LATEST_CHECKPOINT).unlink()
    before = read_run_files()
    with pytest.raises(UserError, match=r"has no latest\.pt"):
        resume_run(RUN, LARGER_BUDGET)
    assert read_run_files() == before


@pytest.mark.parametrize(("duration_pct", "is_replaced"), [(100.5, False), (-300, True)])
def test_resume_replaces_best_checkpoint_only_with_a_higher_score(project, duration_pct, is_replaced):
    set_best_duration(duration_pct)  # 100.5 is unbeatable, but within the tolerance of two episodes
    before = read_run_files()
    resume_run(RUN, LARGER_BUDGET)
    assert ((RUN / BEST_CHECKPOINT).read_bytes() != before[RUN / BEST_CHECKPOINT]) == is_replaced


def test_export_uses_the_value_function_of_the_best_checkpoint(project):
    set_best_duration(100.5)
    checkpoint = Run(RUN).load(BEST_CHECKPOINT)
    *_, weight, bias = checkpoint["value"].values()
    weight.zero_()
    bias.fill_(-0.25)
    Run(RUN).save(BEST_CHECKPOINT, checkpoint)
    resume_run(RUN, LARGER_BUDGET)
    bundle, observations = api.export(RUN, "bundle"), checkpoint["observations"].numpy()
    model = OnnxModel(bundle, read_manifest(bundle).value, {"observation": observations.shape[1:]}, {"value": (1,)})
    assert model.run(["value"], {"observation": observations})[0] == pytest.approx(-0.25)


def test_removed_best_checkpoint_is_restored_by_resume(project):
    (RUN / BEST_CHECKPOINT).unlink()
    with pytest.raises(UserError, match="trainer fit --resume --out run"):
        api.export(RUN, "bundle")
    resume_run(RUN).load_best_policy()


def test_early_interruption_and_smaller_budget_give_a_best_checkpoint(project, monkeypatch):
    train, directory = TrainingLoop.train, Path("interrupted")
    with monkeypatch.context() as patch, pytest.raises(TrainingInterruptedError):
        patch.setattr(TrainingLoop, "train", lambda loop, _: train(loop, lambda: True))
        fit_run(resolve_settings(TINY_SETTINGS, {"case": "case.toml", "steps": 10**9}), directory)
    assert not Run(directory).has_file(BEST_CHECKPOINT)
    run = resume_run(directory, {"steps": 1})
    assert run.load(BEST_CHECKPOINT)["at"]["steps"] == run.load(LATEST_CHECKPOINT)["progress"]["steps"]


def test_corrupt_byte_is_detected_or_harmless(project):
    run, rng = Run(RUN), np.random.default_rng(0)
    expected, content = run.load(BEST_CHECKPOINT), (RUN / BEST_CHECKPOINT).read_bytes()
    rejected_count = 0
    for position in rng.integers(len(content), size=200):
        corrupt = bytearray(content)
        corrupt[position] ^= 0xFF
        (RUN / BEST_CHECKPOINT).write_bytes(corrupt)
        try:
            torch.testing.assert_close(run.load(BEST_CHECKPOINT), expected, rtol=0, atol=0)
        except UserError:
            rejected_count += 1
    assert rejected_count > 100


def write_nan_weight():
    checkpoint = Run(RUN).load(BEST_CHECKPOINT)
    checkpoint["team"]["coordinator.layers.0.bias"][0] = torch.nan
    Run(RUN).save(BEST_CHECKPOINT, checkpoint)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: shutil.copy(RUN / LATEST_CHECKPOINT, RUN / BEST_CHECKPOINT), "best.pt lacks the key 'team'"),
        (lambda: shutil.copy(RUN / BEST_CHECKPOINT, RUN / "blueprint.pt"), "blueprint.pt lacks the key"),
        (lambda: torch.save([1], RUN / BEST_CHECKPOINT), "best.pt is corrupt"),
        (lambda: replace_text(RUN / "run.json", '"mlp"', '"custom"'), "policy 'custom', which is not one of"),
        (lambda: replace_text(RUN / "run.json", '"width": 8', '"width": 9'), "best.pt do not match"),
        (write_nan_weight, "best.pt has NaN"),
    ],
)
def test_invalid_run_raises_user_error(project, damage, message):
    damage()
    for use_run in (lambda: api.export(RUN, "bundle"), lambda: api.evaluate(RUN, scenarios="scenarios")):
        with pytest.raises(UserError, match=message):
            use_run()
    assert not Path("bundle").exists()
