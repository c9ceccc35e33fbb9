"""Training of the shield's afterstate value function, which scores the states that the twin predicts."""

import numpy as np
import torch
from torch import Tensor

from tieline_sim.simulation.one_step import OneStepSimulator
from tieline_sim.simulation.vector_simulator import VectorSimulator
from tieline_trainer.envs.training_env import TrainingEnv
from tieline_trainer.learners.base import build_optimiser
from tieline_trainer.learners.ppo import Ppo
from tieline_trainer.learners.replay_buffer import ReplayBuffer
from tieline_trainer.models.critic import AfterstateValue
from tieline_trainer.models.layers import autocast
from tieline_trainer.models.multi_agent_policy import sample_categorical

_LOGIT_SCALE = 0.5  # flattens the actors' distributions, so that lower-ranked actions are sampled too
_UPDATES_PER_ITERATION = 4
_BUFFER_BYTES = 150e6


class AfterstateValueTrainer:
    """Applies proposals to copies of the training episodes, and regresses `value` on reward + discount × critic."""

    def __init__(self, learner: Ppo, env: TrainingEnv, state_dict: dict[str, Tensor] | None) -> None:
        self.learner, self.env = learner, env
        settings = env.settings
        self.value = value = AfterstateValue(learner.team.model_spec, settings.critic_width).to(settings.device)
        value.load_state_dict(state_dict or learner.critic.state_dict(prefix="critic."))
        simulator, sample_count = env.simulator, env.simulator.env_count * settings.appraisal
        self._source_indices = np.arange(sample_count) % simulator.env_count
        self._branch_simulator = VectorSimulator(simulator.case, simulator.scenario_buffer, sample_count)
        self._one_step_simulator = OneStepSimulator(simulator.case, sample_count)
        self._buffer, self._optimiser = ReplayBuffer(_BUFFER_BYTES), build_optimiser(value)

    def update(self) -> dict[str, float]:
        self._buffer.add(*self._sample_afterstates())
        losses = []
        for _ in range(_UPDATES_PER_ITERATION):
            afterstates, targets, is_valid = self._buffer.sample(len(self._source_indices))
            with autocast(targets.device):
                loss = (is_valid * (self.value(afterstates)[:, 0] - targets).square()).mean()
            self.learner.apply_gradients(loss, self._optimiser)
            losses.append(loss.detach())
        return {"outcome_error": torch.stack(losses).mean().item()}

    @torch.no_grad()
    def _sample_afterstates(self) -> tuple[Tensor, Tensor, Tensor]:
        policy, env, branch_simulator = self.learner.team, self.env, self._branch_simulator
        observations = env.simulator.observe(self._source_indices)
        observation_batch, region_count = policy.build_batch(observations), len(policy.actors)
        device = observation_batch.present.device
        with autocast(device):
            actions = policy.decide(observation_batch, sample_categorical).action
            # One third keep the policy's action. In the others, one or two regions propose an action.
            is_replaced = torch.rand(len(actions), device=device) < 2 / 3
            proposers = torch.randint(region_count, (len(actions), 2), device=device)
            is_pair = torch.rand(len(actions), device=device) < 0.3
            proposers[:, 1] = torch.where(is_pair, proposers[:, 1], proposers[:, 0])
            actions[is_replaced] = 0
            is_queried = torch.zeros_like(actions, dtype=torch.bool).scatter_(1, proposers, True) & is_replaced[:, None]
            for region, rows, logits in policy.compute_logits(policy.build_reports(observation_batch), is_queried):
                actions[rows, region] = sample_categorical(_LOGIT_SCALE * logits)
            switchings = policy.model_spec.decode_actions(actions.cpu().numpy())
            afterstates, is_blackout = self._one_step_simulator.simulate_step(observations, switchings)
            env_indices = branch_simulator.copy_episodes(env.simulator, self._source_indices)
            reward, discount = (
                torch.from_numpy(array).to(device) for array in env.advance(branch_simulator, switchings)
            )
            next_batch = policy.build_batch(branch_simulator.observe(env_indices))
            target = reward + discount * self.learner.critic(next_batch)[:, 0]
        # The shield rejects a predicted blackout without querying the value, and a truncated episode has no successor.
        is_valid = ~is_blackout & ~env.is_truncated[self._source_indices]
        return torch.from_numpy(afterstates).to(device), target, torch.from_numpy(is_valid).to(device)
