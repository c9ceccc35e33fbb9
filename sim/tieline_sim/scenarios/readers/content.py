"""What the name of a file, a sheet or a column specifies about its values: element type, quantity and unit."""

import re
from typing import NamedTuple


class Unit(NamedTuple):
    letter: str  # "p", "q" or "v"; empty for a relative unit
    factor: float  # to MW, Mvar, kV or per unit
    is_energy: bool = False


UNITS = {
    f"{prefix}{symbol}{'h' * is_energy}": Unit(letter, factor, is_energy)
    for prefix, factor in (("", 1e-6), ("k", 1e-3), ("m", 1.0), ("g", 1e3))
    for symbol, letter in (("w", "p"), ("var", "q"))
    for is_energy in (False, True)
} | {"kv": Unit("v", 1.0), "pu": Unit("", 1.0), "%": Unit("", 0.01)}
UNIT_PATTERN = r"[kmg]?(?:w|var)h?|kv|p\.?u\.?|%"
# Without brackets, "W" and "var" are more likely to be part of a name.
BARE_UNIT_PATTERN = r"[kmg](?:w|var)h?|kv|p\.?u\.?"

_ELEMENT_TABLES = {"load": "load", "demand": "load", "storage": "storage", "storage_unit": "storage", "sgen": "sgen"}
_ELEMENT_TABLES |= dict.fromkeys(("gen", "prod", "generator", "generation", "production"), "gen")
_LETTERS = {"p": "p", "active": "p", "q": "q", "reactive": "q", "v": "v", "vm": "v", "voltage": "v"}
_TABLE = rf"(?P<table>{'|'.join(_ELEMENT_TABLES)})s?"
_LETTER = rf"(?P<letter>{'|'.join(_LETTERS)})"
# Such as load_p, pandapower's res_load_p_mw, and PyPSA's loads_q_set and generators_p_max_pu.
_TABLE_NAME = re.compile(
    rf"(_res)?(_{_TABLE})?(_{_LETTER}(_power|_set|_max(?=_pu))?)?(_(?P<unit>{BARE_UNIT_PATTERN}))?"
)
_RTS_GMLC_NAME = re.compile(r"_(day_ahead|real_time)_(?P<name>regional_load|wind|pv|rtpv|hydro)")


class TableContent(NamedTuple):
    """Fields that the name does not specify are empty."""

    table: str = ""  # "load", "storage", "gen" (any generator), "sgen" or "line"
    letter: str = ""  # "p", "q" or "v"
    unit: str = ""  # a key of UNITS
    is_hint: bool = False  # taken from a free-form name, so a column name may override it
    is_partial: bool = False  # covers only the generators of one technology


def normalize_unit(text: str) -> str:
    return text.lower().replace(".", "")


def _normalize_words(name: str) -> str:
    """Return the words of `name` in lower case, each preceded by an underscore."""
    return "".join(f"_{word}" for word in re.findall(r"[^\W_]+", name.lower()))


def parse_table_name(name: str) -> TableContent | None:
    """Return the content of a table with a standard name such as load_p, or None for any other name."""
    words = _normalize_words(name)
    if words in ("_maintenance", "_hazards", "_outages"):
        return TableContent("line")
    if match := _RTS_GMLC_NAME.fullmatch(words):
        is_load = match["name"] == "regional_load"
        return TableContent("load" if is_load else "gen", "p", "mw", is_partial=not is_load)
    match = _TABLE_NAME.fullmatch(words)
    if not match or not (match["table"] or match["letter"]):
        return None
    return TableContent(_ELEMENT_TABLES.get(match["table"], ""), _LETTERS.get(match["letter"], ""), match["unit"] or "")


def parse_content_hints(name: str) -> TableContent:
    """Return what a free-form name such as "March reactive power" or "load_q_2024" specifies."""
    words = _normalize_words(name) + "_"
    # In "wind_500_kw" the unit belongs to the rating, and not to the values.
    units = set(re.findall(r"(?<=_)(?:[kmg](?:wh|varh?)|pu|(?<!\d_)[kmg]w)(?=_)", words))
    unit = units.pop() if len(units) == 1 else ""
    if match := re.search(rf"_{_TABLE}_{_LETTER}_(?!(and_)?q_)", words):
        return TableContent(_ELEMENT_TABLES[match["table"]], _LETTERS[match["letter"]], unit, is_hint=True)
    is_reactive = re.search(r"_(q|reactive|r[eé]active?|blind(leistung)?)_", words)
    letter = "q" if is_reactive and not re.search(r"_(p|active)_", words) else ""
    return TableContent("", letter, unit, is_hint=True)
