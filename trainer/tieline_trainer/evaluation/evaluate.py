"""`trainer evaluate`: a run, a bundle or a baseline, on whole scenarios."""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.metrics import EpisodeResult, summarise_episodes
from tieline_sim.simulation.single_episode import Simulation
from tieline_sim.simulation.vector_simulator import build_vector_simulator
from tieline_trainer.controllers.base import Controller
from tieline_trainer.controllers.contingency_monitor import ContingencyMonitor
from tieline_trainer.controllers.episode_runner import run_episode, run_vector_episodes
from tieline_trainer.evaluation.loading import LoadedController
from tieline_wire.common.errors import UserError

EpisodeRunner = Callable[[], list[EpisodeResult]]


def _prepare_twin(case: Case, controller: Controller, scenarios: Sequence[Scenario], seed: int | None) -> EpisodeRunner:
    simulator = build_vector_simulator(case, scenarios, seed)
    simulator.start(np.arange(0), controller.gate)  # loads the compiled code
    return lambda: run_vector_episodes(simulator, controller)


def _prepare_pandapower(
    case: Case, controller: Controller, scenarios: Sequence[Scenario], seed: int | None
) -> EpisodeRunner:
    from tieline_sim.powerflow.pandapower_engine import PandapowerEngine

    simulation = Simulation(case, PandapowerEngine(case), seed)
    simulation.reset(scenarios[0])
    return lambda: [run_episode(simulation, scenario, controller) for scenario in scenarios]


def _prepare_grid2op(
    case: Case, controller: Controller, scenarios: Sequence[Scenario], seed: int | None
) -> EpisodeRunner:
    from tieline_trainer.controllers.grid2op_adapter import ControllerAgent
    from tieline_trainer.evaluation.grid2op_engine import Grid2OpEngine

    engine = Grid2OpEngine(case, seed)
    agent = ControllerAgent(engine.env, case, controller)
    return lambda: [engine.run_episode(scenario, agent) for scenario in scenarios]


# Each initialises its engine, and returns a function that runs the episodes.
ENGINES = {"twin": _prepare_twin, "pandapower": _prepare_pandapower, "grid2op": _prepare_grid2op}


def run_on_engine(
    loaded: LoadedController, scenarios: Sequence[Scenario], engine: str, opponent_seed: int | None
) -> dict[str, Any]:
    """The metrics of `loaded` on `scenarios`. `seconds` excludes the engine's initialisation."""
    if engine not in ENGINES:
        raise UserError(f"engine {engine}: not one of {', '.join(ENGINES)}")
    run_episodes = ENGINES[engine](loaded.case, loaded.controller, scenarios, opponent_seed)
    start_time = time.perf_counter()
    return summarise_episodes(run_episodes(), time.perf_counter() - start_time)


def evaluate_controller(
    loaded: LoadedController,
    directory: Path | None = None,
    limit: int | None = None,
    engine: str = "twin",
    opponent_seed: int | None = None,
    n_minus_1: bool = False,
) -> dict[str, Any]:
    scenarios = load_scenarios(loaded.case, directory, limit)
    trained_on = [scenario.name for scenario in scenarios if loaded.trained_on and scenario.digest in loaded.trained_on]
    if trained_on:
        print(
            f"Note: {len(trained_on)} of these {len(scenarios)} scenarios were also used in training.", file=sys.stderr
        )
    conditions = {"case": loaded.case.name, "engine": engine, "opponent_seed": opponent_seed, "trained_on": trained_on}
    if not n_minus_1:
        return conditions | run_on_engine(loaded, scenarios, engine, opponent_seed)
    monitor = ContingencyMonitor(loaded.case, loaded.controller)
    summary = run_on_engine(loaded._replace(controller=monitor), scenarios, engine, opponent_seed)
    return conditions | summary | {"n_minus_1_pct": monitor.secure_pct}
