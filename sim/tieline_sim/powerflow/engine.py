"""The interface of a power flow engine: line flows from injections and a topology."""

from typing import NamedTuple, Protocol

import numpy as np


class Flows(NamedTuple):
    loading: np.ndarray  # by line: the current at its worse monitored end over its limit; 0 when it is open
    power: np.ndarray  # by line: MW into its origin
    voltage: np.ndarray  # as in `GridState.voltage`


class PowerFlowEngine(Protocol):
    def solve(self, row: np.ndarray, busbar: np.ndarray, closed: np.ndarray) -> Flows | None:
        """Solve the AC flow, with each element on `busbar` 0 or 1 and only the `closed` lines in service.

        None is a blackout: there is no solution, or an element is disconnected from every slack.
        """
