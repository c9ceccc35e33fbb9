"""The `[opponent]` section of a case file."""

from collections.abc import Callable
from dataclasses import fields
from itertools import accumulate
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from tieline_sim.model.opponent import OPPONENT_TYPES, Opponent
from tieline_wire.common.errors import UserError

_Steps = Annotated[int, Meta(ge=0, le=2**30)]
_MeanSteps = Annotated[float, Meta(ge=1, le=2**30)]
_Budget = Annotated[float, Meta(ge=0)]
_NOT_EMPTY = Meta(min_length=1)

# The values of the L2RPN competitions: WCCI 2022 for the geometric opponent, and NeurIPS 2020 for the others.
_BUDGET_DEFAULTS: dict[str, Any] = {"initial_budget": 144.0, "budget_per_step": 0.17}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "geometric": {
        "mean_wait": 240.0,
        "min_duration": 12,
        "mean_extra_duration": 36.0,
        "max_duration": 96,
        "cooldown": 12,
        "preference": 4.0,
    },
    "random-line": {"max_duration": 48, "cooldown": 288},
    "weighted-random": {"max_duration": 48, "cooldown": 288, "period": 288},
}


class OpponentSection(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The fields of every kind of opponent. None selects the default of the section's `kind`."""

    lines: Annotated[list[str | Annotated[list[str], _NOT_EMPTY]], _NOT_EMPTY]  # names, or a list of names per area
    kind: Literal["geometric", "random-line", "weighted-random"] = "geometric"
    max_duration: _Steps | None = None
    cooldown: _Steps | None = None
    initial_budget: _Budget | None = None
    budget_per_step: _Budget | None = None
    mean_wait: _MeanSteps | None = None
    min_duration: _Steps | None = None
    mean_extra_duration: _MeanSteps | None = None
    preference: Annotated[float, Meta(ge=1, le=1e6)] | None = None
    period: Annotated[int, Meta(ge=1, le=2**30)] | None = None
    loading_scales: tuple[Annotated[float, Meta(gt=0, le=1e6)], ...] | None = None


def build_opponent(section: OpponentSection, get_line_index: Callable[[str], int]) -> Opponent:
    opponent_type = OPPONENT_TYPES[section.kind]
    values = {name: value for name, value in msgspec.structs.asdict(section).items() if value is not None}
    if unused := set(values) - {"kind", *(field.name for field in fields(opponent_type))}:
        raise UserError(f"opponent: {min(unused)} does not apply to kind = {section.kind!r}")
    del values["kind"]

    names = [entry for entry in section.lines if isinstance(entry, str)]
    if areas := [entry for entry in section.lines if isinstance(entry, list)]:
        if names:
            raise UserError("opponent: lines must hold either names, or one list of names for each area")
        if section.kind != "geometric":
            raise UserError(f"opponent: lines lists areas, which do not apply to kind = {section.kind!r}")
        names = [name for area in areas for name in area]
        values["area_starts"] = tuple(accumulate(map(len, areas[:-1]), initial=0))
    values["lines"] = tuple(map(get_line_index, names))
    if section.kind == "weighted-random":
        scales = values.setdefault("loading_scales", (1.0,) * len(names))
        if len(scales) != len(names):
            raise UserError(f"opponent: loading_scales has {len(scales)} values for {len(names)} lines")
    values = _BUDGET_DEFAULTS | _DEFAULTS[section.kind] | values
    if section.kind == "geometric" and section.cooldown is None:  # a cooldown of at most min_duration delays no attack
        values["cooldown"] = min(values["cooldown"], values["min_duration"])
    return opponent_type(**values)
