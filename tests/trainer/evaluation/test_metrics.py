"""The metrics of an evaluation, and the N-1 metric."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.reference_solver import get_base_state
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.metrics import EpisodeResult, format_metrics_table, summarise_episodes
from tieline_trainer.cli import main
from tieline_trainer.controllers.contingency_monitor import ContingencyMonitor
from tieline_trainer.evaluation.evaluate import evaluate_controller, run_on_engine
from tieline_trainer.evaluation.loading import load_controller


def test_each_metric_follows_its_definition():
    failed = EpisodeResult(
        "a", 11, 100, True, overloaded_steps=5, excess=1.0, peak_loading=1.4, interventions=3, days=0.5
    )
    completed = EpisodeResult(
        "b", 40, 40, False, overloaded_steps=4, excess=0.4, peak_loading=1.2, interventions=5, days=1.5
    )
    summary = summarise_episodes([failed, completed], 0)
    expected = {"duration_pct": 55.5, "completed": 1, "overloaded_pct": 30, "mean_excess": 0.055, "steps": 51}
    expected |= {"peak_loading": 1.4, "interventions_per_day": 4}
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    assert summarise_episodes([replace(failed, steps=100)], 0)["completed"] == 0  # a blackout on the last step
    assert "N-1" not in format_metrics_table({"x": summary})


def test_n_minus_1_metric_matches_pandapower():
    loaded = load_controller("do-nothing")
    case, monitor = loaded.case, ContingencyMonitor(loaded.case, loaded.controller)
    (scenario,) = load_scenarios(case, None, 1)
    run_on_engine(loaded._replace(controller=monitor), [replace(scenario, rows=scenario.rows[:20])], "twin", None)
    reference_engine, busbar = PandapowerEngine(case), get_base_state(case)[1]
    contingencies = ~np.eye(case.grid.lines, dtype=bool)
    flows = [
        reference_engine.solve(scenario.rows[step], busbar, closed) for closed in contingencies for step in (0, 12)
    ]
    secure_fraction = np.mean([flow is not None and flow.loading.max() <= 1 for flow in flows])
    assert 0 < secure_fraction < 0.95  # some outages overload a line, and one isolates a generator
    assert monitor.secure_pct == pytest.approx(100 * secure_fraction)


def test_contingency_monitor_does_not_change_the_episodes():
    arguments = ["evaluate", "greedy", "--limit", "1", "--n-1"]
    summary_n_minus_1 = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert summary_n_minus_1["episodes"][0] == pytest.approx(
        evaluate_controller(load_controller("greedy"), limit=1)["episodes"][0], abs=1e-4
    )
    assert format_metrics_table({"greedy": summary_n_minus_1}).endswith(f"{summary_n_minus_1['n_minus_1_pct']:.1f} %")
