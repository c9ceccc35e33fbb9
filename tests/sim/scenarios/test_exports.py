"""Tables in the layouts of ENTSO-E, SMARD and RTS-GMLC, with invented values, and tables written by pandapower."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandapower.networks
import pandas as pd
import pytest
from pandapower.control import ConstControl
from pandapower.timeseries import DFData, OutputWriter, run_timeseries

from tests.support.networks import build_triangle_network, save_network
from tieline_sim.cases.loading import load_case
from tieline_sim.scenarios.loading import load_scenarios

TOTAL_LOAD = {"columns": {"Actual Total Load": "load_p:*"}}
CLOCK_CHANGES = ["2032-03-28", "2032-10-31"]


def list_intervals(day):
    """Return the quarter hours of the first five hours of `day` in Berlin, with a total load for each."""
    times = pd.date_range(day, periods=21, freq="15min", tz="Europe/Berlin")
    return list(zip(times[:-1], times[1:], range(1100, 1120), strict=True))


def assert_total_load(scenario, day):
    assert (scenario.start, scenario.interval) == (pd.Timestamp(day), timedelta(minutes=15))
    assert scenario.rows[:, :2].sum(axis=1) == pytest.approx(np.arange(1100, 1120))


@pytest.mark.parametrize("day", CLOCK_CHANGES)
@pytest.mark.parametrize("zone", ["CET", "CET/CEST"])
def test_entsoe_export(read_scenario, day, zone):
    template = '"{:%d.%m.%Y %H:%M} - {:%d.%m.%Y %H:%M}","1000","{}"'
    lines = [template.format(*interval) for interval in list_intervals(day)]
    if "-03-" in day:
        skipped = pd.date_range(f"{day} 02:00", periods=4, freq="15min")
        lines[8:8] = [template.format(time, time + skipped.freq, "").replace("1000", "") for time in skipped]
    header = f'"Time ({zone})","Day-ahead Total Load Forecast [MW] - BZN|XY","Actual Total Load [MW] - BZN|XY"'
    assert_total_load(read_scenario("\n".join([header, *lines]), TOTAL_LOAD), day)


@pytest.mark.parametrize("day", [*CLOCK_CHANGES, "2032-02-01"])
def test_entsoe_export_with_zone_labels(read_scenario, day):
    def format_time(time):
        return f"{time:%d/%m/%Y %H:%M:%S}" + f" ({time.tzname()})" * (time.hour == 2)

    lines = ['"MTU (CET/CEST)","Area","Actual Total Load (MW)","Day-ahead Total Load Forecast (MW)"']
    lines += [f'"{format_time(a)} - {format_time(b)}","BZN|XY","{load}.00","-"' for a, b, load in list_intervals(day)]
    assert_total_load(read_scenario("\n".join(lines), TOTAL_LOAD), day)


def test_entsoe_generation_export(read_scenario):
    lines = ['"Area","MTU","Dam  - Actual Aggregated [MW]","Marine  - Actual Aggregated [MW]"']
    lines += [f'"BZN|XY","01.06.2032 0{hour}:00 - 01.06.2032 0{hour + 1}:00 (UTC)","2{hour}","n/e"' for hour in (0, 1)]
    assert read_scenario("\n".join(lines)).rows[:, 4].tolist() == [20, 21]


@pytest.mark.parametrize("day", CLOCK_CHANGES)
@pytest.mark.parametrize(
    ("time_header", "suffix", "template", "decimal"),
    [
        ("Datum von;Datum bis", "Originalauflösungen", "{0:%d.%m.%Y %H:%M};{1:%d.%m.%Y %H:%M}", ","),
        ("Datum;Anfang;Ende", "Berechnete Auflösungen", "{0:%d.%m.%Y;%H:%M};{1:%H:%M}", ","),
        ("Start date;End date", "Original resolutions", "{0:%b %d, %Y %I:%M %p};{1:%b %d, %Y %I:%M %p}", "."),
    ],
)
def test_smard_export(read_scenario, day, time_header, suffix, template, decimal):
    lines = [f"\ufeff{time_header};Steel mill [MWh] {suffix};Town [MWh] {suffix}"]
    for start, end, load in list_intervals(day):
        lines.append(template.format(start, end) + f";{(load - 4) / 4:.2f};1.00".replace(".", decimal))
    assert_total_load(read_scenario("\r\n".join(lines)), day)


def test_rts_gmlc_directory(case, read_files):
    def build_csv(header, values, periods=24):
        return "\n".join([f"Year,Month,Day,Period,{header}", *(f"2020,7,1,{i + 1},{values}" for i in range(periods))])

    files = {
        "Load/DAY_AHEAD_regional_Load.csv": build_csv("1,2", "900.5,3"),
        "Load/REAL_TIME_regional_Load.csv": build_csv("1,2", "800.5,2", periods=288),
        "WIND/DAY_AHEAD_wind.csv": build_csv("Wind park", "880"),
    }
    regional_case = replace(case, regions={"west": (0, 1), "east": (2,)})
    columns = {"1": "region:west", "2": ["Town"]}
    patterns = {"Load/DAY_AHEAD*": "load_p", "WIND/DAY_AHEAD*": "gen_p", "*": ""}
    (scenario,) = read_files(files, regional_case, columns=columns, files=patterns)
    assert (scenario.start, scenario.interval) == (pd.Timestamp("2020-07-01"), timedelta(hours=1))
    assert scenario.rows[-1, [0, 1, 6]].tolist() == [900.5, 3, 880]
    flat_files = {name.partition("/")[2]: text for name, text in files.items() if "DAY" in name}
    assert read_files(flat_files, regional_case, columns=columns)[0].digest == scenario.digest


@pytest.fixture(scope="module")
def case9():
    return load_case("case9")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".json"])
def test_pandapower_output_writer(case9, tmp_path, suffix):
    network = pandapower.networks.case9()
    profiles = pd.DataFrame(np.outer([1, 0.8125, 0.9], network.load.p_mw), columns=network.load.index)
    ConstControl(network, "load", "p_mw", network.load.index, profiles.columns, DFData(profiles))
    variables = [(table, column) for table in ("res_load", "res_gen", "res_bus") for column in ("p_mw", "q_mvar")]
    OutputWriter(network, range(3), str(tmp_path), suffix, log_variables=[*variables, ("res_gen", "vm_pu")])
    run_timeseries(network, range(3), verbose=False, numba=False)
    (scenario,) = load_scenarios(case9, tmp_path)
    assert scenario.rows[:, :3] == pytest.approx(profiles.to_numpy())
    assert scenario.rows[-1, 3:8] == pytest.approx([*network.res_load.q_mvar, *network.res_gen.p_mw])


def test_named_elements_match_by_index(read_scenario):
    profiles = DFData(pd.DataFrame({1: [3.0, 2.0], 2: [1.0, 1.0], 0: [900.0, 600.0]}))  # load 2 is out of service
    assert read_scenario(load_p=profiles.df.to_csv()).rows[0, :2].tolist() == [900, 3]


def test_name_shared_with_an_unused_element(read_files, tmp_path):
    network = build_triangle_network()
    network.load.loc[2, "name"] = "Town"
    (scenario,) = read_files({"day.csv": "Town,Steel mill\n3,900\n2,600"}, load_case(save_network(network, tmp_path)))
    assert scenario.rows[0, :2].tolist() == [900, 3]
