"""Loadings by a plain `runpp` on the original network, with injections and topologies written into its own tables.

Elements are matched by name, so that nothing of the importer is used.
"""

from copy import deepcopy

import numpy as np
import pandapower as pp
import pandapower.topology

from tieline_sim.cases.importers.solved import suppress_pandapower_logs

BRANCH_ENDS = {"line": ("from_bus", "to_bus"), "trafo": ("hv_bus", "lv_bus")}
GEN_TABLES = ("gen", "ext_grid", "sgen")


def name_elements(net):
    """Name each element TABLE/INDEX."""
    for table in ("bus", "load", *BRANCH_ENDS, *GEN_TABLES):
        net[table]["name"] = [f"{table}/{index}" for index in net[table].index]
    return net


def _parse_name(name):
    table, index = name.split("/")
    return table, int(index)


def solve_with_runpp(net, grid, row, busbar, closed):
    """The `loading_percent` / 100 of each line of `grid`. None if `runpp` fails, or leaves a bus unsupplied."""
    net = deepcopy(net)
    lines, gens, loads = (list(map(_parse_name, names)) for names in (grid.line_names, grid.gen_names, grid.load_names))
    load_p, load_q, gen_p, gen_v = (row[columns].astype(float) for columns in grid.row_slices.values())
    for (table, index), p, q in zip(loads, load_p, load_q, strict=True):
        net[table].loc[index, ["p_mw", "q_mvar", "scaling"]] = p, q, 1.0
    for (table, index), p, v in zip(gens, gen_p, gen_v, strict=True):
        if table != "ext_grid":
            net[table].at[index, "p_mw"] = p / net[table].at[index, "scaling"]
        if table != "sgen":
            net[table].at[index, "vm_pu"] = v
    for (table, index), is_closed in zip(lines, closed, strict=True):
        net[table].at[index, "in_service"] = is_closed

    terminals = [(table, index, BRANCH_ENDS[table][end]) for end in (0, 1) for table, index in lines]
    terminals += [(table, index, "bus") for table, index in gens + loads]
    second_busbars = {}
    for element in np.flatnonzero(busbar):
        table, index, column = terminals[element]
        bus = net[table].at[index, column]
        if bus not in second_busbars:
            second_busbars[bus] = pp.create_bus(net, net.bus.vn_kv[bus])
        net[table].at[index, column] = second_busbars[bus]

    used_buses = {net[table].at[index, column] for table, index, column in terminals if net[table].in_service[index]}
    with suppress_pandapower_logs():
        if used_buses & pandapower.topology.unsupplied_buses(net):
            return None
        try:
            pp.runpp(net, numba=False, lightsim2grid=False, max_iteration=30)
        except (pp.LoadflowNotConverged, NotImplementedError, ValueError):  # the last two: slack in several islands
            return None
    return np.nan_to_num([net[f"res_{table}"].loading_percent[index] / 100 for table, index in lines])
