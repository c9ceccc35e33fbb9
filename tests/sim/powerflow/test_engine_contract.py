"""The contract of `PowerFlowEngine`, and agreement between its two implementations."""

import numpy as np
import pandapower as pp
import pytest

from tests.support.reference_solver import get_base_state
from tests.support.topologies import compare_engines, sample_states
from tieline_sim.cases.built_in import BUILT_IN
from tieline_sim.cases.importers.convert import convert_network
from tieline_sim.cases.loading import load_case
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.powerflow.twin import Twin


@pytest.fixture(scope="module", params=[lambda case: Twin(case.grid), PandapowerEngine], ids=["twin", "pandapower"])
def make_engine(request):
    return request.param


@pytest.fixture(scope="module")
def case():
    return load_case("bus14")


@pytest.fixture(scope="module")
def engine(make_engine, case):
    return make_engine(case)


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_engines_agree_on_random_topologies(name):
    agreement = compare_engines(load_case(name), 40)
    assert agreement.solved >= 10 and agreement.blackouts >= 1
    assert agreement.disputes == 0
    assert agreement.loading_error < 1e-4
    assert agreement.power_error < 1e-2
    assert agreement.voltage_error < 1e-5


@pytest.mark.parametrize("megawatts", [10, 100, 120, 122])
def test_one_lossless_line_matches_the_closed_form_up_to_voltage_collapse(make_engine, megawatts):
    """V⁴ − E²V² + (PX)² = 0, which has no solution beyond P = E² / 2X: here 121 MW."""
    net = pp.create_empty_network()
    source, sink = pp.create_buses(net, 2, 110)
    pp.create_ext_grid(net, source)
    pp.create_load(net, sink, 1)
    pp.create_line_from_parameters(net, source, sink, 1, 0, 50, 0, max_i_ka=0.5)
    two_bus_case = convert_network(net, "two_bus_case", origin_only=True)
    row, busbar, closed = get_base_state(two_bus_case)
    flows = make_engine(two_bus_case).solve(np.array([megawatts, *row[1:]], np.float32), busbar, closed)
    if megawatts > 121:
        assert flows is None
    else:
        kilovolts = np.sqrt(110**2 / 2 + np.sqrt(110**4 / 4 - (50 * megawatts) ** 2))
        assert flows.loading == pytest.approx([megawatts / (np.sqrt(3) * kilovolts) / 0.5], abs=1e-4)
        assert flows.power == pytest.approx([megawatts], abs=1e-3)


def test_an_open_line_has_zero_flow_on_either_busbar(engine, case):
    row, busbar, closed = get_base_state(case)
    closed[4] = False
    flows = engine.solve(row, busbar, closed)
    assert flows.loading[4] == flows.power[4] == 0
    busbar[[4, 4 + case.grid.lines]] = 1
    assert engine.solve(row, busbar, closed).loading == pytest.approx(flows.loading, abs=1e-5)


def test_swapping_the_busbars_leaves_flows_unchanged(engine, case):
    row, busbar, closed = get_base_state(case)
    elements = case.grid.substation_elements[1]
    busbar[elements[[0, 2, 4]]] = 1
    flows = engine.solve(row, busbar, closed)
    busbar[elements] ^= 1
    assert engine.solve(row, busbar, closed).loading == pytest.approx(flows.loading, abs=1e-5)
    assert np.abs(flows.loading - engine.solve(*get_base_state(case)).loading).max() > 0.05


@pytest.mark.parametrize("kind", ["generator", "load"])
def test_an_injection_alone_on_a_busbar_is_a_blackout(engine, case, kind):
    row, busbar, closed = get_base_state(case)
    busbar[2 * case.grid.lines + (case.grid.gens if kind == "load" else 0)] = 1
    assert engine.solve(row, busbar, closed) is None


def test_an_island_is_a_blackout_even_with_a_generator_in_it(engine, case):
    grid, (row, busbar, _) = case.grid, get_base_state(case)
    island = [5, 9, 10, 11, 12, 13]
    assert np.isin(grid.gen_substation, island).any()
    assert engine.solve(row, busbar, np.isin(grid.line_origin, island) == np.isin(grid.line_extremity, island)) is None


@pytest.mark.parametrize("load", [1e4, np.nan])
def test_an_unsolvable_row_is_a_blackout_and_does_not_affect_later_solves(engine, case, load):
    row, busbar, closed = get_base_state(case)
    before = engine.solve(row, busbar, closed)
    assert engine.solve(np.array([load, *row[1:]], np.float32), busbar, closed) is None
    assert engine.solve(row, busbar, closed).loading == pytest.approx(before.loading, abs=1e-5)


def test_results_do_not_depend_on_call_order_and_inputs_are_not_mutated(engine, case):
    states = list(sample_states(case, 8))
    forwards = [engine.solve(*state) for state in states]
    backwards = [engine.solve(*state) for state in reversed(states)][::-1]
    for first, second in zip(forwards, backwards, strict=True):
        assert first is second is None or np.concatenate(first) == pytest.approx(np.concatenate(second), abs=1e-4)
    np.testing.assert_equal(states, list(sample_states(case, 8)))
