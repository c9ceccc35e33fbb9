"""Measure the throughput of Tieline and its peers, on one core, and print the table.

Usage: python -m benchmarks.speed [--data DIR] [--write]
"""

# ruff: noqa: E402
import os
import warnings
from dataclasses import replace
from pathlib import Path

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # before any library counts the cores

import click
import numpy as np

from benchmarks.speed import peers, report, stock_ppo, tieline_workloads
from benchmarks.speed.report import Comparison
from benchmarks.speed.timing import measure_rate
from tieline_sim.cases.loading import load_case
from tieline_sim.model.actions import ActionSpace
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.vector_simulator import run_do_nothing

GRID2OP = "Grid2Op + LightSim2Grid"
GATE = 0.95
ROW_COUNT, CANDIDATE_COUNT = 2000, 256
CASES = ["bus14", "bus36", "bus118"]


def compare_env_steps(case, engine, scenario):
    tieline_rate = tieline_workloads.measure_simulator_steps(case, scenario)
    lightsim_rate = peers.measure_grid2op_steps(engine, scenario, 800)
    pandapower_rate = peers.measure_grid2op_steps(peers.build_pandapower_engine(case), scenario, 20)
    light_env_rate = peers.measure_light_env_steps(engine, scenario)
    yield Comparison("environment steps", GRID2OP, tieline_rate, lightsim_rate)
    yield Comparison("environment steps", "Grid2Op + pandapower", tieline_rate, pandapower_rate, False)
    yield Comparison("environment steps", "LightSim2Grid's `LightEnv`", tieline_rate, light_env_rate, False)
    gymnasium_rate = tieline_workloads.measure_gymnasium_steps(case, scenario)
    yield Comparison("Gymnasium steps, no gate", GRID2OP, gymnasium_rate, lightsim_rate, False)


def compare_power_flows(case, engine, scenario):
    grid, twin = case.grid, Twin(case.grid)
    rows, voltages = scenario.rows[:ROW_COUNT].copy(), grid.row_slices["gen_v"]
    rows[:, voltages] = rows[0, voltages]  # the peer is given no voltage series
    peer_rate = peers.measure_time_series_flows(engine, replace(scenario, rows=rows), twin.follow(rows))
    yield Comparison(
        "flows along a time series", "LightSim2Grid", measure_rate(lambda: len(twin.follow(rows))), peer_rate
    )

    state = rows[0], np.zeros(len(grid.element_substation), np.uint8), np.ones(grid.lines, np.uint8)
    peer_rate = peers.measure_contingencies(engine, scenario, twin.contingencies(*state))
    yield Comparison("N-1 cases", "LightSim2Grid", measure_rate(lambda: len(twin.contingencies(*state))), peer_rate)

    action_space = ActionSpace.build(
        grid, [i for i, elements in enumerate(grid.substation_elements) if len(elements) <= 12]
    )
    splits = np.flatnonzero(action_space.pattern)
    switchings = action_space.actions[np.sort(np.random.default_rng(0).permutation(splits)[:CANDIDATE_COUNT])]
    screening_rate = measure_rate(lambda: len(twin.screen(*state, switchings[:, None])))
    peer_rate = peers.measure_simulated_actions(engine, scenario, switchings)
    yield Comparison("candidate actions", "Grid2Op's simulate + LightSim2Grid", screening_rate, peer_rate)


def compare_case(name, data, seconds):
    case, directory = load_case(name), data and data / name / "train"
    scenarios, engine = load_scenarios(case, directory), peers.build_lightsim_engine(case)
    # Some scenarios black out within a few steps, which would time the blackout alone.
    episodes = run_do_nothing(case, scenarios[:10])
    longest = scenarios[np.argmax([episode.steps for episode in episodes])]
    yield from compare_env_steps(case, engine, longest)
    yield from compare_power_flows(case, engine, longest)
    if seconds:
        training_rate, switchings = tieline_workloads.measure_training_steps(case, directory, GATE, seconds)
        peer_rate = stock_ppo.measure_training_steps(engine, scenarios, switchings, GATE, seconds)
        yield Comparison("training steps", "Stable-Baselines3's PPO", training_rate, peer_rate)


@click.command(help=__doc__)
@click.option("--data", type=Path, help="A directory with scenarios in CASE/train.  [default: the embedded ones]")
@click.option("--case", "names", multiple=True, default=CASES, type=click.Choice(CASES))
@click.option("--training-seconds", default=12.0, help="For each learner and case; 0 skips training.")
@click.option("--write", is_flag=True, help="Write the table and its figure to docs/speed.md.")
def main(data, names, training_seconds, write):
    warnings.simplefilter("ignore")
    results = {name: list(compare_case(name, data, training_seconds)) for name in names}
    print(report.format_table(results))
    if write:
        report.write_report(results, Path(__file__).parents[2] / "docs" / "speed.md")


main()
