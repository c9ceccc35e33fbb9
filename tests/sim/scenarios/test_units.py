"""Decimal signs, units, sign conventions, encodings, and generation without a time series."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest

from tests.support.networks import build_triangle_network, save_network
from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import compute_fingerprint, read_case, save_case
from tieline_sim.model.table_options import TableOptions
from tieline_sim.scenarios.grid2op_files import write_scenario
from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.common.errors import UserError

LOADS = "Steel mill,Town\n900,3\n600,2"
DAM, SLACK, WIND = 4, 5, 6


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('Steel mill [kW],Town [kW]\n"900,500","3,250"\n"600,000","2,000"', {"decimal": "."}, [900.5, 3.25]),
        ("Steel mill [kW];Town [kW]\n900.500;3.250\n600.000;980", {"decimal": ","}, [900.5, 3.25]),
        ("Steel mill;Town\n1.200;3\n990;4", {"decimal": ","}, [1200, 3]),
        ("Steel mill,Town\n900500,3250\n600000,2000", {"unit": "kW"}, [900.5, 3.25]),
        ("Steel mill,Town\n0.75,0.5\n1.0,0.9", {"unit": "pu"}, [900, 2]),
        ("Steel mill [%],Town [%]\n75,50\n100,90", {"unit": "pu"}, [900, 2]),
        ("Steel mill,Town\n1.6,0.004\n1.1,0.003", {"unit": "GW"}, [1600, 4]),
        ("Steel mill,Town\n-900,-3\n-600,-2", {"sign": "generator"}, [900, 3]),
        ("Steel mill,Town\n900,-3\n600,-2", {"sign": "element"}, [900, -3]),
        ("Steel mill [MWh],Town [kWh]\n225,750\n150,500", {"interval_minutes": 15}, [900, 3]),
        ("Steel mill [MW],Town [MW]\n90000,300\n60000,200", {"scale": 0.01}, [900, 3]),
        ("Hütte,Town\n900,3\n600,2", {"columns": {"hütte": "Steel mill"}}, [900, 3]),
        ("Total,Price\n602,80\n301,90", {"columns": {"Total": "load_p:*", "*": ""}}, [600, 2]),
        ("Steel mill\n900\n600", {"partial": True}, [900, 4]),
    ],
)
def test_error_names_the_option_that_settles_it(read_scenario, text, options, expected):
    with pytest.raises(UserError, match=rf"set {next(iter(options))}\b.* under \[tables\]"):
        read_scenario(text)
    assert read_scenario(text, options).rows[0, :2] == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_encoding_option(read_scenario, encoding):
    content = f"Lastgang März\n{LOADS}".replace("ä", "a" if encoding == "utf-16-le" else "ä").encode(encoding)
    with pytest.raises(UserError, match=r"set encoding under \[tables\]"):
        read_scenario(content)
    assert read_scenario(content, {"encoding": encoding}).rows[0, :2].tolist() == [900, 3]


@pytest.mark.parametrize("text", ["900.125,3.250\n600.000,2.000", "900,125;3,250\n600,000;2,000"])
def test_three_decimals_near_the_set_points_are_decimals(read_scenario, text):
    header = "Steel mill;Town\n" if ";" in text else "Steel mill,Town\n"
    assert read_scenario(header + text).rows[0, :2].tolist() == [900.125, 3.25]


def test_negated_generation(read_scenario):
    text = "Dam,Wind park\n20,0\n10,-500"
    with pytest.raises(UserError, match=r"'Wind park' is negative.*sign = \"load\""):
        read_scenario(text)
    assert read_scenario(text.replace("20", "-20"), {"sign": "load"}).rows[0, DAM] == 20


@pytest.mark.parametrize("value", ["-999", "-9999.0", "9999", "-99"])
def test_placeholder_is_rejected(read_scenario, value):
    with pytest.raises(UserError, match=r"column 'Town', row 3: .* placeholder"):
        read_scenario(f"Steel mill,Town\n990,3\n999,{value}\n1010,4")


@pytest.mark.parametrize(
    "text", ["Dam [MW]\n25\n20", "Steel mill,Town,Dam\n900,3,25\n600,2,20"], ids=["declared", "among others"]
)
def test_megawatts_beside_a_small_set_point(case, read_files, text):
    default_row = case.grid.default_row.copy()
    default_row[DAM] = 0.01
    small_case = replace(case, grid=replace(case.grid, default_row=default_row))
    assert read_files({"day.csv": text}, small_case)[0].rows[0, DAM] == 25


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("generators-p_max_pu", "Dam\n9\n8", "is in per unit or percent"),
        ("wind 2032 pu", "Wind park\n0.9\n0.8", "is in per unit or percent"),
        ("day", "Dam [pu]\n0.9\n0.8", "may be a voltage or a power"),
        ("March reactive power", LOADS, "only reactive power"),
        ("day", f"Reactive power\n{LOADS}", "only reactive power"),
        ("load_q_2032", LOADS, "only reactive power"),
        ("day", "Steel mill,Town,Damm\n900,3,20 MW\n600,2,10 MW", "'Damm' is not a load or generator"),
    ],
)
def test_other_quantities_are_not_read_as_megawatts(read_scenario, name, text, message):
    with pytest.raises(UserError, match=message):
        read_scenario(**{name: text})


def test_options_reach_a_saved_case_but_not_written_scenarios(tmp_path):
    network = save_network(build_triangle_network(), tmp_path)
    (tmp_path / "case.toml").write_text(f'network = "{Path(network).name}"\n[tables]\ndecimal = ","\nunit = "kW"\n')
    (tmp_path / "day.csv").write_text("Steel mill;Town\n900.500;3.250\n600.000;980")
    save_case(load_case(tmp_path / "case.toml"), tmp_path)
    case = read_case(tmp_path)
    assert compute_fingerprint(case) == compute_fingerprint(load_case(network))
    (scenario,) = load_scenarios(case, tmp_path / "day.csv")
    assert scenario.rows[0, :2].tolist() == [900.5, 3.25]
    # Another option must not be served the cached rows.
    watt_case = replace(case, table_options=TableOptions(decimal=",", unit="W"))
    assert load_scenarios(watt_case, tmp_path / "day.csv")[0].rows[0, 0] == pytest.approx(0.9005)
    write_scenario(case, scenario, tmp_path / "written")
    assert load_scenarios(case, tmp_path / "written")[0].digest == scenario.digest


@pytest.mark.parametrize("line", ['encoding = "klingon"', 'time_zone = "Mars/Olympus"', 'time_format = "dd.mm.yy"'])
def test_invalid_option_is_rejected(tmp_path, line):
    (tmp_path / "case.toml").write_text(f'network = "case9"\n[tables]\n{line}\n')
    with pytest.raises(UserError, match=line.split()[0]):
        load_case(tmp_path / "case.toml")


def test_generation_follows_the_load(read_files):
    case, network = load_case("case9"), pandapower.networks.case9()
    ratios = np.array([1, 0.5, 1.2])
    loads = pd.DataFrame(np.outer(ratios, network.load.p_mw), columns=case.grid.load_names)
    (scenario,) = read_files({"load_p.csv": loads.to_csv()}, case)
    for row, ratio in zip(scenario.rows, ratios, strict=True):
        network.load["scaling"] = ratio
        network.gen["p_mw"] = row[case.grid.row_slices["gen_p"]][~case.grid.gen_is_slack]
        pp.runpp(network, numba=False)
        # The slack delivers 23 % of the load at the set points. With constant generation it would absorb 50 %.
        assert network.res_ext_grid.p_mw[0] / network.res_load.p_mw.sum() == pytest.approx(0.23, abs=0.01)


def test_missing_generation(read_scenario, caplog):
    half_load = "Steel mill,Town\n1200,4\n600,2"
    assert read_scenario(load_p=half_load).rows[:, [DAM, WIND]].tolist() == [[30, 1150], [15, 575]]
    assert "no column for Dam, Wind park: they follow the load" in caplog.text
    assert read_scenario(load_p=half_load, options={"follow_load": False}).rows[1, [DAM, WIND]].tolist() == [30, 1150]
    # Dam and the slack cover what the wind park leaves.
    rows = read_scenario(load_p=half_load, sgen_p="Wind park\n1150\n570").rows
    assert rows[1, [DAM, SLACK, WIND]].sum() == pytest.approx(602, abs=1)
    assert rows[1, DAM] / rows[0, DAM] == pytest.approx(rows[1, SLACK] / rows[0, SLACK])
    assert 15 < rows[1, DAM] < 20
    # A wind park is not dispatched around the other generators.
    assert read_scenario(load_p=half_load, gen_p="Dam\n30\n10").rows[1, WIND] == 1150
