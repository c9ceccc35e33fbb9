"""Mapping a solved network's tables to Tieline's three element types: lines, generators and loads.

Each function returns a frame with one row per element, in Tieline's order, and a `live` column.
"""

from typing import Any

import numpy as np
import pandas as pd
from pandapower.pypower.idx_bus import BASE_KV

from tieline_sim.cases.importers.solved import SolvedNetwork

_SQRT3 = np.sqrt(3)


def get_element_names(frame: pd.DataFrame, table: str) -> list[str]:
    """Return each row's name, or TABLE_INDEX if it has none."""
    names = frame["name"] if "name" in frame else [None] * len(frame)
    texts = ["" if pd.isna(name) else str(name).strip() for name in names]
    return [text or f"{table}_{index}" for text, index in zip(texts, frame.index, strict=True)]


def _build_frame(solved: SolvedNetwork, table: str, suffix: str = "", **columns: object) -> pd.DataFrame:
    frame = solved.net[table]
    names = [name + suffix for name in get_element_names(frame, table)]
    fallbacks = [f"{table}_{index}{suffix}" for index in frame.index]
    values = {name: np.asarray(value) for name, value in columns.items()}
    return pd.DataFrame(
        {"name": names, "own_name": names, "fallback": fallbacks, "table": table, "row": range(len(frame)), **values}
    )


def _concat_elements(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `parts`, and replace duplicate names with TABLE_INDEX."""
    frame = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    while (duplicated := frame.name.duplicated(keep=False)).any():
        frame.loc[duplicated, "name"] = frame.fallback[duplicated]
    return frame


def _build_branches(
    solved: SolvedNetwork, table: str, rows: np.ndarray, rating: Any, suffix: str = "", **columns: object
) -> pd.DataFrame:
    """`rating` is in kA at the origin. By default both ends are monitored, against the same current in kA."""
    origin_kv, extremity_kv = solved.get_end_kv(rows)
    defaults = {"origin_weight": 1.0, "extremity_weight": origin_kv / extremity_kv, "is_power_rated": False}
    return _build_frame(solved, table, suffix, branch=rows, rating=rating, **defaults | columns)


def _build_windings(
    solved: SolvedNetwork, table: str, rows: np.ndarray, rated_mva: pd.Series, side: str, suffix: str = ""
) -> pd.DataFrame:
    """Transformer branches whose extremity is on `side`, rated as `trafo_loading` says: by current or by power."""
    trafos, is_power_rated = solved.net[table], solved.options["trafo_loading"] == "power"
    origin_kv, extremity_kv = solved.get_end_kv(rows)
    rated_kv = (origin_kv, extremity_kv) if is_power_rated else (trafos.vn_hv_kv, trafos[f"vn_{side}_kv"])
    weight = rated_kv[1] / extremity_kv / (rated_kv[0] / origin_kv)
    rating = rated_mva / (_SQRT3 * rated_kv[0])
    return _build_branches(solved, table, rows, rating, suffix, extremity_weight=weight, is_power_rated=is_power_rated)


def collect_lines(solved: SolvedNetwork) -> pd.DataFrame:
    """Collect the branches, with their row in pandapower's branch matrix, their limit and `Grid.line_end_weight`."""
    net = solved.net
    line, trafo = net.line, net.trafo
    parts = [
        _build_branches(solved, "line", solved.get_branch_rows("line"), line.max_i_ka * line.df * line.parallel),
        _build_windings(
            solved, "trafo", solved.get_branch_rows("trafo"), trafo.sn_mva * trafo.df * trafo.parallel, "lv"
        ),
    ]
    for side, rows in zip(("hv", "mv", "lv"), solved.get_branch_rows("trafo3w").reshape(3, -1), strict=True):
        windings = _build_windings(solved, "trafo3w", rows, net.trafo3w[f"sn_{side}_mva"], side, f"_{side}")
        star_end = "extremity" if side == "hv" else "origin"  # pandapower monitors the terminals alone
        parts.append(windings.assign(**{f"{star_end}_weight": 0.0}))
    for table in ("impedance", "xward"):  # an impedance's sn_mva is the base of its values, not a rating
        parts.append(_build_branches(solved, table, solved.get_branch_rows(table), np.inf, extremity_weight=1.0))
    if len(rows := solved.get_branch_rows("switch")):
        switches = _build_frame(solved, "switch", rating=net.switch.in_ka)[np.asarray(net._impedance_bb_switches)]
        parts.append(switches.assign(branch=rows, origin_weight=1.0, extremity_weight=1.0, is_power_rated=False))
    lines = _concat_elements(parts)
    lines["live"] = solved.branch_live[lines.branch]
    lines[["origin", "extremity"]] = solved.branch_ends[lines.branch]
    rating = lines.rating.astype(float)
    lines["limit_mva"] = np.where(rating > 0, _SQRT3 * rating * solved.nodes[lines.origin, BASE_KV], np.inf)
    return lines


def _build_injections(
    solved: SolvedNetwork, table: str, bus: str = "bus", suffix: str = "", **columns: object
) -> pd.DataFrame:
    frame = solved.net[table]
    part = _build_frame(solved, table, suffix, **{"substation": solved.get_substations(frame[bus]), **columns})
    return part.assign(live=frame.in_service.to_numpy(bool) & (part.substation >= 0))


def _get_result(solved: SolvedNetwork, table: str, column: str) -> np.ndarray:
    """Return a column of `res_TABLE`. Unlike the set point, it includes the element's scaling."""
    return solved.net[f"res_{table}"].reindex(index=solved.net[table].index, columns=[column]).to_numpy(float)[:, 0]


def _get_range(frame: pd.DataFrame, quantity: str) -> np.ndarray:
    """(2, rows): the columns min_QUANTITY and max_QUANTITY, infinite where a column or a cell is missing."""
    bounds = frame.reindex(columns=[f"min_{quantity}", f"max_{quantity}"]).to_numpy(float, na_value=np.nan)
    return np.where(np.isnan(bounds), [-np.inf, np.inf], bounds).T


def _get_active_power(solved: SolvedNetwork, table: str) -> dict[str, Any]:
    """The scaled set points `p` of a gen or sgen table, and their bounds if `enforce_p_lims` is on."""
    frame = solved.net[table]
    scaling = frame.scaling.to_numpy(float)
    columns = {"p": frame.p_mw.to_numpy(float) * scaling}
    if table == "gen" and not solved.options["distributed_slack"]:  # a single slack's set point has no meaning
        columns["p"] = np.where(frame.slack, _get_result(solved, table, "p_mw"), columns["p"])
    if solved.options["enforce_p_lims"]:
        bounds = np.where(scaling == 0, 0.0, _get_range(frame, "p_mw") * scaling)
        columns["min_p"], columns["max_p"] = np.sort(bounds, axis=0)
    return columns


def _get_q_limits(solved: SolvedNetwork, table: str, quantity: str = "q_mvar") -> dict[str, np.ndarray]:
    """The reactive limits of `table`, widened by the option `delta_q`, if `enforce_q_lims` is on."""
    if not solved.options["enforce_q_lims"]:
        return {}
    min_q, max_q = _get_range(solved.net[table], quantity)
    return {"min_q": min_q - solved.options["delta"], "max_q": max_q + solved.options["delta"]}


def _build_generators(
    solved: SolvedNetwork, table: str, bus: str = "bus", suffix: str = "", **columns: Any
) -> pd.DataFrame:
    defaults = {"q": 0.0, "v": np.nan, "slack": False, "slack_weight": 0.0}
    unlimited = {"min_p": -np.inf, "max_p": np.inf, "min_q": -np.inf, "max_q": np.inf}
    return _build_injections(solved, table, bus, suffix, **defaults | unlimited | columns)


def collect_generators(solved: SolvedNetwork) -> pd.DataFrame:
    """Collect the generating elements. `v` is NaN for those without voltage control."""
    net = solved.net
    gen, ext_grid, dcline = net.gen, net.ext_grid, net.dcline
    columns = {"v": gen.vm_pu, "slack": gen.slack.astype(bool), "slack_weight": gen.slack_weight}
    columns |= _get_active_power(solved, "gen") | _get_q_limits(solved, "gen")
    parts = [_build_generators(solved, "gen", **columns)]
    # An external grid has no active set point: all of its power is slack power.
    columns = {"v": ext_grid.vm_pu, "slack": True, "slack_weight": ext_grid.slack_weight, "min_p": 0.0, "max_p": 0.0}
    parts.append(_build_generators(solved, "ext_grid", p=_get_result(solved, "ext_grid", "p_mw"), **columns))
    q = _get_result(solved, "sgen", "q_mvar")  # the result, to which `enforce_q_lims` has been applied
    parts.append(_build_generators(solved, "sgen", q=q, **_get_active_power(solved, "sgen")))
    p, q = _get_result(solved, "asymmetric_sgen", "p_mw"), _get_result(solved, "asymmetric_sgen", "q_mvar")
    parts.append(_build_generators(solved, "asymmetric_sgen", p=p, q=q))
    for end in ("from", "to"):  # as in pandapower, a DC line is a generator at each end
        columns = {"p": -_get_result(solved, "dcline", f"p_{end}_mw"), "v": dcline[f"vm_{end}_pu"]}
        columns |= _get_q_limits(solved, "dcline", f"q_{end}_mvar")
        if solved.options["enforce_p_lims"]:
            max_p = _get_range(dcline, "p_mw")[1]
            columns |= {"min_p": -max_p, "max_p": max_p}
        parts.append(_build_generators(solved, "dcline", f"{end}_bus", f"_{end}", **columns))
    internal = solved.branch_ends[solved.get_branch_rows("xward"), 1]
    parts.append(_build_generators(solved, "xward", substation=internal, p=0.0, v=net.xward.vm_pu))
    return _concat_elements(parts)


def collect_loads(solved: SolvedNetwork) -> pd.DataFrame:
    """Collect the constant-power loads. The constant impedance of a ward is part of its substation's shunt."""
    parts = [
        _build_injections(solved, table, p=_get_result(solved, table, "p_mw"), q=_get_result(solved, table, "q_mvar"))
        for table in ("load", "asymmetric_load", "motor", "storage")
    ]
    for table in ("ward", "xward"):
        parts.append(_build_injections(solved, table, p=solved.net[table].ps_mw, q=solved.net[table].qs_mvar))
    return _concat_elements(parts)


def collect_substations(solved: SolvedNetwork, lines: pd.DataFrame) -> pd.DataFrame:
    """Name each node after its first bus. An internal node takes its branch's name and its other end's position."""
    bus = solved.net.bus
    buses = _build_frame(solved, "bus", zone=bus.zone, geo=bus.get("geo"), switchable=True)
    nodes = buses.set_index(solved.bus_substation).query("index >= 0")
    nodes = nodes[~nodes.index.duplicated()]
    ends = pd.concat(
        [lines.assign(node=lines.extremity, other=lines.origin), lines.assign(node=lines.origin, other=lines.extremity)]
    )
    internal = ends[ends.node >= len(nodes)].drop_duplicates("node").sort_values("node")
    internal_nodes = nodes.reindex(internal.other).assign(
        name=(internal.name + "_inner").to_numpy(),
        fallback=[f"inner_{node}" for node in internal.node],
        switchable=False,
    )
    return _concat_elements([nodes, internal_nodes])
