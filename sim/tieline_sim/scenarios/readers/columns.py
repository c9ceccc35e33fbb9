"""Resolving a column name to elements, a quantity and a unit."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from typing import NamedTuple

from tieline_sim.common.error_formatting import format_names, format_suggestion
from tieline_sim.model.case import Case, format_index_alias
from tieline_sim.model.table_options import TableOptions, format_option_hint
from tieline_sim.scenarios.readers.content import BARE_UNIT_PATTERN, UNIT_PATTERN, UNITS, TableContent, normalize_unit
from tieline_wire.common.errors import UserError

# "Mill [MW]", SMARD's "Mill [MWh] Original resolutions", and ENTSO-E's "Mill - Actual Aggregated [MW]" and
# "Actual Total Load [MW] - Mill".
_BRACKETED_UNIT = re.compile(
    rf"(?P<name>.+?)(?: - Actual Aggregated)? ?[(\[](?P<unit>{UNIT_PATTERN})[)\]]"
    r"(?: (?:Original|Calculated|Berechnete) ?(?:resolutions|Auflösungen)| - (?P<area>.+))?",
    re.IGNORECASE,
)
_BARE_UNIT = re.compile(rf"(?P<name>.+?)(?: in | ?/ ?|[ _.:])(?P<unit>{BARE_UNIT_PATTERN})", re.IGNORECASE)
_LETTER_LAST = re.compile(r"(?P<name>.+?)[ _.:/]+(?P<letter>p|q|vm?)", re.IGNORECASE)
_QUANTITY_FIRST = re.compile(
    r"(?:(?P<table>load|gen|prod|sgen|storage)_(?P<letter>[pqv])|maintenance)[ _.:/](?P<name>.+)", re.IGNORECASE
)
_KIND_OF_TABLE = {"load": "load", "storage": "load", "gen": "gen", "prod": "gen", "sgen": "gen", "line": "line"}
_NOUNS = {"load": "load", "gen": "generator", "line": "line"}
_REGION_PREFIX = "region:"


class Column(NamedTuple):
    quantity: str  # a key of `Grid.row_slices`, "gen_q", "load_v" or "outage"
    elements: tuple[int, ...]  # several if the column holds their total
    unit: str  # a key of UNITS, or empty
    is_quantity_assumed: bool = False  # a generator's column in per unit, taken as its voltage


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.casefold())


def _parse_column_name(column_name: str, content: TableContent) -> list[tuple[str, TableContent]]:
    """Return each possible (element name, content), the most literal first."""
    name = " ".join(column_name.split())
    if match := _BRACKETED_UNIT.fullmatch(name):
        # The unit applies even if it is part of the element's name.
        content = content._replace(unit=normalize_unit(match["unit"]))
    candidates = [(column_name, content)]
    if match := match or _BARE_UNIT.fullmatch(name):
        name, content = match["name"], content._replace(unit=normalize_unit(match["unit"]))
        candidates.append((name, content))
        if (area := match.groupdict().get("area")) and name == "Actual Total Load":
            candidates.append((area, content))
    for pattern in (_LETTER_LAST, _QUANTITY_FIRST):
        if match := pattern.fullmatch(name):
            table = match.groupdict("line").get("table", content.table).lower()
            letter = (match["letter"] or "")[:1].lower()
            candidates.append((match["name"].strip(), content._replace(table=table, letter=letter)))
    return candidates


class ColumnResolver:
    """Matches column names to a case's elements: exactly, or else regardless of letter case and spacing."""

    def __init__(self, case: Case, options: TableOptions):
        grid = case.grid
        self._case = case
        self._mapping = {_normalize_name(name): targets for name, targets in options.columns.items()}
        self._unused_names = {_normalize_name(name) for name in case.unused_names}
        self._names = {"load": grid.load_names, "gen": grid.gen_names, "line": grid.line_names}
        self._elements: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for kind, names in self._names.items():
            for index, name in enumerate(names):
                self._elements[_normalize_name(name)].append((kind, index))
        self._aliases = {_normalize_name(alias): name for alias, name in case.aliases.items()}
        self._known_names = {*self._elements, *self._aliases, *self._mapping}

    def is_known(self, column_name: str) -> bool:
        if column_name[:1].isdigit() and column_name[-1].isdigit():  # fast path: most cells tested are numbers
            return _normalize_name(column_name) in self._known_names
        candidates = _parse_column_name(column_name, TableContent())
        return any(_normalize_name(name) in self._known_names for name, _ in candidates)

    def is_ignored(self, column_name: str) -> bool:
        return self._mapping.get(_normalize_name(column_name)) in ("", ())

    def resolve(self, column_name: str, content: TableContent) -> Column | None:
        """Return None for a column that is ignored: an element out of service, a forecast, or one mapped to ""."""
        # A unit or quantity in the column name overrides a hint in the file name.
        candidates = _parse_column_name(column_name, content)
        if content.is_hint and any(candidate.unit != content.unit for _, candidate in candidates):
            candidates = _parse_column_name(column_name, content._replace(letter=""))
        for name, candidate in candidates:
            if (targets := self._mapping.get(_normalize_name(name))) is not None:
                return self._resolve_targets(column_name, targets, candidate)
        if column_name.isdecimal() and content.table:  # pandapower's time series use the element table's index
            alias = self._case.aliases.get(format_index_alias(f"{content.table}_{column_name}"))
            candidates.append((alias or f"{content.table}_{column_name}", content))
        for name, candidate in candidates:
            if elements := self._find_elements(name, candidate):
                if len(elements) > 1:
                    raise UserError(
                        f"column {column_name!r} fits several elements: spell it exactly, after 'load_p:' or 'gen_p:'"
                    )
                if not content.is_hint and content.letter not in ("", candidate.letter):
                    raise UserError(f"column {column_name!r} names another quantity than its table does")
                return self._build_column(column_name, elements, candidate)
        if any(_normalize_name(name) in self._unused_names for name, _ in candidates):
            return None
        if self._mapping.get("*") in ("", ()) or "Total Load Forecast" in column_name:  # ENTSO-E's second column
            return None
        kinds = self._get_kinds(content)
        known_names = [name for kind in kinds for name in self._names[kind]]
        hint = format_suggestion(column_name, known_names) or f", whose names are {format_names(known_names, 3)}"
        option_hint = format_option_hint(f'columns = {{"{column_name[:80]}" = "NAME"}}')
        raise UserError(
            f"column {column_name[:80]!r} is not a {' or '.join(_NOUNS[kind] for kind in kinds)} of this case{hint}. "
            f'Rename it, or {option_hint}, with "load_p:*" for the total of all loads or "" to ignore it'
        )

    @staticmethod
    def _get_kinds(content: TableContent) -> list[str]:
        if content.table:
            return [_KIND_OF_TABLE[content.table]]
        return ["gen"] if content.letter == "v" or content.unit == "kv" else ["load", "gen"]

    def _find_elements(self, name: str, content: TableContent) -> list[tuple[str, int]]:
        """Return the (kind, index) of each element that `name` may refer to."""
        kinds = self._get_kinds(content)
        for spelling in (self._case.aliases.get(name), name, self._aliases.get(_normalize_name(name))):
            candidates = self._elements.get(_normalize_name(spelling), []) if spelling else []
            if matches := [(kind, index) for kind, index in candidates if kind in kinds]:
                return [(kind, index) for kind, index in matches if self._names[kind][index] == spelling] or matches
        return []

    def _find_group(self, pattern: str, content: TableContent) -> list[tuple[str, int]]:
        """Return the loads or generators in a region, or whose names match a glob pattern. Slacks are excluded."""
        case, grid = self._case, self._case.grid
        element_tables = {"load": case.load_tables, "gen": case.gen_tables}
        substations = {"load": grid.load_substation, "gen": grid.gen_substation}
        region = (
            case.regions.get(pattern.removeprefix(_REGION_PREFIX), ()) if pattern.startswith(_REGION_PREFIX) else ()
        )
        tables = {"": ("load", "gen", "sgen"), "gen": ("gen", "sgen"), "prod": ("gen", "sgen")}
        return [
            (kind, index)
            for kind in element_tables
            for index, name in enumerate(self._names[kind])
            if element_tables[kind][index] in tables.get(content.table, (content.table,))
            and not (kind == "gen" and grid.gen_is_slack[index])
            and (fnmatchcase(name, pattern) or substations[kind][index] in region)
        ]

    def _resolve_targets(
        self, column_name: str, targets: str | tuple[str, ...], content: TableContent
    ) -> Column | None:
        """Resolve a column that the `columns` option maps to `targets`."""
        if not targets:
            return None
        elements, contents = [], set()
        for target in [targets] if isinstance(targets, str) else targets:
            for name, candidate in _parse_column_name(target, content):
                if matches := self._find_elements(name, candidate) or self._find_group(name, candidate):
                    elements += matches
                    contents.add(candidate._replace(table=""))
                    break
            else:
                raise UserError(f"[tables] columns maps {column_name!r} to {target!r}, which matches no element")
        if len(contents) > 1 or len({kind for kind, _ in elements}) > 1:
            raise UserError(
                f"[tables] columns maps {column_name!r} to several quantities: start each name with the same one, "
                "such as 'load_p:'"
            )
        return self._build_column(column_name, sorted(set(elements)), contents.pop())

    def _build_column(self, column_name: str, elements: list[tuple[str, int]], content: TableContent) -> Column:
        kind, indices = elements[0][0], tuple(index for _, index in elements)
        if kind == "line":
            return Column("outage", indices, "")
        unit = content.unit
        letter = content.letter or (UNITS[unit].letter if unit else "")
        if unit and UNITS[unit].letter not in ("", letter):
            if not content.is_hint:
                raise UserError(f"column {column_name!r} has the unit of another quantity than {kind}_{letter}")
            # In a file named for kW, a column of reactive power is in kvar.
            unit = "" if letter == "v" or unit == "kv" else unit
        if not letter and unit == "pu" and kind == "gen" and self._case.grid.gen_regulates[indices[0]]:
            return Column("gen_v", indices, unit, is_quantity_assumed=True)
        return Column(f"{kind}_{letter or 'p'}", indices, unit)
