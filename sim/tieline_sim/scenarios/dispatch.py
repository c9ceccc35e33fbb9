"""Generation for the generators that a scenario has no time series for."""

import numpy as np

from tieline_sim.model.case import Case

_MAX_OUTPUT_RATIO = 1.5  # to the set point, times the load's own ratio where that exceeds 1


def dispatch_generators(case: Case, rows: np.ndarray, has_series: np.ndarray) -> np.ndarray:
    """Make the generators without `has_series` follow the load, in place, and return a mask of those that do.

    Each keeps its share of the total load. They also cover, in proportion to their set points, whatever the
    other generators deliver more or less than their share. Static generators take part only if no generator has
    a series, as they are not dispatched around other units.
    """
    grid = case.grid
    load_p, gen_p = grid.row_slices["load_p"], grid.row_slices["gen_p"]
    set_points = grid.default_row[gen_p].astype(float)
    base_load = grid.default_row[load_p].sum(dtype=float)
    tables = ["gen"] if has_series.any() else ["gen", "sgen"]
    follows = (np.isin(case.gen_tables, tables) | grid.gen_is_slack) & ~has_series & (set_points != 0)
    if base_load <= 0 or not (follows & ~grid.gen_is_slack).any():
        return np.zeros(grid.gens, bool)
    load_ratio = rows[:, load_p].sum(axis=1, dtype=float) / base_load
    other_output = rows[:, gen_p].sum(axis=1, dtype=float, where=~follows)
    shortfall = load_ratio * set_points[~follows].sum() - other_output
    ratio = load_ratio + shortfall / np.abs(set_points[follows]).sum()
    ratio = np.clip(ratio, 0, _MAX_OUTPUT_RATIO * np.maximum(load_ratio, 1))
    for generator in np.flatnonzero(follows):
        set_point = set_points[generator]
        rows[:, gen_p.start + generator] = set_point * load_ratio + abs(set_point) * (ratio - load_ratio)
    return follows
