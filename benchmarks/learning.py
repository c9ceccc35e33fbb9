"""Train several seeds with the `trainer` command, and evaluate each on scenarios that it never trained on.

    python -m benchmarks.learning OUT --test DIR [--seed N ...] [--also shield] -- [options for trainer fit]

Runs that are already in OUT are evaluated again, not retrained.
"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import click
import numpy as np

from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.metrics import EpisodeResult, summarise_episodes
from tieline_trainer.compare.statistics import estimate_mean
from tieline_trainer.controllers.base import DoNothingController
from tieline_trainer.evaluation.evaluate import ENGINES
from tieline_trainer.evaluation.loading import LoadedController, load_controller
from tieline_trainer.search.greedy import GreedyController

TRAINER = [sys.executable, "-m", "tieline_trainer"]
METRIC_NAMES = (
    "duration_pct",
    "completed",
    "overloaded_pct",
    "voltage_violation_pct",
    "min_voltage_pu",
    "interventions_per_day",
)


def train_and_export(run: Path, options: list[str]) -> None:
    process = subprocess.Popen([*TRAINER, "fit", f"--out={run}", *options], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"training {run} failed")
    click.echo(f"{run.name}: {usage.ru_maxrss / 2**20:.2f} GB peak memory")
    subprocess.run([*TRAINER, "export", run, f"--out={run}.bundle"], check=True, stdout=subprocess.DEVNULL)


def evaluate_episodes(loaded_controller: LoadedController, test: Path, engine: str, draws: int) -> list[EpisodeResult]:
    scenarios = load_scenarios(loaded_controller.case, test)
    if any(scenario.digest in loaded_controller.trained_on for scenario in scenarios):
        raise click.ClickException(f"{test} contains scenarios that were used for training")
    seeds = range(draws) or [None]
    return [
        episode
        for seed in seeds
        for episode in ENGINES[engine](loaded_controller.case, loaded_controller.controller, scenarios, seed)()
    ]


def print_metrics(title: str, results: list[list[EpisodeResult]]) -> None:
    """Print each metric's mean, its value for each seed, and a 95 % bootstrap interval over seeds and scenarios."""
    click.echo(f"{title}, {len(results[0])} episodes")
    scenario_names = dict.fromkeys(episode.name for episode in results[0])
    # The opponent draws of one scenario are not independent samples, so they are averaged first.
    by_scenario = [
        [summarise_episodes([episode for episode in episodes if episode.name == name], 0) for name in scenario_names]
        for episodes in results
    ]
    for name in METRIC_NAMES:
        values = [summarise_episodes(episodes, 0)[name] for episodes in results]
        text = f"  {name}: {fmean(values):.3f} ({', '.join(f'{value:.3f}' for value in values)})"
        if name.endswith("_pct"):
            estimate = estimate_mean(np.array([[summary[name] for summary in row] for row in by_scenario]))
            text += f", interval {estimate.low:.2f} to {estimate.high:.2f}"
        click.echo(text)


@click.command(help=__doc__)
@click.argument("out", type=Path)
@click.argument("options", nargs=-1)
@click.option("--test", type=Path, help="The directory of test scenarios; without it, only train.")
@click.option("--seed", "seeds", type=int, multiple=True, default=(11, 12, 13), help="Repeat for each seed.")
@click.option("--draws", default=0, help="The number of opponent seeds for each scenario.")
@click.option("--engine", default="twin")
@click.option("--also", multiple=True, help="shield, greedy, do-nothing, or a region or the coordinator to omit.")
def main(
    out: Path, options: tuple[str, ...], test: Path | None, seeds: tuple[int, ...], draws: int, engine: str, also: tuple
) -> None:
    runs = [out / f"seed-{seed}" for seed in seeds]
    for seed, run in zip(seeds, runs, strict=True):
        if not run.exists():
            train_and_export(run, [f"--seed={seed}", *options])
    bundles = [f"{run}.bundle" for run in runs]
    for variant in ("agents", *also) if test else ():
        if variant in ("greedy", "do-nothing"):
            case = load_controller(bundles[0]).case
            controllers = [
                LoadedController(case, GreedyController(case) if variant == "greedy" else DoNothingController())
            ]
        else:
            without = [] if variant in ("agents", "shield") else [variant]
            controllers = [load_controller(bundle, without=without, shield=variant == "shield") for bundle in bundles]
        print_metrics(
            variant, [evaluate_episodes(loaded_controller, test, engine, draws) for loaded_controller in controllers]
        )


if __name__ == "__main__":
    main()
