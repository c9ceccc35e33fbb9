"""Locating the case and scenarios of an existing run, and checking that they have not changed."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tieline_sim.cases.built_in import BUILT_IN
from tieline_sim.cases.loading import build_case_file, load_case
from tieline_sim.cases.store import CASE_FILE, serialize_case
from tieline_sim.common.error_formatting import format_names
from tieline_sim.model.case import LOCAL_SOURCE, Case
from tieline_trainer.config.paths import format_command
from tieline_trainer.runs.digests import compute_case_digests, find_changed_fields
from tieline_trainer.runs.run import Run
from tieline_wire.bundle.manifest import CASE_DIRECTORY
from tieline_wire.common.errors import UserError


def get_case_path(case_name: str) -> str | None:
    """Return the absolute path that the `case` setting refers to, or None for a name or an absent file."""
    return str(Path(case_name).absolute()) if case_name not in BUILT_IN and Path(case_name).exists() else None


def load_unchanged_case(run: Run, case_name: str | None = None) -> Case:
    """Return the saved case of `run` with its scenario path, after comparing it with the case's files.

    Args:
        run: The run whose saved case is returned.
        case_name: The value of `--case`. By default the files of the run's own case are compared, if they still exist.
    """
    saved_case, saved_directory = run.model_spec.case, run.directory / CASE_DIRECTORY
    case_name = case_name or _find_case_path(run)
    if case_name is None or Path(case_name).resolve() == saved_directory.resolve():
        return saved_case
    case, case_file = load_case(case_name, run.settings.regions), build_case_file(case_name, Path())
    with np.load(saved_directory / CASE_FILE) as archive:
        stored_fields = compute_case_digests(dict(archive))
    # Loading may have migrated a value, so the loaded case is compared, in the fields that the file has.
    saved_digests = compute_case_digests(serialize_case(saved_case))
    stored_digests = {field: saved_digests.get(field, digest) for field, digest in stored_fields.items()}
    changed_fields = find_changed_fields(stored_digests, compute_case_digests(serialize_case(case)))
    # Release 0.1.0 had neither [voltage] nor [tables]. The latter may be added, and the rows are compared later.
    if "voltage_limits" not in stored_digests and case_file.voltage:
        changed_fields.append("voltage")
    if changed_fields:
        raise UserError(
            f"the case {case_name} differs from the one that {run.directory} was created with, in "
            f"{format_names(changed_fields)}. Train a new run, restore the case, or select the saved one with "
            f"{format_command('--case', saved_directory)}"
        )
    return replace(saved_case, source=case.source, table_options=case_file.tables or saved_case.table_options)


def get_scenario_options(run: Run) -> list[str | Path]:
    """Return the `--scenarios` option that `run` and its bundle need if the saved case omits a local scenario path."""
    if run.model_spec.case.source != LOCAL_SOURCE:
        return []
    source = run.settings.scenarios
    if not source or not Path(source).exists():
        with suppress(UserError):
            source = load_case(_find_case_path(run) or run.settings.case, run.settings.regions).source
    return ["--scenarios", Path(source)] if source else []


def _find_case_path(run: Run) -> str | None:
    """The setting may be relative: it is valid after the project has moved, but not in another working directory."""
    candidates = (run.settings.case, run.metadata.case_path)
    return next((candidate for candidate in candidates if candidate and get_case_path(candidate)), None)
