"""Count the scenarios that end at the same step on the twin as in Grid2Op, and explain each of the others.

Usage: python -m benchmarks.grid2op_agreement SCENARIOS SUBJECT [SUBJECT ...]
"""

from pathlib import Path

import click
import numpy as np

from tests.support.lockstep import find_disagreement, run_lockstep, select_switchings
from tieline_sim.model.observations import ObservationSpec
from tieline_sim.scenarios.loading import load_scenarios
from tieline_trainer.evaluation.evaluate import run_on_engine
from tieline_trainer.evaluation.grid2op_engine import Grid2OpEngine
from tieline_trainer.evaluation.loading import load_controller


def describe_divergence(loaded_controller, scenario):
    """Describe the first step at which the twin and Grid2Op diverge on `scenario`."""
    case, controller, _ = loaded_controller
    slices = ObservationSpec(case.grid).slices
    for state in run_lockstep(Grid2OpEngine(case), scenario, controller):
        if (reason := find_disagreement(slices, state)) is None and state.twin is not None:
            observations = state.twin, state.grid2op
            twin_actions, grid2op_actions = (
                select_switchings(case, controller, obs, state.step) for obs in observations
            )
            if not np.array_equal(twin_actions[twin_actions[:, 0] >= 0], grid2op_actions[grid2op_actions[:, 0] >= 0]):
                peaks = " and ".join(f"{observation[slices['loading']].max():.7f}" for observation in observations)
                actions = f"{twin_actions.tolist()} and {grid2op_actions.tolist()}"
                reason = f"the controller selects {actions}, at maximum loadings of {peaks}"
        if reason:
            return f"at step {state.step}, {reason}"
    return "they agree step by step: the twin's rounding differs when it solves several steps at once"


@click.command(help=__doc__)
@click.argument("directory", type=Path)
@click.argument("subjects", nargs=-1, required=True)
@click.option("--case", help="The case, for do-nothing and greedy.")
@click.option("--skip", default=0, help="Skip the first N scenarios.")
@click.option("--limit", type=int, help="Load only the first N scenarios.")
def main(directory, subjects, case, skip, limit):
    for name in subjects:
        loaded_controller = load_controller(name, case)
        scenarios = load_scenarios(loaded_controller.case, directory, limit)[skip:]
        twin, grid2op = (run_on_engine(loaded_controller, scenarios, engine, None) for engine in ("twin", "grid2op"))
        episodes = zip(scenarios, twin["episodes"], grid2op["episodes"], strict=True)
        mismatches = [
            (scenario, twin_result, grid2op_result)
            for scenario, twin_result, grid2op_result in episodes
            if twin_result["steps"] != grid2op_result["steps"]
        ]
        print(f"{name}: {len(scenarios) - len(mismatches)} of {len(scenarios)} end at the same step.", end=" ")
        print(f"Duration {twin['duration_pct']:.2f} % on the twin, {grid2op['duration_pct']:.2f} % in Grid2Op.")
        for scenario, twin_result, grid2op_result in mismatches:
            cause = describe_divergence(loaded_controller, scenario)
            print(f"  {scenario.name}: {twin_result['steps']} and {grid2op_result['steps']} steps; {cause}")


if __name__ == "__main__":
    main()
