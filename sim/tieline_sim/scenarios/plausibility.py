"""Checks of power values against the network's set points, which reveal a wrong unit or sign, or a placeholder."""

from typing import NamedTuple

import numpy as np

from tieline_sim.model.table_options import TableOptions, format_option_hint
from tieline_sim.scenarios.readers.tables import Table
from tieline_wire.common.errors import UserError

_MAX_NETWORK_RATIO = 10  # of any value to the network's total set point
_MAX_ELEMENT_RATIO = 200  # of most values to the element's set point
_MIN_TOTAL_RATIO = 1 / 300  # of the summed peaks to the summed set points
_MAX_PER_UNIT_VALUE = 1.5
_MIN_PER_UNIT_RATIO = 0.15  # as _MIN_TOTAL_RATIO, where no value exceeds _MAX_PER_UNIT_VALUE
_MIN_NEGATIVE_RATIO = 0.1  # of a negative peak to the set point; less is standby consumption
# What measurement systems write in place of a missing value.
_PLACEHOLDERS = [-1, -9, -99, -99.9, -99.99, -32768] + [
    sign * value
    for value in (999, 999.9, 999.99, 999.999, 9999, 9999.9, 9999.99, 99999, 999999, 9999999, 32767, 65535)
    for sign in (1, -1)
]


class PowerColumn(NamedTuple):
    table_column: int
    quantity: str  # "load_p", "load_q" or "gen_p"
    element_table: str  # pandapower's, or "slack"
    set_point: float  # MW or Mvar
    has_unit: bool  # the table specifies it


class _ColumnSummary(NamedTuple):
    column: PowerColumn
    minimum: float
    maximum: float
    is_too_large: bool


def check_placeholders(table: Table, column: int, values: np.ndarray, set_point: float) -> None:
    """Reject a value like -999 that is far from the others. `values` and `set_point` are in the table's unit."""
    is_suspect = np.isin(values, _PLACEHOLDERS)
    for value in np.unique(values[is_suspect]):
        others = values[values != value]
        if np.abs((others if len(others) else set_point) - value).min() > max(abs(value) / 2, 5):
            raise UserError(
                f"{table.format_location(column, int((values == value).argmax()))}: {value:g} is far from the other "
                "values, and looks like a placeholder for a missing one. Replace it with the actual value"
            )


class PowerChecker:
    """Checks the power columns of one table. The `unit` and `sign` options switch the respective checks off."""

    def __init__(self, table: Table, network_power: float, options: TableOptions):
        self._table = table
        self._network_power = network_power
        self._options = options
        self._summaries: list[_ColumnSummary] = []

    def check_column(self, column: PowerColumn, values: np.ndarray) -> None:
        """`values` are in MW or Mvar."""
        magnitudes = np.abs(values)
        if not self._options.unit and magnitudes.max() > _MAX_NETWORK_RATIO * self._network_power > 0:
            row = int((magnitudes > _MAX_NETWORK_RATIO * self._network_power).argmax())
            reason = f"the whole network carries {self._network_power:.4g} MW"
            if not column.has_unit:
                raise self._build_kilowatt_error(column, row, reason)
            hint = format_option_hint('scale to fit the values to the network, or unit = "MW" to accept them,')
            location = self._table.format_location(column.table_column, row)
            raise UserError(f"{location}: {values[row]:g} MW, but {reason}: {hint}")
        limit = _MAX_ELEMENT_RATIO * max(abs(column.set_point), self._network_power / 1e4)
        is_too_large = bool(column.set_point and (magnitudes > limit).mean() > 0.5)
        self._summaries.append(_ColumnSummary(column, values.min(), values.max(), is_too_large))

    def check_table(self) -> None:
        """Check what shows only in several columns together."""
        for element_tables in (("load",), ("gen", "sgen")):
            group = [
                summary
                for summary in self._summaries
                if summary.column.element_table in element_tables and summary.column.quantity.endswith("_p")
            ]
            if not self._options.sign:
                self._check_signs(group)
            if not self._options.unit:
                self._check_not_too_small([summary for summary in group if not summary.column.has_unit])
        if not self._options.unit:
            self._check_not_too_large([summary for summary in self._summaries if not summary.column.has_unit])

    def _build_kilowatt_error(self, column: PowerColumn, row: int, reason: str) -> UserError:
        hint = format_option_hint('unit = "kW" or unit = "MW"')
        location = self._table.format_location(column.table_column, row)
        text = self._table.get_text(column.table_column, row)
        return UserError(
            f"{location}: {text} looks like kW in place of MW, as {reason}. "
            f"End the column name with [kW] or [MW], or {hint}"
        )

    def _check_not_too_large(self, summaries: list[_ColumnSummary]) -> None:
        # One small set point, such as a wind park's in a lull, says little about the table's unit.
        too_large = [summary for summary in summaries if summary.is_too_large]
        for column, minimum, maximum, _ in too_large:
            if len(too_large) > len(summaries) / 2 or max(maximum, -minimum) > self._network_power:
                raise self._build_kilowatt_error(column, 0, f"the element's set point is {column.set_point:.4g} MW")

    def _check_not_too_small(self, summaries: list[_ColumnSummary]) -> None:
        peaks = [max(summary.maximum, -summary.minimum) for summary in summaries]
        # A generator that is off throughout says nothing about the unit.
        set_points = sum(abs(summary.column.set_point) for summary, peak in zip(summaries, peaks, strict=True) if peak)
        min_ratio = _MIN_PER_UNIT_RATIO if max(peaks, default=0) <= _MAX_PER_UNIT_VALUE else _MIN_TOTAL_RATIO
        if sum(peaks) < min_ratio * set_points:
            hint = format_option_hint('unit = "pu" for multiples of the set points, or unit = "GW" or "MW",')
            name = self._table.header[summaries[0].column.table_column]
            raise UserError(
                f"column {name!r} and those like it look like per unit or GW in place of MW, as their peaks add up to "
                f"{sum(peaks):.4g} and their set points to {set_points:.4g} MW: {hint}"
            )

    def _check_signs(self, summaries: list[_ColumnSummary]) -> None:
        is_never_positive = all(summary.maximum <= 0 for summary in summaries)
        for column, minimum, maximum, _ in summaries:
            is_expected_positive = column.set_point > 0 or (column.set_point == 0 and is_never_positive)
            # Standby consumption gives a negated generator small positive values.
            is_negative = -minimum > _MIN_NEGATIVE_RATIO * column.set_point and maximum <= -0.02 * minimum
            if is_expected_positive and is_negative:
                convention = "generator" if column.quantity == "load_p" else "load"
                hint = format_option_hint(
                    f'sign = "{convention}" to negate such columns, or sign = "element" to keep them,'
                )
                raise UserError(
                    f"column {self._table.header[column.table_column]!r} is negative, down to {minimum:.4g} MW, "
                    f"and its set point is {column.set_point:.4g} MW: {hint}"
                )
