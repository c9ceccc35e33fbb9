import copy
import json

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import Characteristic, ConstControl, SplineCharacteristic

from tests.support.networks import build_triangle_network, save_network
from tieline_sim.cases.importers.pandapower_files.taps import describe_ignored_taps
from tieline_sim.cases.importers.pandapower_files.workbook import read_workbook
from tieline_sim.cases.importers.pandapower_json import parse_network_json
from tieline_sim.cases.loading import load_case
from tieline_sim.powerflow.twin import Twin

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module")
def tapped_network():
    net = build_triangle_network()
    low, medium, tertiary = (pp.create_bus(net, kv) for kv in (20, 20, 10))
    pp.create_transformer(net, 2, low, "40 MVA 110/20 kV", tap_pos=3, name="T1")
    pp.create_transformer3w(net, 2, medium, tertiary, "63/25/38 MVA 110/20/10 kV", tap_pos=-2, name="T2")
    pp.create_loads(net, [low, medium, tertiary], 15, 5)
    return net


@pytest.fixture
def net(tapped_network):
    return copy.deepcopy(tapped_network)


def solve_voltages(net):
    pp.runpp(net, numba=False)
    return net.res_bus.vm_pu.to_numpy()


def downgrade_to_version_2(net):
    net.version = net.format_version = "2.14.0"
    for table in ("trafo", "trafo3w"):
        net[table] = net[table].drop(columns=["tap_changer_type", "tap_dependency_table"])
    net.trafo["tap_dependent_impedance"] = net.trafo3w["tap_dependent_impedance"] = True
    net.trafo["vk_percent_characteristic"] = SplineCharacteristic(net, [-9, 0, 9], np.array([12, 16.2, 30])).index
    net.trafo3w["vk_hv_percent_characteristic"] = Characteristic(net, (-10, 10), (20, 8)).index
    ConstControl(net, "load", "p_mw", 0)
    net.bus = net.bus.drop(columns="geo")
    net["bus_geodata"] = pd.DataFrame({"x": net.bus.index * 1.0, "y": net.bus.index**2.0, "coords": None})


@pytest.mark.parametrize(("suffix", "save"), [(".json", pp.to_json), (".xlsx", pp.to_excel)])
def test_version_2_file_gives_pandapowers_flows(suffix, save, net, tmp_path):
    constant_impedance_voltages = solve_voltages(copy.deepcopy(net))
    downgrade_to_version_2(net)
    save(net, str(path := tmp_path / f"grid{suffix}"))
    voltages = solve_voltages(reference := pp.from_json_string(pp.to_json(net), convert=True))
    assert np.abs(voltages - constant_impedance_voltages).max() > 1e-3

    case = load_case(path)
    assert np.abs(case.grid.start_voltage[: len(voltages)]) == pytest.approx(voltages, abs=1e-8)
    loading = Twin(case.grid).follow(case.grid.default_row[None])[0]
    assert 100 * loading[:4] == pytest.approx(
        [*reference.res_line.loading_percent, *reference.res_trafo.loading_percent], abs=1e-3
    )
    assert case.notes[-1].startswith("1 controllers are not run")
    assert case.grid.position[3].tolist() == [3, 9]


def test_geodataframe_coordinates_are_skipped(net):
    downgrade_to_version_2(net)
    document = json.loads(pp.to_json(net))
    document["_object"]["bus_geodata"] |= {"_module": "geopandas.geodataframe", "_class": "GeoDataFrame"}
    assert len(parse_network_json(json.dumps(document)).bus) == len(net.bus)


def test_numpy_booleans_keep_their_value(net):
    net.user_pf_options = {"enforce_q_lims": np.True_, "distributed_slack": np.False_}
    assert parse_network_json(pp.to_json(net)).user_pf_options == net.user_pf_options


def test_workbook_with_named_indices_and_one_parameter_per_row(net, tmp_path):
    net.f_hz = 60.0
    net.bus.index.name, net.line.index.name, net.load.index.name = "bus_id", "name", "Index"
    net.load.index += 10
    pp.to_excel(net, path := tmp_path / "grid.xlsx")
    parameters = pd.read_excel(path, "parameters", index_col=0).T.set_axis(["parameter"], axis=1)
    with pd.ExcelWriter(path, mode="a", engine="openpyxl", if_sheet_exists="replace") as workbook:
        parameters.to_excel(workbook, sheet_name="parameters")
    loaded = read_workbook(path)
    assert (list(loaded.load.index), list(loaded.line.name)) == (list(net.load.index), list(net.line.name))
    assert solve_voltages(loaded) == pytest.approx(solve_voltages(net), abs=1e-10)


@pytest.mark.parametrize(
    ("table", "cells", "cause"),
    [
        ("trafo", {}, None),
        ("trafo", {"tap_changer_type": "Ideal", "tap_step_percent": np.nan, "tap_step_degree": 2.0}, None),
        ("trafo", {"tap_changer_type": None}, "tap_changer_type is not"),
        ("trafo", {"tap_changer_type": "ratio"}, "tap_changer_type is not"),
        ("trafo", {"tap_side": None}, "tap_side is not hv or lv"),
        ("trafo", {"tap_neutral": np.nan}, "tap_neutral is empty"),
        ("trafo", {"tap_step_percent": np.nan}, "tap_step_percent is empty"),
        ("trafo3w", {"tap_side": "mv"}, None),
        ("trafo3w", {"tap_changer_type": None}, "tap_changer_type is not"),
        ("trafo3w", {"tap_at_star_point": True, "tap_step_degree": np.nan}, "tap_step_degree is empty"),
    ],
)
def test_a_tap_is_reported_exactly_if_runpp_ignores_it(table, cells, cause, net):
    for column, value in cells.items():
        net[table].loc[0, column] = value
    notes = describe_ignored_taps(net)
    solve_voltages(net)
    tapped_result = net.res_bus.to_numpy()
    net[table]["tap_pos"] = 0.0
    solve_voltages(net)
    assert np.allclose(net.res_bus, tapped_result) == (cause is not None) == bool(notes)
    assert all(cause in note and note.endswith(net[table].name[0]) for note in notes)
    assert describe_ignored_taps(net) == ()


def test_ignored_taps_reach_the_notes_of_the_case(net, tmp_path):
    net.trafo["tap_changer_type"] = net.trafo3w["tap_changer_type"] = None
    note = load_case(save_network(net, tmp_path)).notes[-1]
    assert note.endswith("tap_changer_type is not Ratio, Symmetrical or Ideal: T1, T2")
