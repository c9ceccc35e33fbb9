"""Policies and learners on synthetic observations, and a small cooperative task."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from tieline_sim.cases.loading import load_case
from tieline_sim.model.actions import ActionSpace
from tieline_trainer.config.settings import Settings
from tieline_trainer.envs.rollout import collect_rollout
from tieline_trainer.learners import LEARNERS
from tieline_trainer.learners.distributed import WorkerGroup
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy
from tieline_trainer.models.spec import build_model_spec

SMALL_NETWORK_SETTINGS = {"width": 32, "critic_width": 32}


@cache
def build_test_spec(name="bus14", splits=None, enforce_voltage=True):
    """If `splits` is given, each region keeps only its first `splits` splits."""
    case = load_case(name)
    case = replace(case, voltage_limits=replace(case.voltage_limits, enforce=enforce_voltage))
    action_space = ActionSpace.build(case.grid)
    if splits:
        split_masks = [
            np.isin(action_space.substation, region) & (action_space.pattern > 0) for region in case.regions.values()
        ]
        action_space = action_space.reduce_actions(
            np.concatenate([np.flatnonzero(mask)[:splits] for mask in split_masks])
        )
    return build_model_spec(case, False, action_space, case.grid.default_row[None])


def build_learner(model_spec=None, seed=0, **settings):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    settings = Settings(**SMALL_NETWORK_SETTINGS | settings)
    return LEARNERS[settings.method](
        MultiAgentPolicy(model_spec or build_test_spec(), settings), settings, WorkerGroup()
    )


def build_uncongested_observations(model_spec, count):
    """Global observations with every line closed and no substation split."""
    return np.tile(model_spec.centre, (count, 1))


def sample_observations(model_spec, count, seed=0):
    rng, observations = np.random.default_rng(seed), build_uncongested_observations(model_spec, count)
    slices = model_spec.observation_spec.slices
    observations[:, slices["loading"]] = rng.uniform(0.2, 1.1, observations[:, slices["loading"]].shape)
    observations[:, slices["power"]] = rng.normal(0, 30, observations[:, slices["power"]].shape)
    return observations


class SignalEnv:
    """An environment in which each region observes a binary signal, and must select the split with that index.

    The reward is shared: −1/3 for each wrong action. It is delayed by one decision, when the signals are no longer
    observed, so credit assignment needs a learned value or a λ-return. The optimal return is 0, and a random split
    gets −1/2. With `crossed`, a region must match the next region's signal, which it does not observe.
    """

    def __init__(self, count, crossed=False):
        self.model_spec = build_test_spec(splits=2, enforce_voltage=False)
        self.rng, self.crossed = np.random.default_rng(0), crossed
        regions = self.model_spec.regions
        self.present, self.coordinated = np.ones((count, len(regions)), np.float32), np.ones(count, bool)
        self.is_truncated = np.zeros(count, bool)
        observed_lines = [set(region.observation_spec.layout["loading"]) for region in regions]
        self._signal_lines = [
            sorted(lines.difference(*(other for other in observed_lines if other is not lines)))
            for lines in observed_lines
        ]
        self._signal_actions = np.stack(
            [region.action_space.actions[region.action_space.pattern > 0] for region in regions]
        )
        self._pending_reward, self._signals = None, self.rng.integers(2, size=self.present.shape)

    def observe(self):
        observations = build_uncongested_observations(self.model_spec, len(self.present))
        if self._pending_reward is None:
            for lines, signal in zip(self._signal_lines, self._signals.T, strict=True):
                observations[:, lines] = 0.3 + 0.6 * signal[:, None]
        else:
            clock = self.model_spec.observation_spec.slices["clock"]  # which every region observes
            observations[:, clock.stop - 1] = 1 + 3 * self._pending_reward
        return observations

    def step(self, actions):
        zeros = np.zeros(len(actions), np.float32)
        if self._pending_reward is not None:
            reward, self._pending_reward = self._pending_reward, None
            self._signals = self.rng.integers(2, size=self.present.shape)
            return reward, zeros
        expected_actions = self._signal_actions[
            np.arange(3), np.roll(self._signals, -1, axis=1) if self.crossed else self._signals
        ]
        self._pending_reward = -(actions != expected_actions).any(axis=2).mean(axis=1, dtype=np.float32)
        return zeros, zeros + 1


def measure_trained_return(iterations, crossed=False, **settings):
    """The mean return of the greedy policy on `SignalEnv` after `iterations` training iterations."""
    env = SignalEnv(128, crossed)
    defaults = {"coordinator": "flat", "learning_rate": 0.01, "minibatch": 128, "epochs": 1, "entropy": 0.03}
    defaults |= {"trace": 0.8, "clip": 0.2}
    learner = build_learner(env.model_spec, **defaults | settings)
    for iteration in range(iterations):
        learner.progress = iteration / iterations
        learner.learn(collect_rollout(env, learner.team, learner.explore, 2))
    return collect_rollout(env, learner.team, learner.team.decide, 2).reward.sum(dim=0).mean().item()
