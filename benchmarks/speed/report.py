"""The table and the figure of docs/speed.md."""

import io
import re
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from tieline_wire.common.files import write_atomically

PACKAGES = ["grid2op", "lightsim2grid", "pandapower", "stable-baselines3", "numba", "torch"]
TABLE_PATTERN = re.compile(r"(?<=<!-- measured -->\n).*(?=<!-- end -->)", re.DOTALL)


class Comparison(NamedTuple):
    workload: str
    peer: str
    tieline_rate: float
    peer_rate: float
    is_headline: bool = True

    @property
    def ratio(self):
        return f"{_format_number(self.tieline_rate / self.peer_rate, 2)}×"


def _format_number(number, digits=3):
    return f"{float(f'{number:.{digits}g}'):,.10g}"


def _format_cell(comparison):
    rates = f"{_format_number(comparison.tieline_rate)} / {_format_number(comparison.peer_rate)}"
    return f"{rates} = **{comparison.ratio}**"


def format_table(results):
    """`results` maps each case's name to its comparisons, which have the same order for all cases."""
    rows = [["workload, per second", "peer", *(f"`{name}`" for name in results)], ["---"] * (2 + len(results))]
    for row in zip(*results.values(), strict=True):
        cells = [_format_cell(comparison) for comparison in row]
        rows.append([row[0].workload, row[0].peer, *cells])
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", f"One core of: {processor[1] if processor else 'unnamed'}. With {versions}.", ""])


def render_figure(results):
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (name, row) in zip(figure.subplots(1, len(results), sharey=True), results.items(), strict=True):
        row = [comparison for comparison in row if comparison.is_headline]
        positions = range(len(row))
        tieline_bars = axes.barh(
            [i - 0.2 for i in positions],
            [comparison.tieline_rate for comparison in row],
            0.4,
            color="#0969da",
            label="Tieline",
        )
        axes.barh(
            [i + 0.2 for i in positions],
            [comparison.peer_rate for comparison in row],
            0.4,
            color="#afb8c1",
            label="peer",
        )
        axes.bar_label(tieline_bars, [comparison.ratio for comparison in row], padding=3)
        axes.set_yticks(positions, [f"{comparison.workload}\n({comparison.peer})" for comparison in row], fontsize=8)
        axes.set(
            title=name, xscale="log", xlim=(1e2, 1e8), ylim=(len(row) - 0.4, -0.6), xlabel="per second, on one core"
        )
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()


def write_report(results, page):
    write_atomically(page.with_suffix(".png"), render_figure(results))
    write_atomically(page, TABLE_PATTERN.sub(lambda _: format_table(results), page.read_text()))
