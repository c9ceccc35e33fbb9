"""Parsing a table's cells as numbers, with a decimal point or a decimal comma."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tieline_sim.model.table_options import format_option_hint
from tieline_sim.scenarios.readers.tables import Table
from tieline_wire.common.errors import UserError

_MAX_MAGNITUDE = 1e20
_OTHER_SIGN = {".": ",", ",": "."}
_PATTERNS = {
    decimal: rf"^[-+]?(([1-9]\d{{0,2}}([{thousands}]\d{{3}})+|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"
    for decimal, thousands in _OTHER_SIGN.items()
}
_DECIMAL_HINT = format_option_hint('decimal = "." or decimal = ","')


def _normalize_texts(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove spaces and apostrophes between thousands, and replace the typographic minus sign."""
    texts = pc.replace_substring_regex(texts, "[ \xa0\u2009\u202f'’](\\d{3})", r"\1")
    return pc.replace_substring(texts, "−", "-")


def _match_numbers(texts: pa.ChunkedArray, decimal: str) -> np.ndarray:
    return pc.match_substring_regex(texts, _PATTERNS[decimal]).to_numpy()


def find_numbers(table: Table, column: int, rows: np.ndarray | None = None) -> np.ndarray:
    """Return which cells are numbers under either decimal sign."""
    texts = _normalize_texts(table.get_texts(column, rows))
    return _match_numbers(texts, ".") | _match_numbers(texts, ",")


class NumberParser:
    """Parses `columns` of a table with one decimal sign: `decimal`, or the one that their cells show."""

    def __init__(self, table: Table, columns: list[int], decimal: str | None):
        self._table = table
        self._is_ambiguous = False  # every cell with a sign is like 1.200 or 1,200
        self._decimal = decimal or self._find_decimal_sign(columns)

    def _find_decimal_sign(self, columns: list[int]) -> str:
        ambiguous_cells: dict[str, tuple[int, int]] = {}
        text_columns = [column for column in columns if pa.types.is_string(self._table.columns[column].type)]
        # The first rows nearly always decide, which saves a pass over the table.
        for rows in (np.arange(min(len(self._table), 100)), None):
            for column in text_columns:
                texts = _normalize_texts(self._table.get_texts(column, rows))
                fits_point, fits_comma = _match_numbers(texts, "."), _match_numbers(texts, ",")
                if (fits_point != fits_comma).any():
                    return "." if fits_point.sum() >= fits_comma.sum() else ","
                for sign in _OTHER_SIGN:
                    for row in np.flatnonzero(fits_point & pc.match_substring(texts, sign).to_numpy())[:1]:
                        ambiguous_cells.setdefault(sign, (column, row))
        if len(ambiguous_cells) > 1:
            raise self._build_ambiguity_error(*ambiguous_cells[","])
        self._is_ambiguous = bool(ambiguous_cells)
        return next(iter(ambiguous_cells), ".")

    def _build_ambiguity_error(self, column: int, row: int) -> UserError:
        text = self._table.get_text(column, row)
        return UserError(
            f"{self._table.format_location(column, row)}: {text!r} may have a decimal or a thousands "
            f"{'comma' if ',' in text else 'point'}: {_DECIMAL_HINT}"
        )

    def check_decimal_sign(self, column: int, values: np.ndarray, set_point: float) -> None:
        """Reject a cell like 1.200 unless the table shows its decimal sign, or 1.2 is nearer `set_point` than 1200."""
        if not self._is_ambiguous:
            return
        has_sign = self._table.match_cells(column, "[.,]")
        # Without a set point, only a column that has three decimals after a point throughout is accepted.
        is_decimal = np.abs(values) * np.sqrt(1000) > abs(set_point) if set_point else has_sign.all()
        for row in np.flatnonzero(has_sign & ~(is_decimal & bool(set_point or self._decimal == ".")))[:1]:
            raise self._build_ambiguity_error(column, row)

    def parse_column(self, column: int) -> np.ndarray:
        """Return finite float64 values."""
        cells = self._table.get_cells(column)
        values = None
        if self._decimal == "." or not pa.types.is_string(cells.type):
            with suppress(pa.ArrowInvalid):
                values = cells.cast(pa.float64(), safe=False).to_numpy()
        if values is None:
            texts = _normalize_texts(cells.fill_null(""))
            texts = pc.if_else(_match_numbers(texts, self._decimal), texts, "nan")
            texts = pc.replace_substring(texts, _OTHER_SIGN[self._decimal], "")
            values = pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy()
        for row in np.flatnonzero(~(np.abs(values) < _MAX_MAGNITUDE))[:1]:
            raise UserError(f"{self._table.format_location(column, row)}: {self._describe_invalid_cell(column, row)}")
        return values

    def _describe_invalid_cell(self, column: int, row: int) -> str:
        if not (text := self._table.get_text(column, row)):
            return "the value is missing"
        texts = _normalize_texts(pa.chunked_array([[text]]))
        if _match_numbers(texts, _OTHER_SIGN[self._decimal])[0] and not _match_numbers(texts, self._decimal)[0]:
            return f"{text!r} has another decimal sign than the table's {self._decimal!r}"
        return f"{text[:40]!r} is not a usable number"
