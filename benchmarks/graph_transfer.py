"""Train the graph policy on half of bus14's splits, then evaluate it on the other half, and on other cases.

python -m benchmarks.graph_transfer OUT DATA SEED [SEED ...]
"""

import sys
from pathlib import Path

from benchmarks.learning import evaluate_episodes, print_metrics
from tieline_trainer.config.settings import resolve_settings
from tieline_trainer.evaluation.loading import load_controller
from tieline_trainer.training.fit import fit_run
from tieline_trainer.training.transfer import transfer_run

SETTINGS = {"policy": "graph", "coordinator": "flat", "withhold": 0.5, "imitation": 0.5, "grids": 128, "minibatch": 512}
BUDGET = {"minutes": 2, "clock": "cpu", "workers": 1, "appraisal": 0, "validations": 1, "validation_episodes": 2}
BUS36 = {"case": "bus36", "catalogue": 200, "drills": 0}


def main(output_directory: Path, data_directory: Path, seeds: list[int]) -> None:
    bus14, bus36 = data_directory / "bus14" / "validation", data_directory / "bus36" / "validation"
    targets = {  # setting overrides, whether to use only held-out actions, and the test directory
        "every split": ({}, False, bus14),
        "only the withheld splits": ({}, True, bus14),
        "bus36": (BUS36 | {"scenarios": str(data_directory / "bus36" / "train")}, False, bus36),
    }
    results: dict[str, list] = {}
    for seed in seeds:
        settings = resolve_settings(
            SETTINGS, BUDGET, {"seed": seed, "scenarios": str(data_directory / "bus14" / "train")}
        )
        trained_run = fit_run(settings, output_directory / f"seed-{seed}")
        runs = {"the splits that it trained on": (trained_run, bus14)}
        for index, (name, (overrides, only_unseen, test_directory)) in enumerate(targets.items()):
            runs[name] = (
                transfer_run(trained_run, output_directory / f"seed-{seed}-{index}", overrides, only_unseen),
                test_directory,
            )
        for name, (run, test_directory) in runs.items():
            results.setdefault(name, []).append(
                evaluate_episodes(load_controller(str(run.directory)), test_directory, "twin", 0)
            )
    for name, episodes in results.items():
        print_metrics(name, episodes)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), list(map(int, sys.argv[3:])))
