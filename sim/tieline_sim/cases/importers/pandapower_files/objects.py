"""Reducing the serialised objects in pandapower's JSON to plain data, so that a file cannot import or call anything."""

import json
from typing import Any

_TABLE_OPTIONS = ("orient", "dtype", "is_multiindex", "is_multicolumn", "index_name", "index_names")
_CHARACTERISTIC_CLASSES = ("Characteristic", "SplineCharacteristic")
_CHARACTERISTIC_FIELDS = ("x_vals", "y_vals", "interpolator_kind", "kwargs")


def parse_plain_json(text: str | bytes) -> Any:
    """Keep networks, tables, numbers, sequences and the points of characteristics. Other objects become None."""
    return json.loads(text, object_hook=_sanitise_object)


def _sanitise_object(item: dict[str, Any]) -> Any:
    if "_module" not in item:
        return item
    class_name, content = item.get("_class"), item.get("_object")
    if class_name in ("pandapowerNet", "DataFrame", *_CHARACTERISTIC_CLASSES) and isinstance(content, str):
        content = parse_plain_json(content)  # nested JSON, in which cells can be objects too
    if class_name == "pandapowerNet":
        # Coordinates saved as a GeoDataFrame have become None.
        fields = {key: value for key, value in dict(content or {}).items() if value or not key.endswith("_geodata")}
        return {"_module": "pandapower.auxiliary", "_class": class_name, "_object": fields}
    if class_name == "DataFrame":
        options = {name: item[name] for name in _TABLE_OPTIONS if name in item}
        return {"_module": "pandas.core.frame", "_class": class_name, "_object": json.dumps(content), **options}
    if class_name in _CHARACTERISTIC_CLASSES and isinstance(content, dict):
        fields = {name: content[name] for name in _CHARACTERISTIC_FIELDS if name in content}
        return {"is_spline": class_name == "SplineCharacteristic", **fields}
    if item["_module"] == "numpy" and content in ("true", "false"):
        return content == "true"
    if item["_module"] in ("numpy", "builtins") and isinstance(content, int | float | list):
        return content
    return None
