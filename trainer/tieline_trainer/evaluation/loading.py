"""Loads a controller by name: a run, a bundle or a baseline."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tieline_sim.cases.bundle_case import load_bundle_case
from tieline_sim.cases.loading import load_case
from tieline_sim.cases.store import compute_fingerprint, match_fingerprint
from tieline_sim.model.case import Case
from tieline_trainer.config.paths import RUN_FILE
from tieline_trainer.controllers.base import BundleController, Controller, DoNothingController, PolicyController
from tieline_trainer.search.greedy import GreedyController
from tieline_wire.bundle.manifest import MANIFEST_FILE
from tieline_wire.common.errors import UserError


class LoadedController(NamedTuple):
    case: Case
    controller: Controller
    trained_on: tuple[str, ...] = ()


def load_controller(
    name: str, case_name: str | None = None, without: Sequence[str] = (), shield: bool = False
) -> LoadedController:
    """`name` is do-nothing, greedy, or the directory of a run or a bundle."""
    directory = Path(name)
    if (without or shield) and not ((directory / MANIFEST_FILE).is_file() or (directory / RUN_FILE).is_file()):
        raise UserError(f"{'--shield' if shield else '--without'} needs a run or a bundle, and {name} is neither")
    if name in ("do-nothing", "greedy"):
        case = load_case(case_name or "bus14")
        return LoadedController(case, GreedyController(case) if name == "greedy" else DoNothingController())
    if (directory / RUN_FILE).is_file():
        loaded = _load_exported(directory, without, shield) if without or shield else _load_run(directory)
    elif (directory / MANIFEST_FILE).is_file():
        loaded = _load_bundle(directory, without, shield)
    else:
        cause = f"it has neither {RUN_FILE} nor {MANIFEST_FILE}" if directory.exists() else "there is no such directory"
        raise UserError(f"{name} is not a run, a bundle, do-nothing or greedy: {cause}")
    if case_name and not match_fingerprint(load_case(case_name), compute_fingerprint(loaded.case)):
        raise UserError(f"{name} was made for the case {loaded.case.name}, and --case {case_name} is another")
    return loaded


def _load_run(directory: Path) -> LoadedController:
    import torch

    from tieline_trainer.runs.run import Run

    torch.set_num_threads(1)  # the batches are too small to parallelise
    run = Run(directory)
    return LoadedController(run.model_spec.case, PolicyController(run.load_best_policy()), run.metadata.scenarios)


def _load_exported(directory: Path, without: Sequence[str], shield: bool) -> LoadedController:
    from tieline_trainer.runs.export import export_bundle
    from tieline_trainer.runs.run import Run

    with tempfile.TemporaryDirectory() as temporary_directory:
        export_bundle(Run(directory), Path(temporary_directory, "bundle"))
        return _load_bundle(Path(temporary_directory, "bundle"), without, shield)


def _load_bundle(directory: Path, without: Sequence[str], shield: bool) -> LoadedController:
    from tieline_sim.planning.shield import Shield
    from tieline_wire.bundle.inference import BundlePolicy

    policy = BundlePolicy(directory)
    manifest, case = policy.manifest, load_bundle_case(directory, policy.manifest, None)
    if unknown := set(without) - {"coordinator", *manifest.region_names}:
        raise UserError(f"--without {min(unknown)}: not one of coordinator, {', '.join(manifest.region_names)}")
    loaded_shield = Shield(directory, manifest, case) if shield else None
    return LoadedController(case, BundleController(policy, case, without, loaded_shield), manifest.trained_on)
