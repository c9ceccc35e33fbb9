"""The interface of one kind of action."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from tieline_sim.model.grid import Grid
from tieline_sim.model.observations import GridState

CONSTRAINT_COUNT = 4  # of the action mask; constraint 0 is legality


class ConstraintTerm(NamedTuple):
    """Adds `coefficient` × min(observed value, 1) to one constraint of the action mask. A sum of 0 masks the action."""

    constraint: int
    block: str
    element: int
    coefficient: np.ndarray | int  # one for each action, or one for all


class ActionType(ABC):
    """An action is a pair of integers: a target, which is an index among `target_count`, and a value to set it to."""

    cooldown_block: ClassVar[str]  # the block of `GridState` that counts down each target's cooldown

    def __init__(self, grid: Grid, target_count: int) -> None:
        self.grid, self.target_count = grid, target_count

    def is_legal(self, state: GridState, targets: np.ndarray) -> np.ndarray:
        return getattr(state, self.cooldown_block)[targets] == 0

    def build_legality_term(self, target: int) -> ConstraintTerm:
        """`is_legal` as a linear term, which an exported actor evaluates."""
        return ConstraintTerm(0, self.cooldown_block, target, -1)

    @abstractmethod
    def list_actions(self, substation: int) -> Iterator[tuple[int, np.ndarray]]:
        """Each target that `substation` controls, with its values."""

    @abstractmethod
    def get_values(self, state: GridState) -> np.ndarray:
        """Each target's present value."""

    @abstractmethod
    def apply_action(self, state: GridState, target: int, value: int) -> None:
        """Set the target in `state`, in place, without solving a power flow."""

    @abstractmethod
    def build_constraints(
        self, target: int, values: np.ndarray, elements: slice
    ) -> tuple[np.ndarray, list[ConstraintTerm]]:
        """The constraints after legality: their constants (CONSTRAINT_COUNT − 1, values) and their linear terms.

        Only `elements` of the target contribute, so that a large action space can be masked in two factors.
        """

    @abstractmethod
    def describe_action(self, target: int, value: int) -> str:
        """The action in an operator's terms."""

    @abstractmethod
    def build_grid2op_commands(self, state: GridState, target: int, value: int) -> dict[str, dict[int, int]]:
        """By property of a Grid2Op action, the value for each element, keyed by the element's index in the grid."""
