"""Display names of substations, lines and injections, for descriptions of actions and events."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from tieline_sim.model.grid import Grid


class ElementNames:
    """A line is named by its two substations, and a parallel line by its own name too."""

    def __init__(self, grid: Grid) -> None:
        self.substations = [name.removeprefix("sub_") for name in grid.substation_names]
        pairs = [
            f"{self.substations[origin]}-{self.substations[extremity]}"
            for origin, extremity in zip(grid.line_origin, grid.line_extremity, strict=True)
        ]
        pair_counts = Counter(pairs)
        self.lines = [
            pair if pair_counts[pair] == 1 else f"{pair} ({name})"
            for pair, name in zip(pairs, grid.line_names, strict=True)
        ]
        self._elements = [
            *(("line", name) for name in 2 * self.lines),
            *(("generator", name.removeprefix("gen_")) for name in grid.gen_names),
            *(("load", name.removeprefix("load_")) for name in grid.load_names),
        ]

    def format_elements(self, elements: Iterable[int]) -> str:
        """The elements grouped by kind, such as "lines 1-2 and 1-4, load 1_0"."""
        groups = defaultdict(list)
        for element in elements:
            kind, name = self._elements[element]
            groups[kind].append(name)
        return ", ".join(f"{kind}{'s' * (len(names) > 1)} {_join_names(names)}" for kind, names in groups.items())


def _join_names(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
