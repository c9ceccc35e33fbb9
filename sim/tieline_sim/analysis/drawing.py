"""Plotting a grid and its regions."""

import io
from pathlib import Path

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from tieline_sim.model.case import Case
from tieline_wire.common.files import write_atomically

_MAX_LABELS = 130


@rc_context({"text.parse_math": False})  # a $ in a name is not math markup
def draw_grid(case: Case, path: Path) -> None:
    """Lines take their region's colour; tie lines are black and dashed. The suffix of `path` selects the format."""
    grid = case.grid
    figure = Figure(figsize=(11, 8), layout="constrained")
    axes = figure.add_subplot(title=case.name)
    axes.set_axis_off()
    ends = np.column_stack([grid.line_origin, grid.line_extremity])
    palette = colormaps["tab10" if len(case.regions) <= 10 else "tab20"]
    is_tie = np.ones(grid.lines, bool)
    for index, (name, members) in enumerate(case.regions.items()):
        colour = palette(index % palette.N)
        is_internal = np.isin(ends, members).all(axis=1)
        is_tie &= ~is_internal
        axes.add_collection(LineCollection(list(grid.position[ends[is_internal]]), colors=[colour], linewidths=1.2))
        size = np.clip(4000 / grid.substations, 6, 90)
        x, y = grid.position[list(members)].T
        axes.scatter(x, y, s=size, color=colour, label=name, zorder=3)
    ties = list(grid.position[ends[is_tie]])
    axes.add_collection(LineCollection(ties, colors="black", linestyles="--", linewidths=1, label="tie line"))
    if grid.substations <= _MAX_LABELS:
        for name, position in zip(grid.substation_names, grid.position, strict=True):
            axes.annotate(name, position, xytext=(5, 5), textcoords="offset points", fontsize=7)
    figure.legend(loc="outside right upper", frameon=False)
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=150)
    write_atomically(path, content.getvalue())
