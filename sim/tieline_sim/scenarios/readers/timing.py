"""The start and the interval of a table and of a scenario. Rows must be evenly spaced in absolute time."""

import re
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from tieline_sim.model.scenario import DEFAULT_START
from tieline_sim.model.table_options import TableOptions, format_option_hint
from tieline_sim.scenarios.readers.tables import Table
from tieline_sim.scenarios.readers.time_columns import RowTimes, TimeReader
from tieline_sim.scenarios.readers.timestamps import SECONDS_PER_HOUR, convert_to_seconds
from tieline_wire.common.errors import UserError

_MAX_DRIFT_SECONDS = 5  # from a whole minute; spreadsheets accumulate rounding errors when they add fractions of a day
# A header that matches one of these is in local time of that zone. The last is SMARD's.
_HEADER_ZONES = {
    r"\b(CET|MEZ)\b": "Europe/Berlin",
    r"\bEET\b": "Europe/Helsinki",
    r"\bWET\b": "Europe/Lisbon",
    r"(?i)auflösungen|(original|calculated) resolutions|^Datum von\nDatum bis|^Datum\nAnfang\nEnde": "Europe/Berlin",
}


class Timing(NamedTuple):
    kind: str = ""  # as in RowTimes; empty for a table without a time column
    start: datetime | None = None  # with a tzinfo if the UTC offset is known
    interval: timedelta | None = None
    is_reversed: bool = False  # the file lists the newest row first
    first_step: float = 0  # the first time divided by the step, for the kinds without a start
    missing_unit_error: str = ""  # to raise if nothing else gives the interval


class _Series(NamedTuple):
    """One interpretation of the time columns."""

    rows: np.ndarray  # of the table, oldest first
    seconds: np.ndarray  # in UTC if `first_offset` is known
    first_offset: float | None
    step: float  # the most frequent positive one
    irregular: np.ndarray  # indices into `rows` of the times that are invalid or do not follow by `step`


def parse_timing(table: Table, columns: list[int], value_columns: list[int], options: TableOptions) -> Timing:
    """Check that the times in `columns` are regular, and put the rows of `table` in chronological order."""
    if not columns:
        return Timing()
    times = TimeReader(table, columns, options).read_times()
    candidates = [_build_series(table, times, seconds, value_columns, options) for seconds in times.candidates]
    series = min(candidates, key=lambda candidate: len(candidate.irregular))
    _check_regular(table, times, series)
    if any(not len(other.irregular) and not np.array_equal(other.seconds, series.seconds) for other in candidates):
        hint = format_option_hint('time_format = "%d/%m/%Y" or the like')
        raise UserError(
            f"{table.format_location(times.column, 0)}: in {table.get_text(columns[0], 0)!r} "
            f"the day or the month may come first: {hint}"
        )
    table.select_rows(series.rows)
    first_step = series.seconds[0] / series.step
    if times.kind == "count":
        hint = format_option_hint('time_format = "minutes", "hours" or "seconds"')
        error = f"column {table.header[times.column]!r} advances by {series.step:g}, in an unknown unit: {hint}"
        return Timing("count", first_step=first_step, missing_unit_error=error if series.step != 1 else "")
    interval = timedelta(seconds=series.step)
    is_reversed = series.rows[0] > series.rows[-1]
    if times.kind == "elapsed":
        return Timing("elapsed", None, interval, is_reversed, first_step)
    elapsed = timedelta(seconds=series.seconds[0]) - interval * times.is_end
    if times.kind == "clock":
        return Timing("clock", DEFAULT_START + elapsed % timedelta(days=1), interval, is_reversed)
    start = datetime(1970, 1, 1) + elapsed
    if series.first_offset is not None:
        zone = ZoneInfo(options.time_zone) if options.time_zone else timezone(timedelta(seconds=series.first_offset))
        start = start.replace(tzinfo=UTC).astimezone(zone)
    return Timing("date", start, interval, is_reversed)


def _round_drift(seconds: np.ndarray) -> np.ndarray:
    minutes = np.round(seconds / 60) * 60
    is_drift = not (np.abs(seconds - minutes) > _MAX_DRIFT_SECONDS).any() and minutes[0] != minutes[-1]
    return minutes if is_drift else seconds.round(3)


def _build_series(
    table: Table, times: RowTimes, seconds: np.ndarray, value_columns: list[int], options: TableOptions
) -> _Series:
    rows = np.arange(len(seconds), dtype=np.int32)
    if times.kind != "count":
        seconds = _round_drift(seconds)
        if (seconds[1:] < seconds[:-1]).mean() > 0.5:
            rows, seconds = rows[::-1], seconds[::-1]
    if times.kind != "date":
        return _measure_steps(rows, seconds, None)
    offsets = np.full(len(rows), np.nan) if times.utc_offsets is None else times.utc_offsets[rows]
    zone, is_certain = _get_time_zone(table, times.column, options)
    has_offsets = times.utc_offsets is not None
    if not zone:
        if not has_offsets:
            return _measure_steps(rows, seconds, None)
        offsets = pd.Series(offsets).ffill().bfill().to_numpy()
    else:
        local_times = pd.DatetimeIndex(pd.to_datetime(seconds, unit="s", errors="coerce"))
        # Of two equal local times, the first is in summer time.
        zoned_times = local_times.tz_localize(zone, ambiguous=~local_times.duplicated(), nonexistent="NaT")
        offsets = np.where(np.isnan(offsets), (seconds - convert_to_seconds(zoned_times)).round(), offsets)
        # ENTSO-E lists the hour that is skipped in spring, without values.
        is_blank = np.isnan(offsets) & ~np.isnan(seconds)
        for column in value_columns if is_blank.any() else ():
            is_blank[is_blank] = ~table.match_cells(column, r"\d", rows[is_blank])
        if not (is_certain or has_offsets or is_blank.any()):
            series = _measure_steps(rows, seconds, None)
            if not len(series.irregular):  # "CET" may also mean UTC+1 all year
                return series
        rows, seconds, offsets = rows[~is_blank], seconds[~is_blank], offsets[~is_blank]
    return _measure_steps(rows, seconds - offsets, offsets[0])


def _get_time_zone(table: Table, column: int, options: TableOptions) -> tuple[str | None, bool]:
    """Return the zone of the times that have no offset, and whether it certainly observes daylight saving time."""
    name = table.header[column]
    if match := re.search(r"(?i)(?<![a-z])(?:UTC|GMT)(?![a-z])(?: ?([+-])0?(\d\d?)(?::00)?(?![:\d])|(?! ?[+-]))", name):
        return f"Etc/GMT{'-' if match[1] == '+' else '+'}{match[2] or 0}", True  # POSIX inverts the sign
    if options.time_zone:
        return options.time_zone, True
    header = "\n".join(table.header)
    zone = next((zone for pattern, zone in _HEADER_ZONES.items() if re.search(pattern, header)), None)
    return zone, bool(re.search(r"[CEW]ET/[CEW]EST", name))


def _measure_steps(rows: np.ndarray, seconds: np.ndarray, first_offset: float | None) -> _Series:
    steps = np.diff(seconds).round(3)
    values, counts = np.unique(steps[steps > 0], return_counts=True)
    step = float(values[counts.argmax()]) if len(values) else np.nan
    is_irregular = np.isnan(seconds)
    if not is_irregular.any():
        is_irregular[1:] = steps != step
    return _Series(rows, seconds, first_offset, step, np.flatnonzero(is_irregular))


def _check_regular(table: Table, times: RowTimes, series: _Series) -> None:
    for index in series.irregular[:1]:
        location = table.format_location(times.column, series.rows[index])
        text = table.get_text(times.column, series.rows[index])[:60]
        if np.isnan(series.seconds[index]):
            if any(not np.isnan(seconds[series.rows[index]]) for seconds in times.candidates):
                raise UserError(f"{location}: {text!r} does not exist in the table's time zone")
            hint = format_option_hint("time_format")
            raise UserError(f"{location}: {text!r} is not a time like 2024-03-31 14:00. For another format, {hint}")
        step = series.seconds[index] - series.seconds[index - 1]
        reason = "there is a gap" if step > series.step else "the interval changes"
        reason = "the time does not rise" if step <= 0 else reason
        hint = ""
        if times.kind == "date" and abs(step - series.step) == SECONDS_PER_HOUR:
            hint = ". If the clocks changed here, " + format_option_hint('time_zone = "Europe/Berlin" or the like')
        elif times.kind == "count" or (times.kind == "date" and step == 0):
            hint = ". If a column of numbers holds the times, " + format_option_hint("time_format")
        previous = table.get_text(times.column, series.rows[index - 1])[:60]
        raise UserError(f"{location}: {reason}, from {previous} to {text}{hint}")


def check_timings_match(timing: Timing, other: Timing, other_label: str) -> None:
    """Check that two tables of one scenario cover the same times."""
    start, other_start = timing.start, other.start
    if start and other_start and not (start.tzinfo and other_start.tzinfo):
        start, other_start = start.replace(tzinfo=None), other_start.replace(tzinfo=None)
        if "clock" in (timing.kind, other.kind):
            start = datetime.combine(other_start, start.time())
    pairs = (start, other_start), (timing.interval, other.interval)
    if any(first and second and first != second for first, second in pairs):
        format_timing = "start at {0.start} with an interval of {0.interval}".format
        lacks_zone = start and other_start and bool(timing.start.tzinfo) != bool(other.start.tzinfo)  # type: ignore[union-attr]
        hint = f". For the times without a UTC offset, {format_option_hint('time_zone')}" if lacks_zone else ""
        raise UserError(f"its times {format_timing(timing)}, and those of {other_label} {format_timing(other)}{hint}")
    # One table may count from 0 and another from 1.
    if timing.kind == other.kind and abs(timing.first_step - other.first_step) > 1:
        raise UserError(f"it starts at step {timing.first_step:g}, and {other_label} at step {other.first_step:g}")
    if timing.is_reversed != other.is_reversed and not (timing.interval and other.interval):
        raise UserError(f"of this table and {other_label}, one lists the newest row first and the other has no times")
