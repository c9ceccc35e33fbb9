"""The greedy baseline: a centralised one-step search with a model of the whole grid."""

import numpy as np

from tieline_sim.kernels.rules import CONGESTION_THRESHOLD
from tieline_sim.model.actions import NO_OP, ActionSpace
from tieline_sim.model.case import Case
from tieline_sim.model.observations import GridState, ObservationSpec
from tieline_sim.planning.screening import CandidateScreener
from tieline_wire.bundle.manifest import Gate

_ACTIVATION_THRESHOLD = 0.95
_MIN_VIOLATION_RANK, _MAX_VIOLATION_RANK = 0.96, 0.99  # as loadings
_MAX_SUBSTATION_ELEMENTS = 12  # larger substations are excluded from the search


class GreedyController:
    """At or above the activation threshold, selects the action that minimises peak loading at the present injections.

    Below it, merges a split substation if the peak loading then falls or stays under `CONGESTION_THRESHOLD`. A voltage
    violation starts a search too, and ranks just below any overload, which would trip a line.
    """

    gate = Gate(_ACTIVATION_THRESHOLD, review=1)

    def __init__(self, case: Case) -> None:
        grid = case.grid
        substations = [
            index
            for index, elements in enumerate(grid.substation_elements)
            if len(elements) <= _MAX_SUBSTATION_ELEMENTS
        ]
        self._action_space = ActionSpace.build(grid, substations)
        self._merge_actions = self._action_space.actions[self._action_space.pattern == 0]
        self._screener, self._spec = CandidateScreener(case), ObservationSpec(grid)

    def decide(self, observations: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.array([self._select_action(self._spec.decode(observation)) for observation in observations])[:, None]

    def _select_action(self, state: GridState) -> np.ndarray:
        peak = self._compute_peak(self._screener.get_constraint_loadings(state, state))
        candidates = self._action_space.actions if peak >= _ACTIVATION_THRESHOLD else self._merge_actions
        candidates = candidates[self._action_space.is_effective(state, candidates)]
        # Rounding makes equivalent actions tie, so the first is selected whichever engine produced the observation.
        peaks = self._compute_peak(self._screener.screen_candidates(state, candidates[:, None])).round(5)
        if len(peaks) and peaks.min() < max(peak - 2e-5, CONGESTION_THRESHOLD):
            return candidates[peaks.argmin()]
        return np.array(NO_OP)

    def _compute_peak(self, constraint_loadings: np.ndarray) -> np.ndarray:
        """The peak line loading or, if higher, a voltage violation mapped to between the activation threshold and 1."""
        lines, voltage = np.split(constraint_loadings, [self._action_space.grid.lines], axis=-1)
        voltage = voltage.max(axis=-1, initial=0)
        rank = np.interp(voltage, (1, 2), (_MIN_VIOLATION_RANK, _MAX_VIOLATION_RANK)) * (voltage > 0)
        return np.maximum(lines.max(axis=-1), rank)
