"""Summary statistics of a study's results."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from tieline_sim.simulation.metrics import EpisodeResult, summarise_episodes
from tieline_trainer.compare.job import Result
from tieline_trainer.compare.study import Study

WITH_INTERVAL = ("duration_pct", "completed", "overloaded_pct", "mean_excess", "voltage_violation_pct")
METRICS = (*WITH_INTERVAL, "peak_loading", "interventions_per_day")
_TIE_TOLERANCE_PCT = 0.01  # percentage points of duration: less than one step of a month-long scenario
_MAX_PATTERNS = 8
_RESAMPLE_COUNT = 4000


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


class Pairing(NamedTuple):
    """Paired comparison of a variant with the reference, on per-scenario durations averaged over seeds."""

    wins: int
    ties: int
    losses: int
    difference: Estimate


class Coordination(NamedTuple):
    patterns: list[str]
    rows: dict[str, tuple[int, list[float]]]  # by most loaded region: decision count, and percentage per pattern
    shuffled: Estimate  # duration with shuffled activations
    lost: Estimate


def estimate_mean(values: np.ndarray, baseline: np.ndarray | None = None) -> Estimate:
    """Return the mean of `values`, minus that of `baseline`, with a 95 % percentile bootstrap interval.

    Both have shape (seeds, scenarios). Scenarios are resampled jointly, which pairs them; seeds independently.
    """
    rng = np.random.default_rng(0)

    def sample_weights(count: int) -> np.ndarray:
        return rng.multinomial(count, np.full(count, 1 / count), _RESAMPLE_COUNT) / count

    terms, scenario_weights = [values] if baseline is None else [values, -baseline], sample_weights(values.shape[1])
    means = sum((sample_weights(len(term)) @ term * scenario_weights).sum(axis=1) for term in terms)
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return Estimate(sum(float(term.mean()) for term in terms), low, high)


def compute_scenario_metrics(runs: Iterable[Sequence[EpisodeResult]]) -> dict[str, np.ndarray]:
    """Return each metric as an array of shape (runs, scenarios)."""
    summaries = [[summarise_episodes([episode], 0) for episode in episodes] for episodes in runs]
    return {name: np.array([[summary[name] for summary in run] for run in summaries], float) for name in METRICS}


class StudyStatistics:
    """`trained_on` counts the test scenarios that were also used in training."""

    def __init__(self, study: Study, case: str, trained_on: int, results: Sequence[Result]) -> None:
        self.study, self.case, self.trained_on = study, case, trained_on
        self.results: dict[str, list[Result]] = defaultdict(list)
        for result in results:
            self.results[result.variant].append(result)
        self.metrics = {
            name: compute_scenario_metrics(run.episodes for run in runs) for name, runs in self.results.items()
        }
        self.reference, self.scenarios = next(iter(study.variants)), len(results[0].episodes)

    @cached_property
    def summaries(self) -> dict[str, dict[str, Any]]:
        """Per variant, the metrics of `trainer evaluate` averaged over seeds, with confidence intervals."""
        summaries = {}
        for variant, runs in self.results.items():
            seeds = [summarise_episodes(run.episodes, 0) for run in runs]
            summary: dict[str, Any] = {"seeds": len(runs), "scenarios": self.scenarios}
            summary |= {name: fmean(seed[name] for seed in seeds) for name in METRICS}
            for name in WITH_INTERVAL:
                _, low, high = estimate_mean(
                    self.metrics[variant][name] * (self.scenarios if name == "completed" else 1)
                )
                summary |= {f"{name}_low": low, f"{name}_high": high}
            durations = [seed["duration_pct"] for seed in seeds]
            summary |= {"worst_seed_pct": min(durations), "best_seed_pct": max(durations)}
            summary["training_steps"] = round(fmean(run.curve[-1]["steps"] if run.curve else 0 for run in runs))
            summaries[variant] = summary
        return summaries

    @cached_property
    def pairings(self) -> dict[str, Pairing]:
        reference, pairings = self.metrics[self.reference]["duration_pct"], {}
        for variant in self.results:
            if variant != self.reference:
                durations = self.metrics[variant]["duration_pct"]
                difference = durations.mean(axis=0) - reference.mean(axis=0)
                wins, losses = (
                    int((difference > _TIE_TOLERANCE_PCT).sum()),
                    int((difference < -_TIE_TOLERANCE_PCT).sum()),
                )
                pairings[variant] = Pairing(
                    wins, self.scenarios - wins - losses, losses, estimate_mean(durations, reference)
                )
        return pairings

    @cached_property
    def coordination(self) -> dict[str, Coordination]:
        """Activation statistics, pooled over seeds, of each variant that has a learned coordinator."""
        analyses = {}
        for variant, runs in self.results.items():
            activations = [run.activation for run in runs if run.activation]
            if len(activations) < len(runs):
                continue
            counts: dict[str, Counter[str]] = defaultdict(Counter)
            for activation in activations:
                for region, pattern_counts in activation.counts.items():
                    counts[region].update(pattern_counts)
            shuffled = compute_scenario_metrics(activation.shuffled for activation in activations)["duration_pct"]
            lost = estimate_mean(self.metrics[variant]["duration_pct"] - shuffled)  # paired by seed
            analyses[variant] = Coordination(*_compute_pattern_percentages(counts), estimate_mean(shuffled), lost)
        return analyses

    @cached_property
    def differences(self) -> dict[str, dict[str, Any]]:
        """Per variant, the settings that differ between any two variants, preset values included."""
        values = {variant: asdict(settings) for variant, settings in self.study.variants.items()}
        names = [name for name in values[self.reference] if len({settings[name] for settings in values.values()}) > 1]
        return {variant: {name: settings[name] for name in names} for variant, settings in values.items()}


def _compute_pattern_percentages(
    counts: dict[str, Counter[str]],
) -> tuple[list[str], dict[str, tuple[int, list[float]]]]:
    overall = sum(counts.values(), Counter())
    patterns = sorted((name for name, _ in overall.most_common(_MAX_PATTERNS)), key=lambda name: ("+" in name, name))
    has_others, rows = len(overall) > len(patterns), {}
    for region, pattern_counts in counts.items():
        if total := pattern_counts.total():
            listed_counts = [pattern_counts[name] for name in patterns]
            rows[region] = (
                total,
                [100 * count / total for count in listed_counts + [total - sum(listed_counts)] * has_others],
            )
    return patterns + ["(others)"] * has_others, rows
