"""Search, the shield and the reward avoid voltage violations, unless the case turns that off."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.observations import locate_region_observation
from tieline_sim.planning.shield import Shield
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_sim.simulation.single_episode import Simulation
from tieline_sim.simulation.vector_simulator import build_vector_simulator
from tieline_trainer.config.settings import resolve_settings
from tieline_trainer.controllers.episode_runner import run_vector_episodes
from tieline_trainer.envs.training_env import TrainingEnv
from tieline_trainer.search.action_evaluator import ActionEvaluator
from tieline_trainer.search.greedy import GreedyController
from tieline_wire.bundle.manifest import read_manifest

LOW_VOLTAGE_SPLIT = (3, 48)  # of bus14: it relieves the usual overload, at 0.93 pu or less


def set_enforcement(case, enforce):
    return replace(case, voltage_limits=replace(case.voltage_limits, enforce=enforce))


def build_env(case, **settings):
    buffer = ScenarioBuffer(load_scenarios(case, None))
    settings = resolve_settings({"grids": 32, "coordinator_dropout": 0, "retry": 0}, settings)
    return TrainingEnv(case, buffer, settings, 3, np.random.default_rng(0))


def test_greedy_stays_inside_the_band_only_when_it_is_enforced(bus14):
    scenarios = [replace(scenario, rows=scenario.rows[:1500]) for scenario in load_scenarios(bus14, None)]
    violation_steps = {}
    for enforce in (True, False):
        case = set_enforcement(bus14, enforce)
        episodes = run_vector_episodes(build_vector_simulator(case, scenarios, None), GreedyController(case))
        assert sum(episode.interventions for episode in episodes) > 0
        violation_steps[enforce] = sum(episode.voltage_violation_steps for episode in episodes)
    assert violation_steps[True] < 0.1 * violation_steps[False]


def test_a_violation_lowers_the_reward_and_raises_the_search_cost(bus14):
    rewards, costs = {}, {}
    for enforce in (True, False):
        env = build_env(set_enforcement(bus14, enforce))
        action_space = ActionSpace(bus14.grid, [(-1, 0), LOW_VOLTAGE_SPLIT])
        costs[enforce] = ActionEvaluator(env.simulator, env.settings).compute_costs(env.observe(), action_space)[:, 1]
        rewards[enforce], _ = env.advance(env.simulator, np.tile(LOW_VOLTAGE_SPLIT, (32, 1, 1)))
    is_violated = (env.simulator.episode_status["voltage_violation_steps"] > 0) & (rewards[False] > -1)
    assert is_violated.sum() > 16
    assert (rewards[True] < rewards[False])[is_violated].all() and rewards[True].min() >= -1
    assert np.median((costs[True] - costs[False])[is_violated]) > 0.1


@pytest.mark.parametrize("enforce", [True, False])
def test_the_shield_overrides_a_violation(bus14, bundle, enforce):
    case, manifest = set_enforcement(bus14, enforce), msgspec.structs.replace(read_manifest(bundle), trust=0.0)
    simulation = Simulation(case, Twin(case.grid))
    simulation.reset(load_scenarios(case, None)[0])
    while simulation.loading.max() < 0.95:
        simulation.step([])
    reports = [simulation.observe()[locate_region_observation(case.grid, region)] for region in manifest.regions]
    policy_action = np.array([0, manifest.regions[1].switchings.tolist().index(list(LOW_VOLTAGE_SPLIT)), 0])
    proposals = [[0], [policy_action[1]], [0]]
    granted = Shield(bundle, manifest, case).select_actions(reports, proposals, policy_action)
    assert np.array_equal(granted, policy_action) != enforce


def test_a_completed_episode_keeps_its_discount_and_is_reset_one_call_later(bus14):
    env, no_op = build_env(bus14), np.zeros((32, 0, 2), int)
    status = env.simulator.episode_status
    status["horizon"] = status["step"] + 1
    _, discount = env.step(no_op)
    is_truncated = env.is_truncated
    assert is_truncated.sum() > 16 and (discount[is_truncated] > 0.9).all()
    reward, discount = env.step(no_op)
    assert not (reward[is_truncated].any() or discount[is_truncated].any() or env.is_truncated[is_truncated].any())
