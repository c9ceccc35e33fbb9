"""The `[voltage]` section of a case file."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from tieline_sim.common.error_formatting import format_suggestion
from tieline_sim.model.case import Case
from tieline_sim.model.voltage import VoltageBands
from tieline_wire.common.errors import UserError

_PerUnit = Annotated[float, Meta(ge=0, le=2)]


class _Bounds(Struct, forbid_unknown_fields=True, omit_defaults=True):
    min: _PerUnit | None = None
    max: _PerUnit | None = None


class VoltageSection(_Bounds, forbid_unknown_fields=True, omit_defaults=True):
    enforce: bool = True
    substations: dict[str, _Bounds] = {}


def apply_voltage_section(case: Case, section: VoltageSection) -> Case:
    """Return `case` with the bounds of `section`. A substation's own bound overrides the general one."""
    grid, names = case.grid, case.grid.substation_names
    for name in sorted(section.substations.keys() - set(names)):
        raise UserError(f"voltage: there is no substation {name!r}{format_suggestion(name, names)}")

    def list_bounds(side: str) -> tuple[float | None, ...]:
        bounds = [getattr(section.substations.get(name), side, None) for name in names]
        general = [getattr(section, side) if is_bus else None for is_bus in grid.switchable]
        return tuple(default if bound is None else bound for bound, default in zip(bounds, general, strict=True))

    limits = replace(
        case.voltage_limits, enforce=section.enforce, fixed_min=list_bounds("min"), fixed_max=list_bounds("max")
    )
    lower, upper = VoltageBands(limits, grid.substations).compute_band(np.abs(grid.start_voltage))
    for index in np.flatnonzero(lower > upper):
        raise UserError(f"voltage: substation {names[index]!r} has min {lower[index]:g} above max {upper[index]:g}")
    return replace(case, voltage_limits=limits)
