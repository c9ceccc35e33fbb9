"""The work before the budget starts: scenarios, the action space, a memory check, imports and compilation."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from tieline_sim.model.actions import MAX_ACTIONS, ActionSpace
from tieline_sim.model.case import Case
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.episode_batch import ScenarioBuffer
from tieline_sim.simulation.vector_simulator import CLOSED_GATE, VectorSimulator
from tieline_trainer.config.batch_size import limit_batch_sizes
from tieline_trainer.config.settings import Settings
from tieline_trainer.envs.action_holdout import withhold_actions
from tieline_trainer.envs.augmentation import split_validation_scenarios
from tieline_trainer.envs.training_env import TrainingEnv
from tieline_trainer.learners.base import build_optimiser
from tieline_trainer.models.layers import autocast
from tieline_trainer.models.policies import POLICIES
from tieline_trainer.models.spec import ModelSpec, build_model_spec
from tieline_trainer.runs.digests import compute_schedule_digest
from tieline_trainer.search.reduction import reduce_action_space
from tieline_wire.common.errors import UserError

_BYTES_PER_WEIGHT = 16  # float32: the weight, its gradient and Adam's two moments
_BYTES_PER_WORKER = 50 * 2**20


class TrainingData(NamedTuple):
    training: ScenarioBuffer
    validation: ScenarioBuffer
    digests: tuple[str, ...]
    schedule_digest: str


def load_training_data(case: Case, settings: Settings) -> TrainingData:
    scenarios = load_scenarios(case, Path(settings.scenarios) if settings.scenarios else None)
    training, validation = map(ScenarioBuffer, split_validation_scenarios(scenarios))
    digests = tuple(scenario.digest for scenario in scenarios)
    return TrainingData(training, validation, digests, compute_schedule_digest(scenarios))


def build_action_space(case: Case) -> ActionSpace:
    """Return the actions of all regions, in substation order. `MAX_ACTIONS` limits each region, not their union."""
    parts = [ActionSpace.build(case.grid, region).actions for region in case.regions.values()]
    actions = np.concatenate([parts[0][:1], *(part[1:] for part in parts)])
    return ActionSpace(case.grid, actions[np.argsort(actions[:, 0], kind="stable")])


def prepare_model_spec(case: Case, scenario_buffer: ScenarioBuffer, settings: Settings) -> ModelSpec:
    action_space, is_single_agent = build_action_space(case), settings.coordinator == "single"
    if action_space.size == 1:
        raise UserError(f"no substation of {case.name} can be split, so the action space holds only no-op")
    # Constructing the environment raises, before anything is written, if the gate never opens.
    is_reduced = 0 < settings.catalogue < action_space.size
    search_settings = replace(settings, grids=64, coordinator_dropout=0, drills=settings.drills if is_reduced else 0)
    env = TrainingEnv(case, scenario_buffer, search_settings, 1, np.random.default_rng(settings.seed))
    if is_reduced:
        print(f"Searching {action_space.size:,} actions for the {settings.catalogue} most useful.", file=sys.stderr)
        action_space = reduce_action_space(env, action_space, settings.catalogue, settings.search_decisions)
    if settings.withhold:
        action_space = withhold_actions(action_space, settings.withhold, settings.seed)
    if is_single_agent and action_space.size > MAX_ACTIONS:
        raise UserError(f"--coordinator single would have more than {MAX_ACTIONS:,} actions: set --catalogue")
    return build_model_spec(case, is_single_agent, action_space, scenario_buffer.rows)


def estimate_memory(model_spec: ModelSpec, settings: Settings) -> int:
    """Return a lower bound on the bytes that all workers need: the hidden layers, and one rollout's observations."""
    settings = limit_batch_sizes(settings, model_spec.action_space.size)
    network_count = 0 if POLICIES[settings.policy].fits_any_grid else len(model_spec.regions)
    network_count += settings.coordinator not in ("flat", "single")
    weight_count = network_count * settings.width**2 + settings.critic_width**2 if settings.device == "cpu" else 0
    rollout_bytes = 4 * settings.grids * settings.decisions * model_spec.observation_spec.size
    return (settings.workers or 1) * (_BYTES_PER_WORKER + _BYTES_PER_WEIGHT * weight_count + rollout_bytes)


def load_kernels(case: Case, scenario_buffer: ScenarioBuffer) -> None:
    """Compile every kernel that training calls, or load it from the cache. Forked workers inherit the result."""
    simulator, env_indices = VectorSimulator(case, scenario_buffer, 1), np.arange(1)
    simulator.reset_episode(0, 0, None)
    simulator.start(env_indices, CLOSED_GATE, 1)
    state = simulator.observation_spec.decode(simulator.observe(env_indices)[0])
    Twin(case.grid).screen(state.row, state.busbar, state.closed, np.zeros((1, 0, 2), np.int64))


def warm_up_torch(device: str) -> None:
    """Take one gradient step on a dummy layer, which triggers torch's lazy imports and initialises `device`."""
    layer = torch.nn.Linear(8, 8).to(device)
    with autocast(layer.weight.device):
        loss = layer(layer.weight).sum()
    optimiser = build_optimiser(layer)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
