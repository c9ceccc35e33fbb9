from dataclasses import replace

import numpy as np
import pytest
import torch

from tieline_sim.cases.loading import load_case
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_trainer.config.settings import resolve_settings
from tieline_trainer.envs.training_env import TrainingEnv
from tieline_trainer.search.action_evaluator import BLACKOUT_COST, ActionEvaluator
from tieline_trainer.search.reduction import reduce_action_space


def build_env(enforce_voltage=False, **settings):
    case = load_case("bus14")
    case = replace(case, voltage_limits=replace(case.voltage_limits, enforce=enforce_voltage))
    resolved_settings = resolve_settings({"grids": 32}, settings)
    return TrainingEnv(case, ScenarioBuffer(load_scenarios(case, None)), resolved_settings, 3, np.random.default_rng(0))


def build_full_action_space():
    return ActionSpace.build(load_case("bus14").grid, range(14))


def test_reward_and_discount_depend_on_the_elapsed_grid_steps():
    env = build_env(discount=0.99, overload_cost=0.1, retry=0)
    blackout_count = 0
    for _ in range(12):
        previous_status, previous_blackout_count = env.simulator.episode_status.copy(), env.blackout_count
        reward, discount = env.step(np.zeros((32, 0, 2), int))
        is_running, status = discount > 0, env.simulator.episode_status
        elapsed_steps = (status["step"] - previous_status["step"])[is_running]
        np.testing.assert_allclose(
            discount[is_running], 0.99**elapsed_steps * (1 - 0.1 * (status["peak"][is_running] >= 1)), rtol=1e-5
        )
        np.testing.assert_allclose(
            reward[is_running], -0.1 * (status["peak"][is_running] >= 1) * 0.99 ** (elapsed_steps - 1), rtol=1e-5
        )
        assert (reward == -1).sum() <= env.blackout_count - previous_blackout_count
        blackout_count += (reward == -1).sum()
    assert blackout_count > 0


def test_a_blackout_is_retried_from_earlier_in_the_same_episode():
    env = build_env(retry=1)
    while not env.blackout_count:
        previous_status = env.simulator.episode_status.copy()
        reward, _ = env.step(np.zeros((32, 0, 2), int))
    env_index = reward.argmin()
    assert env.simulator.episode_status["first_row"][env_index] == previous_status["first_row"][env_index]
    assert env.simulator.episode_status["step"][env_index] <= previous_status["step"][env_index]


def test_lowest_cost_action_reduces_loading_and_ineffective_actions_get_the_maximum_cost():
    env, action_space = build_env(), build_full_action_space()
    observations = env.observe()
    costs = ActionEvaluator(env.simulator, env.settings).compute_costs(observations, action_space)
    np.testing.assert_array_equal(env.observe(), observations)
    assert (costs[:, 1:][:, action_space.pattern[1:] == 0] == BLACKOUT_COST).all()  # no substation is split yet
    slices, twin = ObservationSpec(env.simulator.case.grid).slices, env.simulator.twin
    loading_reductions = []
    for observation, action_index in zip(observations, costs.argmin(axis=1), strict=True):
        state = (observation[slices[name]] for name in ("row", "busbar", "closed"))
        loading_reductions.append(
            observation[slices["loading"]].max() - twin.screen(*state, action_space.actions[[action_index], None]).max()
        )
    assert np.mean(loading_reductions) > 0.05


def test_reduced_action_space_retains_most_of_the_cost_reduction():
    env, action_space = build_env(), build_full_action_space()
    observations = env.observe()
    reduced_space = reduce_action_space(env, action_space, max_splits=12, state_count=300)
    assert (reduced_space.pattern > 0).sum() == 12
    evaluator = ActionEvaluator(env.simulator, env.settings)
    full_costs, reduced_costs = (
        np.array([evaluator.compute_immediate_costs(observation, space.actions) for observation in observations])
        for space in (action_space, reduced_space)
    )
    assert (reduced_costs[:, 0] - reduced_costs.min(axis=1)).mean() > 0.85 * (
        full_costs[:, 0] - full_costs.min(axis=1)
    ).mean()


def test_briefly_trained_policy_survives_longer_than_the_no_op_baseline(run):
    from tieline_trainer.evaluation.evaluate import evaluate_controller
    from tieline_trainer.evaluation.loading import load_controller

    assert (
        evaluate_controller(load_controller(str(run.directory)))["duration_pct"] > 20
    )  # the no-op baseline reaches 13.5


def test_sampling_follows_the_softmax_and_excludes_masked_actions():
    from tieline_trainer.models.action_mask import MASKED_LOGIT
    from tieline_trainer.models.multi_agent_policy import sample_categorical

    torch.manual_seed(0)
    samples = sample_categorical(torch.tensor([MASKED_LOGIT, 0.0, np.log(3), MASKED_LOGIT]).expand(20_000, -1))
    assert (samples.bincount(minlength=4) / 20_000).tolist() == pytest.approx([0, 0.25, 0.75, 0], abs=0.01)
    assert set(samples.tolist()) == {1, 2}
