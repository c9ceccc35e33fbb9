"""Finding the tap positions that pandapower's power flow silently ignores."""

import pandapower as pp
import pandas as pd

from tieline_sim.cases.importers.elements import get_element_names
from tieline_sim.common.error_formatting import format_names

_TAP_CHANGERS = (("trafo", "tap"), ("trafo", "tap2"), ("trafo3w", "tap"))
_TAP_SIDES = {"trafo": ("hv", "lv"), "trafo3w": ("hv", "mv", "lv")}
_NUMERIC_COLUMNS = ["pos", "neutral", "step_percent", "step_degree"]
_OTHER_COLUMNS = ["side", "changer_type", "dependency_table", "at_star_point"]


def describe_ignored_taps(net: pp.pandapowerNet) -> tuple[str, ...]:
    """Return one note per cause, naming the transformers in service whose off-neutral tap has no effect."""
    names_by_cause: dict[str, list[str]] = {}
    for table_name, prefix in _TAP_CHANGERS:
        table = net[table_name]
        taps = table.filter(regex=f"^{prefix}_").rename(columns=lambda column: column.partition("_")[2])
        taps = taps.reindex(columns=_NUMERIC_COLUMNS + _OTHER_COLUMNS)
        position, neutral, percent, degree = (pd.to_numeric(taps[name], errors="coerce") for name in _NUMERIC_COLUMNS)
        uses_steps = ~taps.dependency_table.isin([True])
        has_step = (percent.fillna(0) != 0) | (taps.changer_type.isin(["Ideal"]) & (degree.fillna(0) != 0))
        causes = {
            f"{prefix}_changer_type is not Ratio, Symmetrical or Ideal": uses_steps
            & ~taps.changer_type.isin(["Ratio", "Symmetrical", "Ideal"]),
            f"{prefix}_side is not {' or '.join(_TAP_SIDES[table_name])}": ~taps.side.isin(_TAP_SIDES[table_name]),
            f"{prefix}_neutral is empty": uses_steps & neutral.isna(),
            f"{prefix}_step_percent is empty or 0": uses_steps & ~has_step,
            f"{prefix}_step_degree is empty at a star point": uses_steps
            & taps.at_star_point.isin([True])
            & degree.isna(),
        }
        remaining = table.in_service.astype(bool) & position.notna() & (position != neutral.fillna(0))
        for cause, mask in causes.items():
            if names := get_element_names(table[remaining & mask], table_name):
                names_by_cause.setdefault(cause, []).extend(names)
            remaining &= ~mask
    return tuple(
        f"off-neutral taps are ignored, as in pandapower, because {cause}: {format_names(names)}"
        for cause, names in names_by_cause.items()
    )
