"""Attacks and random maintenance have Grid2Op's distributions. Seeded, with bounds of about four standard errors."""

import warnings
from dataclasses import replace

import grid2op
import numpy as np
import pytest
from lightsim2grid import LightSimBackend
from scipy import stats

from tieline_sim.cases.loading import load_case
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.outages import create_opponent_rng, draw_attacks, draw_maintenance, plan_outages


@pytest.fixture(scope="module")
def case():
    return load_case("bus118")


@pytest.fixture(scope="module")
def env(case):
    with warnings.catch_warnings(action="ignore"):
        env = grid2op.make(case.grid2op_name, test=True, backend=LightSimBackend())
    env.reset(seed=0)
    return env


def sample_grid2op_attacks(env, steps):
    """(first step, first step free, rank by loading) of each attack of Grid2Op's opponent on a constant observation."""
    space, obs = env._oppSpace, env.get_obs()
    opponent, attacks = space.opponent, []
    opponent._episode_max_time = steps
    space.reset()
    space.budget = np.inf
    ranked = sorted(opponent._lines_ids, key=obs.rho.__getitem__)
    for step in range(1, steps + 1):
        attack, remaining_steps = space.attack(obs, None, None)
        if attack is not None and (not attacks or step >= attacks[-1][1]):
            attacks.append((step, step + remaining_steps, ranked.index(attack.line_set_status.argmin())))
    return np.array(attacks)


def test_attack_waits_durations_and_targets_match_grid2op(case, env):
    steps = 300_000
    expected, actual = (
        sample_grid2op_attacks(env, steps),
        draw_attacks(case.opponent, 10 * steps, np.random.default_rng(0)),
    )
    actual[:, 2] = -1 - actual[:, 2]
    assert len(expected) == pytest.approx(len(actual) / 10, rel=0.12)
    for measure in (lambda a: a[1:, 0] - a[:-1, 1], lambda a: a[:, 1] - a[:, 0], lambda a: a[:, 2]):
        assert stats.ks_2samp(measure(actual), measure(expected)).pvalue > 1e-3
    durations = [attacks[:, 1] - attacks[:, 0] for attacks in (actual, expected)]
    assert durations[0].min() == durations[1].min()
    assert durations[0].max() == case.opponent.max_duration >= durations[1].max()


def test_maintenance_days_hours_lines_and_frequency_match_grid2op(case, env):
    scenario, chronics = load_scenarios(case, None, 1)[0], env.chronics_handler.real_data.data
    rows, years = 365 * 288 + 1, 10
    chronics.n_ = rows
    scenario = replace(scenario, rows=np.zeros((rows, 0)))
    counts = np.zeros((2, 288 * 7)), np.zeros((2, case.grid.lines)), np.zeros((2, 12))  # by time of week, line, month
    max_concurrent, rng = [0, 0], np.random.default_rng(0)
    for _ in range(years):
        actual = np.zeros((rows, case.grid.lines), bool)
        for line, first_row, end_row in draw_maintenance(scenario, rng):
            actual[first_row:end_row, line] = True
        for side, is_out in enumerate((actual, chronics._generate_maintenance() > 0)):
            row, line = np.divmod(np.flatnonzero(is_out[:-1]), case.grid.lines)
            for count, bins in zip(counts, (row % (288 * 7), line, 12 * row // rows), strict=True):
                count[side] += np.bincount(bins, minlength=count.shape[1])
            max_concurrent[side] = max(max_concurrent[side], np.bincount(row).max())
    by_time, by_line, by_month = counts
    assert np.array_equal(*by_time > 0) and np.array_equal(*by_line > 0)
    assert max_concurrent[0] == max_concurrent[1]
    probabilities = scenario.maintenance_probabilities
    actual, expected = by_month / (12 * (probabilities.end_hour - probabilities.start_hour))
    assert actual.sum() > 300 and (np.abs(actual - expected) <= 4 * np.sqrt(actual + expected)).all()
    assert abs(actual.sum() - expected.sum()) <= 4 * np.sqrt(actual.sum() + expected.sum())


def test_outages_depend_on_seed_and_scenario_name(case):
    scenario = replace(load_scenarios(case, None, 1)[0], rows=np.zeros((5000, 0)))

    def sample_outages(seed, name):
        return plan_outages(case, scenario, 0, create_opponent_rng(seed, replace(scenario, name=name))).tolist()

    assert sample_outages(1, "a") == sample_outages(1, "a") != sample_outages(2, "a")
    assert sample_outages(1, "a") != sample_outages(1, "b")
    assert sample_outages(None, "a") == []
