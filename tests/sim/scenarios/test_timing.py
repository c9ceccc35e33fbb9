from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.common.errors import UserError

LOADS = "Steel mill,Town"


def build_csv(header, times, columns=LOADS):
    """Row i has 1000 + i in its first value column, which shows the order in which the rows were read."""
    return "\n".join([f"{header},{columns}", *(f"{time},{1000 + row},4" for row, time in enumerate(times))])


def assert_timing(scenario, start, minutes, row_count):
    assert (scenario.start, scenario.interval) == (pd.Timestamp(start), timedelta(minutes=minutes))
    assert scenario.rows[:, 0].tolist() == list(range(1000, 1000 + row_count))


TIMES = pd.date_range("2032-05-13 22:30", periods=8, freq="30min")
# In each template, {0} is the start of a row's interval and {1} is its end.
FORMATS = [
    ("time", "{0:%Y%m%d%H%M}"),
    ("time", "{0:%Y%m%d%H%M%S}"),
    ("stamp", "{0:%Y%m%dT%H%MZ}"),
    ("stamp", "{0:%Y%m%dT%H%M%S}+0200"),
    ("time", "{0:%Y-%m-%dT%H:%M:%S}.000Z"),
    ("time", "{0:%Y-%m-%d %H:%M}-05:00"),
    ("time", "{0:%Y-%m-%d %H:%M}-{1:%H:%M}"),
    ("time", "{0:%Y-%m-%dT%H:%MZ}/{1:%Y-%m-%dT%H:%MZ}"),
    ("time", "{0:%Y-%m-%d %H:%M} -{1:%H:%M}"),
    ("time", "{0:%d.%m.%Y %H:%M}-{1:%d.%m.%Y %H:%M}"),
    ("time", "{0:%Y-%m-%dT%H:%M}+02:00/{1:%Y-%m-%dT%H:%M}+02:00"),
    ("time", "{0:%m/%d/%Y %I:%M %p} to {1:%I:%M %p}"),
    ("time", "{0:%d.%m.%Y - %H:%M}"),
    ("time", "{0:%a %b %d %H:%M:%S %Y}"),
    ("Year,Day,Hour,Minute", "{0:%Y,%j,%H,%M}"),
    ("time", "{0:%d-%b-%y %I:%M %p}"),
    ("time", '"{0:%a, %d %b %Y %H:%M:%S} GMT"'),
    ("Horodate", "{0:%d/%m/%Y %Hh%M}"),
    ("MTU", "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M} (CEST)"),
    ("Datum,Zeit", "{0:%d.%m.%Y},{0:%H:%M} - {1:%H:%M}"),
    ("Datum,Anfang,Ende", "{0:%d.%m.%Y},{0:%H:%M},{1:%H:%M}"),
    ("Date,To,From", "{0:%Y-%m-%d} 00:00:00,{1:%H:%M},{0:%H:%M}"),
    ("End date,Start date", "{1},{0}"),
    ("Interval end", "{1}"),
    ("Date,Weekday,Time", "{0:%Y%m%d},{0:%A},{0:%H:%M}"),
    ("Date,Hour,Minute", "{0:%Y-%m-%d},{0.hour},{0.minute}"),
    ("Year,Month,Day,Hour,Minute", "{0.year},{0.month},{0.day},{0.hour},{0.minute}"),
    (",hour,timestamp", "{0.value},{0.hour},{0}"),
    ("time", "{0.value}"),
]


@pytest.mark.parametrize(("header", "template"), FORMATS)
def test_time_formats(read_scenario, header, template):
    header = header.replace("time", "time")
    texts = [template.format(time, time + TIMES.freq) for time in TIMES]
    assert_timing(read_scenario(build_csv(header, texts)), TIMES[0], 30, 8)


@pytest.mark.parametrize(
    ("header", "texts", "start", "minutes"),
    [
        ("time", ["2032-05-13 23:30", "2032-05-13 24:00", "2032-05-14 00:30"], "2032-05-13 23:30", 30),
        ("time", ["2032051322", "2032051323", "2032051400"], "2032-05-13 22:00", 60),
        ("time", ["2001010100", "2001011000", "2001011900"], datetime(2033, 5, 29, 20, 8, 20), 15),  # Unix times
        ("date", [f"{day}.05.2032 - {day + 1}.05.2032" for day in (13, 14, 15)], "2032-05-13", 1440),
        ("date", ["48347", "48348", "48349"], "2032-05-13", 1440),
        ("time", ["48347.5", "48347.51042", "48347.52083"], "2032-05-13 12:00", 15),
        ("time", ["2032-05-13 09:59:59.996", "2032-05-13 10:14:59.99", "2032-05-13 10:29:59"], "2032-05-13 10:00", 15),
        ("time", ["2032-05-13 10:00:00", "2032-05-13 10:00:01", "2032-05-13 10:00:02"], "2032-05-13 10:00", 1 / 60),
        ("Heure", ["23h30", "23h45", "0h00"], "2019-01-01 23:30", 15),
        ("time", ["12:00:00", "24:00:00", "36:00:00"], "2019-01-01 12:00", 720),
        ("t [min]", ["0", "15", "30"], "2019-01-01", 15),
        ("hour", ["22", "23", "0"], "2019-01-01", 60),
        ("Date,Hour", ["2032-05-13,23", "2032-05-13,24", "2032-05-14,1"], "2032-05-13 22:00", 60),
        ("Date,Hour ending", ["2032-05-13,1", "2032-05-13,2", "2032-05-13,3"], "2032-05-13", 60),
        ("Year,Month,Day,Period", ["2032,5,13,287", "2032,5,13,288", "2032,5,14,1"], "2032-05-13 23:50", 5),
        ("time", ["2032-10-31 02:30 CEST", "2032-10-31 02:00 CET", "2032-10-31 02:30 CET"], "2032-10-31 02:30", 30),
        ("time", ["2032-03-14 01:30 EST", "2032-03-14 03:00 EDT", "2032-03-14 03:30 EDT"], "2032-03-14 01:30", 30),
    ],
)
def test_start_and_interval(read_scenario, header, texts, start, minutes):
    assert_timing(read_scenario(build_csv(header, texts)), start, minutes, 3)


@pytest.mark.parametrize(
    ("header", "texts", "options", "start", "minutes"),
    [
        ("time", ["0", "15", "30"], {"time_format": "minutes"}, "2019-01-01", 15),
        (",time", ["0,0", "1,15", "2,30"], {"time_format": "minutes"}, "2019-01-01", 15),
        ("hour", ["100", "200", "300"], {"time_format": "%H%M"}, "2019-01-01 01:00", 60),
        ("time", ["0.0", "0.25", "0.5"], {"time_format": "hours"}, "2019-01-01", 15),
        ("Date,Time", ["2032-05-13,0", "2032-05-13,30", "2032-05-13,100"], {"time_format": "%H%M"}, "2032-05-13", 30),
        ("time", ["2230", "2245", "2300"], {"time_format": "%H%M"}, "2019-01-01 22:30", 15),
        ("time", ["1/2/32 1:00", "1/2/32 2:00", "1/2/32 3:00"], {"time_format": "%d/%m/%y"}, "2032-02-01 01:00", 60),
        (
            "time",
            ["1/2/32 1:00", "1/2/32 2:00", "1/2/32 3:00"],
            {"time_format": "%m/%d/%y %H:%M"},
            "2032-01-02 01:00",
            60,
        ),
        (
            "when",
            ["D134 2032 h01", "D134 2032 h02", "D134 2032 h03"],
            {"time_format": "D%j %Y h%H"},
            "2032-05-13 01:00",
            60,
        ),
        ("Date,Period", ["2032-05-13,1", "2032-05-13,2", "2032-05-13,3"], {"interval_minutes": 30}, "2032-05-13", 30),
        (
            "time",
            ["2032-10-31 01:00", "2032-10-31 02:00", "2032-10-31 02:00"],
            {"time_zone": "Europe/Paris"},
            "2032-10-31 01:00",
            60,
        ),
        (
            "time",
            ["2032-03-28 00:00", "2032-03-28 01:00", "2032-03-28 03:00"],
            {"time_zone": "Europe/Paris"},
            "2032-03-28",
            60,
        ),
    ],
)
def test_error_names_the_option_that_settles_it(read_scenario, header, texts, options, start, minutes):
    with pytest.raises(UserError, match=rf"set {next(iter(options))}\b.* under \[tables\]"):
        read_scenario(build_csv(header, texts))
    assert_timing(read_scenario(build_csv(header, texts), options), start, minutes, 3)


def test_newest_first_is_reversed(read_scenario):
    header, *lines = build_csv("time", TIMES).splitlines()
    newest_first = "\n".join([header, *reversed(lines)])
    assert_timing(read_scenario(newest_first), TIMES[0], 30, 8)
    with pytest.raises(UserError, match="newest row first and the other has no times"):
        read_scenario(load_p=newest_first, gen_p="Dam\n" + "30\n" * 8)


@pytest.mark.parametrize(
    ("header", "suffix", "is_same"),
    [("time", "20:30Z", True), ("time", "22:30Z", False), ("time", "22:30", True), ("time (UTC)", "22:30", False)],
)
def test_tables_are_paired_by_instant(read_scenario, header, suffix, is_same):
    loads = build_csv("time", TIMES.tz_localize("Europe/Berlin"))
    gens = build_csv(header, pd.date_range(f"2032-05-13 {suffix}", periods=8, freq="30min"), "Wind park,Dam")
    if is_same:
        assert_timing(read_scenario(load_p=loads, gen_p=gens), TIMES[0], 30, 8)
    else:
        with pytest.raises(UserError, match=r"start at 2032-05-13 22:30:00\+02:00 .* 22:30:00\+00:00"):
            read_scenario(load_p=loads, gen_p=gens)


def test_step_counts_must_agree(read_scenario):
    with pytest.raises(UserError, match=r"starts at step 0, and .* at step 96"):
        read_scenario(load_p=build_csv("step", [0, 1]), gen_p=build_csv("step", [96, 97], "Wind park,Dam"))


def test_unknown_zone_is_rejected(read_scenario):
    with pytest.raises(UserError, match="row 2: '2032-05-13 22:30:00 XYZ' is not a time"):
        read_scenario(build_csv("time", [f"{time} XYZ" for time in TIMES]))


@pytest.mark.parametrize("zone", ["Europe/Lisbon", "America/Chicago", "Australia/Sydney"])
def test_a_year_of_local_time_round_trips(read_scenario, zone):
    times = pd.date_range("2031-01-01", "2032-01-01", freq="h", tz=zone)
    scenario = read_scenario(build_csv("time", times.tz_localize(None)), {"time_zone": zone})
    assert_timing(scenario, "2031-01-01", 60, len(times))


def test_spreadsheet_dates_and_times_of_day(case, tmp_path):
    frame = pd.DataFrame({"Date": TIMES.date, "Time": TIMES.time, "Steel mill": 1000 + np.arange(8), "Town": 4.125})
    frame.to_excel(tmp_path / "day.xlsx", index=False)
    assert_timing(load_scenarios(case, tmp_path)[0], TIMES[0], 30, 8)
