"""The Python API of the `trainer` command, documented in docs/api.md."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tieline_sim.cases.loading import load_case
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.powerflow.twin import Twin
from tieline_sim.scenarios.loading import load_scenarios
from tieline_trainer.config.paths import RUN_FILE
from tieline_trainer.config.settings import resolve_settings
from tieline_trainer.controllers.base import Controller
from tieline_trainer.evaluation import evaluate as evaluation
from tieline_trainer.evaluation.loading import LoadedController, load_controller
from tieline_trainer.runs.resources import isolate_torch_state
from tieline_wire.bundle.manifest import Gate
from tieline_wire.common.errors import UserError

__all__ = [
    "Case",
    "Controller",
    "Gate",
    "Scenario",
    "Twin",
    "UserError",
    "evaluate",
    "export",
    "fit",
    "load_case",
    "load_scenarios",
]


def fit(out: str | Path, **settings: Any) -> Path:
    """Train a policy and return the run directory.

    Args:
        out: The run directory, which must be empty or absent.
        **settings: The options of `trainer fit`, with underscores.
    """
    from tieline_trainer.learners.distributed import is_torchrun_follower
    from tieline_trainer.training.fit import fit_run
    from tieline_trainer.training.progress import format_comparison

    overrides = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    run = fit_run(resolve_settings(overrides), Path(out))
    if not is_torchrun_follower() and run.metadata.comparison:
        print(format_comparison(run.metadata.comparison), file=sys.stderr)
    return run.directory


def export(run: str | Path, out: str | Path) -> Path:
    """Export the best checkpoint of a run as a bundle and return the bundle directory.

    Args:
        run: The run directory.
        out: The bundle directory, which must be empty or absent.
    """
    from tieline_trainer.runs.export import export_bundle
    from tieline_trainer.runs.run import Run

    export_bundle(Run(Path(run)), Path(out))
    return Path(out)


def evaluate(
    subject: str | Path | Controller,
    *,
    case: str | Path | None = None,
    scenarios: str | Path | None = None,
    limit: int | None = None,
    engine: str = "twin",
    opponent_seed: int | None = None,
    without: Sequence[str] = (),
    shield: bool = False,
    n_minus_1: bool = False,
) -> dict[str, Any]:
    """Evaluate a controller and return the metrics that `trainer evaluate --json` prints.

    Args:
        subject: A run or bundle directory, "do-nothing", "greedy", or a `Controller`.
        case: The case for a baseline or a `Controller`. Defaults to bus14.
        scenarios: A scenario directory, or a directory of them. Defaults to the case's scenarios.
        limit: Evaluate only the first `limit` scenarios, in name order.
        engine: "twin", "pandapower" or "grid2op".
        opponent_seed: Enables line attacks and random maintenance, with this seed.
        without: Regions to disable, or "coordinator".
        shield: Whether the coordinator checks the agents' proposals on the twin.
        n_minus_1: Whether to report N-1 security too.
    """
    if limit is not None and limit < 1:
        raise UserError(f"limit {limit}: at least one scenario must be evaluated")
    is_run = isinstance(subject, str | Path) and Path(subject, RUN_FILE).is_file()
    with isolate_torch_state() if is_run else nullcontext():  # only a run imports torch
        if isinstance(subject, str | Path):
            loaded = load_controller(str(subject), str(case) if case else None, without, shield)
        elif without or shield:
            raise UserError("`without` and `shield` need a run or a bundle, and a controller is neither")
        else:
            loaded = LoadedController(load_case(case or "bus14"), subject)
        directory = Path(scenarios) if scenarios else None
        return evaluation.evaluate_controller(loaded, directory, limit, engine, opponent_seed, n_minus_1)
