"""The pandapower engine: the live simulator's solver, and the reference for the twin."""

from contextlib import suppress

import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.pypower.makeYbus import makeYbus
from pandapower.pypower.newtonpf import newtonpf
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tieline_sim.cases.importers.pandapower_json import parse_network_json
from tieline_sim.cases.importers.solved import suppress_pandapower_logs
from tieline_sim.model.case import Case
from tieline_sim.model.voltage import fill_unused_busbars
from tieline_sim.powerflow.engine import Flows

_BRANCH_ENDS = {"line": ("from_bus", "to_bus"), "trafo": ("hv_bus", "lv_bus"), "impedance": ("from_bus", "to_bus")}


class PandapowerEngine:
    """Bus s is substation s's first busbar, and bus s + substations its second.

    A new topology is written into the network's tables and solved by `runpp`. Until it changes, pandapower's Newton
    solver is called on the matrices that `runpp` built: `recycle` does that too, but spends most of its time on tables.
    """

    def __init__(self, case: Case, compiled: bool = True):
        """`compiled` lets pandapower use Numba, which costs seconds per process and pays off over many flows."""
        self._compiled = compiled
        self._grid = grid = case.grid
        with suppress_pandapower_logs():
            self._net = net = parse_network_json(case.network_json)
        net.bus = pd.concat([net.bus, net.bus], ignore_index=True)
        self._first_gen = 2 * grid.lines
        self._first_load = self._first_gen + grid.gens
        self._line_of_branch = np.concatenate([net[table].index for table in _BRANCH_ENDS]).astype(int)
        self._solved_topology: bytes | None = None
        self._is_bus_used = np.zeros(len(net.bus), bool)

    def solve(self, row: np.ndarray, busbar: np.ndarray, closed: np.ndarray) -> Flows | None:
        grid = self._grid
        row, closed = np.array(row, float), np.asarray(closed, bool)
        if grid.gen_p_limits is not None:
            row[grid.row_slices["gen_p"]] = row[grid.row_slices["gen_p"]].clip(*grid.gen_p_limits.T)
        bus = grid.element_substation + grid.substations * np.asarray(busbar, np.int64)
        topology = bus.tobytes() + closed.tobytes()
        with suppress_pandapower_logs():
            solved = topology == self._solved_topology and self._solve_same_topology(row, bus)
            solved = solved or self._solve_new_topology(row, bus, closed)
        # Reactive limits change the bus types in those matrices, so each row then needs `runpp`.
        self._solved_topology = topology if solved and grid.gen_q_limits is None else None
        return self._read_flows(bus) if solved else None

    def _get_voltage_set_points(self, row: np.ndarray, gen_bus: np.ndarray) -> np.ndarray:
        """By bus; NaN where no generator regulates the voltage. Of several on one bus, the last one applies."""
        grid = self._grid
        set_points = np.full(2 * grid.substations, np.nan)
        set_points[gen_bus[grid.gen_regulates]] = row[grid.row_slices["gen_v"]][grid.gen_regulates]
        return set_points

    def _solve_new_topology(self, row: np.ndarray, bus: np.ndarray, closed: np.ndarray) -> bool:
        grid, net = self._grid, self._net
        origin, extremity, gen_bus, load_bus = np.split(bus, [grid.lines, self._first_gen, self._first_load])
        is_used = np.zeros(len(net.bus), bool)
        is_used[np.concatenate([origin[closed], extremity[closed], gen_bus, load_bus])] = True
        # pandapower would drop disconnected elements, and report success.
        adjacency = coo_array(
            (np.ones(closed.sum()), (origin[closed], extremity[closed])), (len(is_used), len(is_used))
        )
        _, island = connected_components(adjacency, directed=False)
        if not np.isin(island[is_used], island[gen_bus[grid.gen_is_reference]]).all():
            return False

        net.bus["in_service"] = self._is_bus_used = is_used
        for table, (first, second) in _BRANCH_ENDS.items():
            lines = net[table].index.to_numpy(int)
            net[table][first], net[table][second] = origin[lines], extremity[lines]
            net[table]["in_service"] = closed[lines]
        load_p, load_q, gen_p, _ = (row[columns_slice] for columns_slice in grid.row_slices.values())
        net.load["bus"], net.load["p_mw"], net.load["q_mvar"] = load_bus, load_p, load_q
        set_points = self._get_voltage_set_points(row, gen_bus)
        for table, columns in (("ext_grid", ["vm_pu"]), ("gen", ["p_mw", "vm_pu"]), ("sgen", ["p_mw"])):
            gens = net[table].index.to_numpy(int)
            values = {"bus": gen_bus[gens], "p_mw": gen_p[gens], "vm_pu": set_points[gen_bus[gens]]}
            for column in ("bus", *columns):
                net[table][column] = values[column]

        base_voltage = np.tile(grid.start_voltage, 2)
        for start in (
            {"init_vm_pu": np.abs(base_voltage), "init_va_degree": np.angle(base_voltage, deg=True)},
            {"init": "dc"},
        ):
            with suppress(pp.LoadflowNotConverged, FloatingPointError):
                pp.runpp(net, check_connectivity=False, lightsim2grid=False, numba=self._compiled, **start)
                return True
        return False

    def _solve_same_topology(self, row: np.ndarray, bus: np.ndarray) -> bool:
        grid, net = self._grid, self._net
        state, node = net._ppc["internal"], net._pd2ppc_lookups["bus"]
        gen_bus, load_bus = bus[self._first_gen : self._first_load], bus[self._first_load :]
        load_p, load_q, gen_p, _ = (row[columns_slice] for columns_slice in grid.row_slices.values())
        power = np.zeros_like(state["V"])
        np.add.at(power, node[gen_bus], gen_p + 1j * grid.gen_q)
        np.subtract.at(power, node[load_bus], load_p + 1j * load_q)
        start, regulated_bus = state["V"].copy(), gen_bus[grid.gen_regulates]
        start[node[regulated_bus]] *= self._get_voltage_set_points(row, gen_bus)[regulated_bus] / np.abs(
            start[node[regulated_bus]]
        )
        matrices = {**net._ppc, **state}
        state["V"], converged, *_ = newtonpf(
            state["Ybus"],
            power / net.sn_mva,
            start,
            state["ref"],
            state["pv"],
            state["pq"],
            matrices,
            net._options,
            makeYbus,
        )
        return bool(converged)

    def _compute_monitored_currents(self, lines: np.ndarray, bus: np.ndarray) -> np.ndarray:
        """What `line_limit` applies to, for the closed `lines` in the order of pandapower's branch matrix."""
        grid, state = self._grid, self._net._ppc["internal"]
        currents = np.abs([state["Yf"] @ state["V"], state["Yt"] @ state["V"]])
        if grid.line_end_weight is None:
            return currents[0]
        if grid.line_is_power_rated is not None:
            end_nodes = self._net._pd2ppc_lookups["bus"][bus[np.stack([lines, grid.lines + lines])]]
            currents *= np.where(grid.line_is_power_rated[lines], np.abs(state["V"][end_nodes]), 1.0)
        return (currents * grid.line_end_weight[lines].T).max(axis=0)

    def _read_flows(self, bus: np.ndarray) -> Flows:
        grid, net = self._grid, self._net
        state = net._ppc["internal"]
        lines = self._line_of_branch[state["branch_is"]]
        current = state["Yf"] @ state["V"]
        loading, power = np.zeros(grid.lines), np.zeros(grid.lines)
        loading[lines] = self._compute_monitored_currents(lines, bus) / grid.line_limit[lines]
        power[lines] = (state["V"][net._pd2ppc_lookups["bus"][bus[lines]]] * current.conj()).real * net.sn_mva
        node, voltage = net._pd2ppc_lookups["bus"][: 2 * grid.substations], np.zeros(2 * grid.substations)
        voltage[self._is_bus_used] = np.abs(state["V"][node[self._is_bus_used]])
        return Flows(loading, power, fill_unused_busbars(voltage.reshape(2, -1).T))
