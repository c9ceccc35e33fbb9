"""Run the tutorial's commands, and compare the agents with the do-nothing baseline on the held-out weeks.

Usage: python -m benchmarks.custom_grid ieee39|simbench DIRECTORY SEED [SEED ...]
Each seed trains for one minute on one core, and is evaluated on the twin. The first seed also runs live.
Preparation is skipped if DIRECTORY already contains my_case.toml.
"""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.tutorial import read_tutorial_commands
from tieline_sim.simulation.metrics import format_metrics_table

LIVE_WEEKS = {"ieee39": "4", "simbench": "13"}  # about 8,000 steps


def main() -> None:
    grid, directory, *seeds = sys.argv[1:]
    commands = read_tutorial_commands(simbench={"ieee39": False, "simbench": True}[grid])
    *setup_commands, fit, export, do_nothing, evaluate, up = commands

    def run_command(*command: str) -> str:
        return subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE, text=True).stdout

    Path(directory).mkdir(exist_ok=True)
    if not Path(directory, "my_case.toml").exists():
        for command in setup_commands:
            print(run_command(*command))
    limit_options = "--limit", LIVE_WEEKS[grid]
    results = {"do nothing": json.loads(run_command(*do_nothing, "--json"))}
    live_results = {"do nothing": json.loads(run_command(*do_nothing, *limit_options, "--json"))}
    for seed in seeds:

        def add_seed_suffix(command: list[str], seed: str = seed) -> list[str]:
            return [f"{argument}-{seed}" if argument in ("run", "bundle") else argument for argument in command]

        run_command(*add_seed_suffix(fit), "--seed", seed, "--workers", "1", "--clock", "cpu")
        run_command(*add_seed_suffix(export))
        results[f"agents, seed {seed}"] = json.loads(run_command(*add_seed_suffix(evaluate), "--json"))
        if seed == seeds[0]:
            live_results[f"live agents, seed {seed}"] = json.loads(
                run_command(*add_seed_suffix(up), *limit_options, "--deadline", "30", "--json")
            )
        print(format_metrics_table(results), format_metrics_table(live_results), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
