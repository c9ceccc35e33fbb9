"""Finding a table's time columns, and combining them into one time per row."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tieline_sim.model.scenario import DEFAULT_START
from tieline_sim.model.table_options import TableOptions, format_option_hint
from tieline_sim.scenarios.readers.numbers import NumberParser, find_numbers
from tieline_sim.scenarios.readers.tables import Table
from tieline_sim.scenarios.readers.timestamps import (
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    Timestamps,
    convert_to_seconds,
    is_clock_format,
    looks_like_time,
    parse_timestamps,
)
from tieline_wire.common.errors import UserError

# The words of a column name that give the meaning of its numbers.
_FIELD_PATTERNS = {
    "hour": "hours?|hrs?|h|he|stunden?|heures?",
    "minute": "minutes?|minuten|mins?",
    "second": "seconds?|secs?|s",
    "period": "periode?s?|interval",
    "day": "days?|tag|jour",
    "month": "month|monat|mois",
    "year": "year|jahr|année",
}
_FIELD_SECONDS = {"day": SECONDS_PER_DAY, "hour": SECONDS_PER_HOUR, "minute": 60, "second": 1}
_END_WORDS = "end|ende|ending|bis|to|until|fin|he"
_TIME_WORD = re.compile(
    r"(date|time|datetime|timestamp|timestep|snapshot|step|index|t)s?|datum|(uhr)?zeit|zeitstempel|mtu|unix|epoch|"
    rf"unnamed|row|start|from|von|anfang|{_END_WORDS}|{'|'.join(_FIELD_PATTERNS.values())}"
)
_QUALIFIER = re.compile(r"h|min|s|ms|utc|local|[cew]es?t|stamp|of|in|settlement|beginning|0")
_EXCEL_DAYS = (20_000, 80_000)  # 1954 to 2119
_EXCEL_DAY_OF_1970 = 25569
_MIN_UNIX_SECONDS = 1e8
_COMPACT_DATE = r"^(19[7-9]\d|20\d\d)(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?$"
_FULL_DAY_PERIOD_COUNTS = (24, 48, 96, 288, 1440)


class RowTimes(NamedTuple):
    """The time of each row, before it is checked for regularity."""

    kind: str  # "date": since 1970; "clock": since midnight; "elapsed": since any origin; "count": without a unit
    candidates: list[np.ndarray]  # seconds of local time, under each possible order of day and month
    column: int  # for error messages
    utc_offsets: np.ndarray | None = None
    is_end: bool = False  # the times mark the end of each interval


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_time_name(column_name: str) -> bool:
    words = [word for word in _split_words(column_name) if not _QUALIFIER.fullmatch(word)]
    return bool(words) and all(map(_TIME_WORD.fullmatch, words))


def has_time_cells(table: Table, column: int) -> bool:
    return all(looks_like_time(table.get_text(column, row)) for row in (0, 1))


def _get_field(column_name: str) -> str:
    words = _split_words(column_name)
    fields = (field for field, pattern in _FIELD_PATTERNS.items() if any(re.fullmatch(pattern, w) for w in words))
    return next(fields, "")


def _is_end(column_name: str) -> bool:
    words = _split_words(column_name)
    return any(re.fullmatch(_END_WORDS, word) for word in words) and not {"from", "von", "start"} & set(words)


class TimeReader:
    """Of several time columns, a full timestamp is preferred to its parts, and a start to an end."""

    def __init__(self, table: Table, columns: list[int], options: TableOptions):
        self._table = table
        self._options = options
        self._time_format = options.time_format if "%" in (options.time_format or "") else None
        self._columns = sorted(columns, key=lambda column: _is_end(table.header[column]))
        self._fields: dict[str, int] = {}  # a key of _FIELD_PATTERNS -> its column of numbers

    def read_times(self) -> RowTimes:
        table = self._table
        parts: dict[str, tuple[int, Timestamps]] = {}
        counts: list[int] = []
        for column in self._columns:
            field = _get_field(table.header[column])
            if len(self._columns) > 1 and field != "month" and not table.match_cells(column, r"\d").any():
                continue  # such as the name of the weekday
            for row in np.flatnonzero(~table.match_cells(column, "."))[:1]:
                raise UserError(f"{table.format_location(column, row)}: the time is missing")
            if stamps := self._parse_column(column, field):
                has_clock = stamps.clocks is not None and stamps.clocks.any()
                if stamps.dates and (has_clock or any((dates % SECONDS_PER_DAY > 0).any() for dates in stamps.dates)):
                    return self._combine(column, stamps, stamps.clocks, column)
                parts.setdefault("date" if stamps.dates else "clock", (column, stamps))
            elif field:
                self._fields.setdefault(field, column)
            else:
                counts.insert(0, column)
        # The times are the numbers that are not a plain row count, or else the last ones.
        counts.sort(key=lambda column: bool((np.diff(self._parse_numbers(column)) == 1).all()))
        if "date" not in parts and "day" in self._fields and {"month", "year"} & set(self._fields):
            parts["date"] = self._fields["day"], self._combine_calendar_fields()
        if "date" in parts:
            return self._add_time_of_day(*parts["date"], parts.get("clock"), counts)
        if "clock" in parts:
            column, stamps = parts["clock"]
            return self._build_times("clock", _unwrap_midnight(np.asarray(stamps.clocks)), column)
        return self._read_elapsed_times([*counts, *self._fields.values(), *self._columns][0])

    def _parse_numbers(self, column: int) -> np.ndarray:
        return NumberParser(self._table, [column], self._options.decimal).parse_column(column)

    def _parse_column(self, column: int, field: str) -> Timestamps | None:
        """Return None for numbers that are not dates."""
        table, name = self._table, self._table.header[column]
        if field == "month" and not has_time_cells(table, column):
            return None
        is_numeric = find_numbers(table, column, np.arange(2)).all()
        time_format = self._time_format
        if time_format and is_clock_format(time_format):
            # A date column, if there is one, comes before the time of day.
            start_columns = [other for other in self._columns if not _is_end(table.header[other])] or self._columns
            time_format = time_format if column == start_columns[-1] and name else None
        elif is_numeric and len(table.get_text(column, 0)) < len("YYMMDD"):
            time_format = None  # a row count or an hour
        if time_format or not is_numeric:
            # ENTSO-E, which calls its time column MTU, writes the day first.
            return parse_timestamps(table.get_texts(column), time_format, name.startswith("MTU"))
        if self._options.time_format in ("hours", "minutes", "seconds"):
            return None
        values = self._parse_numbers(column)
        # A ten-digit Unix time can look like YYYYMMDDHH, but advances by whole minutes.
        is_compact = len(table.get_text(column, 0)) != 10 or (np.diff(values) % 60).any()
        if is_compact and table.match_cells(column, _COMPACT_DATE).all():
            texts = pc.replace_substring_regex(table.get_texts(column), r"^(\d{10})$", r"\100")
            return parse_timestamps(texts, None, is_day_first=False)
        if values[0] >= _MIN_UNIX_SECONDS:  # in seconds, milliseconds, microseconds or nanoseconds
            seconds = values / 1000 ** int(np.log10(values[0] / _MIN_UNIX_SECONDS) // 3)
            return Timestamps([seconds], None, np.zeros(len(values)))
        is_date = (values % 1).any() or re.search("dat[eu]", name, re.IGNORECASE)
        if _EXCEL_DAYS[0] < values[0] < _EXCEL_DAYS[1] and is_date and field in ("", "day"):
            return Timestamps([np.round((values - _EXCEL_DAY_OF_1970) * SECONDS_PER_DAY)])
        return None

    def _combine_calendar_fields(self) -> Timestamps:
        """Without a month, the day is the day of the year."""
        ones = np.ones(len(self._table))
        fields = {
            key: self._parse_numbers(self._fields[key]) for key in ("year", "month", "day") if key in self._fields
        }
        extra_days = 0 if "month" in fields else fields.pop("day") - 1
        dates = pd.to_datetime(
            {"year": DEFAULT_START.year * ones, "month": ones, "day": ones} | fields, errors="coerce"
        )
        return Timestamps([convert_to_seconds(pd.DatetimeIndex(dates)) + extra_days * SECONDS_PER_DAY])

    def _combine(self, column: int, stamps: Timestamps, clocks: np.ndarray | None, clock_column: int) -> RowTimes:
        candidates = [dates if clocks is None else dates + clocks for dates in stamps.dates]
        is_date_invalid = all(np.isnan(dates).any() for dates in stamps.dates)
        is_end = _is_end(self._table.header[clock_column])
        return RowTimes("date", candidates, column if is_date_invalid else clock_column, stamps.utc_offsets, is_end)

    def _build_times(self, kind: str, seconds: np.ndarray, column: int) -> RowTimes:
        return RowTimes(kind, [seconds], column, is_end=_is_end(self._table.header[column]))

    def _add_time_of_day(
        self, column: int, stamps: Timestamps, clock: tuple[int, Timestamps] | None, counts: list[int]
    ) -> RowTimes:
        if clock:
            clock_column, clock_stamps = clock
            stamps = stamps._replace(utc_offsets=clock_stamps.utc_offsets)
            return self._combine(column, stamps, clock_stamps.clocks, clock_column)
        self._assign_declared_unit(counts[:1])
        if fields := [field for field in ("hour", "minute", "second") if field in self._fields]:
            clock_column = self._fields[fields[0]]
            seconds = self._sum_fields(fields)
            # Hours from 1 to 24 number the hours of the day, so hour 1 starts at midnight.
            is_one_based = (
                fields[0] == "hour" and seconds.min() >= SECONDS_PER_HOUR and seconds.max() >= SECONDS_PER_DAY
            )
            if is_one_based and not _is_end(self._table.header[clock_column]):
                seconds -= SECONDS_PER_HOUR
            return self._combine(column, stamps, seconds, clock_column)
        if "period" in self._fields:
            return self._combine(column, stamps, self._convert_periods(stamps.dates[0]), self._fields["period"])
        return self._combine(column, stamps, None, column)

    def _assign_declared_unit(self, columns: list[int]) -> None:
        if columns and self._options.time_format in ("hours", "minutes", "seconds"):
            self._fields.setdefault(self._options.time_format.removesuffix("s"), columns[0])

    def _sum_fields(self, fields: Sequence[str]) -> np.ndarray:
        total = self._parse_numbers(self._fields[fields[0]]) * _FIELD_SECONDS[fields[0]]
        for previous, field in pairwise(fields):
            seconds = self._parse_numbers(self._fields[field]) * _FIELD_SECONDS[field]
            # The columns may instead give the same elapsed time in two units.
            total = (
                seconds if np.allclose(total, seconds) or seconds.max() > _FIELD_SECONDS[previous] else total + seconds
            )
        return total

    def _convert_periods(self, dates: np.ndarray) -> np.ndarray:
        """Return the seconds since midnight at which each numbered period of the day starts."""
        column = self._fields["period"]
        periods = self._parse_numbers(column)
        indices = periods - min(periods.min(), 1)
        count = indices.max() + 1
        if self._options.interval_minutes:
            return indices * self._options.interval_minutes * 60
        if (dates != dates[0]).any() or count in _FULL_DAY_PERIOD_COUNTS:
            return indices * SECONDS_PER_DAY / count
        raise UserError(
            f"column {self._table.header[column]!r} does not cover a whole day, so the length of a period is unknown: "
            + format_option_hint("interval_minutes")
        )

    def _read_elapsed_times(self, column: int) -> RowTimes:
        self._assign_declared_unit([column])
        if fields := [field for field in _FIELD_SECONDS if field in self._fields]:
            seconds = self._sum_fields(fields)
            if fields == ["hour"] and not (seconds % (100 * SECONDS_PER_HOUR)).any():
                hint = format_option_hint('time_format = "%H%M"')
                raise UserError(
                    f"column {self._table.header[column]!r} counts in hundreds, like 0100 for 01:00: {hint}"
                )
            seconds = _unwrap_midnight(seconds) if fields[0] == "hour" else seconds
            return RowTimes("elapsed", [seconds], self._fields[fields[0]])
        return RowTimes("count", [self._parse_numbers(column)], column)


def _unwrap_midnight(clocks: np.ndarray) -> np.ndarray:
    """Add a day at each midnight, unless the times already run past 24:00."""
    return np.unwrap(clocks, period=SECONDS_PER_DAY) if clocks.max() <= SECONDS_PER_DAY else clocks
