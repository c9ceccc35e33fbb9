"""Serialising a case as arrays and JSON, for runs, bundles and the cache."""

import hashlib
import io
import json
import zipfile
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tieline_sim.common.cache import Arrays
from tieline_sim.model.case import LOCAL_SOURCE, Case, Rules
from tieline_sim.model.grid import Grid
from tieline_sim.model.opponent import deserialize_opponent, serialize_opponent
from tieline_sim.model.table_options import TableOptions
from tieline_sim.model.voltage import VoltageLimits
from tieline_wire.common.errors import UserError
from tieline_wire.common.files import write_atomically

FORMAT = 2  # only adds fields to format 1, and their defaults keep its behaviour
CASE_FILE = "case.npz"
_EXCLUDED_FROM_FINGERPRINT = ("position", "start_voltage", "default_row")


def _get_grid_fields(grid: Grid) -> dict[str, Any]:
    return {field.name: getattr(grid, field.name) for field in fields(Grid)}


def serialize_case(case: Case) -> Arrays:
    grid = _get_grid_fields(case.grid)
    arrays = {name: grid.pop(name) for name, value in list(grid.items()) if isinstance(value, np.ndarray)}
    metadata = {
        "format": FORMAT,
        "name": case.name,
        "grid": grid,
        "regions": case.regions,
        "rules": case.rules._asdict(),
        "network_json": case.network_json,
        "opponent": case.opponent and serialize_opponent(case.opponent),
        "grid2op_name": case.grid2op_name,
        "load_tables": case.load_tables,
        "gen_tables": case.gen_tables,
        "unused_names": case.unused_names,
        "aliases": case.aliases,
        "notes": case.notes,
        "source": case.source,
        "voltage_limits": asdict(case.voltage_limits),
        "table_options": msgspec.to_builtins(case.table_options),
    }
    text = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
    return {"description": text, "substation_kv": case.substation_kv, **arrays}


def _convert_lists_to_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}


def deserialize_case(arrays: Arrays) -> Case:
    arrays = dict(arrays)
    metadata = json.loads(arrays.pop("description").tobytes(), object_hook=_convert_lists_to_tuples)
    if (version := metadata.pop("format")) not in range(1, FORMAT + 1):
        raise ValueError(f"it has format {version}, and this version of Tieline reads formats 1 to {FORMAT}")
    metadata["substation_kv"] = arrays.pop("substation_kv")
    metadata["grid"] = Grid(**metadata["grid"] | arrays)
    metadata["rules"] = Rules(**metadata["rules"])
    metadata["voltage_limits"] = VoltageLimits(**metadata.get("voltage_limits", {}))
    metadata["opponent"] = metadata["opponent"] and deserialize_opponent(metadata["opponent"])
    # In format 1, generators without a time series kept their set points.
    metadata["table_options"] = msgspec.convert(metadata.get("table_options", {"follow_load": False}), TableOptions)
    return Case(**metadata)


def save_case(case: Case, directory: Path) -> None:
    """Write the case into `directory`, without the local path of its time series."""
    portable_case = replace(case, source=LOCAL_SOURCE) if case.source and Path(case.source).is_absolute() else case
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **serialize_case(portable_case))
    write_atomically(directory / CASE_FILE, content.getvalue())


def read_case(directory: Path) -> Case:
    try:
        with np.load(directory / CASE_FILE, allow_pickle=False) as archive:
            return deserialize_case(dict(archive))
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{directory / CASE_FILE} is not a readable case: {error}") from error


def compute_fingerprint(case: Case) -> str:
    """Hash the network, limits, regions and rules. The case's name and coordinates are excluded."""
    digest = hashlib.sha256(json.dumps([case.regions, case.rules]).encode())
    for name, value in _get_grid_fields(case.grid).items():
        if name in _EXCLUDED_FROM_FINGERPRINT or value is None:  # an unset field keeps a released case's fingerprint
            continue
        if isinstance(value, np.ndarray):
            # Single precision, since the last digits of a derived value depend on the machine.
            digest.update((np.round(value.astype(complex), 9) + 0).astype("<c8").tobytes())
        else:
            digest.update(json.dumps(value).encode())
    return digest.hexdigest()[:16]


def match_fingerprint(case: Case, fingerprint: str) -> Case | None:
    """Return `case` in the form that has `fingerprint`, or None if it is another case.

    A run or bundle of release 0.1.0 takes loadings at the origin, where the same network now has them at both ends.
    """
    at_origin = replace(case, grid=replace(case.grid, line_end_weight=None))
    return next((variant for variant in (case, at_origin) if compute_fingerprint(variant) == fingerprint), None)
