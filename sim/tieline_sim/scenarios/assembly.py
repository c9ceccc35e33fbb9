"""Assembling a scenario's rows of injections from its tables."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from tieline_sim.common.cache import Arrays
from tieline_sim.common.error_formatting import format_names
from tieline_sim.common.inputs import wrap_read_errors
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import DEFAULT_INTERVAL, DEFAULT_START
from tieline_sim.model.table_options import TableOptions, format_option_hint
from tieline_sim.scenarios.discovery import ScenarioSource, TableFile
from tieline_sim.scenarios.dispatch import dispatch_generators
from tieline_sim.scenarios.grid2op_files import INTERVAL_FILE, START_FILE, read_interval, read_start
from tieline_sim.scenarios.plausibility import PowerChecker, PowerColumn, check_placeholders
from tieline_sim.scenarios.readers.columns import Column, ColumnResolver
from tieline_sim.scenarios.readers.content import UNITS, TableContent, parse_content_hints, parse_table_name
from tieline_sim.scenarios.readers.formats import read_tables
from tieline_sim.scenarios.readers.numbers import NumberParser, find_numbers
from tieline_sim.scenarios.readers.tables import Table
from tieline_sim.scenarios.readers.time_columns import has_time_cells, is_time_name
from tieline_sim.scenarios.readers.timing import Timing, check_timings_match, parse_timing
from tieline_wire.common.errors import UserError

_VOLTAGE_RANGE_PU = (0.5, 1.5)


def assemble_scenario(case: Case, source: ScenarioSource, options: TableOptions) -> Arrays:
    """Read the tables of `source`.

    Returns:
        `rows`, `maintenance`, `start` and `interval` as in a Scenario; `has_power`, a mask of the loads and
        generators whose active power was read; and `warnings`, about what was assumed.
    """
    builder = _ScenarioBuilder(case, source, options)
    for file in source.tables:
        builder.add_file(file)
        pa.default_memory_pool().release_unused()  # before the next file, and the cache's copy of the rows
    return builder.build_arrays()


class _ScenarioBuilder:
    def __init__(self, case: Case, source: ScenarioSource, options: TableOptions):
        self.case = case
        self.grid = case.grid
        self.source = source
        self.options = options
        self.resolver = ColumnResolver(case, options)
        self.rows = np.zeros((0, 0), np.float32)
        self.column_sources: dict[tuple[str, int], str] = {}  # (quantity, element) -> the label of its table
        self.outages: list[tuple[int, int, int]] = []
        self.timings: dict[str, Timing] = {}  # by table label
        self.warnings: list[str] = []
        self.allows_missing_generators = options.partial
        self.set_points = {name: self.grid.default_row[columns] for name, columns in self.grid.row_slices.items()}
        self.network_power = float(max(np.abs(self.set_points[name]).sum() for name in ("load_p", "gen_p")))
        self.declared_interval = options.interval_minutes and timedelta(minutes=options.interval_minutes)
        if INTERVAL_FILE in source.metadata_files:
            self.declared_interval = read_interval(source.metadata_files[INTERVAL_FILE])
        self.has_grid2op_layout = START_FILE in source.metadata_files and source.path.is_dir()
        # The set points of Grid2Op's networks are not typical of their published scenarios.
        self.is_grid2op_download = self.has_grid2op_layout and all(file.path.suffix == ".bz2" for file in source.tables)

    def add_file(self, file: TableFile) -> None:
        with wrap_read_errors(file.path, "table"):
            tables = read_tables(file.path, self._is_header_cell, self.options.encoding)
            if not tables:
                raise UserError("it is empty")
        # A workbook may have a sheet of notes.
        data_tables = [
            table for table in tables if parse_table_name(table.name) or any(map(self.resolver.is_known, table.header))
        ] or tables[:1]
        for table in tables:
            label = f"{file.path}, sheet {table.name!r}" if len(tables) > 1 else str(file.path)
            if not any(table is data_table for data_table in data_tables):
                self.warnings.append(f"sheet {table.name!r} is not read, as its header names no element")
                continue
            with wrap_read_errors(label, "table"):
                self._add_table(table, _merge_contents(file.content, table), label)

    def _is_header_cell(self, cell: str) -> bool:
        # An integer may be a name, but in a row of values it is far more likely to be a value.
        if cell[:1].isdigit() and cell[-1].isdigit():
            return not cell.isdecimal() and self.resolver.is_known(cell)
        return self.resolver.is_known(cell) or is_time_name(cell)

    def _classify_columns(self, table: Table, content: TableContent) -> tuple[list[int], dict[int, Column]]:
        """Return the time columns and the value columns. The others hold remarks or are ignored."""
        time_columns, text_columns, columns = [], [], {}
        for index, name in enumerate(table.header):
            if self.resolver.is_ignored(name):
                continue
            is_known = self.resolver.is_known(name)
            if has_time_cells(table, index) or (not is_known and (is_time_name(name) or (index == 0 and not name))):
                time_columns.append(index)
            elif not is_known and not name.isdecimal() and not find_numbers(table, index).any():
                text_columns.append(index)
            elif not name:
                row_number = table.row_numbers[table.match_cells(index, ".").argmax()]
                raise UserError(f"row {row_number} has a value in column {index + 1}, which has no name")
            elif column := self.resolver.resolve(name, content):
                columns[index] = column
        for index in text_columns:
            if table.match_cells(index, r"(?i)^[-+]?[\d.,]+ ?([kmg]?(w|var)h?|%)$").any():
                self.resolver.resolve(table.header[index], content)  # values with units are not remarks
            # Times in an unknown format must not pass for remarks either.
            is_varying = table.get_text(index, 0) != table.get_text(index, 1)
            if not time_columns and is_varying and table.match_cells(index, r"\d").all():
                time_columns.append(index)
        return time_columns, columns

    def _add_table(self, table: Table, content: TableContent, label: str) -> None:
        if len(table) < 2:
            raise UserError(f"a scenario needs at least 2 rows under its header, and this has {len(table)}")
        time_columns, columns = self._classify_columns(table, content)
        if not columns and content.table != "line":
            raise UserError("no column is a load or a generator in service")
        if content.is_hint and all(column.quantity.endswith("_q") for column in columns.values()) and not table.name:
            hint = format_option_hint('files = {"NAME.csv" = "load_q", ...}')
            raise UserError(
                f"it holds only reactive power, so it is not a scenario. Name the tables of one scenario load_p and "
                f"load_q, in a directory of their own, or {hint}"
            )
        self.allows_missing_generators |= content.is_partial
        timing = parse_timing(table, time_columns, list(columns), self.options)
        self._add_timing(timing, len(table), label)
        value_columns = [index for index, column in columns.items() if column.quantity != "outage"]
        parser = NumberParser(table, value_columns or list(columns)[:1], self.options.decimal)
        checker = PowerChecker(table, self.network_power, self.options)
        for index, column in columns.items():
            if column.quantity == "outage":
                self._add_outages(table, index, column, parser)
                continue
            column = self._settle_quantity(table.header[index], column, columns)
            self._register_column(table.header[index], column, label)
            values = parser.parse_column(index)
            if column.quantity == "gen_v":
                self._add_voltages(table, index, column, values)
            else:
                self._add_power(table, index, column, values, timing, parser, checker)
        if not self.is_grid2op_download:
            checker.check_table()

    def _add_timing(self, timing: Timing, row_count: int, label: str) -> None:
        if not self.timings:
            self.rows = np.tile(self.grid.default_row, (row_count, 1))
        for other_label, other in self.timings.items():
            if row_count != len(self.rows):
                raise UserError(f"it has {row_count} rows, and {other_label} has {len(self.rows)}")
            check_timings_match(timing, other, other_label)
        self.timings[label] = timing

    def _settle_quantity(self, name: str, column: Column, columns: dict[int, Column]) -> Column:
        """Decide whether a generator's column in per unit is its voltage or its power."""
        if not column.is_quantity_assumed or self.grid.gen_is_slack[column.elements[0]]:
            return column
        if any(other.quantity == "gen_p" and other.elements == column.elements for other in columns.values()):
            return column
        if self.options.unit == "pu":
            return column._replace(quantity="gen_p")
        hint = format_option_hint('unit = "pu"')
        raise UserError(
            f"column {name!r} may be a voltage or a power in per unit. For a voltage, start its name with 'gen_v:'; "
            f"for multiples of the set point, {hint}"
        )

    def _register_column(self, name: str, column: Column, label: str) -> None:
        if column.quantity == "load_v":
            raise UserError(f"column {name!r}: a load has no voltage")
        for element in column.elements:
            if other := self.column_sources.get((column.quantity, element)):
                raise UserError(f"column {name!r} is given twice" + f", here and in {other}" * (other != label))
            self.column_sources[column.quantity, element] = label

    def _add_outages(self, table: Table, index: int, column: Column, parser: NumberParser) -> None:
        if table.get_text(index, 0).isalpha() and table.match_cells(index, "(?i)^(true|false)$").all():
            is_out = table.match_cells(index, "(?i)true").astype(float)
        else:
            is_out = parser.parse_column(index)
        for row in np.flatnonzero((is_out != 0) & (is_out != 1))[:1]:
            location = table.format_location(index, row)
            raise UserError(f"{location}: {is_out[row]:g} is neither 1, for out of service, nor 0")
        spans = np.flatnonzero(np.diff(is_out, prepend=0, append=0)).reshape(-1, 2)
        self.outages += [(line, first, end) for line in column.elements for first, end in spans]

    def _add_voltages(self, table: Table, index: int, column: Column, values: np.ndarray) -> None:
        for generator in column.elements:
            kv = self.case.substation_kv[self.grid.gen_substation[generator]]
            bases = {"kv": [kv], "pu": [1.0], "%": [100.0]}.get(column.unit, [kv, 1.0])
            per_unit = values / min(bases, key=lambda base: np.minimum(np.abs(values / base - 1), 1).mean())
            for row in np.flatnonzero((per_unit < _VOLTAGE_RANGE_PU[0]) | (per_unit > _VOLTAGE_RANGE_PU[1]))[:1]:
                location = table.format_location(index, row)
                raise UserError(f"{location}: {values[row]:g} is no voltage for a {kv:g} kV busbar")
            self.rows[:, self.grid.row_slices["gen_v"].start + generator] = per_unit

    def _get_conversion_factor(self, name: str, column: Column, set_point: float, timing: Timing) -> float:
        """Return the factor from the column's values to MW or Mvar in the element's own sign convention."""
        options = self.options
        option_unit = (options.unit or "").lower()
        unit = UNITS[column.unit or option_unit or "mw"]
        if not unit.letter and not option_unit:
            hint = format_option_hint('unit = "pu" if they are the set points, or unit = "MW" and scale = the base,')
            raise UserError(f"column {name!r} is in per unit or percent, not in MW, and the bases are unknown: {hint}")
        factor = unit.factor * options.scale
        if not unit.letter:
            if not UNITS[option_unit].letter:
                return factor * set_point
            factor *= UNITS[option_unit].factor
        if unit.is_energy:
            if not (interval := timing.interval or self.declared_interval):
                hint = format_option_hint("interval_minutes")
                raise UserError(f"column {name!r} holds energy, and the table has no times to convert it by: {hint}")
            factor *= timedelta(hours=1) / interval
        is_negated = options.sign == ("generator" if column.quantity.startswith("load") else "load")
        return -factor if is_negated else factor

    def _add_power(
        self,
        table: Table,
        index: int,
        column: Column,
        values: np.ndarray,
        timing: Timing,
        parser: NumberParser,
        checker: PowerChecker,
    ) -> None:
        grid, name, elements = self.grid, table.header[index], list(column.elements)
        set_points = (grid.gen_q if column.quantity == "gen_q" else self.set_points[column.quantity])[elements]
        set_point = set_points.sum(dtype=float)
        factor = self._get_conversion_factor(name, column, set_point, timing)
        power = values * factor
        if column.quantity == "gen_q":
            if not np.allclose(power, set_point, atol=1e-6):
                raise UserError(f"column {name!r}: a generator's reactive power cannot vary")
            return
        is_load = column.quantity.startswith("load")
        if factor and not self.is_grid2op_download:
            parser.check_decimal_sign(index, power, set_point)
            check_placeholders(table, index, values, set_point / factor)
        if column.quantity == "load_q":
            set_point = max(abs(set_point), abs(self.set_points["load_p"][elements].sum()))
        element_table = (self.case.load_tables if is_load else self.case.gen_tables)[elements[0]]
        element_table = "slack" if not is_load and grid.gen_is_slack[elements[0]] else element_table
        checker.check_column(PowerColumn(index, column.quantity, element_table, set_point, bool(column.unit)), power)
        # A total is divided in proportion to the set points.
        weights = set_points / set_points.sum() if set_points.sum() else np.full(len(elements), 1 / len(elements))
        for element, weight in zip(elements, weights, strict=True):
            self.rows[:, grid.row_slices[column.quantity].start + element] = power * weight

    def _get_series_mask(self, quantity: str) -> np.ndarray:
        count = len(self.set_points[quantity])
        return np.array([(quantity, element) in self.column_sources for element in range(count)], bool)

    def _check_complete(self, quantity: str) -> None:
        """Check that the elements of a pandapower table have `quantity` either all or not at all."""
        grid, is_load = self.grid, quantity.startswith("load")
        names = np.array(grid.load_names if is_load else grid.gen_names)
        tables = np.array(self.case.load_tables if is_load else self.case.gen_tables)
        has_series = self._get_series_mask(quantity)
        is_missing = ~has_series
        if not is_load:
            is_missing &= ~grid.gen_is_slack & (grid.gen_regulates | (quantity == "gen_p"))
        if self.options.partial or (self.allows_missing_generators and not is_load):
            return
        for table in dict.fromkeys(tables[is_missing]):
            for element in np.flatnonzero(has_series & (tables == table))[:1]:
                raise UserError(
                    f"{self.column_sources[quantity, element]}: there is no {quantity} column for "
                    f"{format_names(names[is_missing & (tables == table)])}. "
                    f"If that is intended, {format_option_hint('partial = true')}"
                )
            # Grid2Op's prod_p has no column for a static generator, which keeps its set point.
            is_required = quantity.endswith("_p") and (
                table in ("load", "gen") or (table == "sgen" and not has_series.any())
            )
            if is_required and (self.case.grid2op_name or self.has_grid2op_layout):
                raise UserError(f"{self.source.path}: there is no {'load_p' if is_load else 'prod_p'} table")

    def _fill_missing_columns(self) -> None:
        grid, load_p, load_q = self.grid, self.set_points["load_p"], self.set_points["load_q"]
        has_load_p, has_gen_p = self._get_series_mask("load_p"), self._get_series_mask("gen_p")
        for load in np.flatnonzero(has_load_p & ~self._get_series_mask("load_q") & (load_p != 0)):
            self.rows[:, grid.loads + load] = self.rows[:, load] * (load_q[load] / load_p[load])
        follows = np.zeros(grid.gens, bool)
        if self.options.follow_load and (has_load_p.any() or has_gen_p.any()):
            follows = dispatch_generators(self.case, self.rows, has_gen_p)
        gen_names = np.array(grid.gen_names)
        is_missing = np.isin(self.case.gen_tables, ("gen", "sgen")) & ~grid.gen_is_slack & ~has_gen_p
        constant_loads = np.array(grid.load_names)[np.isin(self.case.load_tables, "load") & ~has_load_p]
        for names, consequence in (
            (gen_names[is_missing & follows], "they follow the load"),
            ([*constant_loads, *gen_names[is_missing & ~follows]], "they keep the network's set points"),
        ):
            if len(names):
                self.warnings.append(f"there is no column for {format_names(sorted(names))}: {consequence}")

    def _get_interval(self) -> timedelta:
        intervals = (timing.interval for timing in self.timings.values() if timing.interval)
        if interval := next(intervals, None) or self.declared_interval:
            return interval
        for label, timing in self.timings.items():
            if timing.missing_unit_error:
                raise UserError(f"{label}: {timing.missing_unit_error}")
        hint = format_option_hint("interval_minutes")
        self.warnings.append(f"there are no times, so rows are {DEFAULT_INTERVAL} apart. To change that, {hint}")
        return DEFAULT_INTERVAL

    def _get_start(self, interval: timedelta) -> datetime:
        """Return the local time of row 0. Daily patterns follow the local clock, so it is preferred to UTC."""
        starts = {
            kind: [timing.start for timing in self.timings.values() if timing.start and timing.kind == kind]
            for kind in ("date", "clock")
        }
        if starts["date"]:
            return max(starts["date"], key=lambda start: bool(start.utcoffset())).replace(tzinfo=None)
        if START_FILE in self.source.metadata_files:
            return read_start(self.source.metadata_files[START_FILE], interval)
        return next(iter(starts["clock"]), DEFAULT_START)

    def build_arrays(self) -> Arrays:
        if not self.column_sources:
            raise UserError(f"{self.source.path}: there is no load_p or gen_p table")
        for quantity in self.grid.row_slices:
            self._check_complete(quantity)
        self._fill_missing_columns()
        interval = self._get_interval()
        has_power = np.concatenate([self._get_series_mask("load_p"), self._get_series_mask("gen_p")])
        return {
            "rows": self.rows,
            "maintenance": np.array(sorted(self.outages), np.int64).reshape(-1, 3),
            "start": np.array(self._get_start(interval), "datetime64[us]"),
            "interval": np.array(interval, "timedelta64[us]"),
            "has_power": has_power,
            "warnings": np.array(self.warnings, str),
        }


def _merge_contents(file_content: TableContent, table: Table) -> TableContent:
    """Combine what the names of the file and of the sheet specify, and the title above the header."""
    content = parse_table_name(table.name)
    if not content:
        hints = parse_content_hints(table.name)
        letters = [hints.letter or table.letter, file_content.letter]
        letter = next(filter(None, letters if file_content.is_hint else reversed(letters)), "")
        content = file_content._replace(table=hints.table or file_content.table, letter=letter, unit=hints.unit)
    return content._replace(unit=table.unit or content.unit or file_content.unit)
