"""The report's figures, as SVG."""

import io
import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tieline_trainer.compare.statistics import StudyStatistics
from tieline_trainer.compare.study import BASELINES

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tieline",  # makes the output deterministic
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c6d31")
_WIDTH, _COLUMNS = 9.0, 5


def _get_line_style(statistics: StudyStatistics, variant: str) -> dict:
    if variant in BASELINES:
        return {"color": "#444444", "linestyle": (":", "--")[BASELINES.index(variant)]}
    cycle, index = divmod(list(statistics.results).index(variant), len(_COLOURS))
    return {"color": _COLOURS[index], "linestyle": ("-", "-.")[cycle % 2]}


def _create_figure(x_label: str, y_label: str, height: float = 3.6) -> tuple[Figure, Axes]:
    figure = Figure((_WIDTH, height), layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def plot_learning_curves(statistics: StudyStatistics) -> Figure:
    shared = statistics.study.shared
    x_key, unit, label = ("steps", 1e6, "million grid steps") if shared.steps else ("seconds", 60, "minutes")
    figure, axes = _create_figure(f"training, {label}", "duration on held-out episodes, %")
    for variant in statistics.study.variants:
        curves = [
            [(point[x_key] / unit, point["duration_pct"]) for point in result.curve]
            for result in statistics.results[variant]
        ]
        x_values = np.array(max(curves, key=len))[:, 0]
        seed_curves, style = (
            np.array([np.interp(x_values, *np.array(curve).T) for curve in curves]),
            _get_line_style(statistics, variant),
        )
        axes.plot(x_values, seed_curves.mean(axis=0), marker=".", label=variant, **style)
        axes.fill_between(
            x_values, seed_curves.min(axis=0), seed_curves.max(axis=0), color=style["color"], alpha=0.12, linewidth=0
        )
    axes.set(xlim=(0, None), ylim=(0, 101))
    figure.legend(loc="outside right upper")
    return figure


def plot_survival(statistics: StudyStatistics) -> Figure:
    figure, axes = _create_figure("elapsed fraction of the scenario, %", "episodes still running, %")
    x_values = np.linspace(0, 100, 201)
    for variant, metrics in statistics.metrics.items():
        running = (metrics["duration_pct"].reshape(-1, 1) >= x_values).mean(axis=0)
        axes.plot(x_values, 100 * running, label=variant, **_get_line_style(statistics, variant))
    axes.set(xlim=(0, 100), ylim=(0, 101))
    figure.legend(loc="outside right upper")
    return figure


def plot_paired_durations(statistics: StudyStatistics) -> Figure:
    row_count = math.ceil(len(statistics.pairings) / _COLUMNS)
    figure = Figure((_WIDTH, 2.1 * row_count + 0.4), layout="constrained")
    reference = statistics.metrics[statistics.reference]["duration_pct"].mean(axis=0)
    for index, (variant, pairing) in enumerate(statistics.pairings.items(), 1):
        axes = figure.add_subplot(row_count, min(_COLUMNS, len(statistics.pairings)), index, aspect="equal")
        axes.plot([0, 100], [0, 100], color="#999999", linewidth=0.8)
        durations = statistics.metrics[variant]["duration_pct"].mean(axis=0)
        axes.plot(
            reference,
            durations,
            ".",
            color=_get_line_style(statistics, variant)["color"],
            alpha=0.55,
            markeredgewidth=0,
        )
        axes.set_title(f"{variant}\n{pairing.wins} wins, {pairing.losses} losses", fontsize=9)
        axes.set(xlim=(-4, 104), ylim=(-4, 104), xticks=[0, 50, 100], yticks=[0, 50, 100])
    figure.supxlabel(f"duration of {statistics.reference}, %", fontsize=9)
    figure.supylabel("duration, %", fontsize=9)
    return figure


def plot_peak_loading(statistics: StudyStatistics) -> Figure:
    figure, axes = _create_figure("an episode's peak loading", "", 0.3 * len(statistics.metrics) + 0.7)
    artists = axes.boxplot(
        [metrics["peak_loading"].ravel() for metrics in statistics.metrics.values()],
        tick_labels=list(statistics.metrics),
        orientation="horizontal",
        whis=(0, 100),
        patch_artist=True,
        medianprops={"color": "black"},
    )
    for box, variant in zip(artists["boxes"], statistics.metrics, strict=True):
        box.set(facecolor=_get_line_style(statistics, variant)["color"], alpha=0.6)
    axes.axvline(1, color="#b00020", linewidth=0.8)
    axes.invert_yaxis()
    return figure


def render_figures(statistics: StudyStatistics) -> dict[str, bytes]:
    figures = {}
    plotters = {
        "learning": plot_learning_curves,
        "survival": plot_survival,
        "paired": plot_paired_durations,
        "peak_loading": plot_peak_loading,
    }
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        for name, plot in plotters.items():
            buffer = io.BytesIO()
            plot(statistics).savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
            figures[name] = buffer.getvalue()
    return figures
