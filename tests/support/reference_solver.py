"""The twin's error against pandapower. Shared by the tests and benchmarks/network_agreement.py."""

from dataclasses import replace

import numpy as np

from tieline_sim.analysis.runpp_comparison import compute_runpp_difference
from tieline_sim.model.actions import ActionSpace
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.powerflow.twin import Twin


def get_base_state(case):
    grid = case.grid
    return grid.default_row, np.zeros(len(grid.element_substation), np.uint8), np.ones(grid.lines, bool)


def tighten_limits(case):
    """Limits no higher than ten times the flows, since a placeholder rating would hide any error."""
    grid = replace(case.grid, line_limit=np.ones(case.grid.lines))
    current = Twin(grid).solve(*get_base_state(case)).loading
    limit = np.minimum(case.grid.line_limit, 10 * np.maximum(current, current.mean()))
    return replace(case, grid=replace(grid, line_limit=limit))


def compute_base_case_error(case, net):
    """The largest difference in loading from the result tables of a plain `runpp` on the original network."""
    return compute_runpp_difference(tighten_limits(case).grid, net)


def compute_switched_error(case, topologies):
    """The largest difference in loading between the engines, and how often only one of them finds a blackout."""
    case = tighten_limits(case)
    grid, rng = case.grid, np.random.default_rng(0)
    twin, reference = Twin(grid), PandapowerEngine(case, compiled=False)
    max_error, disagreement_count = 0.0, 0
    for index in range(topologies):
        row, busbar, closed = get_base_state(case)
        if index:
            closed[rng.integers(grid.lines)] = index % 2
            catalogue = ActionSpace.build(grid, rng.permutation(grid.substations)[:20])
            substation, pattern = catalogue.actions[rng.integers(catalogue.size)]
            if substation >= 0:
                elements = grid.substation_elements[substation][:62]
                busbar[elements] = pattern >> np.arange(len(elements)) & 1
        for level in (1.0, 0.999):  # the second flow takes the reference's path for an unchanged topology
            scaled = np.concatenate([level * row[: -grid.gens], row[-grid.gens :]])
            actual, expected = twin.solve(scaled, busbar, closed), reference.solve(scaled, busbar, closed)
            if actual and expected:
                max_error = max(max_error, np.abs(actual.loading - expected.loading).max())
            else:
                disagreement_count += actual is not expected
    return max_error, disagreement_count
