"""Parsing a column of dates and times of day that are written as text."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

SECONDS_PER_DAY = 86400
SECONDS_PER_HOUR = 3600

_CLOCK = r"\d{1,3}[:h]\d\d(?::\d\d(?:[.,]\d+)?)?|\d{1,2}h"
_TIMESTAMP = rf"^(?P<date>.*?)(?:(?:^|[\sT,_]+|\s-\s)(?P<clock>(?:{_CLOCK})(?: ?[aApP][mM])?)\s*(?P<zone>.*))?$"
_DATE = r"\d{1,4}[-./]\d\d?[-./]\d{2,4}"
# The end of a range, after a time of day and its zone; or after a date, if the end is a date too.
_RANGE_ENDS = (
    rf"((?:{_CLOCK})(?:[+-]\d\d:\d\d|[ a-zA-Z()]*?))(?:\s+(?:-|to|bis)\s+|\s*[–/]\s*|-{_DATE}).*$",
    rf"^({_DATE})\s*[-–]\s*{_DATE}$",
)
_YEAR_LAST = rf"^(.*) ({_CLOCK}) (\d{{4}})$"  # C's ctime
_CLOCK_RANGE_END = rf"(?P<start>(?:^|[\sT])(?:{_CLOCK})) ?- ?(?P<end>{_CLOCK})$"
_BASIC_ISO = r"^(\d{8})[T _]?(\d\d)(\d\d)(\d\d)?"
_CLOCK_IN_FORMAT = r"[\sT,_]*%[HI]:%M(:%S(\.%f)?)?( ?%p)?( ?%[zZ]|Z)?$"
_UTC_OFFSET_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1}
_UTC_OFFSET_HOURS |= {"MESZ": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11, "EST": -5, "EDT": -4}
_UTC_OFFSET_HOURS |= {"CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


class Timestamps(NamedTuple):
    """One value per row, in seconds. NaN in `dates` or `clocks` marks a cell that could not be parsed."""

    dates: list[np.ndarray]  # since 1970, under each possible order of day and month; empty if there are no dates
    clocks: np.ndarray | None = None  # since midnight
    utc_offsets: np.ndarray | None = None  # NaN where a row has none


def looks_like_time(text: str) -> bool:
    return bool(re.search(rf"\b({_CLOCK})|T\d\d:?\d\d|^\d{{1,4}}([-/.])\w{{1,3}}\2\d{{1,4}}$", text)) and not (
        re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", text)
    )


def is_clock_format(time_format: str) -> bool:
    return not re.search("%[djYy]", time_format)


def convert_to_seconds(times: pd.DatetimeIndex) -> np.ndarray:
    """Return seconds since 1970, in UTC if `times` has a time zone, and NaN for NaT."""
    return times.values.astype("datetime64[us]", copy=False).view(np.int64) / np.where(times.isna(), np.nan, 1e6)


def parse_timestamps(texts: pa.ChunkedArray, time_format: str | None, is_day_first: bool) -> Timestamps:
    """Parse `texts`, of which a range counts as its start.

    Each cell is split into date, time of day and zone, and only the distinct values of each part are parsed.
    That is fast, and covers 24:00 and zone abbreviations, which pandas rejects.
    """
    if time_format and is_clock_format(time_format):
        # As a number, 0015 has lost its leading zeros.
        clocks = pd.Index(pc.utf8_lpad(texts, len(time_format), "0").to_pandas())
        return Timestamps([], _parse_dates(clocks, time_format, is_day_first)[0] % SECONDS_PER_DAY)
    date_format = time_format and re.sub(_CLOCK_IN_FORMAT, "", time_format)
    pattern = r"^(?P<date>.*)(?P<clock>)(?P<zone>)$" if re.search("%[HI]", date_format or "") else _TIMESTAMP
    first_text = texts[0].as_py()
    replacements = [(range_end, r"\1") for range_end in _RANGE_ENDS if re.search(range_end, first_text)]
    if not time_format and re.match(_YEAR_LAST, first_text):
        replacements.append((_YEAR_LAST, r"\1 \3 \2"))
    if _has_clock_ranges(texts):
        replacements.append((_CLOCK_RANGE_END, r"\1"))
    if pattern == _TIMESTAMP and re.match(_BASIC_ISO, first_text):
        replacements.append((_BASIC_ISO, r"\1 \2:\3:0\4"))
        replacements.append((r":0(\d\d)\b|:0(\d\d[Z.])", r":\1\2"))
        replacements.append((r":0(\D|$)", r"\1"))
    parts: list[list[pa.Array]] = [[], [], []]
    for chunk in texts.chunks:
        for old, new in replacements:
            chunk = pc.replace_substring_regex(chunk, old, new)
        for chunks, field in zip(parts, pc.extract_regex(chunk, f"(?s){pattern}").flatten(), strict=True):
            chunks.append(field.dictionary_encode())
    date, clock, zone = (pa.chunked_array(chunks).to_pandas().array for chunks in parts)
    dates = []
    if any(date.categories):
        dates = [seconds[date.codes] for seconds in _parse_dates(date.categories, date_format, is_day_first)]
    offsets = np.array([_parse_utc_offset(label) for label in zone.categories], float)
    clocks = _parse_clocks(clock.categories, 0 if dates else np.nan)[clock.codes]
    clocks[np.isinf(offsets)[zone.codes]] = np.nan
    return Timestamps(dates, clocks, offsets[zone.codes] if np.isfinite(offsets).any() else None)


def _has_clock_ranges(texts: pa.ChunkedArray) -> bool:
    """Distinguish "00:00-01:00" as a range from a UTC offset: the end of a range changes from row to row."""
    matches = [re.search(_CLOCK_RANGE_END, text) for text in texts[:10].to_pylist()]
    ends = np.array([match["end"] if match else "" for match in matches])
    return bool((ends[1:] != ends[:-1]).mean() > 0.5)


def _parse_dates(texts: pd.Index, date_format: str | None, is_day_first: bool) -> list[np.ndarray]:
    first_text = next(text for text in texts if text)
    if date_format or not re.match(r"\d{1,2}[-/. ]", first_text):
        orders = [(False, False)]
    elif is_day_first or re.match(r"\d+\.", first_text):
        orders = [(True, False)]
    else:
        orders = [(True, False), (False, False)] + [(False, True)] * bool(re.fullmatch(r"(\d\d-){2}\d\d", first_text))
    return [
        convert_to_seconds(
            pd.to_datetime(
                texts,
                format=date_format or "mixed",
                dayfirst=day_first,
                yearfirst=year_first,
                utc=True,
                errors="coerce",
            )
        )
        for day_first, year_first in orders
    ]


def _parse_clocks(texts: pd.Index, default: float) -> np.ndarray:
    """Return seconds since midnight, and `default` for an empty text: spreadsheets write midnight as a bare date."""
    fields = texts.str.lower().str.replace(",", ".").str.extract(r"(\d+)[:h](\d*):?([\d.]*) ?([ap]?)")
    hours, minutes, seconds = (pd.to_numeric(fields[field]).fillna(0).to_numpy(float) for field in range(3))
    hours = np.where(fields[3].isin(["a", "p"]), hours % 12 + 12 * (fields[3] == "p"), hours)
    clocks = np.where((minutes < 60) & (seconds < 60), hours * SECONDS_PER_HOUR + minutes * 60 + seconds, np.nan)
    return np.where(texts == "", default, clocks)


def _parse_utc_offset(label: str) -> float:
    """Return seconds east of UTC, NaN for no label, and infinity for an unknown one."""
    label = label.upper().strip("() ")
    if label in ("", "UHR"):
        return np.nan
    if match := re.fullmatch(r"(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?", label):
        return int(f"{match[1]}1") * (int(match[2]) * SECONDS_PER_HOUR + int(match[3] or 0) * 60)
    return _UTC_OFFSET_HOURS.get(label, np.inf) * SECONDS_PER_HOUR
