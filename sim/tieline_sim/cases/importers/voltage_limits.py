"""The voltage limits of a pandapower network's buses."""

import numpy as np
import pandas as pd

from tieline_sim.cases.importers.solved import SolvedNetwork
from tieline_sim.model.voltage import Bounds, VoltageLimits

_UNBOUNDED = (0.0, 2.0)  # what pandapower fills in for a bus without limits


def read_voltage_limits(solved: SolvedNetwork, is_switchable: np.ndarray) -> VoltageLimits:
    """Buses that a closed switch joins get their tightest limits. A node internal to a branch is unbounded."""

    def read_bounds(column: str, tightest: str, unbounded: float) -> Bounds:
        values = pd.to_numeric(solved.net.bus.reindex(columns=[column])[column], errors="coerce")
        values = values.where(values.between(*_UNBOUNDED, inclusive="neither"))
        bounds = values.groupby(solved.bus_substation).agg(tightest).reindex(range(len(is_switchable)))
        return tuple(None if np.isnan(bound) else bound for bound in bounds.where(is_switchable, unbounded).tolist())

    return VoltageLimits(
        enforce=True,
        network_min=read_bounds("min_vm_pu", "max", _UNBOUNDED[0]),
        network_max=read_bounds("max_vm_pu", "min", _UNBOUNDED[1]),
    )
