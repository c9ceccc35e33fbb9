"""Both engines on random topologies. Shared by the tests and benchmarks/engine_agreement.py."""

from typing import NamedTuple

import numpy as np

from tieline_sim.model.action_types.busbar_switching import decode_patterns
from tieline_sim.model.actions import ActionSpace
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios


class Agreement(NamedTuple):
    solved: int  # by both
    blackouts: int  # on both
    disputes: int  # a blackout on only one engine
    loading_error: float
    power_error: float  # MW
    voltage_error: float  # per unit


def sample_states(case, count, seed=0):
    """A row of the case's own scenario, with up to three substations split and up to two lines open."""
    grid, rng = case.grid, np.random.default_rng(seed)
    rows, catalogue = load_scenarios(case, None, 1)[0].rows, ActionSpace.build(grid)
    for _ in range(count):
        busbar, closed = np.zeros(len(grid.element_substation), np.uint8), np.ones(grid.lines, bool)
        for substation in rng.choice(np.unique(catalogue.substation[1:]), rng.integers(4)):
            elements = grid.substation_elements[substation]
            patterns = catalogue.pattern[catalogue.substation == substation]
            busbar[elements] = decode_patterns(rng.choice(patterns, 1), len(elements))[0]
        closed[rng.choice(grid.lines, rng.integers(3))] = False
        yield rng.choice(rows), busbar, closed


def compare_engines(case, count, seed=0):
    twin, reference = Twin(case.grid), PandapowerEngine(case)
    results = [(twin.solve(*state), reference.solve(*state)) for state in sample_states(case, count, seed)]
    errors = [
        [np.abs(first - second).max() for first, second in zip(actual, expected, strict=True)]
        for actual, expected in results
        if actual and expected
    ]
    blackouts = sum(actual is None and expected is None for actual, expected in results)
    return Agreement(len(errors), blackouts, count - len(errors) - blackouts, *np.max(errors, axis=0))
