"""Converting a pandapower network to a case: the twin's arrays, and a reduced network for the pandapower engine."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.pypower.idx_brch import BR_B, BR_B_ASYM, BR_G, BR_G_ASYM, BR_R, BR_X
from pandapower.pypower.idx_bus import BASE_KV, BS, GS
from pandapower.pypower.makeYbus import branch_vectors
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from tieline_sim.cases.importers.elements import collect_generators, collect_lines, collect_loads, collect_substations
from tieline_sim.cases.importers.solved import SolvedNetwork
from tieline_sim.cases.importers.voltage_limits import read_voltage_limits
from tieline_sim.common.error_formatting import format_names
from tieline_sim.model.case import Case, Rules, format_index_alias
from tieline_sim.model.grid import Grid
from tieline_wire.common.errors import UserError

_REDUCED_OPTIONS = (  # those that the reduced network's own tables still depend on
    "calculate_voltage_angles",
    "trafo_model",
    "consider_line_temperature",
    "distributed_slack",
    "enforce_q_lims",
)


def convert_network(net: pp.pandapowerNet, name: str, *, origin_only: bool = False, signed_i0: bool = False) -> Case:
    """Build a case with the default rules, whose regions are the network's zones.

    Args:
        net: the network, which is solved in place under its `user_pf_options`.
        name: the case's name.
        origin_only: take a line's loading at its origin, as Grid2Op does, and not at its worse end.
        signed_i0: read a negative `i0_percent` as line charging, where `runpp` drops the sign.
    """
    solved = SolvedNetwork(net)
    element_frames = collect_lines(solved), collect_generators(solved), collect_loads(solved)
    lines, gens, loads = (frame[frame.live].reset_index(drop=True) for frame in element_frames)
    if lines.empty:
        raise UserError("the network has no line in service")
    unused = tuple(element for frame in element_frames for element in frame.name[~frame.live])
    substations = collect_substations(solved, lines)
    negative_i0 = np.flatnonzero(net.trafo.i0_percent < 0)
    has_negative_i0 = (lines.table == "trafo") & lines.row.isin(negative_i0)
    lines["repaired"] = has_negative_i0 & signed_i0
    grid = _build_grid(solved, substations, lines, gens, loads)
    grid = _add_generator_controls(grid, solved.options, gens)
    if not origin_only:
        grid = replace(
            grid,
            line_end_weight=lines[["origin_weight", "extremity_weight"]].to_numpy(float),
            line_is_power_rated=lines.is_power_rated.to_numpy(bool) if lines.is_power_rated.any() else None,
        )

    notes = []
    if has_negative_i0.any():
        meaning = "as line charging" if signed_i0 else "as positive, as runpp does"
        notes.append(f"negative i0_percent read {meaning}: {format_names(lines.name[has_negative_i0])}")
    if unused:
        notes.append(f"out of service or not supplied: {format_names(unused)}")
    if len(net.controller):
        notes.append(f"{len(net.controller)} controllers are not run: taps and set points stay as they are")
    if options := sorted(key for key in net.user_pf_options if not key.startswith("init")):
        notes.append(f"solved with the network's user_pf_options: {', '.join(options)}")
    kv = solved.nodes[:, BASE_KV]
    network = _build_reduced_network(net, grid, kv, lines)
    network.user_pf_options = {key: solved.options[key] for key in _REDUCED_OPTIONS if key in net.user_pf_options}
    return Case(
        name,
        grid,
        _group_by_zone(substations),
        Rules(),
        pp.to_json(network),
        kv,
        load_tables=tuple(loads.table),
        gen_tables=tuple(gens.table),
        unused_names=unused,
        aliases=_collect_aliases(element_frames),
        notes=tuple(notes),
        voltage_limits=read_voltage_limits(solved, grid.switchable),
    )


def _collect_aliases(element_frames: Iterable[pd.DataFrame]) -> dict[str, str]:
    """Let a column name an element by its pandapower index, or by a name shared only with unused elements."""
    frames = [frame.dropna(subset="own_name") for frame in element_frames]
    # Lines are left out, since a table of outages cannot tell which pandapower table an index refers to.
    aliases = {format_index_alias(row.fallback): row.name for frame in frames[1:] for row in frame.itertuples()}
    live = pd.concat([frame[frame.live] for frame in frames])
    renamed = live[
        (live.own_name != live.name) & ~live.own_name.duplicated(keep=False) & ~live.own_name.isin(live.name)
    ]
    return aliases | dict(zip(renamed.own_name, renamed.name, strict=True))


def _group_by_zone(substations: pd.DataFrame) -> dict[str, tuple[int, ...]]:
    """Group substation indices by zone, omitting substations without one."""
    groups = substations.dropna(subset="zone").groupby(substations.zone.astype(str).str.removesuffix(".0"))
    return {str(zone): tuple(members.tolist()) for zone, members in groups.groups.items()}


def _build_grid(
    solved: SolvedNetwork, substations: pd.DataFrame, lines: pd.DataFrame, gens: pd.DataFrame, loads: pd.DataFrame
) -> Grid:
    typical_kv = np.median(solved.nodes[:, BASE_KV])
    base_mva = 100.0 if typical_kv >= 60 else 10.0 if typical_kv >= 1 else 0.1
    branches = solved.branches[lines.branch]
    branches[lines.repaired] = _restore_line_charging(branches[lines.repaired])
    y_tt, y_ff, y_ft, y_tf = branch_vectors(branches, len(branches))
    gen_substation, slack = gens.substation.to_numpy(np.int64), gens.slack.to_numpy(bool)
    return Grid(
        base_mva=base_mva,
        substation_names=tuple(substations.name),
        switchable=substations.switchable.to_numpy(bool),
        shunt=(solved.nodes[:, GS] + 1j * solved.nodes[:, BS]) / base_mva,
        start_voltage=solved.voltage,
        position=_compute_positions(substations, lines),
        line_names=tuple(lines.name),
        line_origin=lines.origin.to_numpy(np.int64, copy=True),
        line_extremity=lines.extremity.to_numpy(np.int64, copy=True),
        line_admittance=np.column_stack([y_ff, y_ft, y_tf, y_tt]) * solved.net.sn_mva / base_mva,
        line_limit=lines.limit_mva.to_numpy(float) / base_mva,
        gen_names=tuple(gens.name),
        gen_substation=gen_substation.copy(),
        gen_regulates=gens.v.notna().to_numpy(),
        gen_q=gens.q.to_numpy(float, copy=True),
        gen_is_slack=slack.copy(),
        gen_angle=np.where(slack, np.angle(solved.voltage[gen_substation]), 0.0),
        load_names=tuple(loads.name),
        load_substation=loads.substation.to_numpy(np.int64, copy=True),
        default_row=np.concatenate([loads.p, loads.q, gens.p, gens.v.fillna(1.0)]).astype(np.float32),
    )


def _add_generator_controls(grid: Grid, options: dict[str, Any], gens: pd.DataFrame) -> Grid:
    if options["distributed_slack"]:
        grid = replace(grid, gen_slack_weight=gens.slack_weight.to_numpy(float) / gens.slack_weight.sum())
    if options["distributed_slack"] or options["enforce_p_lims"]:
        grid = replace(grid, gen_p_limits=gens[["min_p", "max_p"]].to_numpy(float))
    if options["enforce_q_lims"]:
        grid = replace(grid, gen_q_limits=gens[["min_q", "max_q"]].to_numpy(float))
    return grid


def _restore_line_charging(branches: np.ndarray) -> np.ndarray:
    """Make transformers' magnetising branch capacitive: pandapower drops the sign of a negative i0_percent.

    The Π model is converted back to the original T model (z_from, y_middle, z_to), and then to Π again.
    """
    z = branches[:, BR_R] + 1j * branches[:, BR_X]
    y_from = (branches[:, BR_G] + 1j * branches[:, BR_B]) / 2
    y_to = y_from + (branches[:, BR_G_ASYM] + 1j * branches[:, BR_B_ASYM]) / 2
    y_middle = y_from + y_to + z * y_from * y_to
    z_from, z_to = z * y_to / y_middle, z * y_from / y_middle
    z = z_from + z_to + z_from * z_to * y_middle.conj()
    y_from, y_to = z_to * y_middle.conj() / z, z_from * y_middle.conj() / z
    restored = branches.copy()
    for columns, value in (
        ([BR_R, BR_X], z),
        ([BR_G, BR_B], 2 * y_from),
        ([BR_G_ASYM, BR_B_ASYM], 2 * (y_to - y_from)),
    ):
        restored[:, columns] = np.column_stack([value.real, value.imag])
    return restored


def _compute_positions(substations: pd.DataFrame, lines: pd.DataFrame) -> np.ndarray:
    """Return the network's coordinates, or else a landmark MDS embedding of the hop distances."""
    with suppress(TypeError, ValueError, KeyError):
        coordinates = np.array([json.loads(str(geo))["coordinates"][:2] for geo in substations.geo], float)
        if (
            coordinates.shape == (len(substations), 2)
            and np.isfinite(coordinates).all()
            and np.ptp(coordinates, axis=0).any()
        ):
            return coordinates
    node_count = len(substations)
    adjacency = coo_array((np.ones(len(lines)), (lines.origin, lines.extremity)), (node_count, node_count))
    hops = shortest_path(
        adjacency, directed=False, unweighted=True, indices=np.arange(0, node_count, node_count // 50 + 1)
    ).T
    squares = np.nan_to_num(hops, posinf=hops[np.isfinite(hops)].max() + 1) ** 2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    axes, weights, _ = np.linalg.svd(centred, full_matrices=False)
    return np.resize((axes * np.sqrt(weights)).T, (2, node_count)).T.copy()


def _build_reduced_network(net: pp.pandapowerNet, grid: Grid, kv: np.ndarray, lines: pd.DataFrame) -> pp.pandapowerNet:
    """Build a network with one bus per substation and no switches, whose elements are indexed as in `grid`.

    Lines and transformers keep their own data, from which pandapower derives their admittances again. A branch that
    has no such form, like one winding of three or a repaired transformer, becomes an impedance.
    """
    reduced = pp.create_empty_network(f_hz=net.f_hz, sn_mva=grid.base_mva, add_stdtypes=False)
    pp.create_buses(reduced, grid.substations, kv, name=grid.substation_names)
    is_native = lines.table.isin(["line", "trafo"]) & ~lines.repaired
    for table, origin, extremity in (("line", "from_bus", "to_bus"), ("trafo", "hv_bus", "lv_bus")):
        part = lines[is_native & (lines.table == table)]
        rows = net[table].iloc[part.row].set_index(part.index).drop(columns="geo", errors="ignore")
        reduced[table] = rows.assign(**{origin: part.origin, extremity: part.extremity, "name": part.name})
    if "trafo_characteristic_table" in net:
        reduced["trafo_characteristic_table"] = net.trafo_characteristic_table
    if len(part := lines[~is_native]):
        y_ff, y_ft, y_tf, y_tt = grid.line_admittance[part.index].T
        values = {
            ("rft", "xft"): -1 / y_ft,
            ("rtf", "xtf"): -1 / y_tf,
            ("gf", "bf"): y_ff + y_ft,
            ("gt", "bt"): y_tt + y_tf,
        }
        columns = {"from_bus": part.origin, "to_bus": part.extremity, "name": part.name, "sn_mva": grid.base_mva}
        for (real, imaginary), value in values.items():
            columns |= {f"{real}_pu": value.real, f"{imaginary}_pu": value.imag}
        reduced.impedance = pd.DataFrame(columns).assign(in_service=True)

    if len(buses := np.flatnonzero(grid.shunt)):
        shunt_power = grid.shunt[buses].conj() * grid.base_mva
        pp.create_shunts(reduced, buses, q_mvar=shunt_power.imag, p_mw=shunt_power.real, vn_kv=kv[buses])
    load_p, load_q, gen_p, gen_v = (grid.default_row[part].astype(float) for part in grid.row_slices.values())
    if grid.loads:
        pp.create_loads(reduced, grid.load_substation, load_p, load_q, name=grid.load_names)
    is_ext_grid = grid.gen_is_slack & (grid.gen_slack_weight is None)  # a distributed slack has a set point, like a gen
    for gen in np.flatnonzero(is_ext_grid):
        pp.create_ext_grid(reduced, grid.gen_substation[gen], gen_v[gen], np.degrees(grid.gen_angle[gen]), index=gen)
    if len(gens := np.flatnonzero(grid.gen_regulates & ~is_ext_grid)):
        pp.create_gens(reduced, grid.gen_substation[gens], gen_p[gens], gen_v[gens], index=gens)
        if grid.gen_slack_weight is not None:
            reduced.gen["slack"], reduced.gen["slack_weight"] = grid.gen_is_slack[gens], grid.gen_slack_weight[gens]
        if grid.gen_q_limits is not None:
            limits = grid.gen_q_limits[gens]
            reduced.gen[["min_q_mvar", "max_q_mvar"]] = np.where(np.isfinite(limits), limits, np.nan)
    if len(gens := np.flatnonzero(~grid.gen_regulates)):
        pp.create_sgens(reduced, grid.gen_substation[gens], gen_p[gens], grid.gen_q[gens], index=gens)
    return reduced
