"""A case: a grid, its regions and the rules that it is operated under."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tieline_sim.model.grid import Grid
from tieline_sim.model.opponent import Opponent
from tieline_sim.model.table_options import TableOptions
from tieline_sim.model.voltage import VoltageLimits

LOCAL_SOURCE = "local"  # replaces a path in a saved case, which must not hold one


def format_index_alias(indexed_name: str) -> str:
    """Return the key of `Case.aliases` for a pandapower table and index such as "load_3".

    The prefix separates it from the name "load_3", which another element may have.
    """
    return f"#{indexed_name}"


class Rules(NamedTuple):
    """Protection and switching rules. Times are in steps."""

    overload_steps: int = 2  # overloaded steps allowed; the line trips on the next
    trip_wait: int = 10
    substation_cooldown: int = 0
    line_cooldown: int = 0
    hard_limit: float = 2.0  # loading above which a line trips at once
    reclose: bool = True


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    grid: Grid
    regions: dict[str, tuple[int, ...]]  # every substation is in exactly one
    rules: Rules
    network_json: str  # the same grid as a pandapower network, with one bus per substation
    substation_kv: np.ndarray  # nominal voltage
    opponent: Opponent | None = None
    grid2op_name: str | None = None  # built-in cases only
    load_tables: tuple[str, ...] = ()  # by load: the pandapower table that it came from
    gen_tables: tuple[str, ...] = ()
    unused_names: tuple[str, ...] = ()  # elements of the network that are out of service or not supplied
    aliases: dict[str, str] = field(default_factory=dict)  # a scenario's column name -> the element's name
    notes: tuple[str, ...] = ()  # what the import repaired or ignored
    # The case's own time series: "grid2op:NAME", "simbench:CODE" or an absolute path. None: it has none.
    source: str | None = None
    voltage_limits: VoltageLimits = field(default_factory=VoltageLimits)
    table_options: TableOptions = field(default_factory=TableOptions)  # how its time series are read

    @property
    def base_amperes(self) -> np.ndarray:
        """By line: the current, at its origin, of one per unit. A limit in amperes is always that of the origin."""
        return 1000 * self.grid.base_mva / (np.sqrt(3) * self.substation_kv[self.grid.line_origin])
