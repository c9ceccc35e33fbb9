"""Digests of a case and of scenarios, which detect a change between the start of a run or study and its resumption."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tieline_sim.common.cache import Arrays
from tieline_sim.model.scenario import Scenario

# Labels, paths and values derived from the other fields. Every field that is not listed here is compared.
_IGNORED_FIELDS = {"format", "name", "notes", "source", "grid2op_name", "network_json", "position", "start_voltage"}
_IGNORED_FIELDS |= {"aliases", "unused_names"}
_NESTED_FIELDS = ("grid", "rules", "opponent")


def compute_case_digests(serialized_case: Arrays) -> dict[str, str]:
    """Return a digest for each field of the result of `serialize_case`."""
    fields: dict[str, Any] = dict(serialized_case)
    fields |= json.loads(fields.pop("description").tobytes())
    for name in _NESTED_FIELDS:
        fields |= {f"{name}.{key}": value for key, value in (fields[name] or {}).items()}
        fields[name] = bool(fields[name])
    return {name: _compute_digest(value) for name, value in fields.items() if name not in _IGNORED_FIELDS}


def find_changed_fields(stored: dict[str, str], current: dict[str, str]) -> list[str]:
    """Compare two results of `compute_case_digests`, except in fields that were added after `stored` was written."""
    return [name for name, digest in stored.items() if current.get(name) != digest]


def compute_schedule_digest(scenarios: Sequence[Scenario]) -> str:
    """Hash what `Scenario.digest` omits: the start time, the interval, and planned and random maintenance."""
    return _compute_digest(
        [
            [scenario.start, scenario.interval, scenario.maintenance.tolist(), scenario.maintenance_probabilities]
            for scenario in scenarios
        ]
    )


def _compute_digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(_round_floats(value))).hexdigest()[:16]


def _round_floats(value: Any) -> Any:
    """Round to single precision, because the last digits of a computed value depend on the machine."""
    if isinstance(value, np.ndarray):
        return _round_floats(value.tolist())
    if isinstance(value, list):
        return [_round_floats(item) for item in value]
    if isinstance(value, dict):
        return [[key, _round_floats(item)] for key, item in value.items()]
    if isinstance(value, float | complex):
        return str(np.complex64(np.round(value, 9) + 0))
    return value
