"""Reading and validating the tables of a MATPOWER case."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.io import loadmat

from tieline_sim.cases.importers.matpower.expressions import get_value
from tieline_sim.cases.importers.matpower.statements import evaluate_source
from tieline_wire.common.errors import UserError

# The leading columns of each table, which are all that a power flow uses, under MATPOWER's names.
_COLUMNS = {
    "bus": "BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN",
    "gen": "GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN",
    "branch": "F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS",
    "dcline": "F_BUS T_BUS BR_STATUS PF PT",
}
_BUS_COLUMNS = ("GEN_BUS", "F_BUS", "T_BUS")
_OPTIONAL_COLUMNS = "BUS_AREA ZONE VMAX VMIN QMAX QMIN MBASE PMAX PMIN RATE_A RATE_B RATE_C"  # may be Inf or NaN
_UNSUPPORTED_FIELDS = {"convdc": "DC grids", "dcconv": "DC grids", "buslink": "three-phase networks"}


class MatpowerCase(NamedTuple):
    """Each table has a `name` column besides MATPOWER's own."""

    base_mva: float
    bus: pd.DataFrame
    gen: pd.DataFrame
    branch: pd.DataFrame
    dcline: pd.DataFrame


def reject_rows(table_name: str, mask: pd.Series, reason: str) -> None:
    if mask.any():
        raise UserError(f"mpc.{table_name}, row {mask.argmax() + 1}: {reason}")


def _find_case_struct(variables: dict[str, Any]) -> dict[str, Any]:
    if "mpc" in variables:
        return get_value(variables, "mpc")
    names = [name for name, value in variables.items() if isinstance(value, dict) and "bus" in value]
    if len(names) > 1:
        raise UserError(f"it holds several cases ({', '.join(names)}): save one of them on its own")
    if len(variables) == 1 and isinstance(error := next(iter(variables.values())), UserError):
        raise error
    return variables[names[0]] if names else variables  # format version 1 has one variable per table


def _read_names(struct: dict[str, Any], table_name: str, row_count: int) -> list[str | None]:
    field = f"{table_name}_name"
    names = np.array(get_value(struct, field) if field in struct else (), object)
    if not names.size or not row_count:
        return [None] * row_count
    if names.size != row_count and (len(np.atleast_1d(names)) != row_count and row_count > 1):
        raise UserError(f"mpc.{field} has {names.size} names, and mpc.{table_name} has {row_count} rows")
    # Further columns, such as the unit type and fuel in RTS-GMLC, are not part of the name.
    texts = [name.strip() if isinstance(name, str) else None for name in names.reshape(row_count, -1)[:, 0]]
    if any(text and "\N{REPLACEMENT CHARACTER}" in text for text in texts):
        raise UserError(f"mpc.{field} is not UTF-8 text. Save the file as UTF-8")
    return texts


def _read_table(struct: dict[str, Any], table_name: str) -> pd.DataFrame:
    columns = _COLUMNS[table_name].split()
    values = np.array(get_value(struct, table_name) if table_name in struct else (), float, ndmin=2)
    if not values.size:
        if table_name != "dcline":
            raise UserError(f"it is not a complete MATPOWER case: mpc.{table_name} is missing or empty")
        values = np.zeros((0, len(columns)))
    if values.shape[1] < len(columns):
        raise UserError(f"mpc.{table_name} has {values.shape[1]} columns, and needs at least {len(columns)}")
    table = pd.DataFrame(values[:, : len(columns)], columns=columns)
    for column in table.columns.difference(_OPTIONAL_COLUMNS.split()):
        reject_rows(table_name, ~np.isfinite(table[column]), f"{column} is not a finite number")
    return table.assign(name=_read_names(struct, table_name, len(table)))


def read_matpower_case(path: Path) -> MatpowerCase:
    if path.suffix.lower() == ".mat":
        try:
            variables = loadmat(path, simplify_cells=True)
        except NotImplementedError as error:
            raise UserError("MAT-file version 7.3 is not supported: save it with the option -v7") from error
    else:
        variables = evaluate_source(path.read_text("utf-8-sig", errors="replace"))  # comments may have any encoding
    struct = _find_case_struct(variables)
    tables = {table_name: _read_table(struct, table_name) for table_name in _COLUMNS}
    for field, description in _UNSUPPORTED_FIELDS.items():
        if np.size(struct.get(field, ())):
            raise UserError(f"cannot model mpc.{field}: {description} are not supported")
    base_mva = np.array(get_value(struct, "baseMVA") if "baseMVA" in struct else (), float)
    if base_mva.size != 1 or not 0 < base_mva.item() < np.inf:
        raise UserError("mpc.baseMVA must be one positive number")

    bus = tables["bus"]
    reject_rows("bus", (bus.BUS_I % 1 != 0) | (bus.BUS_I < 0), "BUS_I must be a non-negative integer")
    reject_rows("bus", bus.BUS_I.duplicated(), "an earlier row has the same BUS_I")
    reject_rows("bus", ~bus.BUS_TYPE.isin([1, 2, 3, 4]), "BUS_TYPE must be 1, 2, 3 or 4")
    bus.index = bus.BUS_I.to_numpy(np.int64)
    for table_name, table in tables.items():
        for column in table.columns.intersection(_BUS_COLUMNS):
            reject_rows(table_name, ~table[column].isin(bus.index), f"{column} is not in mpc.bus")
            table[column] = table[column].astype(np.int64)
    return MatpowerCase(base_mva.item(), **tables)
