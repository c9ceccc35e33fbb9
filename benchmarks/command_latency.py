"""Wall-clock latency of reading scenarios, evaluation and the first training update, and scaling across workers.

python -m benchmarks.command_latency DATA BUS14_BUNDLE      Needs an idle machine, and compiled kernels.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

from benchmarks.learning import TRAINER
from tieline_sim.cases.loading import load_case
from tieline_sim.scenarios.loading import load_scenarios
from tieline_trainer.runs.run import LATEST_CHECKPOINT, Run

TRAINING_MINUTES = 0.3


def measure_seconds(workload) -> float:
    start_time = time.perf_counter()
    workload()
    return time.perf_counter() - start_time


def measure_reading(directory: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as os.environ["TIELINE_CACHE"]:
        case = load_case("bus14")
        load_scenarios(case, None)  # imports the readers
        uncached, cached = (measure_seconds(lambda: load_scenarios(case, directory, count)) for _ in range(2))
    del os.environ["TIELINE_CACHE"]
    print(f"reading {count} scenarios: {uncached:.2f} s from their files, {cached:.3f} s from the cache")


def measure_evaluation(bundle: Path, directory: Path) -> None:
    command = [*TRAINER, "evaluate", bundle, f"--scenarios={directory}"]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TIELINE_CACHE": cache}
        uncached, cached = (
            measure_seconds(lambda: subprocess.run(command, env=environment, check=True, capture_output=True))
            for _ in range(2)
        )
    print(f"evaluating {directory.name}: {uncached:.1f} s from the files, {cached:.1f} s from the cache")


def read_private_megabytes(pid: int) -> float:
    sizes = re.findall(r"Private_\w+:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
    return sum(map(int, sizes)) / 1024


def measure_training(workers: int, *options: str) -> float:
    """Run `trainer fit` with `workers` processes, and return its decisions per second."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        run, start_time = Run(Path(temporary_directory, "run")), time.perf_counter()
        budget = [f"--minutes={TRAINING_MINUTES}", "--imitation=0", "--validations=1", "--validation-episodes=2"]
        command = [*TRAINER, "fit", f"--out={run.directory}", f"--workers={workers}", *budget, *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if "steps/s" in line)
            first_update_seconds = time.perf_counter() - start_time
            next(process.stderr)
            worker_pids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            memory_summary = "".join(
                f"; the second worker has {read_private_megabytes(int(pid)):.0f} MB of private memory"
                for pid in worker_pids
            )
            sys.stderr.write("" if process.wait() == 0 else process.stderr.read())
        progress, settings = run.load(LATEST_CHECKPOINT)["progress"], run.settings
    rate = progress["iterations"] * workers * settings.grids * settings.decisions / progress["seconds"]
    print(
        f"fit {' '.join(options)} with {workers}: first update after {first_update_seconds:.1f} s, "
        f"{rate:,.0f} decisions/s, {progress['steps'] / progress['seconds']:,.0f} steps/s{memory_summary}"
    )
    return rate


def measure_scaling(round_count: int = 2) -> None:
    """With a learning rate near 0, every run has the same policy, and so the same cost per decision."""
    run, ratios = partial(measure_training, 1, "--learning-rate=1e-9"), []
    for _ in range(round_count):
        one_worker_rate, two_worker_rate = run(), measure_training(2, "--learning-rate=1e-9")
        with ThreadPoolExecutor(2) as executor:
            independent_rate = sum(executor.map(lambda _: run(), range(2)))
        ratios.append((two_worker_rate / one_worker_rate, independent_rate / one_worker_rate))
    for name, values in zip(("two workers", "two separate runs at once"), zip(*ratios, strict=True), strict=True):
        print(f"{name}: {', '.join(f'{value:.2f}' for value in values)} times the rate of one")


@click.command(help=__doc__)
@click.argument("data_directory", type=Path, metavar="DATA")
@click.argument("bundle", type=Path)
def main(data_directory: Path, bundle: Path) -> None:
    training_directory = data_directory / "bus14" / "train"
    for count in (40, 400):
        measure_reading(training_directory, count)
    measure_evaluation(bundle, data_directory / "bus14" / "validation")
    load_scenarios(load_case("bus14"), training_directory)  # into the user's cache
    for options in (["--case=bus14"], [f"--scenarios={training_directory}"], ["--case=bus36"]):
        measure_training(2, *options)
    measure_scaling()


if __name__ == "__main__":
    main()
