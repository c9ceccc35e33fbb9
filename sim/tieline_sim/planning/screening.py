"""Power flows of candidate actions, with a voltage violation expressed as an overload."""

import numpy as np

from tieline_sim.kernels.newton import TOLERANCE
from tieline_sim.model.case import Case
from tieline_sim.model.observations import GridState
from tieline_sim.model.voltage import VoltageBands, compute_violations
from tieline_sim.powerflow.twin import Twin

_LOADING_PER_PU = 5.0  # 0.01 pu outside the band ranks as a loading of 1.05


class CandidateScreener:
    """Gives *constraint loadings*: those of the lines and, if the case enforces voltage, one more for the band.

    A controller does not know its scenario, so the band is widened by the unswitched grid at the present injections.
    """

    def __init__(self, case: Case, tolerance: float = TOLERANCE) -> None:
        self.twin, self._is_voltage_enforced = Twin(case.grid, tolerance), case.voltage_limits.enforce
        self._bands = VoltageBands(case.voltage_limits, case.grid.substations)
        self._band_row, self._band = b"", np.zeros((2, 0))

    def screen_candidates(self, state: GridState, switchings: np.ndarray) -> np.ndarray:
        """The constraint loadings after each of `switchings` (candidates, k, 2); infinite lines for a blackout."""
        row = state.row
        if not self._is_voltage_enforced:
            return self.twin.screen(row, state.busbar, state.closed, switchings)
        band = self._get_band(row)
        return _append_voltage(*self.twin.screen_with_band(row, state.busbar, state.closed, switchings, None, band))

    def get_constraint_loadings(self, state: GridState, outcomes: GridState) -> np.ndarray:
        """The constraint loadings of `outcomes`: solved states, with the injections of `state`."""
        if not self._is_voltage_enforced:
            return outcomes.loading
        violation = compute_violations(outcomes.voltage, self._get_band(state.row)).max(axis=-1)
        return _append_voltage(outcomes.loading, violation)

    def _get_band(self, row: np.ndarray) -> np.ndarray:
        if row.tobytes() != self._band_row:
            voltage = self.twin.compute_voltages(row[None])[0, ::2]
            self._band_row = row.tobytes()
            self._band = self._bands.compute_band(np.where(voltage > 0, voltage, np.nan))
        return self._band


def _append_voltage(loading: np.ndarray, violation: np.ndarray) -> np.ndarray:
    voltage_loading = (violation > 0) + _LOADING_PER_PU * violation
    return np.concatenate([loading, voltage_loading[..., None]], axis=-1, dtype=loading.dtype)
