"""PYPOWER's `runpf` as the reference for MATPOWER cases. Used by the tests and benchmarks/matpower_agreement.py."""

import warnings
from typing import NamedTuple

import numpy as np
from pypower.api import ppoption, runpf
from pypower.idx_brch import BR_STATUS, F_BUS, PF, PT, QF, QT, RATE_A, SHIFT, T_BUS, TAP
from pypower.idx_bus import BASE_KV, BUS_I, BUS_TYPE, NONE, VM

from tests.support.reference_solver import get_base_state


class Differences(NamedTuple):
    """The largest absolute differences over all buses and branches."""

    voltage: float  # per unit, as solved by runpp during the import
    power: float  # MW at the origin, over baseMVA
    loading: float  # the current at the worse end, over RATE_A


def solve_with_pypower(mpc):
    """Return the solved case, or None if Newton's method does not converge."""
    tables = {name: np.array(mpc[name], float, ndmin=2) for name in ("bus", "gen", "branch")}
    # PYPOWER takes a case with fewer generator columns to be in format version 1.
    tables["gen"] = np.pad(tables["gen"][:, :10], [(0, 0), (0, 11)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = ppoption(VERBOSE=0, OUT_ALL=0, PF_MAX_IT=30)
        result, has_converged = runpf({"version": "2", "baseMVA": float(mpc["baseMVA"]), **tables}, options)
    return result if has_converged else None


def compare_with_pypower(case, result, engine):
    """Compare the flows of `case`, whose branches must have their default names, with PYPOWER's `result`."""
    bus, branch = result["bus"], result["branch"]
    bus_rows = {number: row for row, number in enumerate(bus[:, BUS_I])}
    end_rows = np.vectorize(bus_rows.get)(branch[:, [F_BUS, T_BUS]])
    from_kv, to_kv = bus[end_rows, BASE_KV].T
    is_line = (from_kv == to_kv) & np.isin(branch[:, TAP], [0, 1]) & (branch[:, SHIFT] == 0)
    branch_rows = {f"line_{index}": row for index, row in enumerate(np.flatnonzero(is_line))}
    branch_rows |= {f"trafo_{index}": row for index, row in enumerate(np.flatnonzero(~is_line))}
    rows = [branch_rows[name] for name in case.grid.line_names]
    is_connected = bus[:, BUS_TYPE] != NONE
    assert sorted(rows) == np.flatnonzero((branch[:, BR_STATUS] != 0) & is_connected[end_rows].all(axis=1)).tolist()

    flows = engine.solve(*get_base_state(case))
    end_rows, branch, is_step_up = end_rows[rows], branch[rows], (from_kv < to_kv)[rows]
    current = (np.hypot(branch[:, [PF, PT]], branch[:, [QF, QT]]) / bus[end_rows, VM]).max(axis=1)
    is_rated = branch[:, RATE_A] > 0
    origin_voltage = bus[np.where(is_step_up, end_rows[:, 1], end_rows[:, 0]), VM]
    origin_power = np.where(is_step_up, branch[:, PT], branch[:, PF])
    return Differences(
        voltage=np.abs(np.abs(case.grid.start_voltage[case.grid.line_origin]) - origin_voltage).max(),
        power=np.abs(flows.power - origin_power).max() / result["baseMVA"],
        loading=np.abs(flows.loading[is_rated] - current[is_rated] / branch[is_rated, RATE_A]).max(initial=0),
    )
