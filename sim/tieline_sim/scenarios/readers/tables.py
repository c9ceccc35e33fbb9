"""A table's header and cells, independent of its file format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tieline_sim.scenarios.readers.content import UNIT_PATTERN, normalize_unit, parse_content_hints
from tieline_wire.common.errors import UserError

MAX_HEADER_ROW = 50

_UNIT_LABELS = ("unit", "units", "einheit")
_COMMENT_OR_TOTAL = r"(?i)^(#(\s|$)|(total|sum|summe|gesamt)s?:?$)"
_UNIT_IN_TITLE = re.compile(rf"(?:\bin |(?:unit|einheit)s?\W+|[(\[])({UNIT_PATTERN})(?![\w/])", re.IGNORECASE)

NamePredicate = Callable[[str], bool]


@dataclass
class Table:
    """Cells stay in Arrow arrays, which take a few bytes each, and are copied one column at a time."""

    name: str  # a workbook's sheet; empty for other files
    header: list[str]
    columns: list[pa.ChunkedArray]  # text, except in Parquet files
    row_numbers: np.ndarray  # as an editor shows them, one for each row in use
    row_indices: np.ndarray | None = None  # the rows of `columns` in use; None for all
    unit: str = ""  # of all values, if a title row or a column of units specifies one
    letter: str = ""  # "q" if a title row names reactive power

    def __len__(self) -> int:
        return len(self.row_numbers)

    def get_cells(self, column: int, rows: np.ndarray | None = None) -> pa.ChunkedArray:
        """Return the cells of `column` without surrounding spaces, in all rows or in `rows`."""
        cells, indices = self.columns[column], self.row_indices
        if rows is not None:
            indices = rows if indices is None else indices[rows]
        cells = cells if indices is None else cells.take(indices)
        return pc.utf8_trim(cells, ' \t\xa0\r\n"') if pa.types.is_string(cells.type) else cells

    def get_texts(self, column: int, rows: np.ndarray | None = None) -> pa.ChunkedArray:
        return self.get_cells(column, rows).cast(pa.string()).fill_null("")

    def get_text(self, column: int, row: int) -> str:
        index = row if self.row_indices is None else self.row_indices[row]
        cell = self.columns[column][int(index)].as_py()
        return "" if cell is None else str(cell).strip()

    def match_cells(self, column: int, pattern: str, rows: np.ndarray | None = None) -> np.ndarray:
        return pc.match_substring_regex(self.get_texts(column, rows), pattern).to_numpy()

    def select_rows(self, rows: np.ndarray) -> None:
        """Keep only `rows`, in that order."""
        if not np.array_equal(rows, np.arange(len(self))):
            self.row_indices = rows if self.row_indices is None else self.row_indices[rows]
            self.row_numbers = self.row_numbers[rows]

    def format_location(self, column: int, row: int) -> str:
        return f"column {self.header[column]!r}, row {self.row_numbers[row]}"


def score_header(row: Sequence[str], is_name: NamePredicate) -> tuple[int, int, int]:
    """Rank by known names, then by having words or indices, then by width, so that an error lists the columns."""
    cells = [cell for cell in row if cell]
    has_indices = bool(cells) and all(map(str.isdecimal, cells))
    has_words = any(cell[0].isalpha() for cell in cells)
    # pandas leaves the first cell of its header empty.
    width = len(cells) + (has_indices and not row[0])
    return sum(map(is_name, set(cells))), has_indices or has_words, width


def clean_table(table: Table, title_rows: Sequence[Sequence[str]]) -> Table:
    """Drop empty rows, comments, totals and repeated headers, and move units into the header or `table.unit`."""
    numeric_rows = [
        row
        for row in title_rows
        if len(row) >= len(table.header) > 1 and all(re.fullmatch(r"[-+]?\d[-+\d.,:/eTZ ]*", cell) for cell in row)
    ]
    if len(numeric_rows) > 1:
        raise UserError(f"there are rows of values above the header in row {len(title_rows) + 1}")
    is_dropped = _find_equal_rows(table, [""] * len(table.header))
    first_filled = next((column for column, name in enumerate(table.header) if name), 0)
    for column in {0, first_filled}:
        is_dropped |= table.match_cells(column, _COMMENT_OR_TOTAL)
    if not all(name.isdecimal() for name in table.header if name):
        is_dropped |= _find_equal_rows(table, table.header)
    table.select_rows(np.flatnonzero(~is_dropped))
    if len(table) and _merge_units(table, [table.get_text(column, 0) for column in range(len(table.header))]):
        table.select_rows(np.arange(1, len(table)))
    elif title_rows and sum(map(bool, title_rows[-1])) >= len(table.header) - 1:
        _merge_units(table, title_rows[-1])
    title = " ".join(" ".join(row) for row in title_rows)
    table.letter = "q" if parse_content_hints(title).letter == "q" else ""
    units = set(_UNIT_IN_TITLE.findall(title))
    for column, name in enumerate(table.header):
        if name.lower() in _UNIT_LABELS:
            cells = pc.unique(table.get_texts(column)).to_pylist()
            if len(cells) > 1:
                raise UserError(f"column {name!r} has several units, {cells[0]!r} and {cells[1]!r}: use one")
            units = {cell for cell in cells if re.fullmatch(UNIT_PATTERN, cell, re.IGNORECASE)}
    units = {normalize_unit(unit) for unit in units} - {"kv"}
    table.unit = units.pop() if len(units) == 1 else ""
    kept = [column for column, name in enumerate(table.header) if name or table.match_cells(column, ".").any()]
    table.header = [table.header[column] for column in kept]
    table.columns = [table.columns[column] for column in kept]
    return table


def _find_equal_rows(table: Table, expected_cells: list[str]) -> np.ndarray:
    is_equal = pc.equal(table.get_texts(0), expected_cells[0]).to_numpy().copy()
    for column, expected in enumerate(expected_cells[1:], 1):
        if not len(rows := np.flatnonzero(is_equal)):
            break
        is_equal[rows] = pc.equal(table.get_texts(column, rows), expected).to_numpy()
    return is_equal


def _merge_units(table: Table, cells: Sequence[str]) -> bool:
    """If `cells` are a row of units, append them to the column names and return True."""
    units = [cell.strip("[]()-") for cell in cells]
    has_units = "-" in cells or any(re.fullmatch(UNIT_PATTERN, unit, re.IGNORECASE) for unit in units)
    if not has_units or len(cells) != len(table.header) or re.search(r"\d", "".join(cells)):
        return False
    # The first cell may be a label such as "Unit", beside the time column's name.
    units[0] = "" if units[0].lower() in _UNIT_LABELS else units[0]
    table.header = [f"{name} [{unit}]" if unit else name for name, unit in zip(table.header, units, strict=True)]
    return True
