import json
import sys
import zipfile

import numpy as np
import openpyxl
import pandapower as pp
import pandapower.networks as pn
import pandas as pd
import pytest
import simbench

from tests.support.networks import build_mixed_network, build_triangle_network, save_network
from tests.support.reference_solver import compute_base_case_error, compute_switched_error, get_base_state
from tieline_sim.cases.importers.solved import MAX_BUSES
from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import compute_fingerprint, read_case, save_case
from tieline_sim.common.inputs import MAX_NETWORK_BYTES
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.common.errors import UserError


@pytest.fixture(scope="module")
def mixed_case(tmp_path_factory):
    return load_case(save_network(build_mixed_network(), tmp_path_factory.mktemp("mixed")))


def test_every_element_type_matches_pandapower_flows(mixed_case):
    assert compute_base_case_error(mixed_case, build_mixed_network()) < 1e-5
    error, disagreements = compute_switched_error(mixed_case, topologies=30)
    assert error < 1e-5
    assert disagreements == 0


def test_names_are_unique_and_unused_elements_are_listed(mixed_case):
    grid = mixed_case.grid
    for names in (grid.substation_names, grid.line_names, grid.gen_names, grid.load_names):
        assert len(set(names)) == len(names)
    assert grid.substation_names[:4] == ("A", "bus_7", "bus_19", "bus_3")
    assert set(mixed_case.unused_names) == {"line_21", "gen_1", "load_6", "load_7"}
    assert (~grid.switchable).sum() == 4  # a star point, a ward's source, and two open line ends


def test_limits_are_the_networks_ratings(mixed_case):
    amperes = dict(zip(mixed_case.grid.line_names, mixed_case.grid.line_limit * mixed_case.base_amperes, strict=True))
    assert amperes["line_15"] == pytest.approx(645 * 2 * 0.8)
    assert amperes["trafo_5"] == pytest.approx(2 * 160e3 / 3**0.5 / 380)
    assert amperes["trafo3w_0_mv"] == pytest.approx(25e3 / 3**0.5 / 110)
    assert amperes["impedance_0"] == np.inf


@pytest.mark.parametrize("name", ["case14", "case118", "example_multivoltage"])
def test_pandapower_networks_match_runpp(name):
    case = load_case(name)
    assert compute_base_case_error(case, getattr(pn, name)()) < 1e-4
    error, disagreements = compute_switched_error(case, topologies=4)
    assert (error < 1e-4, disagreements) == (True, 0)


def test_simbench_grid_has_its_own_profiles():
    code = "1-HV-mixed--0-sw"
    case, net = load_case(code), simbench.get_simbench_net(code)
    weeks = load_scenarios(case)
    assert (len(weeks), sum(len(week.rows) for week in weeks)) == (52, 35136)
    for (table, column), values in simbench.get_absolute_values(net, True).items():
        if values.size:
            net[table][column] = values.loc[672 + 50]
    pp.runpp(net, numba=False)
    flows = Twin(case.grid).solve(weeks[1].rows[50], *get_base_state(case)[1:])
    assert flows.power[: len(net.line)] == pytest.approx(net.res_line.p_from_mw, abs=1e-3)


def test_workbook_reads_like_json(mixed_case, tmp_path):
    pp.to_excel(build_mixed_network(), tmp_path / "grid.xlsx")
    assert compute_fingerprint(load_case(tmp_path / "grid.xlsx")) == compute_fingerprint(mixed_case)


def test_manually_edited_workbook_loads(tmp_path):
    pp.to_excel(build_triangle_network(), path := tmp_path / "grid.xlsx")
    workbook = openpyxl.load_workbook(path)
    loads = workbook["load"]
    flags = next(column for column in loads.columns if column[0].value == "in_service")
    flags[0].value, flags[3].value = " In_Service", "False"
    loads.insert_rows(3)
    loads.insert_rows(1, 2)
    loads["A1"] = "Loads in winter"
    workbook.save(path)
    assert compute_fingerprint(load_case(path)) == compute_fingerprint(
        load_case(save_network(build_triangle_network(), tmp_path))
    )
    flags[3].value = None
    workbook.save(path)
    with pytest.raises(UserError, match="load 2: its in_service must be TRUE or FALSE"):
        load_case(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net: pp.create_svc(net, 1, 1, -10, 1.0, 140, name="Comp"), r"svc 0 \('Comp'\).*FACTS"),
        (lambda net: pp.create_load(net, 1, 1, const_z_p_percent=30), "load 3: it depends on the voltage"),
        (lambda net: pp.create_load(net, 1, np.nan, name="Pump"), r"load 3 \('Pump'\): its p_mw is missing"),
        (lambda net: net.bus.drop(2, inplace=True), "line 2.*its to_bus is not in|line 1.*its to_bus is not in"),
        (lambda net: net.ext_grid.drop(0, inplace=True), "no slack"),
        (lambda net: pp.create_load(net, 1, 1e6), "no power flow"),
        (lambda net: pp.create_bus(net, 110, index=10**10), "an index outside"),
        (lambda net: pp.create_buses(net, MAX_BUSES, 110), "the limit is 10,000"),
    ],
)
def test_unsupported_elements_are_rejected_by_name(change, message, tmp_path):
    change(net := build_triangle_network())
    with pytest.raises(UserError, match=rf"grid\.json: .*({message})"):
        load_case(save_network(net, tmp_path))


@pytest.fixture
def foreign_object(tmp_path, monkeypatch):
    """pandapower's JSON for an object from a module that nothing else imports."""
    (tmp_path / "foreign.py").write_text("class Thing: ...")
    monkeypatch.syspath_prepend(tmp_path)
    yield {"_module": "foreign", "_class": "Thing", "_object": "{}"}
    sys.modules.pop("foreign", None)


@pytest.mark.parametrize("location", ["network", "cell"])
def test_json_cannot_import_a_module(location, foreign_object, tmp_path):
    document = json.loads(pp.to_json(build_triangle_network()))
    if location == "network":
        document["_object"]["extra"] = foreign_object
    else:
        loads = json.loads(document["_object"]["load"]["_object"])
        loads["data"][0][loads["columns"].index("type")] = foreign_object
        document["_object"]["load"]["_object"] = json.dumps(loads)
    (tmp_path / "grid.json").write_text(json.dumps(document))
    assert load_case(tmp_path / "grid.json").grid.loads == 2
    assert "foreign" not in sys.modules
    with pytest.raises(Exception, match="not allowed"):
        pp.from_json(tmp_path / "grid.json")
    assert "foreign" in sys.modules  # pandapower's own reader does import it


def test_workbook_cannot_import_a_module(foreign_object, tmp_path):
    pp.to_excel(build_triangle_network(), path := tmp_path / "grid.xlsx")
    with pd.ExcelWriter(path, mode="a", engine="openpyxl") as workbook:
        pd.DataFrame({"object": [json.dumps(foreign_object)]}).to_excel(workbook, sheet_name="controller")
    assert "1 controllers are not run" in load_case(path).notes[-1]
    assert "foreign" not in sys.modules


def test_oversized_files_are_rejected_before_parsing(tmp_path):
    with open(tmp_path / "large.json", "wb") as file:
        file.truncate(MAX_NETWORK_BYTES + 1)
    with zipfile.ZipFile(tmp_path / "large.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as workbook:
        workbook.write(tmp_path / "large.json")
    for name in ("large.json", "large.xlsx"):
        with pytest.raises(UserError, match="larger than the limit of 100 MiB"):
            load_case(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("grid.p", "", "a pickle can run code"),
        ("grid.json", "[1]", "no bus table"),
        ("grid.json", "[" * 100_000, "not a readable network"),
        ("grid.xlsx", "text", "not a readable network"),
        ("grid.raw", "", r"\.json, \.xlsx, \.m, \.mat"),
    ],
    ids=range(5),
)
def test_invalid_files_raise_user_error(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=f"{name}: .*{message}"):
        load_case(tmp_path / name)


@pytest.mark.parametrize(
    ("misspelt", "expected"), [("bus15", "bus1"), ("case_39", "case39"), ("1-HV-mixd--0-sw", "1-HV-mixed--0-sw")]
)
def test_a_misspelt_name_gets_a_suggestion(misspelt, expected):
    with pytest.raises(UserError, match=f"did you mean '{expected}"):
        load_case(misspelt)


def test_cache_is_rebuilt_after_file_change_or_corruption(tmp_path, monkeypatch):
    monkeypatch.setenv("TIELINE_CACHE", str(tmp_path / "cache"))
    net = build_triangle_network()
    before = compute_fingerprint(load_case(save_network(net, tmp_path)))
    net.line.loc[0, "length_km"] = 6.0
    after = compute_fingerprint(load_case(save_network(net, tmp_path)))
    assert after != before
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert compute_fingerprint(load_case(tmp_path / "grid.json")) == after


def test_saved_case_round_trips(mixed_case, tmp_path):
    save_case(mixed_case, tmp_path)
    restored = read_case(tmp_path)
    assert (compute_fingerprint(restored), restored.notes, restored.network_json) == (
        compute_fingerprint(mixed_case),
        mixed_case.notes,
        mixed_case.network_json,
    )
    (tmp_path / "case.npz").write_bytes(b"PK")
    with pytest.raises(UserError, match="not a readable case"):
        read_case(tmp_path)
