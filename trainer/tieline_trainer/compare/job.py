"""A study job: train or resume one variant with one seed, then evaluate it on the test scenarios."""

from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import NamedTuple

import msgspec

from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.metrics import EpisodeResult
from tieline_sim.simulation.vector_simulator import build_vector_simulator
from tieline_trainer.compare.activation import ActivationAnalysis, analyse_activations
from tieline_trainer.compare.conditions import Conditions, ScenarioDigests, build_conditions
from tieline_trainer.config.paths import RUN_FILE
from tieline_trainer.config.settings import Settings
from tieline_trainer.controllers.base import Controller
from tieline_trainer.controllers.episode_runner import run_vector_episodes
from tieline_trainer.runs.inputs import load_unchanged_case
from tieline_trainer.runs.run import LATEST_CHECKPOINT
from tieline_trainer.training import fit
from tieline_wire.common.documents import Record
from tieline_wire.common.errors import UserError

FORMAT = 1
MAX_ATTEMPTS = 4  # per job, when its process dies
_OPPONENT_SEED = 0


class Result(Record, frozen=True):
    format: int
    variant: str
    episodes: list[EpisodeResult]
    settings: Settings | None = None  # None for a baseline
    curve: list[dict[str, float]] = []  # noqa: RUF012 (msgspec copies it)
    activation: ActivationAnalysis | None = None


class Job(NamedTuple):
    variant: str
    settings: Settings
    test_scenarios: Path | None
    conditions: Conditions
    study_directory: Path

    @property
    def name(self) -> str:
        return f"{self.variant}-seed{self.settings.seed}"


def run_test_episodes(
    case: Case, controller: Controller, scenarios: Sequence[Scenario], opponent: bool
) -> list[EpisodeResult]:
    return run_vector_episodes(
        build_vector_simulator(case, scenarios, _OPPONENT_SEED if opponent else None), controller
    )


def run_job(job: Job) -> Result | UserError:
    """Run `job`. A `UserError` is returned, not raised, so that it crosses the process boundary unwrapped."""
    log_path = job.study_directory / "logs" / f"{job.name}.log"
    try:
        log_path.parent.mkdir(parents=True, exist_ok=True)
        with log_path.open("a", buffering=1) as file, redirect_stderr(file):
            return _train_and_test(job)
    except (UserError, OSError) as error:
        return UserError(f"{job.name}: {error}")


def _train_and_test(job: Job) -> Result:
    directory, conditions = job.study_directory / "runs" / job.name, job.conditions
    if (directory / RUN_FILE).exists():
        run = fit.resume_run(directory, msgspec.to_builtins(job.settings))
    else:
        run = fit.fit_run(job.settings, directory)
    case = load_unchanged_case(run)
    scenarios = load_scenarios(case, job.test_scenarios)
    training = ScenarioDigests(run.metadata.scenarios, run.metadata.schedule_digest)
    if difference := conditions.find_difference(build_conditions(case, training, scenarios, conditions.opponent)):
        raise UserError(f"the job differs from the study in its {difference}: the files changed, or differ by node")
    episodes, activation = analyse_activations(
        run.load_best_policy(),
        lambda controller: run_test_episodes(case, controller, scenarios, conditions.opponent),
        job.settings.seed,
    )
    return Result(
        FORMAT, job.variant, episodes, job.settings, run.load(LATEST_CHECKPOINT)["progress"]["curve"], activation
    )
