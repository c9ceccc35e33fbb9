"""`sim check`: the comparison with `runpp`, and the figures on time, load and voltage."""

import json
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandapower as pp
import pytest
from click.testing import CliRunner

from tests.support.networks import OVERHEAD_LINE_TYPE, save_network
from tieline_sim.analysis.check import check_case, format_report
from tieline_sim.cases.loading import load_case, read_source_network
from tieline_sim.cli import main
from tieline_sim.model.scenario import Scenario

LOADS_MW = [20.0, 40.0, 60.0, 90.0]


def build_feeder_network():
    net = pp.create_empty_network()
    pp.create_buses(net, 3, 110, name=["Source", "Middle", "End"], min_vm_pu=0.95)
    pp.create_ext_grid(net, 0)
    pp.create_lines(net, [0, 1], [1, 2], 40, OVERHEAD_LINE_TYPE, name=["Near", "Far"])
    pp.create_load(net, 2, 50, name="Town")
    return net


def build_scenario(case):
    rows = np.tile(case.grid.default_row, (len(LOADS_MW), 1))
    rows[:, 0] = LOADS_MW
    return Scenario("day", rows, datetime(2024, 3, 14, 1, 30), timedelta(minutes=15))


def test_the_report_has_the_time_load_and_voltage_of_the_scenarios(tmp_path):
    save_network(net := build_feeder_network(), tmp_path)
    voltages = []
    for net.load["p_mw"] in LOADS_MW:
        pp.runpp(net, numba=False)
        voltages.append(net.res_bus.vm_pu[2])
    assert voltages[1] > 0.95 > voltages[2] > 0.92 > voltages[3]
    reports = []
    for section in ("", "[voltage]\nmin = 0.92"):
        (path := tmp_path / "case.toml").write_text(f'network = "grid.json"\n{section}')
        case = load_case(path)
        reports.append(check_case(case, [build_scenario(case)], read_source_network(path)))
    report = reports[0]
    assert (report.start, report.interval_seconds) == ("2024-03-14T01:30:00", 900)
    assert (report.total_load_mw, report.min_total_load_mw, report.max_total_load_mw) == (20, 20, 90)
    assert (report.min_voltage_pu, report.min_voltage_substation) == (pytest.approx(voltages[3], abs=1e-5), "End")
    assert [(each.voltage_violation_pct, each.unwidened_violation_pct) for each in reports] == [(0, 50), (25, 25)]
    text = format_report(report, "")
    for fragment in ("2024-03-14T01:30:00", "every 15 min", "20 to 90 MW", f"{voltages[3]:.3f} pu, at End", "50.0 %"):
        assert fragment in text


def test_a_gap_to_runpp_changes_the_verdict_although_the_engines_agree(tmp_path):
    path = save_network(build_feeder_network(), tmp_path)
    case = load_case(path)
    report = check_case(case, [build_scenario(case)], read_source_network(path))
    assert report.runpp_difference < 1e-5 and report.verdict == "no-actions"
    wrong_case = replace(case, grid=replace(case.grid, line_end_weight=case.grid.line_end_weight * 0.99))
    report = check_case(wrong_case, [build_scenario(case)], read_source_network(path))
    assert report.engine_difference < 1e-5 and report.verdict == "differs-from-runpp"


def test_a_line_that_only_the_case_file_limits_is_compared_too(tmp_path):
    net = build_feeder_network()
    net.line["max_i_ka"] = np.nan
    save_network(net, tmp_path)
    (path := tmp_path / "case.toml").write_text('network = "grid.json"\nlimits = { Far = 300 }')
    case, changed = load_case(path), read_source_network(path)
    changed.load["p_mw"] *= 1.1
    reports = [check_case(case, [build_scenario(case)], each) for each in (read_source_network(path), changed)]
    assert reports[0].runpp_difference < 1e-5
    pp.runpp(net, numba=False)
    expected = (changed.res_line.i_ka[1] - net.res_line.i_ka[1]) / 0.3
    assert reports[1].runpp_difference == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("name", "is_compared"), [("case14", True), ("bus14", False)])
def test_the_command_reads_the_network_again(name, is_compared):
    report = json.loads(CliRunner().invoke(main, f"check --json --case {name} --limit 1").stdout)
    assert report["runpp_difference"] < 1e-5 if is_compared else report["runpp_difference"] is None
