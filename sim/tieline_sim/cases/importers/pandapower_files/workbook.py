"""Reading a workbook written by pandapower's `to_excel`, and possibly edited since."""

from pathlib import Path

import pandapower as pp
import pandas as pd
from pandapower.io_utils import from_dict_of_dfs
from pandapower.network_structure import get_structure_dict

from tieline_sim.cases.importers.pandapower_files.objects import parse_plain_json
from tieline_sim.cases.importers.pandapower_files.upgrade import upgrade_network
from tieline_wire.common.errors import UserError

# pandapower instantiates arbitrary classes from the JSON in these columns.
_OBJECT_COLUMNS = ["object", "recycle", "q_max_characteristic", "q_min_characteristic", "geo"]
_BOOLEANS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def _read_sheet(workbook: pd.ExcelFile, name: str) -> pd.DataFrame:
    """Read one table, tolerating manual edits: a caption above the header, empty rows, different letter case."""
    cells = workbook.parse(name, header=None, dtype=object).dropna(how="all").dropna(how="all", axis=1)
    texts = cells.head(50).map(lambda cell: str(cell).strip().lower())
    is_header = texts.isin(["in_service", "closed"]).any(axis=1)
    if name == "dtypes" or not is_header.any():
        return workbook.parse(name, index_col=0)
    header = texts.loc[is_header.idxmax()]
    table = cells.loc[header.name + 1 :].set_axis(list(header), axis=1).infer_objects()
    if len(table):
        table = _set_index(table, name)
    for column in {"in_service", "closed", "slack"} & set(table):
        table[column] = table[column].astype(str).str.strip().str.lower().map(_BOOLEANS)
        for index in table.index[table[column].isna()][:1]:
            raise UserError(f"{name} {index}: its {column} must be TRUE or FALSE")
    return table.drop(columns="nan", errors="ignore")


def _set_index(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Use the first column if its header names an index, and otherwise the first column without a header."""
    headers = list(table.columns)
    if headers[0] not in get_structure_dict().get(name, {}) or headers[0] in headers[1:]:
        position = 0
    elif "nan" in headers:
        position = headers.index("nan")
    else:
        raise UserError(f"sheet {name!r} has no index: pandapower writes it in the first column")
    index = table.iloc[:, position].to_numpy()
    return table.iloc[:, [other for other in range(len(headers)) if other != position]].set_axis(index)


def read_workbook(path: Path) -> pp.pandapowerNet:
    with pd.ExcelFile(path, engine="openpyxl") as workbook:
        sheets = {name: _read_sheet(workbook, name) for name in workbook.sheet_names}
    if missing := {"bus", "parameters"} - set(sheets):
        raise UserError(f"it has no sheet {min(missing)!r}: save the network with pandapower.to_excel")
    tables = {name: sheet.drop(columns=_OBJECT_COLUMNS, errors="ignore") for name, sheet in sheets.items()}
    if list(tables["parameters"]) == ["parameter"]:  # early versions wrote one parameter per row
        tables["parameters"] = tables["parameters"].T.reset_index(drop=True)
    net = from_dict_of_dfs({name: table for name, table in tables.items() if not name.endswith("_geodata")})
    if "bus_geodata" in tables:  # before version 3; from_dict_of_dfs no longer reads it
        net["bus_geodata"] = tables["bus_geodata"][["x", "y"]].assign(coords=None)
    if "object" in sheets.get("characteristic", ()):
        net.characteristic["object"] = sheets["characteristic"]["object"].map(parse_plain_json)
    upgrade_network(net)
    if "geo" in sheets["bus"]:
        net.bus["geo"] = sheets["bus"].geo
    return net
