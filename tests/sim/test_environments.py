from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

from tieline_sim.cases.loading import load_case
from tieline_sim.environments import GridEnv, RegionsEnv
from tieline_sim.scenarios.loading import load_scenarios
from tieline_wire.common.errors import UserError

SETTINGS = [{}, {"gate": None}, {"case": "bus36-icaps", "opponent": True, "review": 6}]


@pytest.mark.filterwarnings("ignore:.*Box observation space m.* value is.*infinity")
@pytest.mark.parametrize("settings", SETTINGS)
def test_gymnasium_env_checker_passes(settings):
    check_env(gymnasium.make("tieline/Grid-v0", **settings).unwrapped)


@pytest.mark.parametrize("settings", SETTINGS)
def test_pettingzoo_api_and_seed_tests_pass(settings):
    parallel_api_test(RegionsEnv(**settings), num_cycles=100)
    parallel_seed_test(lambda: RegionsEnv(**settings))


@pytest.mark.parametrize("gate", [None, 0.95, 100])
def test_return_equals_duration_for_any_gate(gate):
    env, episode_return, terminated = GridEnv(gate=gate), 0, False
    observation, _ = env.reset(options={"scenario": "000"})
    while not terminated:
        assert gate != 0.95 or observation[env.blocks["loading"]].max() >= gate
        observation, reward, terminated, truncated, info = env.step(0)
        episode_return += reward
    assert not truncated
    assert info["metrics"].steps == 799
    assert episode_return == pytest.approx(799 / 8064)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_the_end_of_a_scenario_truncates():
    (scenario,) = load_scenarios(load_case("bus14"), None, 1)
    env = GridEnv("bus14", [replace(scenario, rows=scenario.rows[:50])], gate=100)
    env.reset(seed=0)
    assert env.step(0)[1:4] == (1, False, True)


def test_regions_act_simultaneously_observe_locally_and_are_masked_in_cooldown():
    env = RegionsEnv("bus36", gate=None)
    env.reset(seed=0)
    observations, _, terminations, _, infos = env.step({"r0": 2, "r3": 2})
    assert not any(terminations.values())
    busbar = env.state()[GridEnv("bus36").blocks["busbar"]]
    switched = [env.catalogues[name].substation[2] for name in ("r0", "r3")]
    assert np.unique(env.case.grid.element_substation[busbar == 1]).tolist() == switched
    for name, catalogue in env.catalogues.items():
        assert np.array_equal(infos[name]["action_mask"] == 0, np.isin(catalogue.substation, switched))
        assert len(observations[name]) < len(env.state())
        assert np.array_equal(observations[name], env.state()[env.views[name].index])


@pytest.mark.parametrize("make_env", [partial(gymnasium.make, "tieline/Grid-v0"), RegionsEnv])
def test_render_mode_none_is_accepted_and_unknown_reset_options_are_refused(make_env):
    env = make_env(render_mode=None)
    assert env.render_mode is None
    env.reset(options={"scenario": "000"})
    with pytest.raises(UserError, match="no option 'time serie id'"):
        env.reset(options={"time serie id": 1})


def test_errors_name_the_invalid_input():
    with pytest.raises(UserError, match="render_mode is 'human'"):
        GridEnv(render_mode="human")
    with pytest.raises(UserError, match="bus14 has no opponent"):
        GridEnv(opponent=True)
    env = GridEnv()
    with pytest.raises(UserError, match="no scenario called 'june'"):
        env.reset(options={"scenario": "june"})
    env.reset()
    with pytest.raises(ValueError, match="action -1 is not one of"):
        env.step(-1)
    with pytest.raises(UserError, match="at least one scenario"):
        GridEnv(scenarios=[])
