"""Busbar switching: the action that assigns each element of a substation to one of its two busbars."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tieline_sim.model.action_formatting import ElementNames
from tieline_sim.model.action_types.base import ActionType, ConstraintTerm
from tieline_sim.model.grid import Grid
from tieline_sim.model.observations import GridState

PATTERN_BITS = 62  # a substation's further elements stay on the first busbar
MAX_ENUMERATED_ELEMENTS = 17  # 65,536 patterns
SAMPLED_PATTERN_COUNT = 4096  # for a larger substation
_MOVED_ELEMENTS, _SECOND_BUSBAR_LINES, _FIRST_BUSBAR_LINES = 1, 2, 3  # constraints of the action mask


class BusbarSwitching(ActionType):
    """The target is a substation and the value a pattern: bit k puts the substation's element k on the second busbar.

    Pattern 0 joins the busbars, and any other is a split.
    """

    cooldown_block = "cooldown"

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid, grid.substations)

    def list_actions(self, substation: int) -> Iterator[tuple[int, np.ndarray]]:
        if len(splits := _list_splits(self.grid, substation)):
            yield substation, np.concatenate([[0], splits])

    def get_values(self, state: GridState) -> np.ndarray:
        return encode_patterns(self.grid, state.busbar)

    def apply_action(self, state: GridState, target: int, value: int) -> None:
        elements, on_second_busbar = self.decode_action(target, value)
        state.busbar[elements] = on_second_busbar

    def build_constraints(
        self, target: int, values: np.ndarray, elements: slice
    ) -> tuple[np.ndarray, list[ConstraintTerm]]:
        """An action must move an element, and a split must leave a closed line on each busbar."""
        members, line_count = self.grid.substation_elements[target], self.grid.lines
        on_second_busbar = decode_patterns(values, len(members))[:, elements].astype(int)
        terms = []
        for element, busbar in zip(members[elements], on_second_busbar.T, strict=True):
            terms.append(ConstraintTerm(_MOVED_ELEMENTS, "busbar", element, 1 - 2 * busbar))
            if element < 2 * line_count:
                terms.append(ConstraintTerm(_SECOND_BUSBAR_LINES, "closed", element % line_count, busbar))
                terms.append(ConstraintTerm(_FIRST_BUSBAR_LINES, "closed", element % line_count, 1 - busbar))
        return np.stack([on_second_busbar.sum(axis=1), values == 0, values == 0]), terms

    def describe_action(self, target: int, value: int) -> str:
        elements, on_second_busbar = self.decode_action(target, value)
        moved = self._names.format_elements(elements[on_second_busbar])
        return f"substation {self._names.substations[target]}: {f'{moved} to busbar 2' if moved else 'busbars joined'}"

    def build_grid2op_commands(self, state: GridState, target: int, value: int) -> dict[str, dict[int, int]]:
        elements, on_second_busbar = self.decode_action(target, value)
        # Grid2Op would reclose an open line whose end is given a busbar.
        is_connected = (elements >= 2 * self.grid.lines) | (state.closed[elements % self.grid.lines] != 0)
        busbars = on_second_busbar[is_connected] + 1
        return {"set_bus": dict(zip(elements[is_connected].tolist(), busbars.tolist(), strict=True))}

    def decode_action(self, substation: int, pattern: int) -> tuple[np.ndarray, np.ndarray]:
        """The substation's elements, and whether `pattern` puts each on the second busbar."""
        elements = self.grid.substation_elements[substation]
        return elements, decode_patterns(np.array([pattern]), len(elements))[0]

    @cached_property
    def _names(self) -> ElementNames:
        return ElementNames(self.grid)


def _list_splits(grid: Grid, substation: int) -> np.ndarray:
    """Patterns that leave each busbar two elements, one of them a line. Fixing element 0 excludes mirror images."""
    elements = grid.substation_elements[substation]
    if len(elements) < 4 or not grid.switchable[substation]:
        return np.zeros(0, np.int64)
    bit_count = min(len(elements), PATTERN_BITS)
    if len(elements) <= MAX_ENUMERATED_ELEMENTS:
        patterns = 2 * np.arange(1 << bit_count - 1)
    else:
        rng = np.random.default_rng(substation)
        patterns = 2 * np.unique(rng.integers(1 << bit_count - 1, size=SAMPLED_PATTERN_COUNT))
    line_count = int((elements < 2 * grid.lines).sum())  # lines have the lowest element indices
    moved, moved_lines = np.bitwise_count(patterns), np.bitwise_count(patterns & (1 << min(line_count, bit_count)) - 1)
    return patterns[(moved >= 2) & (moved <= len(elements) - 2) & (moved_lines >= 1) & (moved_lines < line_count)]


def decode_patterns(patterns: np.ndarray, element_count: int) -> np.ndarray:
    """(patterns, element_count): true for each element that a pattern puts on the second busbar."""
    return (patterns[:, None] >> np.minimum(np.arange(element_count), PATTERN_BITS) & 1).astype(bool)


def encode_patterns(grid: Grid, busbar: np.ndarray) -> np.ndarray:
    """Each substation's pattern, from the busbar of every element."""
    patterns, moved = np.zeros(grid.substations, np.int64), np.flatnonzero(busbar)
    np.bitwise_or.at(patterns, grid.element_substation[moved], 1 << grid.element_local_index[moved])
    return patterns
