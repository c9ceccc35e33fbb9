"""What `trainer fit` reports, where it writes, and how it fails."""

import os
import re
import resource
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from tests.support.project import RELEASE_DIRECTORY, TINY_SETTINGS, copy_project
from tieline_sim.cli import main as sim
from tieline_sim.model import actions
from tieline_sim.model.actions import ActionSpace
from tieline_trainer import api
from tieline_trainer.cli import main
from tieline_trainer.config.settings import resolve_settings
from tieline_trainer.controllers.base import DoNothingController
from tieline_trainer.runs.directory import reserve_run_directory
from tieline_trainer.runs.resources import report_resource_errors
from tieline_trainer.runs.run import LATEST_CHECKPOINT, Run
from tieline_trainer.search.greedy import GreedyController
from tieline_trainer.training.preparation import build_action_space, load_training_data
from tieline_trainer.training.validation import compare_with_do_nothing
from tieline_wire.common.errors import UserError

TINY_OPTIONS = [f"--{name.replace('_', '-')}={value}" for name, value in TINY_SETTINGS.items()]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_fit(*options):
    return CliRunner().invoke(main, ["fit", *TINY_OPTIONS, *options], catch_exceptions=False)


def run_next_command(result, *options):
    assert result.exit_code == 0, result.output
    program, *arguments = shlex.split(re.search("Next: (.*)", result.stdout)[1])
    return CliRunner().invoke({"trainer": main, "sim": sim}[program], [*arguments, *options], catch_exceptions=False)


def test_only_a_useful_controller_beats_doing_nothing(bus14):
    settings = resolve_settings({"validation_episodes": 24})
    scenario_buffer = load_training_data(bus14, settings).validation
    greedy = compare_with_do_nothing(GreedyController(bus14), bus14, scenario_buffer, settings)
    idle = compare_with_do_nothing(DoNothingController(), bus14, scenario_buffer, settings)
    assert greedy.is_better and greedy.policy["duration_pct"] > greedy.do_nothing["duration_pct"]
    assert (idle.is_better, idle.gain, idle.policy) == (False, 0, greedy.do_nothing)


def test_untrained_policy_is_not_recommended():
    result = invoke_fit("--learning-rate=1e-9")
    assert result.exit_code == 0
    assert "no better than doing nothing" in result.stdout and "export" not in result.output


def test_printed_commands_work_for_a_local_case_and_after_resume(tmp_path):
    copy_project(tmp_path / "my grid")
    options = ["--case=my grid/case.toml", "--out=-it's a run", "--steps=8000", "--imitation=0.9", "--width=32"]
    options += ["--grids=32", "--validation-episodes=48", "--learning-rate=0.01"]
    first = invoke_fit(*options)
    assert "is better than doing nothing" in first.stdout
    assert first.stdout.endswith("""Next: trainer export './-it'"'"'s a run'\n""")
    shutil.copytree(RELEASE_DIRECTORY / "bundle", Path("bundles", "-it's a run"))  # as if it had been exported
    exported = run_next_command(invoke_fit(*options, "--resume", "--steps=9000"))
    assert len(list(Path("bundles").iterdir())) == 2
    assert exported.stdout.endswith(f"--scenarios '{tmp_path}/my grid/scenarios'\n")
    assert run_next_command(exported, "--limit=1", "--max-steps=3").exit_code == 0


def test_diverged_training_fails_and_saves_no_nan():
    result = invoke_fit("--learning-rate=1e9", "--steps=100000", "--validations=10000", "--out=run")
    assert result.exit_code == 1 and "diverged" in result.stderr and not result.stdout
    if Run(Path("run")).has_file(LATEST_CHECKPOINT):
        assert not any(tensor.isnan().any() for tensor in Run(Path("run")).load(LATEST_CHECKPOINT)["learner"].values())


@pytest.mark.parametrize("out", [".", "../link"])
def test_out_may_be_the_working_directory_or_a_link(tmp_path, monkeypatch, out):
    (tmp_path / "target").mkdir()
    (tmp_path / "link").symlink_to("target")
    monkeypatch.chdir(tmp_path / "target")
    assert invoke_fit(f"--out={out}").exit_code == 0
    Run(Path()).load_best_policy()


def test_unusable_out_is_rejected_before_the_case_is_read():
    Path("file").touch()
    assert "file/run: Not a directory" in invoke_fit("--out=file/run", "--case=absent.toml").stderr


def test_concurrent_fit_gets_another_directory_or_is_rejected():
    with reserve_run_directory(None, "bus14") as directory:
        assert "The run is in runs/bus14-2." in invoke_fit().stdout
        assert "being trained by another process" in invoke_fit(f"--out={directory}").stderr
    assert not directory.exists()


@pytest.mark.parametrize("byte_limit", [100, 120_000])
def test_full_disk_names_the_file(bus14, byte_limit):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_limit, limits[1]))
    try:
        with pytest.raises(UserError, match=r"^run\S*: File too large"):
            api.fit("run", **TINY_SETTINGS | {"width": 128})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_excessive_memory_is_rejected_before_anything_is_written():
    result = invoke_fit("--width=65536", "--workers=64")
    assert "GiB of memory" in result.stderr and not list(Path().iterdir())
    with pytest.raises(UserError, match="out of memory"), report_resource_errors():
        torch.empty(2**60, dtype=torch.uint8)


def test_action_limit_applies_to_each_region(bus14, monkeypatch):
    expected = ActionSpace.build(bus14.grid)
    monkeypatch.setattr(actions, "MAX_ACTIONS", expected.size - 1)
    np.testing.assert_array_equal(build_action_space(bus14).actions, expected.actions)


def test_nothing_is_imported_or_compiled_during_the_budget(tmp_path):
    """Runs in a new process, with two workers and a space in TMPDIR."""
    script = f"""
import gc, sys
from numba.core.dispatcher import Dispatcher
from tieline_trainer import api
from tieline_trainer.training.loop import TrainingLoop

def list_loaded():
    kernels = [item for item in gc.get_objects() if issubclass(type(item), Dispatcher)]
    return set(sys.modules) | {{(kernel, signature) for kernel in kernels for signature in kernel.signatures}}

def train(loop, is_interrupted, train=TrainingLoop.train):
    before = list_loaded()
    is_finished = train(loop, is_interrupted)
    if loop.workers.is_leader:
        print(loop.workers.count, list_loaded() - before)
    return is_finished

TrainingLoop.train = train
api.fit("run", **{TINY_SETTINGS | {"workers": 2, "imitation": 0.3, "steps": 30_000}})
"""
    (tmp_path / "a b").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "a b")}
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=240
    )
    assert result.stdout == "2 set()\n", result.stderr
