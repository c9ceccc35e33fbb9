"""Reading CSV, spreadsheet, Parquet and JSON files into tables."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice, zip_longest
from math import isfinite
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from pandas.io.common import get_handle

from tieline_sim.common.inputs import MAX_TABLE_BYTES, check_byte_count, check_file_size
from tieline_sim.model.table_options import format_option_hint
from tieline_sim.scenarios.readers.tables import MAX_HEADER_ROW, NamePredicate, Table, clean_table, score_header
from tieline_wire.common.errors import UserError

_SEPARATORS = ";\t,|"
_BLOCK_BYTES = 2**22
_BYTES_PER_PARQUET_CELL = 8


def read_tables(path: Path, is_name: NamePredicate, encoding: str) -> list[Table]:
    """Return a table for each sheet. Its header is the first row with the most cells that satisfy `is_name`."""
    check_file_size(path, MAX_TABLE_BYTES)
    match path.suffix.lower():
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
            return list(_read_workbook(path, is_name))
        case ".parquet":
            return [_read_parquet(path)]
        case ".json":
            frame = pd.read_json(path, convert_axes=False, convert_dates=False, dtype=False, precise_float=True)
            return [_convert_rows("", [["", *frame.columns], *frame.itertuples()], is_name)]
        case _:
            return [_read_csv(path, is_name, encoding)]


def _read_workbook(path: Path, is_name: NamePredicate) -> Iterator[Table]:
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as workbook:
        for name in workbook.sheet_names:
            if rows := workbook.get_sheet_by_name(name).to_python(skip_empty_area=False):
                yield _convert_rows(name, rows, is_name)


def _format_cell(cell: object) -> str:
    if isinstance(cell, float) and isfinite(cell):
        if cell.is_integer():
            return str(int(cell))
        # 4.25 becomes 425e-2, which has the same value whichever decimal sign the sheet's text cells use.
        mantissa, exponent = f"{cell:.16e}".split("e")
        return f"{mantissa.replace('.', '')}e{int(exponent) - 16}"
    if isinstance(cell, datetime) and cell.year <= 1900:  # a time of day of 24:00 or later
        cell = cell - datetime(1899, 12, 31)
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return "" if cell is None else str(cell).strip()


def _convert_rows(name: str, rows: Sequence[Sequence[object]], is_name: NamePredicate) -> Table:
    head = [list(map(_format_cell, row)) for row in rows[:MAX_HEADER_ROW]]
    top = max(range(len(head)), key=lambda index: score_header(head[index], is_name))
    body = rows[top + 1 :]
    columns = [
        pa.chunked_array([[_format_cell(row[column]) for row in body]], pa.string()) for column in range(len(head[top]))
    ]
    return clean_table(Table(name, head[top], columns, np.arange(len(body)) + top + 2), head[:top])


def _read_parquet(path: Path) -> Table:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        cell_count = file.metadata.num_rows * file.metadata.num_columns
        check_byte_count(cell_count * _BYTES_PER_PARQUET_CELL, MAX_TABLE_BYTES)
        content = file.read()
    header = ["index" if name.startswith("__index_level_") else name.strip() for name in content.column_names]
    columns = [
        cells if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type) else cells.cast(pa.string())
        for cells in content.columns
    ]
    # Not cleaned: in this format an empty row is missing data.
    return Table("", header, columns, np.arange(len(content)) + 1)


def _decode_file(path: Path, encoding: str) -> tuple[list[str], bytearray]:
    """Return the first lines, and the whole text in UTF-8."""
    hint = format_option_hint("encoding")
    error_message = f'it is not {encoding} text: {hint}, for example to "cp1252", "utf-16" or "utf-16-le"'
    try:
        with get_handle(path, "r", encoding=encoding, compression="infer") as opened:
            # Twice the rows that are searched for the header, as a quoted name may span several lines.
            lines = [opened.handle.readline(_BLOCK_BYTES) for _ in range(2 * MAX_HEADER_ROW)]
            lines[0] = lines[0].removeprefix("\ufeff")
            content = bytearray("".join(lines).encode())
            while block := opened.handle.read(_BLOCK_BYTES):
                content += block.encode()
                check_byte_count(len(content), MAX_TABLE_BYTES)
    except UnicodeError as error:
        raise UserError(error_message) from error
    if "\0" in lines[0]:
        raise UserError(error_message)
    return [line for line in lines if line], content


def _split_records(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """Return the cells of each record, and the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [([cell.strip() for cell in row], reader.line_num) for row in islice(reader, MAX_HEADER_ROW + 5)]
    except csv.Error:  # with the wrong separator, a long line exceeds the limit on a field's size
        return []


def _read_csv(path: Path, is_name: NamePredicate, encoding: str) -> Table:
    lines, content = _decode_file(path, encoding)
    head = "".join(lines)
    if not head.strip():
        raise UserError("it is empty")
    separators = [separator for separator in _SEPARATORS if separator in head] or [";"]
    records = {separator: _split_records(lines, separator) for separator in {";", *separators}}
    candidates = [
        (top, separator)
        for top in range(MAX_HEADER_ROW)
        for separator in _SEPARATORS
        # A header of one column shows no separator. With ";", commas in its values are decimal signs.
        if top < len(records.get(separator, ())) and (separator == ";" or len(records[separator][top][0]) > 1)
    ]
    top, separator = max(candidates, key=lambda pair: score_header(records[pair[1]][pair[0]][0], is_name))
    rows = [row for row, _ in records[separator]]
    header, header_line = records[separator][top]
    widths = Counter(len(row) for row in rows[top + 1 :] if any(row))
    body = pa.py_buffer(content)[len("".join(lines[:header_line]).encode()) :]
    columns, row_indices = _parse_csv_body(body, separator, max(widths, key=widths.__getitem__, default=1), len(header))
    header += [""] * (len(columns) - len(header))
    row_numbers = np.arange(len(columns[0])) + header_line + 1
    return clean_table(Table("", header, columns, row_numbers, row_indices), rows[:top])


def _parse_csv_body(
    body: pa.Buffer, separator: str, width: int, min_column_count: int
) -> tuple[list[pa.ChunkedArray], np.ndarray | None]:
    """Return the columns as text, and the order of their rows if that is not the file's.

    Arrow parses only the rows that have `width` cells. The others are split here, padded and appended.
    """
    irregular_rows: dict[int, list[str]] = {}

    def store_irregular_row(row: pyarrow.csv.InvalidRow) -> str:
        irregular_rows[row.number - 1] = next(csv.reader([row.text], delimiter=separator, skipinitialspace=True), [])
        return "skip"

    names = [str(column) for column in range(width)]
    regular = pyarrow.csv.read_csv(
        body if body.size else pa.py_buffer(b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=store_irregular_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    appended = list(zip_longest(*irregular_rows.values(), fillvalue=""))
    columns = []
    for column in range(max(width, min_column_count, len(appended))):
        chunks = regular[column].chunks if column < width else [pa.repeat("", len(regular))]
        cells = appended[column] if column < len(appended) else [""] * len(irregular_rows)
        columns.append(pa.chunked_array([*chunks, pa.array(cells, pa.string())], pa.string()))
    if not irregular_rows:
        return columns, None
    is_irregular = np.zeros(len(columns[0]), bool)
    is_irregular[list(irregular_rows)] = True
    return columns, np.where(is_irregular, len(regular) + is_irregular.cumsum(), (~is_irregular).cumsum()) - 1
