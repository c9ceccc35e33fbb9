"""The twin's loadings against the result tables of a plain `runpp` on the user's own network."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandapower as pp

from tieline_sim.cases.importers.elements import collect_lines
from tieline_sim.cases.importers.solved import (
    NEWTON_ALGORITHMS,
    SolvedNetwork,
    get_iteration_limit,
    suppress_pandapower_logs,
)
from tieline_sim.model.grid import Grid
from tieline_sim.powerflow.twin import Twin
from tieline_wire.common.errors import UserError


def compute_runpp_difference(grid: Grid, net: pp.pandapowerNet) -> float:
    """The largest difference from `loading_percent`, in units of `grid`'s limits, at the set points of `net`.

    `net` is the network that `grid` was imported from, read again. It is modified.
    """
    # A case file may limit a line that has no rating. A rating changes no flow, and gives it a `loading_percent`.
    net.line.loc[~net.line.max_i_ka.between(0, np.inf, inclusive="neither"), "max_i_ka"] = 1.0
    with suppress_pandapower_logs():
        lines = collect_lines(SolvedNetwork(deepcopy(net))).query("live")  # only to find each line's table and row
        _run_plain_power_flow(net)
    rated_limit = lines.limit_mva.to_numpy(float) / grid.base_mva
    loading = Twin(replace(grid, line_limit=rated_limit)).follow(grid.default_row[None])[0]
    if not np.isfinite(loading).all():
        raise UserError("the twin finds no power flow at the network's own set points, where pandapower does")
    lines = lines.assign(loading=loading, scale=np.where(np.isfinite(rated_limit), rated_limit, 0.0) / grid.line_limit)
    difference = 0.0
    for table in ("line", "trafo", "trafo3w"):
        # A three-winding transformer has one result, that of its most loaded winding.
        elements = lines[lines.table == table].groupby("row")[["loading", "scale"]].max()
        expected = net[f"res_{table}"].loading_percent.loc[net[table].index[elements.index]].to_numpy(float) / 100
        errors = np.abs(elements.loading.to_numpy() - np.nan_to_num(expected)) * elements.scale.to_numpy()
        difference = max(difference, float(errors.max(initial=0.0)))
    return difference


def _run_plain_power_flow(net: pp.pandapowerNet) -> None:
    """`runpp` under the network's own options, to the default tolerance and with enough iterations to reach it."""
    options = net.get("user_pf_options") or {}
    options = {key: value for key, value in options.items() if key not in ("tolerance_mva", "only_v_results")}
    if options.get("algorithm", "nr") in NEWTON_ALGORITHMS:
        options["max_iteration"] = get_iteration_limit(options)
    net.user_pf_options = options
    try:
        pp.runpp(net, numba=False, lightsim2grid=False)
    except (pp.LoadflowNotConverged, UserWarning, NotImplementedError, ValueError) as error:
        raise UserError(f"a plain runpp fails on the network, so its flows cannot be verified: {error}") from error
