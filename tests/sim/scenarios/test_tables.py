import bz2
import io
import os
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tieline_sim.model.scenario import DEFAULT_START
from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.common.errors import UserError

START, INTERVAL = datetime(2024, 3, 4, 23), timedelta(minutes=30)
BASE_CSV = """time,Steel mill,Town,Dam,Wind park
2024-03-04 23:00,1200.5,4.25,30,1150
2024-03-04 23:30,990,-1.5,31,1000
2024-03-05 00:00,1100.125,3,32,1050
"""
# load_p, load_q at the network's power factors, gen_p of Dam, Grid and Wind park, gen_v
EXPECTED_ROWS = [
    [1200.5, 4.25, 120.05, 2.125, 30, 1150],
    [990, -1.5, 99, -0.75, 31, 1000],
    [1100.125, 3, 110.0125, 1.5, 32, 1050],
]


def assert_expected_scenario(scenario, timed=True):
    assert scenario.rows[:, [0, 1, 2, 3, 4, 6]] == pytest.approx(np.array(EXPECTED_ROWS))
    assert (scenario.start, scenario.interval) == (
        (START, INTERVAL) if timed else (DEFAULT_START, timedelta(minutes=5))
    )


def replace_times(*times):
    header, *lines = BASE_CSV.splitlines()
    return "\n".join([header, *(time + line[16:] for time, line in zip(times, lines, strict=True))])


def build_frame():
    return pd.read_csv(io.StringIO(BASE_CSV), parse_dates=["time"])


GERMAN_CSV = BASE_CSV.replace(",", ";").replace(".", ",")
KILOWATT_CSV = """time,Steel mill,Town,Dam,Wind park
2024-03-04 23:00,1200500,4250,30000,1150000
2024-03-04 23:30,990000,-1500,31000,1000000
2024-03-05 00:00,1100125,3000,32000,1050000
"""
EQUIVALENT_TABLES = {
    "clean": BASE_CSV,
    "windows": "\ufeff" + BASE_CSV.replace("\n", "\r\n"),
    "tabs": BASE_CSV.replace(",", "\t"),
    "decimal comma": GERMAN_CSV,
    "thousands point": GERMAN_CSV.replace(";1150", ";1.150").replace(";1000", ";1.000").replace("1200", "1.200"),
    "thousands comma": BASE_CSV.replace("1200.5", '"1,200.5"').replace("1150", '"1,150"'),
    "title": "Forecast, for Town\n\n" + BASE_CSV,
    "empty rows": BASE_CSV.replace("\n", "\n,,,,\n\n"),
    "spaces and case": BASE_CSV.replace(",", " , ").upper(),
    "trailing separator": BASE_CSV.replace("\n", ",\n"),
    "remarks": BASE_CSV.replace("park\n", "park,Remarks\n").replace("1150\n", "1150,checked\n"),
    "repeated header": BASE_CSV.replace("1000\n", "1000\n" + BASE_CSV.splitlines(True)[0]),
    "total": BASE_CSV + "Total,1,2,3,4\n",
    "kW in a row of units": BASE_CSV.replace("park\n", "park\n,MW,MW,kW,MW\n")
    .replace(",30,", ",3e4,")
    .replace(",31,", ",31e3,")
    .replace(",32,", ",32e3,"),
    "quantities in titles": BASE_CSV.replace("Town", "Town [MW]")
    .replace("Dam", "gen_p:Dam")
    .replace("park", "park.p_mw"),
    "element out of service": BASE_CSV.replace("park\n", "park,Old mine\n").replace("0\n", "0,1\n"),
    "unit in a title row": "Values in kW\n" + KILOWATT_CSV,
    "column of units": KILOWATT_CSV.replace("park\n", "park,Unit\n").replace("000\n", "000,kW\n"),
    "units above the header": "Unit,kW,kW,kW,kW\n" + KILOWATT_CSV,
    "ragged rows": BASE_CSV.replace("park\n", "park,Remarks\n").replace("1000\n", "1000,,\n# edited\n"),
    "carriage returns": BASE_CSV.replace("\n", "\r"),
    "line break in a name": BASE_CSV.replace("Steel mill", '"Steel\nmill"'),
    "spaces between thousands": GERMAN_CSV.replace("1200", "1\u202f200").replace("1150", "1 150"),
    "day first": replace_times("04/03/2024 23:00", "04/03/2024 23:30", "05/03/2024 00:00"),
    "month first": replace_times("3/4/2024 11:00 PM", "3/4/2024 11:30 PM", "3/5/2024 12:00 AM"),
    "dotted, bare midnight": replace_times("04.03.2024 23:00", "04.03.2024 23:30", "05.03.2024"),
    "offset changes": replace_times("2024-03-04T23:00+01:00", "2024-03-04T23:30+01:00", "2024-03-05T01:00+02:00"),
    "unix": replace_times("1709593200", "1709595000", "1709596800"),
    "date and time apart": BASE_CSV.replace("time", "Date,Time").replace("-04 ", "-04,").replace("-05 ", "-05,"),
}


@pytest.mark.parametrize("variant", EQUIVALENT_TABLES)
def test_forms_of_one_table(read_scenario, variant):
    assert_expected_scenario(read_scenario(EQUIVALENT_TABLES[variant]))


def test_tables_without_times(read_scenario):
    assert_expected_scenario(read_scenario(build_frame().drop(columns="time").to_csv(index=False)), timed=False)
    assert_expected_scenario(read_scenario(build_frame().drop(columns="time").to_csv()), timed=False)
    assert read_scenario(replace_times("0", "1", "2").replace("time", "hour")).interval == timedelta(hours=1)


def test_a_table_per_quantity(read_scenario):
    frame = build_frame().set_index("time")
    loads = frame[["Town", "Steel mill"]].to_csv()
    assert_expected_scenario(
        read_scenario(load_p=loads, gen_p=frame[["Dam"]].to_csv(), sgen_p=frame[["Wind park"]].to_csv())
    )
    assert_expected_scenario(read_scenario(Loads=loads, prod_p=frame[["Wind park", "Dam"]].to_csv(index=False)))


@pytest.mark.parametrize("text", [",1,0\n0,2,0\n1,4,3\n2,1,0", "0;1\n0;2,0\n3,0;4\n0;1", "2024\n0,1\n0,2\n3,4\n0,1"])
def test_unnamed_loads_match_by_index(case, text, tmp_path):
    nameless = replace(case, grid=replace(case.grid, load_names=("load_0", "load_1")), aliases={})
    (tmp_path / "load_p.csv").write_text(text)
    assert load_scenarios(nameless, tmp_path)[0].rows[:, :2].tolist() == [[0, 2], [3, 4], [0, 1]]


def test_voltages_and_outages(read_scenario):
    base = {"load_p": "Town,Steel mill\n1,2\n3,4\n5,6", "maintenance": "SE;NE\n0;1\n1;0\n1;1"}
    for voltages in ("Dam\n110\n112.2\n110", "Dam\n1\n1.02\n1"):
        scenario = read_scenario(**base, prod_v=voltages)
        assert scenario.rows[:, 7] == pytest.approx([1, 1.02, 1])
    assert scenario.maintenance.tolist() == [[1, 1, 3], [2, 0, 1], [2, 2, 3]]


def test_each_file_format_is_a_scenario(case, tmp_path):
    build_frame().to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    build_frame().set_index("time").to_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.CSV.bz2").write_bytes(bz2.compress(BASE_CSV.encode()))
    with pd.ExcelWriter(tmp_path / "d.xlsx") as book:
        pd.DataFrame({"Made by": ["planning"]}).to_excel(book, sheet_name="About")
        build_frame()[["time", "Town", "Steel mill"]].to_excel(book, sheet_name="Load P", index=False)
        build_frame()[["time", "Dam", "Wind park"]].to_excel(book, sheet_name="gen_p", index=False)
    scenarios = load_scenarios(case, tmp_path)
    assert [scenario.name for scenario in scenarios] == ["a", "b", "c", "d"]
    for scenario in scenarios:
        assert_expected_scenario(scenario)
    assert len({scenario.digest for scenario in scenarios}) == 1
    assert [scenario.name for scenario in load_scenarios(case, tmp_path, limit=2)] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE_CSV.replace("-1.5", "NaN"), "column 'Town', row 3: 'NaN'"),
        ("title\n" + BASE_CSV.replace("-1.5", ""), "column 'Town', row 4: the value is missing"),
        (BASE_CSV.replace("00:00", "00:30"), "column 'time', row 4: there is a gap"),
        (BASE_CSV.replace("23:30", "23:00"), "column 'time', row 3: the time does not rise"),
        (BASE_CSV.replace("23:30", "noon"), "column 'time', row 3: .* is not a time"),
        (replace_times("0", "1", "3"), "column 'time', row 4: there is a gap"),
        (
            replace_times("01/02/2024 01:00", "01/02/2024 02:00", "01/02/2024 03:00"),
            "the day or the month may come first",
        ),
        (BASE_CSV.replace("Town", "Twon"), "column 'Twon' is not a load.*did you mean 'Town'"),
        (BASE_CSV.replace("Town", "Steel mill"), "column 'Steel mill' is given twice"),
        ("Town,Dam\n1,2\n3,4", "no load_p column for Steel mill"),
        (BASE_CSV.replace("990", "990000"), "column 'Steel mill', row 3: 990000 looks like kW"),
        ("Town,Steel mill\n4000,2\n3900,4", "column 'Town', row 2: 4000 looks like kW"),
        ("Town;Steel mill\n4;1,200\n3;990", "column 'Steel mill', row 2: '1,200' may have a decimal or a thousands"),
        (GERMAN_CSV.replace("4,25", "4.25"), "column 'Town', row 2: '4.25' has another decimal sign"),
        (BASE_CSV.replace("-1.5", "-1,5"), "row 3 has a value in column 6, which has no name"),
        ("Town,Steel mill,Dam.v\n1,2,1\n3,4,20", "column 'Dam.v', row 3: 20 is no voltage"),
        ("Town,Steel mill,Dam.q\n1,2,1\n3,4,2", "reactive power cannot vary"),
        ("Town,Steel mill\n1,2", "at least 2 rows"),
        ("", "it is empty"),
        ("title\n" + BASE_CSV.replace("1150\n", "1150,\n\n# note\n").replace(",32,", ",x,"), "'Dam', row 7: 'x'"),
        ("Town,x,y\n4,5,6\n7,8,9\nTown,Steel mill,Dam\n1,2,3\n4,5,6", "rows of values above"),
    ],
)
def test_errors_name_file_column_and_row(read_scenario, text, message):
    with pytest.raises(UserError, match=rf"day\.csv: .*{message}"):
        read_scenario(text)


def test_tables_must_agree_in_length_and_times(read_scenario):
    loads = build_frame()[["time", "Town", "Steel mill"]]
    gens = build_frame()[["time", "Dam"]]
    with pytest.raises(UserError, match=r"load_p\.csv: it has 3 rows, and .*gen_p\.csv has 2"):
        read_scenario(load_p=loads.to_csv(), gen_p=gens[:2].to_csv())
    with pytest.raises(UserError, match="its times start at 2024-03-04 23:00"):
        read_scenario(load_p=loads.to_csv(), gen_p=gens.assign(time=gens.time + INTERVAL).to_csv())
    with pytest.raises(UserError, match=r"gne_p\.csv: its name must say"):
        read_scenario(load_p=loads.to_csv(), gne_p=gens.to_csv())


def test_directories_without_scenarios(case, tmp_path):
    with pytest.raises(UserError, match="nowhere: no such directory"):
        load_scenarios(case, tmp_path / "nowhere")
    (tmp_path / "train").mkdir()
    with pytest.raises(UserError, match=r"holds no scenario.*Name one of its directories: train"):
        load_scenarios(case, tmp_path)


def test_an_edit_that_keeps_size_and_date_is_still_read(case, tmp_path):
    (path := tmp_path / "day.csv").write_text(BASE_CSV)
    before, stat = load_scenarios(case, path)[0], path.stat()
    path.write_text(BASE_CSV.replace("990", "991"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = load_scenarios(case, path)[0]
    assert (after.rows[1, 0], after.digest != before.digest) == (991, True)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    values=st.lists(st.floats(100, 9000, width=32), min_size=2, max_size=6),
    dialect=st.sampled_from([",.", ";.", ";,", "\t,", "|."]),
    minutes=st.sampled_from([1, 5, 15, 60, 1440]),
    variant=st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M", "%d %b %Y %H:%M"]),
)
def test_any_dialect_round_trips(read_scenario, values, dialect, minutes, variant):
    times = pd.date_range(START, periods=len(values), freq=f"{minutes}min")
    frame = pd.DataFrame({"Steel mill": values, "Town": -0.25}, times)
    scenario = read_scenario(frame.to_csv(sep=dialect[0], decimal=dialect[1], date_format=variant))
    assert scenario.rows[:, 0] == pytest.approx(values)
    assert (scenario.start, scenario.interval) == (START, timedelta(minutes=minutes))
