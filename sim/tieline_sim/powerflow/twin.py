"""The twin: the compiled AC power flow, for single flows, time series and batches of candidates."""

import numpy as np

from tieline_sim.kernels.batch import solve_candidates, solve_time_series
from tieline_sim.kernels.network import build_network, build_workspace
from tieline_sim.kernels.newton import TOLERANCE
from tieline_sim.kernels.state import build_layout
from tieline_sim.model.actions import ActionSpace
from tieline_sim.model.grid import Grid
from tieline_sim.powerflow.engine import Flows

_CHUNK_ROWS = 1024  # bounds the memory for a long scenario
_NO_BAND = np.zeros((2, 0))


class Twin:
    """Loadings are returned as (flows, lines), infinite for a blackout. Not thread-safe."""

    def __init__(self, grid: Grid, tolerance: float = TOLERANCE) -> None:
        self.grid, self.tolerance = grid, tolerance
        self.network, self.layout = build_network(grid), build_layout(grid)
        self.workspace = build_workspace(grid, self.network)
        self.start_voltage = self.network.start_voltage
        self._voltage, self._action_space = self.start_voltage.copy(), ActionSpace(grid)

    def solve(self, row: np.ndarray, busbar: np.ndarray, closed: np.ndarray) -> Flows | None:
        (loading,), (voltage,) = self._solve_rows(row[None], busbar, closed, with_voltage=True)
        return Flows(loading, self.workspace.power[:, 0].copy(), voltage) if np.isfinite(loading).all() else None

    def follow(
        self, rows: np.ndarray, busbar: np.ndarray | None = None, closed: np.ndarray | None = None
    ) -> np.ndarray:
        """The loadings of one topology along `rows`, with no rules. By default nothing is split or open."""
        return self._solve_rows(rows, busbar, closed, with_voltage=False)[0]

    def compute_voltages(self, rows: np.ndarray) -> np.ndarray:
        """`GridState.voltage` for each of `rows`, with nothing split or open; 0 for a row without a solution."""
        return self._solve_rows(rows, None, None, with_voltage=True)[1]

    def compute_voltage_range(self, rows: np.ndarray) -> np.ndarray:
        """(2, substations): the lowest and highest of `compute_voltages`; (∞, 0) if no row has a solution."""
        lowest, highest = np.full(self.grid.substations, np.inf), np.zeros(self.grid.substations)
        for first in range(0, len(rows), _CHUNK_ROWS):
            voltage = self.compute_voltages(rows[first : first + _CHUNK_ROWS])[:, ::2]
            lowest = np.minimum(lowest, voltage.min(axis=0, where=voltage > 0, initial=np.inf))
            highest = np.maximum(highest, voltage.max(axis=0))
        return np.stack([lowest, highest])

    def screen(
        self,
        row: np.ndarray,
        busbar: np.ndarray,
        closed: np.ndarray,
        switchings: np.ndarray,
        lost_line: np.ndarray | None = None,
    ) -> np.ndarray:
        """The loadings after each candidate, on the injections of `row`.

        Args:
            row: the injections, laid out as `Grid.row_slices`.
            busbar: each element's busbar, 0 or 1, before the candidate.
            closed: whether each line is in service.
            switchings: (candidates, k, 2): up to k substations, -1 for none, each with its pattern.
            lost_line: for each candidate, the index of a line to open, or -1.
        """
        return self.screen_with_band(row, busbar, closed, switchings, lost_line, _NO_BAND)[0]

    def screen_with_band(
        self,
        row: np.ndarray,
        busbar: np.ndarray,
        closed: np.ndarray,
        switchings: np.ndarray,
        lost_line: np.ndarray | None,
        band: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `screen`, and each candidate's largest distance outside the voltage `band`, in per unit."""
        lost_line = np.full(len(switchings), -1) if lost_line is None else np.array(lost_line, np.int64)
        switchings = np.require(switchings, np.int64, ["C", "W"])
        if len(lost_line) != len(switchings) or (lost_line >= self.grid.lines).any():
            raise ValueError("lost_line must have one entry for each candidate: a line index of this grid, or -1")
        if band.size and band.shape != (2, self.grid.substations):
            raise ValueError(f"band must have shape (2, {self.grid.substations}), not {band.shape}")
        self._action_space.check_actions(switchings)
        self.follow(row[None], busbar, closed)
        base_state = np.array(row, np.float32), np.array(busbar, np.uint8), np.array(closed, np.uint8), self._voltage
        outputs = np.empty((len(switchings), self.grid.lines)), np.empty(len(switchings))
        solve_candidates(
            self.network,
            self.workspace,
            self.layout,
            *base_state,
            switchings,
            lost_line,
            self.tolerance,
            band,
            *outputs,
        )
        return outputs

    def contingencies(self, row: np.ndarray, busbar: np.ndarray, closed: np.ndarray) -> np.ndarray:
        """The loadings after the loss of each closed line in turn."""
        lines = np.flatnonzero(closed)
        return self.screen(row, busbar, closed, np.zeros((len(lines), 0, 2), np.int64), lines)

    def _solve_rows(
        self, rows: np.ndarray, busbar: np.ndarray | None, closed: np.ndarray | None, with_voltage: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        grid = self.grid
        busbar = _validate_flags(
            np.zeros(len(grid.element_substation)) if busbar is None else busbar, grid.element_substation
        )
        closed = _validate_flags(np.ones(grid.lines) if closed is None else closed, grid.line_origin)
        rows = np.require(rows, np.float32, ["C", "W"]).reshape(len(rows), len(grid.default_row))
        outputs = np.empty((len(rows), grid.lines)), np.empty((len(rows), 2 * grid.substations * with_voltage))
        self._voltage[:] = self.start_voltage  # a result must not depend on earlier calls
        solve_time_series(self.network, self.workspace, rows, busbar, closed, self._voltage, self.tolerance, *outputs)
        return outputs


def _validate_flags(flags: np.ndarray, reference: np.ndarray) -> np.ndarray:
    if np.shape(flags) != reference.shape:
        raise ValueError(f"expected {len(reference)} flags, got shape {np.shape(flags)}")
    return (np.asarray(flags) != 0).astype(np.uint8)
