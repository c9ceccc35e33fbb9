"""Tests of `trainer compare`: statistics, output files, the HTML report, and the local and Ray executors."""

import csv
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from playwright.sync_api import sync_playwright
from pytest import approx

from tests.support.harness import wait_until
from tests.support.policies import build_learner, sample_observations
from tests.support.project import EDITS, copy_project
from tieline_sim.simulation.metrics import EpisodeResult
from tieline_trainer.cli import main
from tieline_trainer.compare.activation import ActivationAnalysis, RecordingController, ShuffledController
from tieline_trainer.compare.job import Result
from tieline_trainer.compare.report import write_report
from tieline_trainer.compare.statistics import StudyStatistics, estimate_mean
from tieline_trainer.compare.study import read_study
from tieline_trainer.evaluation.evaluate import evaluate_controller
from tieline_trainer.evaluation.loading import load_controller
from tieline_trainer.runs.run import LATEST_CHECKPOINT, Run
from tieline_wire.common.errors import UserError

MARKUP = "<img src=x onerror=alert(1)> $a_$"
SETTINGS = """
[settings]
grids = 16
decisions = 4
width = 16
critic_width = 16
imitation = 0
validations = 2
validation_episodes = 1
"""
STUDY = f"""title = "{MARKUP}"
seeds = [0, 5]
{SETTINGS}steps = 3000
[variants.learned]
[variants.vdn]
method = "vdn"
"""


def write_study(directory, text):
    (directory / "study.toml").write_text(text)
    return directory / "study.toml"


def invoke_compare(*arguments):
    return CliRunner().invoke(main, ["compare", *map(str, arguments)], catch_exceptions=False)


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_interval_covers_scenario_and_seed_variance():
    values = np.random.default_rng(0).normal(size=400)
    expected = approx(1.96 * values.std() / 20, rel=0.06)
    for samples in (np.tile(values, (3, 1)), np.tile(values[:, None], (1, 3))):
        mean, low, high = estimate_mean(samples)
        assert mean == approx(values.mean()) and high - mean == expected and mean - low == expected


def test_paired_estimate_cancels_scenario_variance():
    values = np.random.default_rng(0).normal(size=(1, 50))
    assert estimate_mean(values + 2, baseline=values) == approx((2, 2, 2))


def test_statistics_match_analytic_values(tmp_path):
    study = read_study(write_study(tmp_path, "seeds = 2\n[variants.a]\n[variants.b]\ngate = 'off'"))

    def build_episodes(*steps):
        return [
            EpisodeResult(f"=cmd|{i}", n, 100, n < 100, 0, 0.0, 1.0, 0, 1.0, 10 * (i == 0), 0.9)
            for i, n in enumerate(steps)
        ]

    def build_result(variant, steps, shuffled=None):
        counts = {"r0": {"r0": 3, "(none)": 1}, "r1": {"r1": 2}, "r2": {}}
        activation = shuffled and ActivationAnalysis(counts, build_episodes(*shuffled))
        curve = [{"steps": 10, "seconds": 1, "duration_pct": 50}]
        return Result(1, variant, build_episodes(*steps), study.variants[variant], curve, activation)

    results = [build_result("a", (100, 50, 20), (90, 40, 10)), build_result("a", (100, 70, 20), (90, 60, 10))]
    statistics = StudyStatistics(
        study, "bus14", 0, [*results, build_result("b", (100, 60, 50)), build_result("b", (40, 60, 50))]
    )
    summary, pairing, coordination = statistics.summaries["a"], statistics.pairings["b"], statistics.coordination["a"]
    assert (summary["duration_pct"], summary["completed"], summary["best_seed_pct"]) == approx((60, 1, 190 / 3))
    assert summary["voltage_violation_pct"] == approx(10 / 3)
    assert pairing[:3] == (1, 1, 1) and pairing.difference.mean == approx(0)
    assert coordination.patterns == ["(none)", "r0", "r1"] and coordination.rows == {
        "r0": (8, [25, 75, 0]),
        "r1": (4, [0, 0, 100]),
    }
    assert coordination.lost == approx((10, 10, 10)) and list(statistics.coordination) == ["a"]
    assert statistics.differences["b"]["gate"] == "off" and "case" not in statistics.differences["b"]
    write_report(statistics, tmp_path)
    first_episode = read_rows(tmp_path / "episodes.csv")[0]
    assert (first_episode["scenario"], first_episode["voltage_violation_pct"]) == ("'=cmd|0", "10.0")
    assert "<td>3.33 <small>" in (tmp_path / "report.html").read_text()


def test_patterns_are_counted_by_region_and_shuffling_is_state_independent():
    policy = build_learner().team
    model_spec = policy.model_spec
    observations, origins = sample_observations(model_spec, 3), model_spec.case.grid.line_origin
    for row, region in enumerate((0, 2, 2)):
        observations[row, np.flatnonzero(np.isin(origins, model_spec.regions[region].substations))[0]] = 1.5
    with torch.no_grad():
        policy.coordinator.layers[-1].bias[2] = 100  # the patterns: none, r0, r1, r2, all
        for actor in policy.actors:
            actor.policy.layers[-1].bias[0] = -100
    recorder = RecordingController(policy)
    recorder.decide(observations, np.zeros(3))
    assert recorder.count_patterns() == {"r0": {"r1": 1}, "r1": {}, "r2": {"r1": 2}}
    shuffled = ShuffledController(policy, torch.tensor([[1], [3], [3], [3]]), seed=0)
    acted = shuffled.decide(np.tile(observations, (300, 1)), np.zeros(900))[:, :, 0] >= 0
    assert acted.mean(axis=0) == approx([0.25, 0, 0.75], abs=0.04)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seeds = 3", "missing required field `variants`"),
        ("seeds = [1, 1]\n[variants.a]", "listed twice"),
        ("seeds = 1000000\n[variants.a]", "<= 1000"),
        ("format = 2\n[variants.a]", "has format 2"),
        ("[variants.a]\nminutes = 9", "variants.a sets minutes, which all must share"),
        ("[variants.a]\nseed = 9", "neither seed nor workers"),
        ("[variants.a]\nmethd = 'vdn'", "variants.a: .*methd"),
        ("[variants.a]\nmethod = 'vdn'\ncoordinator = 'factorized'", "variants.a: --method vdn needs"),
        ("[variants.'../a']", "cannot be called '../a'"),
        ("[variants.Greedy]", "cannot be called 'Greedy'"),
        ("[variants.a]\n[variants.A]", "cannot be called 'A'"),
        ("[variants.a", "not valid TOML"),
    ],
)
def test_invalid_study_error_names_file_and_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"study.toml.*{cause}"):
        read_study(write_study(tmp_path, text))


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[3] / "studies").glob("*.toml")), ids=lambda p: p.stem)
def test_shipped_study_has_equal_budgets(path):
    study = read_study(path)
    assert len({(item.steps, item.minutes, item.clock) for item in study.variants.values()}) == 1
    assert len(study.seeds) == 3 and len(set(study.variants.values())) == len(study.variants) > 1


@pytest.fixture(scope="module")
def study_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    finished = invoke_compare(write_study(directory, STUDY), "--out", directory / "out", "--workers", 2)
    assert finished.exit_code == 0, finished.stderr
    return directory / "out"


def test_study_results_match_evaluate(study_output):
    episodes, document = (
        read_rows(study_output / "episodes.csv"),
        json.loads((study_output / "results.json").read_text()),
    )
    assert [row["variant"] for row in read_rows(study_output / "summary.csv")] == [
        "learned",
        "vdn",
        "do-nothing",
        "greedy",
    ]
    assert len(episodes) == len(document["episodes"]) == 2 * (2 * 2 + 2)
    for variant, seed, subject in (("vdn", "5", study_output / "runs" / "vdn-seed5"), ("greedy", "", "greedy")):
        expected = [episode["steps"] for episode in evaluate_controller(load_controller(str(subject)))["episodes"]]
        assert [int(row["steps"]) for row in episodes if (row["variant"], row["seed"]) == (variant, seed)] == expected
    assert list(document["coordination"]) == ["learned"] and document["trained_on"] == 2


def test_study_runs_only_missing_jobs_and_rejects_changed_settings(study_output, tmp_path):
    out = shutil.copytree(study_output, tmp_path / "out")
    (out / "results" / "vdn-seed0.json").unlink()
    resumed = invoke_compare(write_study(tmp_path, STUDY), "--out", out)
    assert "1 of 4 runs are left" in resumed.stderr
    assert (out / "results.json").read_text() == (study_output / "results.json").read_text()
    changed = invoke_compare(write_study(tmp_path, STUDY + "trace = 0.123"), "--out", out)
    assert changed.exit_code == 1 and "vdn-seed0 with trace" in changed.stderr
    occupied = invoke_compare(write_study(tmp_path, STUDY), "--out", out / "runs")
    assert occupied.exit_code == 1 and "already exists" in occupied.stderr
    other_case = invoke_compare(
        write_study(tmp_path, STUDY.replace("[settings]", "[settings]\ncase='bus14-sandbox'")), "--out", out
    )
    assert "differs in its case" in other_case.stderr


def test_study_of_a_local_case_rejects_every_edit(tmp_path):
    project = copy_project(tmp_path / "project")
    study = write_study(project, f"seeds = 1\n{SETTINGS}case = 'case.toml'\nsteps = 100\n[variants.a]")
    assert invoke_compare(study, "--out", tmp_path / "out").exit_code == 0
    for expected, edit in EDITS.items():
        edit(project)
        result = invoke_compare(study, "--out", tmp_path / "out")
        assert result.exit_code == 1 and expected in result.stderr
        shutil.rmtree(project / "scenarios")
        copy_project(project)
    assert invoke_compare(study, "--out", tmp_path / "out").exit_code == 0


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_report_renders_in_browser(study_output, tmp_path):
    report_uri = Path(shutil.copy(study_output / "report.html", tmp_path)).as_uri()
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(report_uri)
        assert page.title() == page.locator("h1").inner_text() == MARKUP
        assert page.locator("#metrics tbody th").all_inner_texts() == ["learned", "vdn", "do-nothing", "greedy"]
        baseline_row = read_rows(study_output / "summary.csv")[2]
        expected = [float(baseline_row[f"duration_pct{end}"]) for end in ("", "_low", "_high")]
        cell = page.locator("#metrics tbody tr").nth(2).locator("td").first
        assert cell.inner_text() == "{:.1f} [{:.1f}, {:.1f}]".format(*expected)
        assert page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth > 500)") == [True] * 4
        assert "Shuffled, the duration is" in page.locator(".coordination").inner_text()
        assert "also used in training" in page.get_by_role("alert").inner_text()
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert [url for url in requests if not url.startswith("data:")] == [report_uri] and not errors


@contextmanager
def start_process(*command, **options):
    """Start a Python module as a process group, and kill the group on exit."""
    command = [sys.executable, "-m", *map(str, command)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def find_training_pid(run):
    """Return the PID that holds the lock on `run`, once a checkpoint exists."""
    wait_until((run / LATEST_CHECKPOINT).exists, 120)
    for _ in range(50):  # the kernel's list can skip an entry while other locks come and go
        for lock in map(str.split, Path("/proc/locks").read_text().splitlines()):
            if lock[1] == "FLOCK" and lock[5].endswith(f":{run.stat().st_ino}"):
                return int(lock[4])
    raise AssertionError(f"no process has locked {run}")


def write_timed_study(directory):
    return write_study(
        directory, f"seeds = 1\n{SETTINGS.replace('ons = 2', 'ons = 6')}minutes = 0.04\nclock = 'cpu'\n[variants.a]"
    )


def assert_resumed(out):
    """Check that the run resumed from its checkpoint: two event files and one learning curve."""
    run = Run(out / "runs" / "a-seed0")
    assert len(list((run.directory / "tensorboard").iterdir())) >= 2
    curve = json.loads((out / "results" / "a-seed0.json").read_text())["curve"]
    assert curve[-1]["seconds"] >= 2.4 and (out / "report.html").exists()


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="finds a run's process in /proc/locks")


@linux_only
def test_study_resumes_after_crash_and_interruption(tmp_path):
    arguments, run = (write_timed_study(tmp_path), "--out", tmp_path / "out"), tmp_path / "out" / "runs" / "a-seed0"
    with start_process("tieline_trainer", "compare", *arguments) as study:
        os.kill(find_training_pid(run), signal.SIGKILL)
        wait_until(lambda: len(list((run / "tensorboard").iterdir())) == 2)
        study.terminate()
        errors = study.communicate(timeout=60)[1]
    assert "its process died" in errors and errors.endswith("run the same command to resume\n")
    saved = Run(run).load(LATEST_CHECKPOINT)["progress"]
    assert saved["seconds"] < 2.4 and invoke_compare(*arguments).exit_code == 0
    assert_resumed(tmp_path / "out")
    assert Run(run).load(LATEST_CHECKPOINT)["progress"]["curve"][0] == saved["curve"][0]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_unreachable_ray_address_is_rejected(tmp_path):
    for address, cause in ((f"127.0.0.1:{find_free_port()}", "no cluster answers"), ("local", "HOST:PORT")):
        rejected = invoke_compare(write_timed_study(tmp_path), "--out", tmp_path / "out", "--ray", address)
        assert rejected.exit_code == 1 and cause in rejected.stderr and not (tmp_path / "out").exists()


@pytest.fixture
def cluster(tmp_path_factory):
    """Start a Ray head node on loopback without outbound connections. Yield its address and client environment."""
    pytest.importorskip("ray")
    home, port = tmp_path_factory.mktemp("home"), find_free_port()
    # Without this file Ray asks the clouds' metadata addresses where it runs, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    environment |= {"RES_OPTIONS": "attempts:0"}  # disables DNS queries
    cache_environment = {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))}
    options = f"--head --block --node-ip-address 127.0.0.1 --port {port} --num-cpus 1 --num-gpus 0"
    options += " --include-dashboard false --disable-usage-stats --object-store-memory 80000000"
    with TemporaryDirectory() as temporary_directory:  # short, for the length of a socket's path
        command = "ray.scripts.scripts", "start", *options.split(), "--temp-dir", temporary_directory
        env = environment | cache_environment | {"HOME": str(home)}
        with start_process(*command, env=env, stdout=subprocess.DEVNULL) as head:
            wait_until(
                lambda: head.poll() is not None or Path(temporary_directory, "ray_current_cluster").exists(), 120
            )
            assert head.poll() is None, head.stderr.read()
            yield f"127.0.0.1:{port}", environment
            head.terminate()
            head.wait(60)


@linux_only
def test_ray_study_continues_after_worker_crash(cluster, tmp_path):
    (address, environment), out = cluster, tmp_path / "out"
    command = "tieline_trainer", "compare", write_timed_study(tmp_path), "--out", out, "--ray", address
    with start_process(*command, env=environment) as study:
        worker = find_training_pid(out / "runs" / "a-seed0")
        assert Path(f"/proc/{worker}/cmdline").read_text().startswith("ray::")
        os.kill(worker, signal.SIGKILL)
        errors = study.communicate(timeout=180)[1]
    assert study.returncode == 0, errors
    assert_resumed(out)
