"""The cost by which searches rank candidates: the loading in excess of `CONGESTION_THRESHOLD`."""

import numpy as np

from tieline_sim.kernels.rules import CONGESTION_THRESHOLD

SCREENING_TOLERANCE = 1e-3  # of a power flow that only ranks candidates
_OTHER_LINES_WEIGHT = 0.2  # relative to the most loaded line
_MAX_LINE_COST = 1.0  # so that a blackout's infinite loadings stay comparable


def compute_congestion_cost(loading: np.ndarray) -> np.ndarray:
    """One cost for each row of `loading` (power flows, lines)."""
    excess = np.clip(loading - CONGESTION_THRESHOLD, 0, _MAX_LINE_COST)
    return (1 - _OTHER_LINES_WEIGHT) * excess.max(axis=1) + _OTHER_LINES_WEIGHT * excess.sum(axis=1)
