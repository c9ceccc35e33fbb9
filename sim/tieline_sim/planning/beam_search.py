"""Beam search over the regions' proposals for the joint actions with the lowest cost."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np

_MAX_ACTING_REGIONS = 3
_BEAM_WIDTH = 2  # joint actions that each iteration extends
_EXTENSION_COUNT = 32  # single-region actions that are added to each of those


def list_single_region_actions(proposals: Sequence[Sequence[int]]) -> np.ndarray:
    """Joint actions (candidates, regions) in which one region switches, ordered by proposal rank."""
    by_rank = np.array(list(zip_longest(*proposals, fillvalue=0)), np.int64)
    joint = (by_rank[:, :, None] * np.eye(len(proposals), dtype=np.int64)).reshape(-1, len(proposals))
    return joint[joint.any(axis=1)]


def search_joint_actions(
    proposals: Sequence[Sequence[int]], compute_costs: Callable[[np.ndarray], np.ndarray], count: int
) -> np.ndarray:
    """Up to `count` joint actions (candidates, regions), by ascending cost. Each iteration adds one region."""
    candidates = list_single_region_actions(proposals)
    costs = compute_costs(candidates)
    extensions = candidates[np.argsort(costs, kind="stable")[:_EXTENSION_COUNT]]
    beam = extensions[:_BEAM_WIDTH]
    for _ in range(_MAX_ACTING_REGIONS - 1):
        is_disjoint = ~((beam[:, None] > 0) & (extensions > 0)).any(axis=2)
        combined = np.unique((beam[:, None] + extensions)[is_disjoint], axis=0)
        if not len(combined) or (combined_costs := compute_costs(combined)).min() >= costs.min():
            break
        candidates, costs = np.vstack([candidates, combined]), np.append(costs, combined_costs)
        beam = combined[np.argsort(combined_costs, kind="stable")[:_BEAM_WIDTH]]
    return candidates[np.argsort(costs, kind="stable")[:count]]
