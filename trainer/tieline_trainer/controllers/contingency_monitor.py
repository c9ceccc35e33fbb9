"""The N-1 metric: the percentage of single-line contingencies under which the visited topologies are secure."""

import numpy as np

from tieline_sim.model.case import Case
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.powerflow.twin import Twin
from tieline_trainer.controllers.base import Controller
from tieline_wire.bundle.manifest import Gate

CONTINGENCY_INTERVAL = 12  # steps


class ContingencyMonitor:
    """Wraps `controller`, and simulates each closed line's outage on the twin every `CONTINGENCY_INTERVAL` steps."""

    gate = Gate(None, 0)

    def __init__(self, case: Case, controller: Controller) -> None:
        self._controller, self._twin = controller, Twin(case.grid)
        self._spec = ObservationSpec(case.grid)
        self._contingency_count = self._secure_count = 0

    @property
    def secure_pct(self) -> float | None:
        """The percentage of contingencies after which every load is supplied and no line is above its limit."""
        return 100 * self._secure_count / self._contingency_count if self._contingency_count else None

    def decide(self, observations: np.ndarray, steps: np.ndarray) -> np.ndarray:
        state = self._spec.decode(observations)
        row, busbar, closed, loading = state.row, state.busbar, state.closed, state.loading
        for i in np.flatnonzero(steps % CONTINGENCY_INTERVAL == 0):
            peaks = self._twin.contingencies(row[i], busbar[i], closed[i]).max(axis=1)
            self._contingency_count += len(peaks)
            self._secure_count += int((peaks <= 1).sum())
        is_open = self._controller.gate.is_open(loading.max(axis=1), busbar.any(axis=1), steps)
        if not is_open.any():
            return np.zeros((len(steps), 0, 2), np.int64)
        decided = self._controller.decide(observations[is_open], steps[is_open])
        switchings = np.full((len(steps), *decided.shape[1:]), -1)
        switchings[is_open] = decided
        return switchings
