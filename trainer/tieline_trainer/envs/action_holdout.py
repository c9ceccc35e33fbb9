"""Holding splits out of training, to measure how a policy generalises to unseen actions."""

import numpy as np

from tieline_sim.model.actions import ActionSpace
from tieline_wire.common.errors import UserError


def withhold_actions(action_space: ActionSpace, fraction: float, seed: int) -> ActionSpace:
    """`action_space` without a random `fraction` of its splits."""
    split_indices = np.random.default_rng(seed).permutation(np.flatnonzero(action_space.pattern))
    training_indices = split_indices[round(fraction * len(split_indices)) :]
    if not len(training_indices):
        raise UserError(f"--withhold {fraction} leaves none of the {len(split_indices)} splits to train on")
    return action_space.reduce_actions(training_indices)


def select_unseen_actions(action_space: ActionSpace, training_action_space: ActionSpace) -> ActionSpace:
    """`action_space` without the splits of `training_action_space`."""
    training_actions = set(map(tuple, training_action_space.actions.tolist()))
    split_indices = np.flatnonzero(action_space.pattern)
    unseen_indices = [index for index in split_indices if tuple(action_space.actions[index]) not in training_actions]
    if not unseen_indices:
        raise UserError("--unseen: the run was trained on every split; train one with --withhold")
    return action_space.reduce_actions(np.array(unseen_indices))
