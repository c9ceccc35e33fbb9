"""Grid2Op's scenario layout: reading its metadata files, and writing a scenario directory."""

import re
from dataclasses import astuple
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from tieline_sim.common.inputs import wrap_read_errors
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import MaintenanceProbabilities, Scenario
from tieline_sim.model.table_options import TableOptions
from tieline_sim.scenarios.readers.content import UNIT_PATTERN
from tieline_wire.common.errors import UserError

START_FILE, INTERVAL_FILE, MAINTENANCE_META_FILE = "start_datetime.info", "time_interval.info", "maintenance_meta.json"
# Marks a directory written by `write_scenario`, to which the case's table options do not apply.
FORMAT_FILE = "tieline_format.info"
METADATA_FILES = (START_FILE, INTERVAL_FILE, MAINTENANCE_META_FILE, FORMAT_FILE)
WRITTEN_TABLE_OPTIONS = TableOptions(decimal=".", unit="MW", sign="element")

_Hour = Annotated[float, Meta(ge=0, le=24)]
_MONTHS = Meta(min_length=12, max_length=12)


class _MaintenanceMeta(Struct):
    line_to_maintenance: list[str]
    maintenance_starting_hour: _Hour
    maintenance_ending_hour: _Hour
    daily_proba_per_month_maintenance: Annotated[tuple[Annotated[float, Meta(ge=0, le=1)], ...], _MONTHS]
    max_daily_number_per_month_maintenance: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], _MONTHS]
    maintenance_day_of_week: tuple[int, ...] = (0, 1, 2, 3, 4)


def read_interval(path: Path) -> timedelta:
    with wrap_read_errors(path, "interval"):
        match = re.fullmatch(r"(\d+):(\d\d)(?::(\d\d))?", path.read_text("utf-8-sig").strip())
        hours, minutes, seconds = map(int, match.groups("0")) if match else (0, 0, 0)
        if not (interval := timedelta(hours=hours, minutes=minutes, seconds=seconds)):
            raise UserError("it must hold an interval as HH:MM, such as 00:05")
        return interval


def read_start(path: Path, interval: timedelta) -> datetime:
    """Return the time of row 0, which Grid2Op defines as one `interval` after the time in the file."""
    with wrap_read_errors(path, "time like 2019-01-05 23:55"):
        return datetime.fromisoformat(path.read_text("utf-8-sig").strip()).replace(tzinfo=None) + interval


def read_maintenance_probabilities(path: Path, case: Case) -> MaintenanceProbabilities:
    with wrap_read_errors(path, "maintenance file"):
        probabilities = msgspec.json.decode(path.read_text("utf-8-sig"), type=_MaintenanceMeta, strict=False)
        names = [case.aliases.get(name, name) for name in probabilities.line_to_maintenance]
        if unknown := set(names) - {*case.grid.line_names, *case.unused_names}:
            raise UserError(f"this case has no line {min(unknown)!r}")
    lines = tuple(index for index, name in enumerate(case.grid.line_names) if name in names)
    return MaintenanceProbabilities(lines, *msgspec.structs.astuple(probabilities)[1:])


def write_scenario(case: Case, scenario: Scenario, directory: Path) -> None:
    grid = case.grid
    directory.mkdir(parents=True)
    (directory / FORMAT_FILE).write_text("UTF-8, decimal point, MW, Mvar and kV, whatever the case file says.\n")
    rows, set_points = scenario.rows, grid.default_row
    for stem, (quantity, row_slice) in zip(
        ("load_p", "load_q", "prod_p", "prod_v"), grid.row_slices.items(), strict=True
    ):
        names, tables = (grid.load_names, case.load_tables) if "load" in stem else (grid.gen_names, case.gen_tables)
        varies = (rows[:, row_slice] != set_points[row_slice]).any(axis=0)
        # Grid2Op has no column for a storage unit, so an element table that stays at its set points is omitted.
        written_tables = {*np.array(tables)[varies], *(("load", "gen", "sgen") if quantity != "gen_v" else ())}
        columns = [index for index, table in enumerate(tables) if table in written_tables]
        scale = case.substation_kv[grid.gen_substation] if quantity == "gen_v" else 1
        if columns:
            _write_table(
                directory / f"{stem}.csv", [names[i] for i in columns], (rows[:, row_slice] * scale)[:, columns]
            )
    if len(scenario.maintenance):
        is_out = np.zeros((len(rows), grid.lines))
        for line, first, end in scenario.maintenance:
            is_out[first:end, line] = 1
        _write_table(directory / "maintenance.csv", list(grid.line_names), is_out)
    minutes, seconds = divmod(round(scenario.interval.total_seconds()), 60)
    (directory / INTERVAL_FILE).write_text(f"{minutes // 60:02}:{minutes % 60:02}" + f":{seconds:02}" * bool(seconds))
    file_start = scenario.start - scenario.interval
    (directory / START_FILE).write_text(file_start.isoformat(" ", "seconds" if file_start.second else "minutes"))
    if probabilities := scenario.maintenance_probabilities:
        lines, *settings = astuple(probabilities)
        (directory / MAINTENANCE_META_FILE).write_bytes(
            msgspec.json.encode(_MaintenanceMeta([grid.line_names[line] for line in lines], *settings))
        )


def _write_table(path: Path, names: list[str], values: np.ndarray) -> None:
    import pyarrow
    import pyarrow.csv

    # A spreadsheet would evaluate a name that starts like a formula. The quantity prefix keeps it text.
    header = [f"{path.stem}:{name}" if name.startswith(("=", "+", "-", "@")) else name for name in names]
    # A name that ends in a unit would be taken for the unit of the values.
    unit = {"p": "MW", "q": "Mvar", "v": "kV"}.get(path.stem[-1])
    header = [
        f"{name} [{unit}]" if unit and re.search(rf"(?i)[(\[]({UNIT_PATTERN})[)\]]", name) else name for name in header
    ]
    table = pyarrow.table(list(np.ascontiguousarray(values.T, np.float32)), names=header)
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter=";"))
