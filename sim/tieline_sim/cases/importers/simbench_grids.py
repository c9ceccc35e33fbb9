"""Importing SimBench grids and their one-year profiles."""

import numpy as np
import pandapower as pp
import simbench

from tieline_sim.cases.importers.convert import convert_network
from tieline_sim.cases.importers.elements import collect_generators, collect_loads
from tieline_sim.cases.importers.solved import SolvedNetwork, suppress_pandapower_logs
from tieline_sim.common.error_formatting import format_suggestion
from tieline_sim.common.inputs import wrap_read_errors
from tieline_sim.model.case import Case
from tieline_wire.common.errors import UserError


def load_simbench_network(code: str) -> pp.pandapowerNet:
    if code not in (codes := simbench.collect_all_simbench_codes()):
        raise UserError(f"no such SimBench code{format_suggestion(code, codes)}")
    return simbench.get_simbench_net(code)


def import_simbench(code: str) -> Case:
    with wrap_read_errors(code, "network"), suppress_pandapower_logs():
        return convert_network(load_simbench_network(code), code)


def load_profile_rows(case: Case, code: str) -> np.ndarray:
    """Return one row of injections per 15-minute interval of 2016."""
    with suppress_pandapower_logs():
        net = load_simbench_network(code)
        profiles = simbench.get_absolute_values(net, profiles_instead_of_study_cases=True)
        solved = SolvedNetwork(net)
        loads, gens = (
            frame[frame.live].reset_index(drop=True) for frame in (collect_loads(solved), collect_generators(solved))
        )
    rows = np.tile(case.grid.default_row, (len(net.profiles["load"]), 1))
    for quantity, elements, column in (("load_p", loads, "p_mw"), ("load_q", loads, "q_mvar"), ("gen_p", gens, "p_mw")):
        for table, part in elements.groupby("table"):
            if (table, column) in profiles:
                rows[:, case.grid.row_slices[quantity].start + part.index] = profiles[table, column].iloc[:, part.row]
    return rows
