"""`trainer transfer`: apply a trained graph policy to another action space or case."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import compute_fingerprint
from tieline_trainer.config.settings import resolve_settings
from tieline_trainer.envs.action_holdout import select_unseen_actions
from tieline_trainer.learners.distributed import WorkerGroup
from tieline_trainer.models.policies import POLICIES
from tieline_trainer.runs.directory import reserve_run_directory
from tieline_trainer.runs.inputs import get_case_path, load_unchanged_case
from tieline_trainer.runs.resources import isolate_torch_state, report_resource_errors
from tieline_trainer.runs.run import Run
from tieline_trainer.training.loop import TrainingLoop
from tieline_trainer.training.preparation import load_training_data, prepare_model_spec
from tieline_wire.bundle.manifest import CASE_DIRECTORY
from tieline_wire.common.errors import UserError
from tieline_wire.common.files import create_directory_atomically

_INHERITED_SETTINGS = ("method", "coordinator", "policy", "gate", "seed")  # the others come from the target's preset


@report_resource_errors()
@isolate_torch_state()
def transfer_run(source: Run, directory: Path | None, overrides: dict[str, Any], only_unseen: bool = False) -> Run:
    """Create a run with the actor weights of `source` and the settings in `overrides`, without action holdout."""
    state_dict = source.load_best_policy().actors[0].policy.state_dict()
    _require_transferable(source)
    saved_directory = (source.directory / CASE_DIRECTORY).resolve()
    inherited, source_case = msgspec.to_builtins(source.settings), source.model_spec.case
    is_same_case = "case" not in overrides or Path(overrides["case"]).resolve() == saved_directory
    if not is_same_case:
        inherited = {name: inherited[name] for name in _INHERITED_SETTINGS}
    settings = resolve_settings(inherited, {"withhold": 0, "device": "cpu"}, overrides)
    if is_same_case:
        case, case_path = load_unchanged_case(source, overrides.get("case")), source.metadata.case_path
    else:
        case, case_path = load_case(settings.case), get_case_path(settings.case)
    if only_unseen and compute_fingerprint(case) != compute_fingerprint(source_case):
        raise UserError(f"--unseen is for {source_case.name} itself: on {case.name} every action is unseen")
    with (
        reserve_run_directory(directory, settings.case) as run_directory,
        create_directory_atomically(run_directory) as temporary_directory,
    ):
        data = load_training_data(case, settings)
        model_spec = prepare_model_spec(case, data.training, settings)
        if only_unseen:
            unseen_actions = select_unseen_actions(model_spec.action_space, source.model_spec.action_space)
            model_spec = replace(model_spec, action_space=unseen_actions)
        run = Run.create(temporary_directory, settings, model_spec, data.digests, data.schedule_digest, case_path)
        loop = TrainingLoop(settings, model_spec, data, WorkerGroup(), run, None)
        loop.policy.actors[0].policy.load_state_dict(state_dict)  # the regions share these weights
        loop.validate_and_save({})
    return Run(run_directory)


def _require_transferable(run: Run) -> None:
    settings = run.settings
    if not POLICIES[settings.policy].fits_any_grid:
        raise UserError(
            f"{run.directory} has --policy {settings.policy}, whose weights are specific to its action space: use graph"
        )
    if settings.coordinator not in ("flat", "single") or settings.messages != "none":
        raise UserError(
            f"{run.directory} has a learned coordinator or messages, whose weights are specific to its regions: "
            "train it with --coordinator flat or single, and without --messages"
        )
