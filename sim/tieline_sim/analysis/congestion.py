"""Congestion in the base topology, and the fraction of it that a single switching action relieves."""

from collections.abc import Sequence

import numpy as np

from tieline_sim.model.actions import NO_OP, ActionSpace
from tieline_sim.model.grid import Grid
from tieline_sim.model.scenario import Scenario
from tieline_sim.powerflow.twin import Twin

_MAX_LINE_FLOWS = 4_000_000  # rows times lines: 1 to 2 s
_MAX_SPLITS_PER_SUBSTATION = 256
_SEARCH_RADIUS_HOPS = 2


class CongestionSummary:
    """Line loadings in an evenly spaced sample of the rows, with every line closed and no substation split."""

    def __init__(self, grid: Grid, scenarios: Sequence[Scenario]):
        self.grid = grid
        self.twin = Twin(grid)
        row_count = sum(len(scenario.rows) for scenario in scenarios)
        stride = row_count * grid.lines // _MAX_LINE_FLOWS + 1
        # The offset differs by scenario, so that every time of day is sampled.
        rows = np.concatenate([scenario.rows[index % stride :: stride] for index, scenario in enumerate(scenarios)])
        loading = self.twin.follow(rows)
        solved = np.isfinite(loading).all(axis=1)
        self.rows = rows[solved]
        self.loading = loading[solved]
        self.unsolved_fraction = 1 - float(solved.mean())

    def compute_switched_loadings(self, row: int, line: int) -> np.ndarray:
        """Return the loadings (switchings, lines) in `row` after the no-op and after each busbar split near `line`."""
        grid = self.grid
        ends = np.column_stack([grid.line_origin, grid.line_extremity])
        nearby_substations = ends[line]
        for _ in range(_SEARCH_RADIUS_HOPS):
            nearby_substations = np.unique(ends[np.isin(ends, nearby_substations).any(axis=1)])
        rng = np.random.default_rng(0)
        splits = [
            rng.permutation(ActionSpace.build(grid, [substation]).actions[1:]) for substation in nearby_substations
        ]
        switchings = np.concatenate([[NO_OP], *(actions[:_MAX_SPLITS_PER_SUBSTATION] for actions in splits)])
        busbars = np.zeros(len(grid.element_substation))
        line_status = np.ones(grid.lines)
        return self.twin.screen(self.rows[row], busbars, line_status, switchings[:, None])

    def compute_relieved_fraction(self, sample_count: int = 24) -> float | None:
        """Return the fraction of sampled overloaded rows that one switching relieves, or None without overloads."""
        overloaded = np.flatnonzero(self.loading.max(axis=1) >= 1)
        rows = overloaded[:: len(overloaded) // sample_count + 1]
        best_loadings = [
            self.compute_switched_loadings(row, self.loading[row].argmax()).max(axis=1).min() for row in rows
        ]
        return float(np.mean(np.array(best_loadings) < 1)) if best_loadings else None
