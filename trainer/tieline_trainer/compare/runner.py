"""Runs a study: evaluates the baselines, runs the jobs that have no result yet, and writes the report."""

import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from tieline_sim.cases.loading import load_case
from tieline_sim.model.case import Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.scenarios.loading import load_scenarios
from tieline_sim.simulation.metrics import summarise_episodes
from tieline_trainer.compare.conditions import CONDITIONS_FORMAT, Conditions, build_conditions, compute_scenario_digests
from tieline_trainer.compare.job import FORMAT, Job, Result, run_test_episodes
from tieline_trainer.compare.local_executor import run_locally
from tieline_trainer.compare.ray_executor import require_cluster, run_on_cluster
from tieline_trainer.compare.report import write_report
from tieline_trainer.compare.statistics import StudyStatistics
from tieline_trainer.compare.study import BASELINES, Study
from tieline_trainer.config.settings import PATH_SETTINGS
from tieline_trainer.evaluation.loading import load_controller
from tieline_trainer.learners.distributed import count_usable_cores
from tieline_trainer.runs.resources import report_resource_errors
from tieline_wire.common.documents import read_document
from tieline_wire.common.errors import UserError
from tieline_wire.common.files import require_unused, write_atomically

CONDITIONS_FILE = "conditions.json"


@report_resource_errors()
def run_study(study: Study, directory: Path, workers: int | None = None, cluster: str | None = None) -> StudyStatistics:
    """Run the jobs without a result in `directory`, on `workers` cores or the Ray `cluster`, and write the report."""
    if cluster:
        require_cluster(cluster)
    shared, directory = study.shared, directory.resolve()
    case = load_case(shared.case, shared.regions)
    scenarios = load_scenarios(case, study.test_scenarios)
    training = compute_scenario_digests(load_scenarios(case, shared.scenarios))
    conditions = build_conditions(case, training, scenarios, shared.opponent)
    _open_study_directory(directory, conditions)
    overlap_count = sum(digest in training.rows for digest in conditions.test.rows)
    if overlap_count:
        print(
            f"Note: {overlap_count} of the {len(scenarios)} test scenarios are also used in training.", file=sys.stderr
        )
    jobs = [
        Job(variant, replace(settings, seed=seed), study.test_scenarios, conditions, directory)
        for seed in study.seeds
        for variant, settings in study.variants.items()
    ]
    with _report_interruption():
        pending = [job for job in jobs if not _has_result(job)]
        _evaluate_baselines(study, case, scenarios, directory)
        if pending:
            _run_jobs(pending, len(jobs), workers or count_usable_cores(), cluster)
    names = [job.name for job in jobs] + list(BASELINES)
    statistics = StudyStatistics(study, case.name, overlap_count, [_read_result(directory, name) for name in names])
    write_report(statistics, directory)
    return statistics


def _run_jobs(jobs: list[Job], total: int, workers: int, cluster: str | None) -> None:
    print(f"{len(jobs)} of {total} runs are left to do.", file=sys.stderr)
    with closing(run_on_cluster(jobs, cluster) if cluster else run_locally(jobs, workers)) as outcomes:
        for completed_count, (job, outcome) in enumerate(outcomes, total - len(jobs) + 1):
            if isinstance(outcome, UserError):
                raise outcome
            write_atomically(_get_result_path(job.study_directory, job.name), msgspec.json.encode(outcome))
            duration = summarise_episodes(outcome.episodes, 0)["duration_pct"]
            print(f"[{completed_count}/{total}] {job.name}: duration {duration:.1f} %", file=sys.stderr)


def _evaluate_baselines(study: Study, case: Case, scenarios: list[Scenario], directory: Path) -> None:
    """Called before the jobs start, so that they inherit the compiled kernels."""
    for name in BASELINES:
        if not _get_result_path(directory, name).exists():
            episodes = run_test_episodes(
                case, load_controller(name, study.shared.case).controller, scenarios, study.shared.opponent
            )
            write_atomically(_get_result_path(directory, name), msgspec.json.encode(Result(FORMAT, name, episodes)))


def _get_result_path(directory: Path, name: str) -> Path:
    return directory / "results" / f"{name}.json"


def _read_result(directory: Path, name: str) -> Result:
    return read_document(_get_result_path(directory, name), Result, FORMAT)


def _open_study_directory(directory: Path, conditions: Conditions) -> None:
    """Create a study in an unused directory, or check that the stored study has the same `conditions`."""
    if not (directory / CONDITIONS_FILE).exists():
        require_unused(directory)
        write_atomically(directory / CONDITIONS_FILE, msgspec.json.encode(conditions))
    try:
        stored = read_document(directory / CONDITIONS_FILE, Conditions, CONDITIONS_FORMAT)
    except UserError as error:
        raise UserError(f"{error}. Its results cannot be reused: use another --out") from None
    if difference := stored.find_difference(conditions):
        raise UserError(f"{directory} holds a study that differs in its {difference}: use another --out")


def _has_result(job: Job) -> bool:
    if not _get_result_path(job.study_directory, job.name).exists():
        return False
    stored = _read_result(job.study_directory, job.name).settings
    for name, value in asdict(job.settings).items():
        if name not in PATH_SETTINGS and (stored_value := getattr(stored, name, None)) != value:
            raise UserError(
                f"{job.study_directory} holds {job.name} with {name} = {stored_value}, and the study now has {value}: "
                "use another --out, or give the variant a new name"
            )
    return True


@contextmanager
def _report_interruption() -> Iterator[None]:
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        raise UserError("interrupted; run the same command to resume") from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
