"""`trainer fit`: train a new run, or resume one from its latest checkpoint."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import torch
import torch._dynamo  # the optimiser imports it lazily; importing it here does so once for all forked workers
from msgspec.structs import replace

from tieline_sim.cases.built_in import BUILT_IN
from tieline_sim.cases.loading import load_case
from tieline_sim.model.case import Case
from tieline_trainer.config.paths import format_export_command, format_resume_command
from tieline_trainer.config.settings import Settings, resolve_settings
from tieline_trainer.controllers.base import PolicyController
from tieline_trainer.learners import LEARNERS
from tieline_trainer.learners.distributed import WorkerGroup, count_usable_cores, is_torchrun_follower, run_distributed
from tieline_trainer.learners.ppo import Ppo
from tieline_trainer.models.multi_agent_policy import MultiAgentPolicy
from tieline_trainer.models.policies import POLICIES
from tieline_trainer.models.spec import ModelSpec
from tieline_trainer.runs.directory import lock_run_directory, reserve_run_directory
from tieline_trainer.runs.inputs import get_case_path, load_unchanged_case
from tieline_trainer.runs.resources import isolate_torch_state, report_resource_errors, require_memory
from tieline_trainer.runs.run import BEST_CHECKPOINT, LATEST_CHECKPOINT, Run
from tieline_trainer.training.loop import TrainingLoop
from tieline_trainer.training.preparation import (
    TrainingData,
    estimate_memory,
    load_kernels,
    load_training_data,
    prepare_model_spec,
)
from tieline_trainer.training.validation import compare_with_do_nothing
from tieline_wire.common.errors import UserError

_MUTABLE_SETTINGS = {"case", "scenarios", "steps", "minutes", "workers", "device"}  # paths are compared by content

InitialState = tuple[ModelSpec, dict[str, Any] | None]  # with the latest checkpoint, if there is one


class TrainingInterruptedError(UserError):
    """Training was interrupted after saving a checkpoint from which it can resume."""


def check_settings(settings: Settings) -> None:
    """Raise `UserError` if the settings are incompatible with each other or with this machine."""
    for option, registry in (("method", LEARNERS), ("policy", POLICIES)):
        if getattr(settings, option) not in registry:
            raise UserError(f"--{option} {getattr(settings, option)}: not one of {', '.join(registry)}")
    if not issubclass(LEARNERS[settings.method], Ppo):
        method = f"--method {settings.method}"
        if settings.coordinator not in ("flat", "single"):
            raise UserError(f"{method} needs --coordinator flat or single: a learned coordinator is trained by PPO")
        if settings.imitation:
            raise UserError(f"{method} needs --imitation 0: imitation prepares a policy and a critic for PPO")
    if settings.appraisal and settings.method != "mappo":
        raise UserError(f"--method {settings.method} needs --appraisal 0: the shield's value comes from MAPPO's critic")
    if settings.messages != "none" and settings.coordinator == "single":
        raise UserError(f"--messages {settings.messages} with --coordinator single: one agent has nobody to talk to")
    if settings.device not in ("cpu", *["cuda"] * torch.cuda.device_count()):
        raise UserError(f"--device {settings.device}: torch finds no such device here; use cpu, or cuda on a GPU")


@report_resource_errors()
@isolate_torch_state()
def fit_run(settings: Settings, directory: Path | None = None) -> Run:
    """Train a new run in `directory`, by default the first unused runs/CASE-N."""
    check_settings(settings)
    workers = settings.workers or (count_usable_cores() if settings.device == "cpu" else 1)
    settings = _resolve_scenario_path(replace(settings, workers=workers))
    is_follower = is_torchrun_follower()
    with nullcontext(Path()) if is_follower else reserve_run_directory(directory, settings.case) as run_directory:
        case = load_case(settings.case, settings.regions)
        data = load_training_data(case, settings)

        def create_run() -> InitialState:
            model_spec = prepare_model_spec(case, data.training, settings)
            require_memory(estimate_memory(model_spec, settings))
            MultiAgentPolicy(model_spec, settings)  # raises for an unsupported action space before anything is written
            case_path = get_case_path(settings.case)
            Run.create(run_directory, settings, model_spec, data.digests, data.schedule_digest, case_path)
            return model_spec, None

        return _train(run_directory, settings, case, data, create_run)


@report_resource_errors()
@isolate_torch_state()
def resume_run(directory: Path, *overrides: dict[str, Any]) -> Run:
    """Resume from the latest checkpoint. `overrides` may change the input paths, the budget, workers or device."""
    run = Run(directory)
    settings = _resolve_scenario_path(resolve_settings(msgspec.to_builtins(run.settings), *overrides))
    for name, value in msgspec.structs.asdict(run.settings).items():
        if name not in _MUTABLE_SETTINGS and getattr(settings, name) != value:
            raise UserError(f"{directory} was created with {name} = {value}, which --resume cannot change")
    check_settings(settings)
    with nullcontext() if is_torchrun_follower() else lock_run_directory(directory):
        if run.has_file(BEST_CHECKPOINT) and not run.has_file(LATEST_CHECKPOINT):
            raise UserError(
                f"{directory} has no {LATEST_CHECKPOINT}, so training cannot be resumed. Restore that file, or use "
                f"{BEST_CHECKPOINT} as it is: {format_export_command(directory)}"
            )
        # A built-in case that is named again is not compared, since only a new version of Tieline can change it.
        is_case_given = any("case" in layer for layer in overrides) and settings.case not in BUILT_IN
        case = load_unchanged_case(run, settings.case if is_case_given or settings.case != run.settings.case else None)
        data = load_training_data(case, settings)
        _require_same_scenarios(run, data, settings.scenarios or settings.case)

        def load_state() -> InitialState:
            require_memory(estimate_memory(run.model_spec, settings))
            checkpoint = run.load(LATEST_CHECKPOINT) if run.has_file(LATEST_CHECKPOINT) else None
            case_path = get_case_path(settings.case) or run.metadata.case_path
            run.update_metadata(settings=settings, case_path=case_path, comparison=None)
            return run.model_spec, checkpoint

        return _train(directory, settings, case, data, load_state)


def _resolve_scenario_path(settings: Settings) -> Settings:
    return replace(settings, scenarios=settings.scenarios and str(Path(settings.scenarios).resolve()))


def _require_same_scenarios(run: Run, data: TrainingData, source_name: str) -> None:
    message = f"{source_name}: these are not the scenarios that {run.directory} was created with"
    if data.digests != run.metadata.scenarios:
        raise UserError(message)
    if run.metadata.schedule_digest not in (None, data.schedule_digest):
        raise UserError(f"{message}: a start time, an interval or the maintenance differs")


def _train(
    directory: Path, settings: Settings, case: Case, data: TrainingData, get_initial_state: Callable[[], InitialState]
) -> Run:
    load_kernels(case, data.training)
    get_initial_state = cache(get_initial_state)
    if not torch.distributed.is_torchelastic_launched():
        get_initial_state()  # before forking, so that no worker times out during a long action space reduction

    @report_resource_errors()
    def run_worker(workers: WorkerGroup) -> None:
        model_spec, checkpoint = workers.broadcast_from_leader(get_initial_state)
        if not TrainingLoop(settings, model_spec, data, workers, Run(directory), checkpoint).train(stop_event.is_set):
            raise TrainingInterruptedError(f"interrupted and saved; resume with: {format_resume_command(directory)}")

    with _catch_stop_signals() as stop_event:
        run_distributed(settings.workers or 1, run_worker)
    if not is_torchrun_follower():
        run = Run(directory)
        controller = PolicyController(run.load_best_policy())
        run.update_metadata(comparison=compare_with_do_nothing(controller, case, data.validation, settings))
    return Run(directory)


@contextmanager
def _catch_stop_signals() -> Iterator[threading.Event]:
    """Set an event on SIGINT and SIGTERM, so that training stops between updates and saves a checkpoint."""
    stop_event = threading.Event()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: stop_event.set()) for signal_number in signal_numbers
    }
    try:
        yield stop_event
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
