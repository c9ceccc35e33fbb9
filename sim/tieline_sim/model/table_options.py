"""The case file's `[tables]` section: how to read time series whose format is ambiguous."""

import codecs
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct


class TableOptions(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """docs/scenarios.md describes each option. None means that the table itself must settle the question."""

    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    unit: Literal["W", "kW", "MW", "GW", "Wh", "kWh", "MWh", "GWh", "pu", "%"] | None = None
    scale: Annotated[float, Meta(gt=0, le=1e9)] = 1.0
    sign: Literal["element", "load", "generator"] | None = None
    time_format: Annotated[str, Meta(pattern="%|^(hours|minutes|seconds)$")] | None = None
    time_zone: str | None = None
    interval_minutes: Annotated[float, Meta(ge=0.001, le=10**6)] | None = None
    partial: bool = False
    follow_load: bool = True
    columns: dict[str, str | tuple[str, ...]] = {}  # column name -> element names; "" ignores the column
    files: dict[str, str] = {}  # glob pattern -> table name such as "load_p"; "" ignores the file

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"encoding {self.encoding!r} is unknown: use a name such as 'cp1252'") from None
        try:
            ZoneInfo(self.time_zone or "UTC")
        except (LookupError, ValueError, OSError):
            raise ValueError(f"time_zone {self.time_zone!r} is unknown: use a name such as 'Europe/Berlin'") from None


def format_option_hint(setting: str) -> str:
    """Return the end of an error message that tells the user which option to set."""
    return f"set {setting} under [tables] in the case file"
