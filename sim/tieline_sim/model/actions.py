"""The discrete action space, which the docs and the settings call a catalogue."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from tieline_sim.model.action_types.base import CONSTRAINT_COUNT, ActionType
from tieline_sim.model.action_types.busbar_switching import BusbarSwitching
from tieline_sim.model.grid import Grid
from tieline_sim.model.observations import GridState, ObservationSpec
from tieline_wire.common.errors import UserError

ACTION_TYPES = (BusbarSwitching,)  # append only: the order numbers the targets in stored bundles
NO_OP = (-1, 0)
MAX_ACTIONS = 2_000_000

Action = Sequence[int] | np.ndarray


class ActionSpace:
    """An ordered list of actions on `grid`, no-op first, and the operations on any action of that grid.

    An action is encoded as (target, value), and arrays of actions have that pair as their last axis. Targets are
    numbered through `ACTION_TYPES` in order, so a busbar switching is (substation, pattern). Target −1 is no-op.
    """

    def __init__(self, grid: Grid, actions: Sequence[Action] | np.ndarray = (NO_OP,)) -> None:
        self.grid, self.actions = grid, np.asarray(actions, np.int64)
        self._types: list[tuple[int, ActionType]] = []  # each with the number of its first target
        self._target_count = 0
        for type_class in ACTION_TYPES:
            action_type = type_class(grid)
            self._types.append((self._target_count, action_type))
            self._target_count += action_type.target_count

    @classmethod
    def build(cls, grid: Grid, substations: Iterable[int] | None = None) -> Self:
        """Every action that `substations` control; by default, those of the whole grid."""
        action_types, parts, size = cls(grid)._types, [np.array([NO_OP])], 1
        for substation in range(grid.substations) if substations is None else sorted(substations):
            for first_target, action_type in action_types:
                for target, values in action_type.list_actions(substation):
                    parts.append(np.column_stack([np.full(len(values), first_target + target), values]))
                    size += len(values)
            if size > MAX_ACTIONS:
                raise UserError(f"a catalogue would have more than {MAX_ACTIONS:,} entries: use more regions")
        return cls(grid, np.concatenate(parts))

    @property
    def size(self) -> int:
        return len(self.actions)

    @property
    def substation(self) -> np.ndarray:
        """Each action's target."""
        return self.actions[:, 0]

    @property
    def pattern(self) -> np.ndarray:
        """Each action's value."""
        return self.actions[:, 1]

    def select_actions(self, indices: np.ndarray) -> Self:
        return type(self)(self.grid, self.actions[indices])

    def reduce_actions(self, indices: np.ndarray) -> Self:
        """No-op, the actions at `indices`, and the action that resets each of their targets to value 0."""
        is_kept = np.isin(self.substation, self.substation[indices]) & (self.pattern == 0)
        is_kept[0] = is_kept[indices] = True
        return self.select_actions(is_kept)

    def check_actions(self, actions: np.ndarray) -> None:
        """Kernels do not check indices, so every (batch, k, 2) array is checked here before it reaches them."""
        if actions.ndim != 3 or actions.shape[2] != 2 or (actions[..., 0] >= self._target_count).any():
            raise ValueError("switchings must be (candidates, k, 2): substations of this grid, and patterns")

    def is_legal(self, state: GridState, actions: np.ndarray) -> np.ndarray:
        """Whether the rules allow each of `actions` (..., 2) in the global `state`. An illegal one acts as no-op."""
        by_target = [kind.is_legal(state, np.arange(kind.target_count)) for _, kind in self._types]
        return np.concatenate([*by_target, [True]])[np.maximum(actions[..., 0], -1)]

    def get_present_values(self, state: GridState, actions: np.ndarray) -> np.ndarray:
        """The value that the target of each of `actions` (..., 2) has in `state`; 0 for no-op."""
        by_target = [kind.get_values(state) for _, kind in self._types]
        return np.concatenate([*by_target, [0]])[np.maximum(actions[..., 0], -1)]

    def is_effective(self, state: GridState, actions: np.ndarray) -> np.ndarray:
        """Whether each of `actions` (..., 2) is legal and would change `state`."""
        changes = (actions[..., 0] >= 0) & (self.get_present_values(state, actions) != actions[..., 1])
        return changes & self.is_legal(state, actions)

    def apply_action(self, state: GridState, action: Action) -> None:
        action_type, target = self._resolve_target(action[0])
        action_type.apply_action(state, target, action[1])

    def describe_action(self, action: Action) -> str:
        action_type, target = self._resolve_target(action[0])
        return action_type.describe_action(target, action[1])

    def build_grid2op_commands(self, state: GridState, action: Action) -> dict[str, dict[int, int]]:
        action_type, target = self._resolve_target(action[0])
        return action_type.build_grid2op_commands(state, target, action[1])

    def build_mask_constraints(
        self, spec: ObservationSpec, elements: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The action mask in linear form: (positions, weight, bias), for observations of `spec`.

        min(observation[positions], 1) @ weight + bias is (CONSTRAINT_COUNT × size), and a 0 masks its action.
        """
        bias = np.ones((CONSTRAINT_COUNT, self.size))
        weights: dict[int, np.ndarray] = defaultdict(lambda: np.zeros_like(bias))
        for action_type, target, indices in self._group_by_target():
            bias[1:, indices], terms = action_type.build_constraints(target, self.pattern[indices], elements)
            for term in (action_type.build_legality_term(target), *terms):
                weights[spec.locate_elements(term.block, term.element)][term.constraint, indices] += term.coefficient
        weight = np.array(list(weights.values())).reshape(len(weights), bias.size)
        return np.array(list(weights), np.int64), weight, bias.ravel()

    def _group_by_target(self) -> Iterator[tuple[ActionType, int, np.ndarray]]:
        for target in np.unique(self.substation[self.substation >= 0]):
            yield *self._resolve_target(target), np.flatnonzero(self.substation == target)

    def _resolve_target(self, target: int) -> tuple[ActionType, int]:
        """The type that `target` belongs to, and its index within that type."""
        for first_target, action_type in self._types:
            if 0 <= target - first_target < action_type.target_count:
                return action_type, target - first_target
        raise ValueError(f"target {target} is not in the range 0 to {self._target_count - 1}")
