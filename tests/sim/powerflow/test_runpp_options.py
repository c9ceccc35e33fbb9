"""Both engines give the loadings of a plain `runpp` on the user's network, under its `user_pf_options`."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pandas as pd
import pytest

from tests.support.networks import build_mixed_network, build_triangle_network, save_network
from tests.support.reference_solver import get_base_state
from tests.support.runpp_reference import name_elements, solve_with_runpp
from tieline_sim.analysis.runpp_comparison import compute_runpp_difference
from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import compute_fingerprint, read_case, save_case
from tieline_sim.model.action_types.busbar_switching import decode_patterns
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.scenario import Scenario
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.powerflow.twin import Twin
from tieline_sim.simulation.vector_simulator import run_do_nothing
from tieline_wire.common.errors import UserError

TOLERANCE = 2e-5


def build_meshed_network(**options):
    """Six meshed buses with two external grids, generators that share a bus, and data for every option."""
    net = pp.create_empty_network(sn_mva=100)
    pp.create_buses(net, 6, 110)
    pp.create_buses(net, 2, 20)
    for index, ends in enumerate(
        [(0, 1), (0, 2), (3, 0), (1, 2), (1, 4), (2, 3), (5, 2), (3, 5), (4, 5), (4, 0), (1, 3)]
    ):
        pp.create_line_from_parameters(net, *ends, 12 + 3 * index, 0.12, 0.39, 9.5 + 90 * (index == 6), 0.45)
    taps = {"tap_side": "hv", "tap_neutral": 0, "tap_step_percent": 1.5, "tap_changer_type": "Ratio"}
    pp.create_transformer_from_parameters(net, 4, 6, 40, 115, 21, 0.3, 14, 30, 3, 4, tap_pos=-3, df=0.9, **taps)
    pp.create_transformer_from_parameters(net, 5, 7, 25, 110, 20, 0.3, 12, 20, -2, tap_pos=2, parallel=2, **taps)
    pp.create_line_from_parameters(net, 6, 7, 6, 0.12, 0.11, 300, 0.4)
    net.line["temperature_degree_celsius"], net.line["alpha"] = np.linspace(30, 90, len(net.line)), 0.004
    pp.create_ext_grid(net, 0, 1.02, slack_weight=1)
    pp.create_ext_grid(net, 3, 1.015, va_degree=-1, slack_weight=0.5)
    pp.create_gen(net, 1, 60, 1.02, min_q_mvar=-10, max_q_mvar=12, slack_weight=2, max_p_mw=55)
    pp.create_gen(net, 1, 20, 1.02, min_q_mvar=-4, max_q_mvar=9)
    pp.create_gen(net, 2, 80, 0.99, min_q_mvar=-15, max_q_mvar=40, slack_weight=3, scaling=0.5, min_p_mw=75)
    pp.create_gen(net, 5, 25, 1.0, max_q_mvar=6, slack_weight=1)
    pp.create_gen(net, 0, 10, 1.02, min_q_mvar=-1, max_q_mvar=1)  # on a slack's bus until a split moves it
    pp.create_sgen(net, 4, 12, 8, min_q_mvar=-2, max_q_mvar=2, max_p_mw=10)
    pp.create_loads(net, range(8), [15, 40, 45, 30, 50, 35, 22, 18], [4, 12, 10, 9, 20, 12, 7, 5])
    pp.set_user_pf_options(net, **options)
    return name_elements(net)


def sample_row(grid, rng):
    row = grid.default_row.copy()
    row[: -grid.gens] *= rng.uniform(0.6, 1.3) * rng.uniform(0.8, 1.2, len(row) - grid.gens)
    row[-grid.gens :] += rng.uniform(-0.01, 0.01, grid.substations)[grid.gen_substation]
    return row


def apply_switchings(grid, switchings):
    busbar = np.zeros(len(grid.element_substation), np.uint8)
    for substation, pattern in switchings[switchings[:, 0] >= 0]:
        elements = grid.substation_elements[substation]
        busbar[elements] = decode_patterns(np.array([pattern]), len(elements))[0]
    return busbar


def assert_same_loading(actual, expected):
    if expected is None:
        assert actual is None or np.isinf(actual).all()
    else:
        assert actual == pytest.approx(expected, abs=TOLERANCE)


ALL_CONTROLS = {"distributed_slack": True, "enforce_q_lims": True, "enforce_p_lims": True}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"distributed_slack": True},
        {"enforce_q_lims": True},
        {"enforce_q_lims": True, "delta_q": 3},
        {"enforce_p_lims": True},
        ALL_CONTROLS,
        {"consider_line_temperature": True},
        {"trafo_model": "pi"},
        {"trafo_loading": "power"},
        {"calculate_voltage_angles": False},
    ],
    ids=lambda options: "+".join(options) or "default",
)
def test_both_engines_equal_runpp_in_switched_topologies(options, tmp_path):
    net, rng = build_meshed_network(**options), np.random.default_rng(1)
    case = load_case(save_network(net, tmp_path))
    grid, actions = case.grid, ActionSpace.build(case.grid).actions
    engines = Twin(grid), PandapowerEngine(case, compiled=False)
    if options:  # the option matters on this network
        loadings = [solve_with_runpp(each, grid, *get_base_state(case)) for each in (net, build_meshed_network())]
        assert np.abs(np.subtract(*loadings)).max() > 10 * TOLERANCE
    solved_count = 0
    for split_count in (0, 1, 2, 3):
        busbar, closed = apply_switchings(grid, rng.choice(actions, split_count)), np.ones(grid.lines, bool)
        closed[rng.choice(grid.lines, split_count % 2)] = False
        for _ in range(2):  # the second row reuses the pandapower engine's matrices
            row = sample_row(grid, rng)
            expected = solve_with_runpp(net, grid, row, busbar, closed)
            solved_count += expected is not None
            for engine in engines:
                flows = engine.solve(row, busbar, closed)
                assert_same_loading(flows and flows.loading, expected)
    assert solved_count >= 6


@pytest.fixture(scope="module")
def controlled(tmp_path_factory):
    net = build_meshed_network(**ALL_CONTROLS)
    return net, load_case(save_network(net, tmp_path_factory.mktemp("controlled")))


def test_each_lane_of_a_batch_has_its_own_limits_and_slack(controlled):
    (net, case), rng = controlled, np.random.default_rng(2)
    grid, twin = case.grid, Twin(case.grid)
    _, busbar, closed = get_base_state(case)
    rows = np.array([sample_row(grid, rng) for _ in range(18)])
    for row, loading in zip(rows, twin.follow(rows), strict=True):
        assert_same_loading(loading, solve_with_runpp(net, grid, row, busbar, closed))
    # Substation 0 has the angle reference, so the lanes differ in which busbar that is on.
    candidates = np.stack([rng.choice(ActionSpace.build(grid, [index]).actions, 18) for index in (0, 1)], axis=1)
    for switchings, loading in zip(candidates, twin.screen(rows[0], busbar, closed, candidates), strict=True):
        assert_same_loading(loading, solve_with_runpp(net, grid, rows[0], apply_switchings(grid, switchings), closed))


def test_an_episode_applies_the_options_in_every_row(controlled):
    (net, case), rng = controlled, np.random.default_rng(3)
    rows = np.array([sample_row(case.grid, rng) for _ in range(12)])
    peaks = [solve_with_runpp(net, case.grid, row, *get_base_state(case)[1:]).max() for row in rows]
    without_trips = replace(case, rules=case.rules._replace(overload_steps=100, hard_limit=100.0))
    scenarios = [Scenario("", rows[: last + 1], datetime(2020, 1, 1), timedelta(hours=1)) for last in range(1, 12)]
    highest = [episode.peak_loading for episode in run_do_nothing(without_trips, scenarios)]
    assert highest == pytest.approx(np.maximum.accumulate(peaks)[1:], abs=TOLERANCE)


def test_a_distributed_slack_cannot_balance_two_islands(controlled, tmp_path):
    _, case = controlled
    grid, (row, busbar, _) = case.grid, get_base_state(case)
    closed = (grid.line_origin == 3) == (grid.line_extremity == 3)  # bus 3 keeps its load and its external grid
    assert Twin(grid).solve(row, busbar, closed) is None
    assert PandapowerEngine(case, compiled=False).solve(row, busbar, closed) is None
    assert Twin(load_case(save_network(build_meshed_network(), tmp_path)).grid).solve(row, busbar, closed)


def test_a_slack_generator_keeps_its_set_point_under_distributed_slack(tmp_path):
    net = name_elements(pn.case9())
    pp.create_gen(net, 0, 150, 1.0, slack=True, slack_weight=1, name="gen/2")
    net.ext_grid["in_service"], net.gen["slack_weight"] = False, [2.0, 0.0, 1.0]
    pp.set_user_pf_options(net, distributed_slack=True)
    case = load_case(save_network(net, tmp_path))
    expected = solve_with_runpp(net, case.grid, *get_base_state(case))
    for engine in (Twin(case.grid), PandapowerEngine(case, compiled=False)):
        assert_same_loading(engine.solve(*get_base_state(case)).loading, expected)


def test_options_survive_a_workbook_and_a_saved_case(controlled, tmp_path):
    net, case = controlled
    pp.to_excel(net, tmp_path / "grid.xlsx")
    save_case(load_case(tmp_path / "grid.xlsx"), tmp_path)
    assert compute_fingerprint(read_case(tmp_path)) == compute_fingerprint(case)
    assert compute_fingerprint(load_case(save_network(build_meshed_network(), tmp_path))) != compute_fingerprint(case)


@pytest.mark.parametrize(
    "options",
    [
        {"switch_rx_ratio": 0.1, "trafo3w_losses": "star", "neglect_open_switch_branches": True},
        {"trafo_loading": "power", "enforce_q_lims": True, "enforce_p_lims": True},
    ],
    ids="+".join,
)
def test_options_apply_to_every_kind_of_element(options, tmp_path):
    net = build_mixed_network()
    net.dcline[["min_q_from_mvar", "max_q_from_mvar", "max_p_mw"]] = -2.0, 2.0, 10.0
    pp.set_user_pf_options(net, **options)
    case = load_case(save_network(net, tmp_path))
    assert compute_runpp_difference(case.grid, net) < TOLERANCE
    flows = [engine.solve(*get_base_state(case)) for engine in (Twin(case.grid), PandapowerEngine(case, False))]
    assert_same_loading(flows[0].loading, flows[1].loading)


def test_options_that_leave_the_flows_alone_are_accepted(tmp_path):
    net = build_triangle_network()
    expected = compute_fingerprint(load_case(save_network(net, tmp_path)))
    net.load["const_z_p_percent"] = 40.0
    pp.set_user_pf_options(net, voltage_depend_loads=False, algorithm="bfsw", tolerance_mva=0.1, tdpf=False)
    case = load_case(save_network(net, tmp_path))
    assert compute_fingerprint(case) == expected
    assert compute_runpp_difference(case.grid, net) < TOLERANCE


def add_capability_curve(net):
    net["q_capability_characteristic"] = pd.DataFrame({"id_q_capability_curve": [0]})
    net.gen["reactive_capability_curve"] = True


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"tdpf": True}, None, "user_pf_options tdpf=True"),
        ({"ac": False}, None, "user_pf_options ac=False"),
        ({"enforce_q_lims": 2}, None, "user_pf_options enforce_q_lims=2"),
        ({"enforce_q_lims": True, "algorithm": "bfsw"}, None, "enforce_q_lims with algorithm=bfsw"),
        ({"enforce_q_lims": True}, add_capability_curve, "gen 0 .*capability curves"),
        ({"consider_line_temperature": True}, None, "temperature_degree_celsius"),
        ({"distributed_slack": True}, lambda net: net.ext_grid.update({"slack_weight": [0.0]}), "sum to zero"),
        ({"distributed_slack": True}, lambda net: pp.create_gen(net, 1, 1, slack_weight=np.nan), "gen 1.*slack_weight"),
        (
            {"distributed_slack": True},
            lambda net: pp.create_xward(net, 1, 1, 1, 0, 0, 1, 9, 1.0, slack_weight=1),
            "xward 0: distributed_slack",
        ),
    ],
)
def test_an_option_that_cannot_be_applied_is_refused_by_name(options, change, message, tmp_path):
    net = build_triangle_network()
    pp.set_user_pf_options(net, **options)
    if change:
        change(net)
    with pytest.raises(UserError, match=message):
        load_case(save_network(net, tmp_path))
