"""pandapower's internal model of a solved network: the bus-to-node mapping and the energised branches."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.pypower.idx_brch import F_BUS, T_BUS
from pandapower.pypower.idx_bus import BASE_KV

from tieline_wire.common.errors import UserError

MAX_BUSES = 10_000
MAX_BUS_INDEX = 50_000_000  # pandapower allocates arrays as long as the largest bus index
# The in-service rows of these tables take part in a power flow, and the twin has no model of them.
_UNSUPPORTED_TABLES = ("svc", "tcsc", "ssc", "vsc", "vsc_stacked", "vsc_bipolar", "line_dc", "source_dc", "load_dc")
# The numeric columns that a power flow requires.
_REQUIRED_COLUMNS = {
    "bus": ("vn_kv",),
    "line": ("from_bus", "to_bus", "length_km", "r_ohm_per_km", "x_ohm_per_km", "c_nf_per_km", "parallel"),
    "trafo": (
        "hv_bus",
        "lv_bus",
        "sn_mva",
        "vn_hv_kv",
        "vn_lv_kv",
        "vk_percent",
        "vkr_percent",
        "pfe_kw",
        "i0_percent",
    ),
    "load": ("bus", "p_mw", "q_mvar", "scaling"),
    "sgen": ("bus", "p_mw", "q_mvar", "scaling"),
    "gen": ("bus", "p_mw", "vm_pu", "scaling"),
    "ext_grid": ("bus", "vm_pu", "va_degree"),
}
# These options of `runpp` affect only how the flows are found or returned. They replace the network's own.
_SOLVER_OPTIONS = {
    "numba": False,
    "lightsim2grid": False,
    "check_connectivity": True,
    "only_v_results": False,
    "recycle": None,
    "tolerance_mva": 1e-8,
}
_MIN_ITERATION_LIMIT = 30
NEWTON_ALGORITHMS = ("nr", "iwamoto_nr")
# The values that both engines support, for each option that has others.
_SUPPORTED_OPTIONS: dict[str, tuple[Any, ...]] = {
    "ac": (True,),
    "mode": ("pf",),
    "tdpf": (False, None),
    "enforce_q_lims": (False, True, None),
    "trafo_model": ("t", "pi"),
    "trafo_loading": ("current", "power"),
}


@contextmanager
def suppress_pandapower_logs() -> Iterator[None]:
    """Suppress pandapower's format and performance warnings, and floating-point warnings from a diverging flow."""
    logger = logging.getLogger("pandapower")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def _reject_rows(net: pp.pandapowerNet, table: str, mask: np.ndarray, reason: str) -> None:
    rows = net[table][np.asarray(mask) & net[table].in_service.to_numpy(bool)]
    if len(rows):
        name = rows.name.iloc[0]
        label = f"{table} {rows.index[0]}" + (f" ({name!r})" if isinstance(name, str) and name else "")
        others = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
        raise UserError(f"cannot model {label}{others}: {reason}")


def _check_supported(net: pp.pandapowerNet) -> None:
    if len(net.bus) > MAX_BUSES:
        raise UserError(f"the network has {len(net.bus):,} buses, and the limit is {MAX_BUSES:,}")
    out_of_range = (net.bus.index < 0) | (net.bus.index > MAX_BUS_INDEX)
    if out_of_range.any():
        advice = "renumber the buses with pandapower's create_continuous_bus_index"
        raise UserError(f"bus {net.bus.index[out_of_range][0]} has an index outside 0 to {MAX_BUS_INDEX:,}: {advice}")
    for table in _UNSUPPORTED_TABLES:
        if len(net.get(table, ())):
            reason = "FACTS devices and DC grids are not supported. Replace it, or take it out of service"
            _reject_rows(net, table, np.array(True), reason)
    if net.user_pf_options.get("voltage_depend_loads", True):
        voltage_dependent = net.load.filter(regex="^const_[zi]_").fillna(0).to_numpy().any(axis=1)
        reason = "it depends on the voltage. Set its const_z and const_i percentages to 0"
        _reject_rows(net, "load", voltage_dependent, reason)
    if not (net.ext_grid.in_service.any() or (net.gen.slack & net.gen.in_service).any()):
        raise UserError("the network has no slack: add an external grid, or mark a generator as slack")


def _check_options(net: pp.pandapowerNet) -> None:
    """Refuse the `user_pf_options` that the engines cannot apply, and the cells that make an option fail."""
    options = net.user_pf_options
    for key, values in _SUPPORTED_OPTIONS.items():
        if key in options and options[key] not in values:
            raise UserError(f"cannot model user_pf_options {key}={options[key]}: remove it, or set it to {values[0]}")
    for key in ("distributed_slack", "enforce_q_lims"):
        if options.get(key) and (algorithm := options.get("algorithm", "nr")) not in NEWTON_ALGORITHMS:
            raise UserError(f"cannot model user_pf_options {key} with algorithm={algorithm}: set algorithm to nr")
    if options.get("distributed_slack"):
        for table in ("gen", "ext_grid"):
            _check_numeric_column(net, table, "slack_weight")
        reason = "distributed_slack is supported for gen and ext_grid only. Set its slack_weight to 0"
        _reject_rows(net, "xward", net.xward.slack_weight != 0, reason)
    if options.get("consider_line_temperature"):
        for column in {"temperature_degree_celsius", "alpha"} & set(net.line):
            _check_numeric_column(net, "line", column)
    if options.get("enforce_q_lims") and "q_capability_characteristic" in net:
        reason = "enforce_q_lims does not support capability curves. Give it min_q_mvar and max_q_mvar in their place"
        for table in ("gen", "sgen"):
            _reject_rows(net, table, net[table].reactive_capability_curve.isin([True]), reason)
            net[table]["reactive_capability_curve"] = False  # pandapower evaluates those out of service too


def _check_numeric_column(net: pp.pandapowerNet, table: str, column: str) -> None:
    net[table][column] = pd.to_numeric(net[table][column], errors="coerce")
    _reject_rows(net, table, ~np.isfinite(net[table][column]), f"its {column} is missing or not a number")


def _check_numeric_columns(net: pp.pandapowerNet) -> None:
    """Raise an error that names the invalid cell, where pandapower would only report non-convergence."""
    for key in ("sn_mva", "f_hz"):
        if not 0 < (value := pd.to_numeric(net[key] or np.nan, errors="coerce")) < np.inf:
            raise UserError(f"the network's {key} must be a positive number, not {net[key]!r}")
        net[key] = float(value)
    for table, columns in _REQUIRED_COLUMNS.items():
        if net[table].index.has_duplicates:
            raise UserError(
                f"the {table} table has the index {net[table].index[net[table].index.duplicated()][0]} twice"
            )
        for column in columns if len(net[table]) else ():
            _check_numeric_column(net, table, column)
            if column.endswith("bus"):
                is_unknown = ~net[table][column].isin(net.bus.index)
                _reject_rows(net, table, is_unknown, f"its {column} is not in the bus table")
    line = net.line
    _reject_rows(net, "line", line.length_km * line.x_ohm_per_km == 0, "it has no reactance. Make it a bus-bus switch")


def get_iteration_limit(options: dict[str, Any]) -> int:
    """The `max_iteration` for Newton-Raphson under `options`. runpp's default of 10 is too low for large networks."""
    limit = options.get("max_iteration")
    return max(int(float(limit)), _MIN_ITERATION_LIMIT) if isinstance(limit, Real) else _MIN_ITERATION_LIMIT


def _run_power_flow(net: pp.pandapowerNet) -> None:
    user_options = net.user_pf_options
    net.user_pf_options = user_options | _SOLVER_OPTIONS | {"max_iteration": get_iteration_limit(user_options)}
    if user_options.get("algorithm") not in NEWTON_ALGORITHMS:  # only these keep pandapower's internal model
        net.user_pf_options["algorithm"] = "nr"
    try:
        pp.runpp(net)
    except pp.LoadflowNotConverged as error:
        raise UserError("pandapower finds no power flow at the network's own set points") from error
    except (UserWarning, NotImplementedError, ValueError) as error:
        raise UserError(f"pandapower's runpp refuses the network: {error}") from error
    finally:
        net.user_pf_options = user_options


class SolvedNetwork:
    """Solves `net` in place. Its energised nodes become substations: buses in table order, then internal nodes."""

    def __init__(self, net: pp.pandapowerNet):
        net.user_pf_options = net.get("user_pf_options") or {}
        _check_supported(net)
        _check_numeric_columns(net)
        _check_options(net)
        _run_power_flow(net)
        self.net = net
        self.options: dict[str, Any] = net._options  # runpp's defaults, overridden by `user_pf_options`
        internal = net._ppc["internal"]
        live_count = len(internal["bus"])  # pandapower puts the energised nodes first
        bus_node = net._pd2ppc_lookups["bus"][net.bus.index]
        nodes = np.array(list(dict.fromkeys([*bus_node[bus_node < live_count], *range(live_count)])))
        self._node_substation = np.full(len(net._ppc["bus"]), -1)
        self._node_substation[nodes] = np.arange(live_count)
        self.bus_substation = self._node_substation[bus_node]  # -1 for a bus that is not supplied
        self.nodes = internal["bus"][nodes]
        self.voltage = internal["V"][nodes]
        self.branches = net._ppc["branch"].real
        self.branch_live = internal["branch_is"]
        self.branch_ends = self._node_substation[self.branches[:, [F_BUS, T_BUS]].astype(int)]

    def get_substations(self, buses: np.ndarray) -> np.ndarray:
        return self._node_substation[self.net._pd2ppc_lookups["bus"][np.asarray(buses, int)]]

    def get_branch_rows(self, table: str) -> np.ndarray:
        """Return the row indices in `branches` of the elements of `table`."""
        return np.arange(*self.net._pd2ppc_lookups["branch"].get(table, (0, 0)))

    def get_end_kv(self, rows: np.ndarray) -> np.ndarray:
        """(2, rows): the nominal voltages at the origins and extremities of `branches`. Arbitrary if not energised."""
        return self.nodes[self.branch_ends[rows].T, BASE_KV]
