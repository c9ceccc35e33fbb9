"""Each learner's equations against analytic values, and its convergence on a task with a known optimum."""

import math

import pytest
import torch
from pytest import approx

from tests.support.policies import (
    SignalEnv,
    build_learner,
    build_test_spec,
    measure_trained_return,
    sample_observations,
)
from tieline_trainer.config.settings import Settings, resolve_settings
from tieline_trainer.envs.rollout import Rollout, collect_rollout
from tieline_trainer.learners import LEARNERS
from tieline_trainer.learners.off_policy import compute_lambda_returns
from tieline_trainer.learners.ppo import compute_advantages, compute_clipped_objective, compute_entropy
from tieline_trainer.learners.q_learning import ADVANTAGE_SCALE
from tieline_trainer.learners.qmix import QmixMixer
from tieline_trainer.learners.replay_buffer import ReplayBuffer
from tieline_trainer.models.multi_agent_policy import PolicyOutput, sample_categorical
from tieline_trainer.training.fit import check_settings
from tieline_wire.common.errors import UserError


def build_column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def has_gradient(module):
    return any(parameter.grad is not None and parameter.grad.any() for parameter in module.parameters())


def set_output(layers, *values):
    """Make the network `layers` output the constant `values`."""
    last = [layer for layer in layers.modules() if isinstance(layer, torch.nn.Linear)][-1]
    with torch.no_grad():
        last.weight.zero_()
        last.bias.copy_(torch.tensor(values))


def build_single_step_rollout(learner, action, reward, discount):
    """A one-step rollout on a spec in which each region has no-op, a masked merge, and two splits."""
    observation_batch = learner.team.build_batch(sample_observations(learner.team.model_spec, 2))
    action = torch.tensor([action])
    policy_output = PolicyOutput(
        torch.zeros(1, 0, dtype=torch.int64), torch.ones(1, 3, dtype=torch.bool), action, torch.zeros(1, 4)
    )
    return Rollout(
        observation_batch, policy_output, build_column(reward), build_column(discount), build_column(0).bool()
    )


def test_gae_uses_per_step_discounts_and_stops_at_episode_end():
    rollout = Rollout(None, None, build_column(1, 2, 3), build_column(0.5, 0, 0.9), build_column(0, 0, 0).bool())
    value = build_column(10, 20, 30, 40)[..., None]
    # δ = 1 + 0.5·20 − 10, 2 − 20, 3 + 0.9·40 − 30
    assert compute_advantages(rollout, value, 0.0).ravel().tolist() == approx([1, -18, 9])
    assert compute_advantages(rollout, value, 0.8).ravel().tolist() == approx([1 - 0.5 * 0.8 * 18, -18, 9])


def test_gae_bootstraps_from_the_final_observation_of_a_truncated_episode():
    rollout = Rollout(None, None, build_column(1, 0, 3), build_column(0.5, 0, 0.9), build_column(0, 1, 0).bool())
    advantage = compute_advantages(rollout, build_column(10, 20, 30, 40)[..., None], 0.8)
    assert advantage.ravel().tolist() == approx([1 + 0.5 * 20 - 10, 0, 9])


def test_lambda_returns_interpolate_the_next_value_and_the_next_return():
    rollout = Rollout(None, None, build_column(1, 2), build_column(0.5, 0.5), build_column(0, 0).bool())
    last = 2 + 0.5 * 40
    expected = [1 + 0.5 * (0.75 * 20 + 0.25 * last), last]
    assert compute_lambda_returns(rollout, build_column(10, 20, 40), 0.25).ravel().tolist() == approx(expected)


@pytest.mark.parametrize(
    ("ratio", "advantage", "objective", "gradient"),
    [(1.1, 2, 2.2, 2.2), (1.5, 2, 2.4, 0), (0.5, 2, 1, 1), (0.5, -2, -1.6, 0), (1.5, -2, -3, -3)],
)
def test_clipped_objective_is_a_lower_bound_with_zero_gradient_where_clipped(ratio, advantage, objective, gradient):
    log_ratio = torch.tensor(math.log(ratio), requires_grad=True)
    actual = compute_clipped_objective(log_ratio, torch.tensor(float(advantage)), 0.2)
    actual.backward()
    assert (actual.item(), log_ratio.grad.item()) == approx((objective, gradient))


def test_each_agent_has_its_own_clipped_ratio():
    learner = build_learner(coordinator="flat", clip=0.2)
    observation_batch = learner.team.build_batch(sample_observations(learner.team.model_spec, 1))
    policy_output = learner.team.decide(observation_batch)
    old_log_probability = policy_output.log_probability - torch.tensor([2, 0.5, 1.1, 1]).log()
    objective, _ = learner.compute_policy_terms(
        observation_batch, policy_output._replace(log_probability=old_log_probability), torch.ones(1, 1)
    )
    assert objective.item() == approx(1.2 + 0.5 + 1.1 + 1)


def test_masked_actions_are_never_sampled_and_add_no_entropy():
    torch.manual_seed(0)
    logits = torch.tensor([-1e4, 0, -1e4, math.log(3), -1e4])
    assert compute_entropy(logits.log_softmax(0)).item() == approx(-0.25 * math.log(0.25) - 0.75 * math.log(0.75))
    frequencies = sample_categorical(logits.expand(20_000, -1)).bincount(minlength=5) / 20_000
    assert frequencies[[0, 2, 4]].sum() == 0 and frequencies[3].item() == approx(0.75, abs=0.01)


@pytest.mark.parametrize("method", LEARNERS)
def test_an_inactive_region_gets_no_gradient(method):
    env = SignalEnv(16)
    env.present[:, 1] = 0
    learner = build_learner(env.model_spec, method=method, coordinator="flat", epochs=1)
    rollout = collect_rollout(env, learner.team, learner.explore, 2)
    learner.learn(rollout)
    assert not rollout.policy_output.action[:, 1].any()
    assert [has_gradient(actor) for actor in learner.team.actors] == [True, False, True]


def test_ippo_critic_depends_only_on_its_local_observation():
    learner = build_learner(method="ippo")
    model_spec = learner.team.model_spec
    first, second = sample_observations(model_spec, 2)
    second[model_spec.regions[0].observation_spec.index] = first[model_spec.regions[0].observation_spec.index]
    values = [learner.critic(learner.team.build_batch(observation[None]))[0] for observation in (first, second)]
    assert (values[0] == values[1]).tolist() == [True, False, False, False]


@pytest.mark.parametrize("method", ["iql", "vdn"])
def test_double_q_selects_with_the_online_network_and_evaluates_with_the_target_network(method):
    learner = build_learner(build_test_spec(splits=2), method=method, coordinator="flat")
    for networks, value, logits in ((learner.online, -0.5, (0, 99, 10, 20)), (learner.target, -0.2, (0, 99, 30, 5))):
        for actor, local_value in zip(networks.team.actors, networks.critic.values.values, strict=True):
            set_output(actor, *logits)
            set_output(local_value, value)
    loss, _ = learner.compute_loss(build_single_step_rollout(learner, [2, 2, 3], reward=-0.1, discount=0.9))
    q_values, next_q_value = [-0.5 + ADVANTAGE_SCALE * score for score in (10, 10, 20)], -0.2 + ADVANTAGE_SCALE * 5
    if method == "vdn":
        assert loss.item() == approx((sum(q_values) - (-0.1 + 0.9 * 3 * next_q_value)) ** 2, rel=1e-4)
    else:
        assert loss.item() == approx(
            sum((q_value - (-0.1 + 0.9 * next_q_value)) ** 2 for q_value in q_values) / 3, rel=1e-4
        )


def test_qmix_mixer_is_monotonic_and_state_dependent():
    torch.manual_seed(0)
    policy = build_learner().team
    mixer = QmixMixer(policy.model_spec, Settings())
    observation_batch = policy.build_batch(sample_observations(policy.model_spec, 200))
    for parameter in mixer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    values = torch.randn(200, 3, requires_grad=True)
    mixer(values, observation_batch).sum().backward()
    assert values.grad.min() >= 0 and values.grad.max() > 1
    assert mixer(torch.ones(200, 3), observation_batch).std() > 1


def test_qmix_mixer_matches_the_analytic_value():
    policy = build_learner().team
    mixer = QmixMixer(policy.model_spec, Settings())
    set_output(mixer, *[1.0] * 8, *[-4.0] * 8, *[0.0] * 8, *[0.5] * 8, *[-3.0] * 8, 0.25)  # W₁ = 2, 3, 1; w₂ = 2
    mixed = mixer(
        torch.tensor([[1.0, 1, 1], [-1, 0, 0]]), policy.build_batch(sample_observations(policy.model_spec, 2))
    )
    assert mixed.ravel().tolist() == approx([2 * 6.5 + 0.25, 2 * (math.exp(-1.5) - 1) + 0.25])


def test_maddpg_bootstraps_from_target_actors_and_each_actor_maximises_its_q_value():
    learner = build_learner(build_test_spec(splits=2), method="maddpg", coordinator="flat", entropy=0)
    for agent, best_action in enumerate((2, 3, 2)):
        set_output(learner.online.critic.critics[agent], -1, *(10.0 * (action == best_action) for action in range(4)))
        set_output(learner.target.critic.critics[agent], -0.5, 0, 0, 0, 1)
        set_output(learner.target.team.actors[agent], 0, 0, 0, 50)
    loss, metrics = learner.compute_loss(build_single_step_rollout(learner, [0, 0, 0], reward=-0.1, discount=0.5))
    assert metrics["value_error"].item() == approx((-1 - (-0.1 + 0.5 * (-0.5 + 0.3))) ** 2)
    loss.backward()
    assert [actor.policy.layers[-1].bias.grad.argmin().item() for actor in learner.team.actors] == [2, 3, 2]
    # The actors' objective gives the critics no gradient: only the taken action's Q-value is fitted.
    assert not any(critic[-1].bias.grad[2:].any() for critic in learner.online.critic.critics)


def test_maddpg_critic_depends_on_the_other_agents_actions():
    learner = build_learner(method="maddpg", coordinator="flat")
    observation_batch = learner.team.build_batch(sample_observations(learner.team.model_spec, 1))
    before, after = (learner.online.critic(observation_batch, torch.tensor([[action, 0, 0]])) for action in (0, 5))
    assert [torch.equal(*pair) for pair in zip(before, after, strict=True)] == [True, False, False]


def test_target_networks_get_a_soft_update():
    env = SignalEnv(8)
    learner = build_learner(env.model_spec, method="vdn", coordinator="flat", epochs=1)
    online, target = (network.team.actors[0].policy.layers[-1].bias for network in (learner.online, learner.target))
    before = online.detach().clone()
    learner.learn(collect_rollout(env, learner.team, learner.explore, 2))
    assert 0 < (target - before).norm() < 0.1 * (online - before).norm()


def test_replay_buffer_keeps_the_latest_samples_within_max_bytes():
    torch.manual_seed(0)
    replay_buffer = ReplayBuffer(max_bytes=5 * 16)
    for start in (0, 3, 6):
        replay_buffer.add(torch.arange(start, start + 3), -torch.arange(start, start + 3))
    first, second = replay_buffer.sample(200)
    assert set(first.tolist()) == {4, 5, 6, 7, 8} and torch.equal(first, -second)


@pytest.mark.parametrize(
    "settings",
    [
        *({"method": method, "entropy": 0.1} for method in LEARNERS),
        {"coordinator": "categorical"},
        {"coordinator": "factorized"},
        {"policy": "two-lane"},
        {"policy": "graph"},
    ],
    ids=lambda settings: next(iter(settings.values())),
)
def test_learner_reaches_the_optimal_return_on_a_cooperative_task(settings):
    assert measure_trained_return(80 if "method" in settings else 40, **settings) == 0


@pytest.mark.parametrize(("messages", "expected"), [("none", -0.5), ("commnet", 0), ("tarmac", 0)])
def test_communication_transmits_unobserved_signals(messages, expected):
    assert measure_trained_return(60, crossed=True, messages=messages) == approx(expected, abs=0.1 if expected else 0)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"method": "qmix", "coordinator": "categorical"}, "trained by PPO"),
        ({"method": "maddpg", "imitation": 0.2}, "--imitation 0"),
        ({"messages": "commnet", "coordinator": "single"}, "nobody to talk to"),
        ({"method": "dqn"}, "not one of mappo, ippo"),
    ],
)
def test_incompatible_settings_are_rejected_with_the_reason(settings, reason):
    with pytest.raises(UserError, match=reason):
        check_settings(resolve_settings(settings))


@pytest.mark.parametrize("case", ["bus14", "bus36"])
@pytest.mark.parametrize("method", LEARNERS)
def test_default_settings_of_every_method_are_valid(case, method):
    settings = resolve_settings({"method": method, "case": case})
    check_settings(settings)
    assert settings.method == method
