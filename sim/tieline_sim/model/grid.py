"""A network reduced to the arrays that the rules and the twin work on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Grid:
    """Substations of two busbars each, and the lines, generators and loads that connect to them.

    A *line* is any branch, transformers included. An *element* is a connection to a busbar, numbered in this order:
    line origins, line extremities, generators, loads. A *row* of injections is load_p (MW), load_q (Mvar),
    gen_p (MW) and gen_v (per unit), concatenated. Admittances and currents are per unit on `base_mva`.
    """

    base_mva: float  # about a typical line's rating, so that one tolerance suits every voltage level

    substation_names: tuple[str, ...]
    switchable: np.ndarray  # bool; false for a node of the model alone, such as a transformer's star point
    shunt: np.ndarray  # complex admittance to earth, always on the first busbar
    start_voltage: np.ndarray  # complex; a solved state, from which Newton-Raphson starts
    position: np.ndarray  # (substations, 2), for drawing

    line_names: tuple[str, ...]
    line_origin: np.ndarray  # substation; a transformer's high-voltage end
    line_extremity: np.ndarray
    line_admittance: np.ndarray  # (lines, 4) complex: y_ff, y_ft, y_tf, y_tt
    line_limit: np.ndarray  # as a current at the origin; infinite where the line is not monitored

    gen_names: tuple[str, ...]
    gen_substation: np.ndarray
    gen_regulates: np.ndarray  # bool: regulates its busbar to gen_v; otherwise it injects gen_q
    gen_q: np.ndarray  # Mvar
    gen_is_slack: np.ndarray  # bool
    gen_angle: np.ndarray  # radians; a slack's voltage angle

    load_names: tuple[str, ...]  # storage units count as loads
    load_substation: np.ndarray

    default_row: np.ndarray  # the network's own set points

    # A line's loading is the larger of weight × current at its two ends, over `line_limit`. None: the origin alone.
    line_end_weight: np.ndarray | None = None  # (lines, 2)
    line_is_power_rated: np.ndarray | None = None  # bool: the apparent power takes the place of the current
    # The options of pandapower's `runpp`. None: the option is off.
    gen_slack_weight: np.ndarray | None = None  # each generator's fraction of a distributed slack
    gen_p_limits: np.ndarray | None = None  # (gens, 2) MW: gen_p is clipped to this range
    gen_q_limits: np.ndarray | None = None  # (gens, 2) Mvar: beyond it, a generator other than a slack stops regulating

    @property
    def substations(self) -> int:
        return len(self.substation_names)

    @property
    def lines(self) -> int:
        return len(self.line_names)

    @property
    def gens(self) -> int:
        return len(self.gen_names)

    @property
    def loads(self) -> int:
        return len(self.load_names)

    @property
    def gen_is_reference(self) -> np.ndarray:
        """Whether each generator sets a voltage angle: every slack, or only the first if the slack is distributed."""
        if self.gen_slack_weight is None:
            return self.gen_is_slack
        return np.arange(self.gens) == self.gen_is_slack.argmax()

    @cached_property
    def element_substation(self) -> np.ndarray:
        return np.concatenate([self.line_origin, self.line_extremity, self.gen_substation, self.load_substation])

    @cached_property
    def substation_elements(self) -> list[np.ndarray]:
        """Each substation's elements, in ascending order."""
        order = np.argsort(self.element_substation, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.element_substation, minlength=self.substations))[:-1])

    @cached_property
    def element_local_index(self) -> np.ndarray:
        """Each element's index within its substation."""
        local_index = np.empty(len(self.element_substation), np.int64)
        for elements in self.substation_elements:
            local_index[elements] = np.arange(len(elements))
        return local_index

    @cached_property
    def row_slices(self) -> dict[str, slice]:
        """The slice of each quantity in a row of injections."""
        offsets = np.cumsum([0, self.loads, self.loads, self.gens, self.gens]).tolist()
        return {name: slice(*offsets[i : i + 2]) for i, name in enumerate(("load_p", "load_q", "gen_p", "gen_v"))}
