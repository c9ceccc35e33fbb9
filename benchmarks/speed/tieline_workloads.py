"""Tieline's side of each comparison."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed.timing import measure_rate
from tieline_sim.environments import GridEnv
from tieline_sim.simulation.vector_simulator import CLOSED_GATE, build_vector_simulator
from tieline_trainer import api
from tieline_trainer.runs.run import CURVE_FILE, Run


def measure_simulator_steps(case, scenario):
    simulator = build_vector_simulator(case, [scenario], None)

    def run_workload():
        simulator.start(np.arange(1), CLOSED_GATE)
        return simulator.get_result(0).steps

    return measure_rate(run_workload, lambda: simulator.reset_episode(0, 0, None))


def measure_gymnasium_steps(case, scenario):
    env = GridEnv(case, [scenario], gate=None)
    return measure_rate(lambda: next(step for step in range(1, len(scenario.rows)) if any(env.step(0)[2:4])), env.reset)


def measure_training_steps(case, directory, threshold, seconds):
    """MAPPO's grid steps per second, and the actions of its action space."""
    settings = {"imitation": 0, "gate": threshold, "review": 0, "drills": 0, "search_decisions": 100}
    budget = {"minutes": seconds / 60, "clock": "cpu", "workers": 1, "validations": 1, "validation_episodes": 1}
    with TemporaryDirectory() as temporary_directory:
        run = api.fit(Path(temporary_directory, "run"), case=case.name, scenarios=directory, **settings, **budget)
        *_, last_row = csv.DictReader((run / CURVE_FILE).read_text().splitlines())
        switchings = np.concatenate([region.action_space.actions for region in Run(run).model_spec.regions])
    return float(last_row["steps"]) / float(last_row["seconds"]), np.unique(switchings, axis=0)
