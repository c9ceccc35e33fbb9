from datetime import datetime, timedelta

import numpy as np
import pandapower as pp
import pytest

from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import read_case, save_case
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.model.scenario import Scenario
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.powerflow.twin import Twin
from tieline_sim.simulation.single_episode import Simulation
from tieline_sim.simulation.vector_simulator import CLOSED_GATE, build_vector_simulator
from tieline_wire.common.errors import UserError

# At B, puts the long line and the load on the second busbar.
SPLIT = (1, 0b11000)


def build_network(**bus_limits):
    """The load at B is fed by two short lines and a long one."""
    net = pp.create_empty_network()
    a, b, c = (pp.create_bus(net, 110, name=name, **bus_limits) for name in "ABC")
    for origin, extremity, length in ((b, c, 5), (a, b, 5), (a, b, 6), (a, b, 45)):
        pp.create_line_from_parameters(net, origin, extremity, length, 0.12, 0.39, 9.5, 0.6)
    pp.create_ext_grid(net, a, 1.0)
    pp.create_load(net, b, 50, 30)
    pp.create_load(net, c, 5, 1)
    return net


def build_case(directory, net, voltage_section=""):
    pp.to_json(net, str(directory / "grid.json"))
    (directory / "case.toml").write_text(f'network = "grid.json"\nregions = 1\n{voltage_section}')
    return load_case(directory / "case.toml")


def build_scenario(case, load_factors):
    rows = np.tile(case.grid.default_row, (len(load_factors), 1))
    rows[:, : 2 * case.grid.loads] *= np.array(load_factors, np.float32)[:, None]
    return Scenario("test", rows, datetime(2024, 1, 1), timedelta(minutes=5))


def solve_split_network(load_factor):
    """The lowest voltage after `SPLIT`, by a plain runpp."""
    net = build_network()
    net.line.loc[3, "to_bus"] = net.load.loc[0, "bus"] = pp.create_bus(net, 110)
    net.load["scaling"] = load_factor
    pp.runpp(net, numba=False)
    return net.res_bus.vm_pu.min()


def start_simulation(case, load_factors, engine=None):
    simulation = Simulation(case, engine or Twin(case.grid))
    simulation.reset(build_scenario(case, load_factors))
    return simulation


@pytest.mark.parametrize("engine", ["twin", "pandapower", "compiled loop"])
def test_violations_and_observed_voltages_are_those_of_runpp(tmp_path, engine):
    case = build_case(tmp_path, build_network(min_vm_pu=0.95, max_vm_pu=1.05))
    load_factors = np.linspace(0.3, 1, 12)
    expected = np.array([solve_split_network(factor) for factor in load_factors[1:]])
    assert 0 < (expected < 0.95).sum() < len(expected)
    if engine == "compiled loop":
        simulator, env_indices = build_vector_simulator(case, [build_scenario(case, load_factors)], None), np.arange(1)
        simulator.start(env_indices, CLOSED_GATE, steps=1)
        simulator.advance(env_indices, np.array([[SPLIT]]), CLOSED_GATE)
        result, observation = simulator.get_result(0), simulator.observe(env_indices)[0]
    else:
        simulation = start_simulation(case, load_factors, None if engine == "twin" else PandapowerEngine(case, False))
        while not simulation.done:
            simulation.step([SPLIT])
        result, observation = simulation.get_result(), simulation.observe()
    assert result.voltage_violation_steps == (expected < 0.95).sum()
    assert result.min_voltage_pu == pytest.approx(expected.min(), abs=1e-5)
    voltage = ObservationSpec(case.grid).decode(observation).voltage.reshape(-1, 2)
    assert voltage[1, 1] == pytest.approx(expected[-1], abs=1e-5)
    assert voltage[0].tolist() == pytest.approx([1, 1]) and voltage[1, 0] > 0.99


def test_a_network_without_limits_gets_the_default_band(tmp_path):
    case = build_case(tmp_path, build_network())
    assert start_simulation(case, [1, 1]).voltage_band.T.tolist() == [[0.9, 1.1]] * 3


def test_a_bound_is_widened_only_where_the_unswitched_grid_violates_it(tmp_path):
    net = build_network(min_vm_pu=0.999, max_vm_pu=1.0)
    simulation = start_simulation(build_case(tmp_path, net), [0.5, 1, 0.5])
    pp.runpp(net, numba=False)
    assert simulation.voltage_band[0] == pytest.approx([0.999, *(net.res_bus.vm_pu[1:] - 0.01)], abs=1e-5)
    assert simulation.voltage_band[1].tolist() == [1, 1, 1]
    while not simulation.done:
        simulation.step([])
    assert simulation.get_result().voltage_violation_steps == 0


def test_a_case_file_fixes_bounds_and_they_are_saved(tmp_path):
    section = "[voltage]\nenforce = false\nmin = 0.999\nsubstations.A = { min = 0.8, max = 1.2 }"
    case = build_case(tmp_path, build_network(), section)
    save_case(case, tmp_path)
    assert read_case(tmp_path).voltage_limits == case.voltage_limits and not case.voltage_limits.enforce
    simulation = start_simulation(case, [1, 1])
    assert simulation.voltage_band.T.tolist() == [[0.8, 1.2], [0.999, 1.1], [0.999, 1.1]]
    simulation.step([])
    assert simulation.get_result().voltage_violation_steps == 1


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("min = 1.05\nmax = 0.95", "min 1.05 above max 0.95"),
        ("min = 95", "voltage.min"),
        ("substations.D = { min = 0.9 }", "no substation 'D'"),
    ],
)
def test_an_invalid_band_is_refused(tmp_path, section, message):
    with pytest.raises(UserError, match=message):
        build_case(tmp_path, build_network(), f"[voltage]\n{section}")
