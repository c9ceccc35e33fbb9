from dataclasses import replace

import numpy as np
import pytest

from tests.support.reference_solver import get_base_state
from tieline_sim.cases.loading import load_case
from tieline_sim.powerflow.pandapower_engine import PandapowerEngine


@pytest.fixture(scope="module")
def case():
    return load_case("bus14")


def test_the_engine_does_not_use_the_twins_admittances(case):
    nan_grid = replace(case.grid, line_admittance=case.grid.line_admittance * np.nan, shunt=case.grid.shunt * np.nan)
    expected, actual = (
        PandapowerEngine(variant, False).solve(*get_base_state(case))
        for variant in (case, replace(case, grid=nan_grid))
    )
    assert expected.loading.tolist() == actual.loading.tolist()


def test_the_path_for_an_unchanged_topology_equals_runpp(case):
    row, busbar, closed = get_base_state(case)
    closed[3] = False
    engine = PandapowerEngine(case, compiled=False)
    engine.solve(row, busbar, closed)
    other_row = row * np.random.default_rng(0).uniform(0.97, 1.03, len(row))
    actual, expected = (
        variant.solve(other_row, busbar, closed) for variant in (engine, PandapowerEngine(case, compiled=False))
    )
    assert np.concatenate(actual) == pytest.approx(np.concatenate(expected), abs=1e-5)


def test_blackouts_leave_the_engine_usable(case):
    row, busbar, closed = get_base_state(case)
    engine = PandapowerEngine(case, compiled=False)
    before = engine.solve(row, busbar, closed)
    unsolvable_row, isolating_busbar = row.copy(), busbar.copy()
    unsolvable_row[0], isolating_busbar[-1] = 1e5, 1
    assert engine.solve(unsolvable_row, busbar, closed) is None
    assert engine.solve(row, isolating_busbar, closed) is None  # runpp alone would call this converged
    assert engine.solve(row, busbar, closed).loading == pytest.approx(before.loading)
