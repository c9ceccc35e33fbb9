"""The metrics of an evaluation. docs/evaluation.md defines each."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any


@dataclass(frozen=True)
class EpisodeResult:
    name: str
    steps: int  # as Grid2Op counts them: the blackout step is included
    horizon: int
    blackout: bool
    overloaded_steps: int
    excess: float  # max(largest loading − 1, 0), summed over the steps
    peak_loading: float
    interventions: int
    days: float
    # None in a stored study result that has no voltages; `min_voltage_pu` also if no step had a power flow.
    voltage_violation_steps: int | None = None
    min_voltage_pu: float | None = None

    @property
    def observed_steps(self) -> int:
        return max(self.steps - self.blackout, 1)


def summarise_episodes(episodes: Sequence[EpisodeResult], seconds: float) -> dict[str, Any]:
    days = sum(episode.days for episode in episodes)
    violation_fractions = [
        episode.voltage_violation_steps / episode.observed_steps
        for episode in episodes
        if episode.voltage_violation_steps is not None
    ]
    return {
        "duration_pct": 100 * fmean(episode.steps / episode.horizon for episode in episodes),
        "completed": sum(episode.steps == episode.horizon and not episode.blackout for episode in episodes),
        "scenarios": len(episodes),
        "overloaded_pct": 100 * fmean(episode.overloaded_steps / episode.observed_steps for episode in episodes),
        "mean_excess": fmean(episode.excess / episode.observed_steps for episode in episodes),
        "peak_loading": max(episode.peak_loading for episode in episodes),
        "voltage_violation_pct": 100 * fmean(violation_fractions) if violation_fractions else None,
        "min_voltage_pu": min((episode.min_voltage_pu for episode in episodes if episode.min_voltage_pu), default=None),
        "interventions_per_day": sum(episode.interventions for episode in episodes) / days if days else 0.0,
        "steps": sum(episode.steps for episode in episodes),
        "seconds": seconds,
        "episodes": [asdict(episode) for episode in episodes],
    }


_COLUMNS = {
    "duration": ("duration_pct", "{duration_pct:.1f} %"),
    "completed": ("completed", "{completed}/{scenarios}"),
    "overloaded time": ("overloaded_pct", "{overloaded_pct:.2f} %"),
    "mean excess": ("mean_excess", "{mean_excess:.1e}"),
    "peak loading": ("peak_loading", "{peak_loading:.2f}"),
    "voltage violation": ("voltage_violation_pct", "{voltage_violation_pct:.2f} %"),
    "min voltage": ("min_voltage_pu", "{min_voltage_pu:.3f}"),
    "interventions/day": ("interventions_per_day", "{interventions_per_day:.1f}"),
    "N-1": ("n_minus_1_pct", "{n_minus_1_pct:.1f} %"),
}


def format_metrics_table(summaries: Mapping[str, Mapping[str, Any]]) -> str:
    """A row for each summary, and a column for each metric that all of them have."""
    columns = {
        title: template
        for title, (key, template) in _COLUMNS.items()
        if all(summary.get(key) is not None for summary in summaries.values())
    }
    rows = [["", *columns]]
    rows += [
        [label, *(template.format(**summary) for template in columns.values())] for label, summary in summaries.items()
    ]
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([label.ljust(label_width), *map(str.rjust, cells, widths)]) for label, *cells in rows)
