import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.tutorial import read_tutorial_commands
from tieline_sim.cases.loading import load_case
from tieline_sim.cli import main
from tieline_sim.scenarios.loading import load_scenarios
from tieline_trainer.cli import main as trainer


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_sim(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def run_check(options):
    return json.loads(run_sim(f"check --json {options}").stdout)


def test_check_summarises_the_default_case():
    report = run_check("--draw grid.svg")
    expected = {"substations": 14, "lines": 20, "regions": 3, "scenarios": 2, "verdict": "ready"}
    assert {key: report[key] for key in expected} == expected
    assert report["peak_loading"] == pytest.approx(0.87777, abs=1e-5)
    assert report["do_nothing_duration_pct"] == pytest.approx(50 * (799 + 1381) / 8064)
    assert "sub_13" in Path("grid.svg").read_text()


@pytest.mark.parametrize(
    ("case", "verdict"),
    [
        ('network = "case14"', "placeholder-limits"),
        ('network = "case39"', "never-stressed"),
        ('network = "bus14"\nlimits = { 0_1_0 = 20 }', "overloaded"),
        ('network = "case9"', "no-actions"),
    ],
)
def test_check_gives_the_expected_verdict(case, verdict):
    Path("case.toml").write_text(case)
    assert run_check("--case case.toml --limit 1")["verdict"] == verdict


def test_derived_limits_give_the_ready_verdict():
    assert "sim limits --case case14 --out case.toml" in run_sim("check --case case14 --limit 1").stdout
    run_sim("generate --case case14 --count 4 --out weeks")
    run_sim("limits --case case14 --scenarios weeks --out cases/case.toml")
    report = run_check("--case cases/case.toml")
    assert (report["verdict"], report["scenarios"]) == ("ready", 4)
    assert 1 < report["overloaded_rows_pct"] <= 5.1
    assert report["relieved_pct"] > 90


def test_split_holds_out_every_fourth_segment():
    run_sim("split --out weeks")
    train, test = (load_scenarios(load_case("bus14"), f"weeks/{part}") for part in ("train", "test"))
    assert (len(train), [scenario.name for scenario in test]) == (6, ["000-003", "001-003"])


@pytest.mark.parametrize("command", ["generate --out", "split --out", "limits --out", "check --draw"])
def test_existing_output_is_not_overwritten(command):
    (existing := Path("existing.png" if "check" in command else "existing.toml")).write_text("original")
    result = run_sim(f"{command} {existing}")
    assert (result.exit_code, existing.read_text()) == (1, "original")
    assert "already exists" in result.stderr


REDUCED_OPTIONS = {
    "--count": ["--count", "5", "--days", "2"],
    "--minutes": ["--steps", "30000", "--workers", "1", "--validations", "1"],
}


def test_the_tutorial_runs_from_network_to_live_agents():
    for program, *arguments in read_tutorial_commands():
        for option, replacement in REDUCED_OPTIONS.items():
            if option in arguments:
                arguments[arguments.index(option) : arguments.index(option) + 2] = replacement
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
            continue
        extra = ["--max-steps", "40", "--json"] if arguments[0] == "up" else []
        result = CliRunner().invoke(
            {"sim": main, "trainer": trainer}[program], arguments + extra, catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
    assert [episode["horizon"] for episode in json.loads(result.stdout)["episodes"]] == [40, 40]


def test_tutorial_simbench_commands_give_the_ready_verdict():
    for program, *arguments in read_tutorial_commands(simbench=True):
        if program != "sim":
            break
        output = run_sim(" ".join(arguments)).stdout
    assert "Worth training" in output
