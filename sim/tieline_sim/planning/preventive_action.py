"""Selects the switchings that minimise the overloads after the outage of a threatened line."""

from collections.abc import Sequence

import numpy as np

from tieline_sim.model.observations import GridState
from tieline_sim.planning.screening import CandidateScreener

_MAX_POWER_FLOWS = 512  # bounds a decision's latency; later candidates are not evaluated
_SAFE_LOADING = 0.93  # with every line in service
_MAX_OVERLOAD = 1.2  # also the overload assigned to a blackout
_INCUMBENT_BONUS = 0.15


def select_preventive_action(
    screener: CandidateScreener, state: GridState, switchings: np.ndarray, lines: Sequence[int]
) -> int:
    """The index of the best of `switchings` (candidates, k, 2). Index 0 wins unless a safe one is clearly better.

    A candidate's exposure is the sum of squared peak overloads over the outages of `lines`.
    """
    twin, row, busbar, closed = screener.twin, state.row, state.busbar, state.closed
    is_safe = screener.screen_candidates(state, switchings[1:]).max(axis=1) < _SAFE_LOADING
    indices = np.append(0, 1 + np.flatnonzero(is_safe))[: max(_MAX_POWER_FLOWS // len(lines), 2)]
    repeated, outaged_lines = np.repeat(switchings[indices], len(lines), axis=0), np.tile(lines, len(indices))
    peaks = twin.screen(row, busbar, closed, repeated, outaged_lines).max(axis=1).reshape(len(indices), len(lines))
    exposure = np.square(np.clip(peaks - 1, 0, _MAX_OVERLOAD)).sum(axis=1)
    exposure[0] -= _INCUMBENT_BONUS
    return int(indices[exposure.argmin()])
