"""Deriving thermal limits from scenarios, for a network whose ratings give no learning signal.

Limits proportional to each line's flow would overload all lines at once, and leave no capacity for rerouting. So most
lines get a margin over their peak, and a few become bottlenecks: lines that a simulated switching action relieves.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tieline_sim.analysis.congestion import CongestionSummary
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_wire.common.errors import UserError

_PEAK_MARGIN = 1.4  # factor on a line's peak current
_CANDIDATE_COUNT = 60  # the lines with the largest peaks
_MAX_RELIEVED_LOADING = 0.93  # a switching counts as relief if every loading ends below this


class DerivedLimits(NamedTuple):
    amperes: dict[str, float]
    bottlenecks: list[str]


def derive_limits(case: Case, scenarios: Sequence[Scenario], overloaded_fraction: float) -> DerivedLimits:
    """Derive limits with up to one bottleneck per region, overloaded in at most `overloaded_fraction` of the rows."""
    grid = case.grid
    congestion = CongestionSummary(replace(grid, line_limit=np.ones(grid.lines)), scenarios)
    current = congestion.loading
    if not current.any():
        raise UserError("no row of the scenarios has a power flow: run `sim check` for details")
    peak = current.max(axis=0)
    # The median is a floor, so that lightly loaded lines can take rerouted power.
    limit = _PEAK_MARGIN * np.maximum(peak, np.median(peak[peak > 0]))
    bottleneck_limit = np.quantile(current, 1 - overloaded_fraction / len(case.regions), axis=0)
    region_by_substation = {substation: name for name, members in case.regions.items() for substation in members}

    switched_currents: dict[int, np.ndarray] = {}  # by bottleneck: the currents after each switching, in its worst row
    candidates = np.argsort(-peak, kind="stable")[:_CANDIDATE_COUNT].tolist()
    for one_per_region in (True, False):
        for line in candidates:
            used_regions = {region_by_substation[grid.line_origin[other]] for other in switched_currents}
            region_is_used = one_per_region and region_by_substation[grid.line_origin[line]] in used_regions
            if (
                len(switched_currents) == len(case.regions)
                or line in switched_currents
                or region_is_used
                or not 0 < bottleneck_limit[line] < peak[line]
            ):
                continue
            trial_currents = switched_currents | {
                line: congestion.compute_switched_loadings(current[:, line].argmax(), line)
            }
            trial_limit = np.where(np.arange(grid.lines) == line, bottleneck_limit, limit)
            if all(
                (currents / trial_limit).max(axis=1).min() < _MAX_RELIEVED_LOADING
                for currents in trial_currents.values()
            ):
                switched_currents, limit = trial_currents, trial_limit
    if not switched_currents:
        raise UserError(
            f"no switching relieves any of the busiest lines of {case.name} at its peak, so no limits make it worth "
            "training on. It needs meshes, substations of four elements or more, and flows that vary"
        )
    amperes = {
        name: float(f"{value:.4g}") for name, value in zip(grid.line_names, limit * case.base_amperes, strict=True)
    }
    return DerivedLimits(amperes, [grid.line_names[line] for line in switched_currents])
