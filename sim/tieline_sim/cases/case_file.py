"""The TOML case file: a network, with overrides for its regions, rules, opponent and limits."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli_w
from msgspec import Meta, Struct

from tieline_sim.cases.opponent_section import OpponentSection, build_opponent
from tieline_sim.cases.voltage_section import VoltageSection, apply_voltage_section
from tieline_sim.common.error_formatting import format_suggestion
from tieline_sim.common.inputs import MAX_CASE_FILE_BYTES, check_file_size, wrap_read_errors
from tieline_sim.model.case import Case
from tieline_sim.model.table_options import TableOptions
from tieline_wire.common.errors import UserError
from tieline_wire.common.files import require_unused, write_atomically

_Steps = Annotated[int, Meta(ge=0, le=2**30)]
_PositiveFloat = Annotated[float, Meta(gt=0)]


class _RulesSection(Struct, forbid_unknown_fields=True, omit_defaults=True):
    overload_steps: _Steps | None = None
    trip_wait: _Steps | None = None
    substation_cooldown: _Steps | None = None
    line_cooldown: _Steps | None = None
    hard_limit: Annotated[float, Meta(gt=1)] | None = None
    reclose: bool | None = None


class CaseFile(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """The schema of a case file. Paths are relative to its directory."""

    format: Literal[1] | None = None
    name: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    network: str
    scenarios: str | None = None
    regions: int | str | dict[str, list[str | int]] | None = None
    rules: _RulesSection | None = None
    opponent: OpponentSection | None = None
    voltage: VoltageSection | None = None
    tables: TableOptions | None = None
    limits: dict[str, _PositiveFloat] = {}  # amperes at the origin, by line name


def read_case_file(path: Path) -> CaseFile:
    with wrap_read_errors(path, "case file"):
        check_file_size(path, MAX_CASE_FILE_BYTES)
        content = tomllib.loads(path.read_text("utf-8-sig"))
        try:
            return msgspec.convert(content, CaseFile, strict=False)
        except msgspec.ValidationError as error:
            raise UserError(
                str(error).replace("Object missing", "it lacks the").replace("Object ", "it ").replace("$.", "")
            ) from error


def write_case_file(case_file: CaseFile, path: Path, comment: str) -> None:
    require_unused(path)
    write_atomically(
        path, f"# {comment}\n" + tomli_w.dumps(msgspec.to_builtins(msgspec.structs.replace(case_file, format=1)))
    )


def _get_line_index(case: Case, name: str, section: str) -> int:
    if name not in case.grid.line_names:
        raise UserError(
            f"{section}: there is no line {name!r} in service{format_suggestion(name, case.grid.line_names)}"
        )
    return case.grid.line_names.index(name)


def apply_case_file(case: Case, case_file: CaseFile) -> Case:
    """Return `case` with the rules, opponent, limits, voltage band and table options of `case_file`."""
    if case_file.voltage:
        case = apply_voltage_section(case, case_file.voltage)
    if case_file.tables:
        case = replace(case, table_options=case_file.tables)
    overrides: dict[str, Any] = {}
    if case_file.rules:
        overrides["rules"] = case.rules._replace(**msgspec.to_builtins(case_file.rules))
    if case_file.opponent:
        overrides["opponent"] = build_opponent(case_file.opponent, lambda name: _get_line_index(case, name, "opponent"))
    if case_file.limits:
        line_indices = [_get_line_index(case, name, "limits") for name in case_file.limits]
        limit = case.grid.line_limit.copy()
        limit[line_indices] = list(case_file.limits.values()) / case.base_amperes[line_indices]
        overrides["grid"] = replace(case.grid, line_limit=limit)
    return replace(case, **overrides)
