"""A study's output: CSV and JSON tables, SVG figures, and a self-contained HTML report."""

import base64
import csv
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2

from tieline_trainer.compare.figures import render_figures
from tieline_trainer.compare.job import FORMAT
from tieline_trainer.compare.statistics import METRICS, StudyStatistics
from tieline_wire.common.files import write_atomically

REPORT = "report.html"


def write_report(statistics: StudyStatistics, directory: Path) -> None:
    episodes = list(_iterate_episode_rows(statistics))
    summaries = [{"variant": variant, **summary} for variant, summary in statistics.summaries.items()]
    write_atomically(directory / "episodes.csv", _format_csv(episodes))
    write_atomically(directory / "summary.csv", _format_csv(summaries))
    document = {
        "format": FORMAT,
        "title": statistics.study.title,
        "case": statistics.case,
        "trained_on": statistics.trained_on,
        "summary": summaries,
        "reference": statistics.reference,
        "paired": _convert_named_tuples(statistics.pairings),
        "coordination": _convert_named_tuples(statistics.coordination),
        "episodes": episodes,
    }
    write_atomically(directory / "results.json", json.dumps(document))
    figures = {}
    for name, svg in render_figures(statistics).items():
        write_atomically(directory / "figures" / f"{name}.svg", svg)
        figures[name] = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    write_atomically(directory / REPORT, templates.get_template(REPORT).render(statistics=statistics, figures=figures))


def _iterate_episode_rows(statistics: StudyStatistics) -> Iterator[dict[str, Any]]:
    for variant, runs in statistics.results.items():
        for seed_index, run in enumerate(runs):
            for scenario_index, episode in enumerate(run.episodes):
                row = asdict(episode)
                row = {
                    "variant": variant,
                    "seed": run.settings and run.settings.seed,
                    "scenario": row.pop("name"),
                } | row
                yield row | {
                    name: statistics.metrics[variant][name][seed_index, scenario_index].item() for name in METRICS
                }


def _convert_named_tuples(value: Any) -> Any:
    """Convert named tuples to dicts recursively; `json` would encode them as lists."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    return {key: _convert_named_tuples(item) for key, item in value.items()} if isinstance(value, dict) else value


def _format_csv(rows: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows([_escape_formula(value) for value in row.values()] for row in rows)
    return text.getvalue()


def _escape_formula(value: Any) -> Any:
    """Prefix a string that a spreadsheet would evaluate as a formula (CSV injection)."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
