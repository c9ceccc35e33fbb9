"""The training baseline: Stable-Baselines3's PPO on Grid2Op, with Tieline's gate and action space."""

import time
from dataclasses import replace

import gymnasium
import numpy as np
from grid2op.Exceptions import Grid2OpException
from stable_baselines3 import PPO

from tieline_trainer.controllers.base import DoNothingController
from tieline_trainer.grid2op_agent import ControllerAgent

DECISIONS_PER_UPDATE = 64  # one default minibatch, so the update cost per decision equals the default's


class GatedGrid2Op(gymnasium.Env):
    """Episodes begin at a random row, as Tieline's do. Scenarios are held in memory."""

    def __init__(self, engine, scenarios, switchings, threshold):
        self.engine, self.scenarios, self.switchings, self.threshold = engine, scenarios, switchings, threshold
        self.agent, self.step_count = ControllerAgent(engine.env, engine.case, DoNothingController()), 0
        size = len(self.agent.observe(engine.reset(scenarios[0])))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(switchings))
        self.no_op = engine.env.action_space()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        while True:
            scenario = self.scenarios[self.np_random.integers(len(self.scenarios))]
            start = self.np_random.integers(scenario.horizon * 7 // 8)
            maintenance = scenario.maintenance - [0, start, start]
            try:
                self.obs = self.engine.reset(replace(scenario, rows=scenario.rows[start:], maintenance=maintenance))
            except Grid2OpException:  # a blackout in the first row
                continue
            self.agent.reset(self.obs)
            if not self._advance_to_decision(self.no_op)[0]:
                return self.agent.observe(self.obs), {}

    def step(self, action):
        done, blackout = self._advance_to_decision(self.agent.build_action(self.obs, self.switchings[[action]]))
        return self.agent.observe(self.obs), -float(blackout), blackout, done and not blackout, {}

    def _advance_to_decision(self, action):
        while True:
            self.obs, _, done, info = self.engine.env.step(action)
            self.step_count += 1
            if done or self.obs.rho.max() >= self.threshold:
                return done, done and bool(info["exception"])
            action = self.no_op if self.obs.line_status.all() else self.agent.act(self.obs)


def measure_training_steps(engine, scenarios, switchings, threshold, seconds):
    """Grid steps per second of CPU time, over whole iterations of rollout and update."""
    env = GatedGrid2Op(engine, scenarios, switchings, threshold)
    model = PPO("MlpPolicy", env, n_steps=DECISIONS_PER_UPDATE, device="cpu", seed=0)
    start_time = time.process_time()
    while (elapsed := time.process_time() - start_time) < seconds:
        model.learn(DECISIONS_PER_UPDATE, reset_num_timesteps=False)
    return env.step_count / elapsed
