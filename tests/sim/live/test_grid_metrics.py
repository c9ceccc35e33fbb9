"""The exported voltages, against pandapower's own power flow of the same split."""

from dataclasses import replace

import pandapower as pp
import pandapower.networks
import pytest

from tieline_sim.cases.loading import load_case
from tieline_sim.live.grid_metrics import GridMetrics, GridSnapshot
from tieline_sim.model.action_types.busbar_switching import encode_patterns
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.single_episode import Simulation
from tieline_wire.service.metrics import Metrics


def build_network():
    """A load fed by a short and a long line, with a second load behind the same bus."""
    net = pp.create_empty_network()
    source, middle, end = (pp.create_bus(net, 110, name, min_vm_pu=0.95, max_vm_pu=1.05) for name in "abc")
    pp.create_ext_grid(net, source)
    for name, buses, length in [
        ("short", (source, middle), 5),
        ("long", (source, middle), 90),
        ("spur", (middle, end), 1),
    ]:
        pp.create_line_from_parameters(net, *buses, length, 0.1, 0.4, 0, 1, name=name)
    pp.create_load(net, middle, 30, 15, name="near")
    pp.create_load(net, end, 5, 1, name="far")
    return net


def test_a_split_below_the_band_is_exported_and_counted(tmp_path):
    net = build_network()
    pp.to_json(net, str(tmp_path / "grid.json"))
    case = load_case(tmp_path / "grid.json")
    grid, metrics = case.grid, Metrics()
    scenario = load_scenarios(case, None, 1)[0]
    simulation, grid_metrics = Simulation(case, Twin(grid)), GridMetrics(metrics, grid)
    simulation.reset(replace(scenario, rows=grid.default_row[None].repeat(4, axis=0)))
    grid_metrics.update(GridSnapshot.capture(simulation))

    def get_value(name, **labels):
        return metrics.registry.get_sample_value(f"tieline_{name}", labels)

    assert get_value("voltage_pu", substation="b", busbar="2") is None
    assert get_value("voltage_violation_pu", substation="b") == 0

    busbar = simulation.busbar
    busbar[[grid.lines + grid.line_names.index("long"), 2 * grid.lines + grid.gens + grid.load_names.index("near")]] = 1
    for switchings in ([(1, int(encode_patterns(grid, busbar)[1]))], []):
        simulation.step(switchings)
        grid_metrics.update(GridSnapshot.capture(simulation))
    net.line.loc[1, "to_bus"] = net.load.loc[0, "bus"] = second_busbar = pp.create_bus(net, 110)
    pp.runpp(net, numba=False)
    expected = net.res_bus.vm_pu[[second_busbar, 1]].tolist()

    assert sorted(get_value("voltage_pu", substation="b", busbar=name) for name in "12") == pytest.approx(
        expected, 1e-4
    )
    assert get_value("voltage_limit_pu", substation="b", bound="lower") == pytest.approx(0.95)
    assert get_value("voltage_violation_pu", substation="b") == pytest.approx(0.95 - expected[0], abs=1e-4)
    assert get_value("voltage_violation_pu", substation="c") == 0
    assert get_value("voltage_violation_steps_total") == simulation.get_result().voltage_violation_steps == 2
