import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
import numpy as np
import pytest
import torch
from click.testing import CliRunner

from tieline_sim.cases.loading import load_case
from tieline_sim.scenarios.loading import load_scenarios
from tieline_trainer.cli import main
from tieline_trainer.config.options import add_setting_options, format_settings_table
from tieline_trainer.config.settings import read_config, resolve_settings
from tieline_trainer.envs.augmentation import split_validation_scenarios
from tieline_trainer.runs.export import export_bundle
from tieline_trainer.runs.run import BEST_CHECKPOINT, LATEST_CHECKPOINT, Run
from tieline_trainer.training.fit import fit_run
from tieline_trainer.training.validation import compute_duration_error, is_best_checkpoint
from tieline_wire.bundle.manifest import read_manifest

TINY = {"grids": 32, "decisions": 4, "width": 16, "critic_width": 16, "validation_episodes": 2, "imitation": 0.3}
TINY_OPTIONS = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]


def load_weights(run):
    return torch.cat([tensor.ravel() for tensor in run.load(LATEST_CHECKPOINT)["learner"].values()])


def start_fit(out, *options, program=(sys.executable, "-m", "tieline_trainer")):
    command = [*program, "fit", f"--out={out}", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def wait_for_checkpoint(process, out):
    deadline = time.monotonic() + 120
    while not (out / LATEST_CHECKPOINT).exists():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def get_child_pids(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


def test_seed_determines_weights(tmp_path):
    runs = [
        fit_run(resolve_settings(TINY, {"steps": 60_000, "seed": seed, "workers": 1}), tmp_path / str(index))
        for index, seed in enumerate([3, 3, 4])
    ]
    assert torch.equal(load_weights(runs[0]), load_weights(runs[1]))
    assert not torch.equal(load_weights(runs[0]), load_weights(runs[2]))
    curve = runs[0].load(LATEST_CHECKPOINT)["progress"]["curve"]
    assert (
        runs[0].load(BEST_CHECKPOINT)["at"]
        == [point for i, point in enumerate(curve, 1) if is_best_checkpoint(curve[:i], runs[0].model_spec.case)][-1]
    )


@pytest.mark.parametrize(
    ("duration", "overloaded", "error", "is_kept"),
    [(91, 0, 0, True), (89, 0, 0, False), (91, 2, 0, False), (75, 0, 10, True), (65, 0, 10, False)],
)
def test_later_checkpoint_is_best_unless_significantly_worse(bus14, duration, overloaded, error, is_kept):
    names = "duration_pct", "overloaded_pct", "duration_error_pct"
    curve = [dict(zip(names, item, strict=True)) for item in [(90, 0, 5), (50, 0, 5), (duration, overloaded, error)]]
    assert is_best_checkpoint([point | {"voltage_violation_pct": 0} for point in curve], bus14) == is_kept
    swapped = [point | {"voltage_violation_pct": point["overloaded_pct"], "overloaded_pct": 0} for point in curve]
    assert is_best_checkpoint(swapped, bus14) == is_kept


@pytest.mark.parametrize(
    ("durations", "scenarios", "error"),
    [
        ([100, 0] * 5, 2, 50),  # the scenarios differ
        ([100, 0] * 5, 1, 50 / 3),  # one scenario, whose episodes differ
        ([100] * 10, 3, 5),  # no blackout
        ([100, 0], 40, 50),  # fewer episodes than scenarios
    ],
)
def test_duration_standard_error_is_positive(durations, scenarios, error):
    assert compute_duration_error(np.array(durations, float), scenarios) == pytest.approx(error)


def test_forked_and_torchrun_workers_produce_equal_weights(tmp_path):
    options = [*TINY_OPTIONS, "--steps=100000"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    forked = start_fit(tmp_path / "forked", *options, "--workers=2")
    distributed = start_fit(tmp_path / "distributed", *options, program=[*torchrun, "-m", "tieline_trainer"])
    for process in (forked, distributed):
        out, stderr = process.communicate(timeout=180)
        assert process.returncode == 0, stderr
        assert out.count("The run is in") == 1
    assert torch.equal(load_weights(Run(tmp_path / "forked")), load_weights(Run(tmp_path / "distributed")))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_resumes(tmp_path, signal_number):
    out = tmp_path / "run"
    process = start_fit(out, *TINY_OPTIONS, "--steps=30000000", "--validations=1000", "--workers=2")
    wait_for_checkpoint(process, out)
    locked = CliRunner().invoke(main, ["fit", "--resume", f"--out={out}", "--workers=1"])
    assert "being trained by another process" in locked.output
    os.killpg(process.pid, signal_number) if signal_number == signal.SIGINT else process.kill()
    stderr = process.communicate(timeout=60)[1]  # returns only once the other worker has exited too
    assert "Traceback" not in stderr
    assert signal_number == signal.SIGKILL or "trainer fit --resume" in stderr
    before = Run(out).load(LATEST_CHECKPOINT)["progress"]
    larger_budget = [f"--steps={before['steps'] + 30_000}", "--workers=1"]
    assert CliRunner().invoke(main, ["fit", "--resume", f"--out={out}", *larger_budget]).exit_code == 0
    after = Run(out).load(LATEST_CHECKPOINT)["progress"]
    assert after["steps"] >= before["steps"] + 30_000
    assert after["curve"][: len(before["curve"])] == before["curve"]


def test_training_continues_after_worker_crash(tmp_path):
    process = start_fit(tmp_path / "run", *TINY_OPTIONS, "--steps=600000", "--validations=20", "--workers=2")
    wait_for_checkpoint(process, tmp_path / "run")
    os.kill(get_child_pids(process)[0], signal.SIGKILL)
    stderr = process.communicate(timeout=120)[1]
    assert process.returncode == 0, stderr
    assert "A worker was lost" in stderr
    assert Run(tmp_path / "run").load(LATEST_CHECKPOINT)["progress"]["steps"] >= 600_000


def test_fit_and_export_use_default_paths_without_overwriting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert CliRunner().invoke(main, ["fit", *TINY_OPTIONS, "--steps=1000", "--workers=1"]).exit_code == 0
    assert CliRunner().invoke(main, ["export"]).exit_code == 0
    assert json.loads(Path("bundles/bus14-2/manifest.json").read_text())["case"] == "bus14"
    for command in (["export"], ["fit", "--out=runs/bus14-1"]):
        assert "already exists" in CliRunner().invoke(main, command).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "--scenarios=nowhere"], "nowhere"),
        (["fit", "--steps=10", "--minutes=1"], "not both"),
        (["fit", "--minutes=-1"], "minutes"),
        (["fit", "--minutes=nan"], "minutes"),
        (["fit", "--gate=high"], "gate"),
        (["fit", "--gate=50", "--workers=1"], "nothing to learn|before anybody can act"),
        (["fit", "--method=sarsa"], "not one of mappo"),
        (["fit", "--coordinator=boss"], "coordinator"),
        (["fit", "--config=missing.toml"], "missing.toml"),
        (["fit", "--resume"], "no run in runs/"),
        (["export", "nowhere"], "nowhere is not a run"),
        (["evaluate", "nowhere"], "no such directory"),
    ],
)
def test_invalid_arguments_print_an_error_and_write_no_files(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, arguments)
    assert isinstance(result.exception, SystemExit)
    assert any(item in result.output for item in message.split("|"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_changed_seed_and_mismatched_case_are_rejected(run, bundle):
    assert (
        "--resume cannot change"
        in CliRunner().invoke(main, ["fit", "--resume", f"--out={run.directory}", "--seed=9"]).output
    )
    assert "made for the case bus14" in CliRunner().invoke(main, ["evaluate", str(bundle), "--case=bus36"]).output


def test_options_accept_python_number_syntax():
    arguments = "--withhold .5 --steps 1e6 --grids 1_024 --seed 07 --gate 1. --regions zones --scenarios 007"
    command = click.command()(add_setting_options(lambda **options: options))
    options = command.main(arguments.split(), standalone_mode=False)
    settings = resolve_settings({name: value for name, value in options.items() if value is not None})
    assert (settings.withhold, settings.steps, settings.grids, settings.seed) == (0.5, 10**6, 1024, 7)
    assert (settings.gate, settings.regions, settings.scenarios) == (1, "zones", "007")


def test_options_override_config_file_and_preset(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text('Learning-Rate = 0.5\nminutes = 7\nscenarios = "data"\ngate = "off"', "utf-8-sig")
    settings = resolve_settings(read_config(path), {"steps": "12"})
    assert (settings.learning_rate, settings.steps, settings.minutes) == (0.5, 12, None)
    assert (settings.scenarios, settings.gate_rule.threshold) == (str(tmp_path / "data"), None)


@pytest.mark.parametrize("count", [1, 2, 10, 35])
def test_validation_and_training_rows_are_disjoint(count):
    from dataclasses import replace

    scenario = load_scenarios(load_case("bus14"), None)[0]
    scenarios = [replace(scenario, rows=np.arange(100 * i, 100 * i + 100)[:, None]) for i in range(count)]
    training, validation = (
        {int(row) for item in part for row in item.rows[:, 0]} for part in split_validation_scenarios(scenarios)
    )
    assert validation
    assert not training & validation
    assert len(training) + len(validation) == 100 * count


def test_documented_settings_match_declarations():
    assert format_settings_table() in (Path(__file__).parents[3] / "docs" / "training.md").read_text()


def test_bundle_trained_with_opponent_lists_threatened_lines(tmp_path):
    overrides = {
        "case": "bus36-icaps",
        "opponent": True,
        "coordinator": "single",
        "catalogue": 4,
        "search_decisions": 4,
    }
    run = fit_run(resolve_settings(TINY, overrides, {"steps": 1000, "workers": 1}), tmp_path / "run")
    export_bundle(run, tmp_path / "bundle")
    assert read_manifest(tmp_path / "bundle").threatened == (56, 45, 23, 27, 18, 9, 13, 14, 0, 39)
