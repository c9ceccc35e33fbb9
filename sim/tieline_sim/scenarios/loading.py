"""Loading a case's scenarios: from a given path, from the case's default source, or generated."""

import hashlib
import logging
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

import numpy as np

from tieline_sim.cases.built_in import get_environment_directory
from tieline_sim.cases.initial_state import reject_initial_state
from tieline_sim.common.cache import Arrays, get_file_signatures, hash_source_files, load_or_compute
from tieline_sim.common.inputs import wrap_read_errors
from tieline_sim.model.case import LOCAL_SOURCE, Case
from tieline_sim.model.scenario import Scenario
from tieline_sim.model.table_options import TableOptions, format_option_hint
from tieline_sim.scenarios.discovery import ScenarioSource, find_sources
from tieline_sim.scenarios.generators import generate_scenarios, split_scenario
from tieline_sim.scenarios.grid2op_files import (
    FORMAT_FILE,
    MAINTENANCE_META_FILE,
    WRITTEN_TABLE_OPTIONS,
    read_maintenance_probabilities,
)
from tieline_wire.common.errors import UserError
from tieline_wire.common.extras import format_install_advice

GENERATED_WEEKS = 24
_READER_THREADS = 4

_log = logging.getLogger(__name__)


def load_scenarios(case: Case, directory: Path | str | None = None, limit: int | None = None) -> list[Scenario]:
    """Load scenarios, sorted by name.

    Args:
        case: The case whose elements the columns refer to.
        directory: One scenario or a directory of scenarios. None: the case's default source, or generated
            scenarios if it has none.
        limit: The maximum number of scenarios.
    """
    if directory is not None:
        return _read_scenarios(case, Path(directory), limit, case.table_options)
    if case.source is None:
        _log.warning("%s has no time series: using weeks generated from its set points", case.name)
        return list(generate_scenarios(case, (), min(limit or GENERATED_WEEKS, GENERATED_WEEKS), days=7, seed=None))
    if case.source == LOCAL_SOURCE:
        raise UserError(f"a saved case does not know where the time series of {case.name} are: give --scenarios")
    kind, _, name = case.source.partition(":")
    if kind == "simbench":
        return split_scenario(_load_simbench_year(case, name), days=7)[:limit]
    if kind == "grid2op":
        return _read_scenarios(case, get_environment_directory(name), limit, TableOptions())
    return _read_scenarios(case, Path(case.source), limit, case.table_options)


def _hash_layout(case: Case) -> str:
    """Hash the parts of `case` that parsing depends on. Limits, regions and rules are excluded."""
    grid = case.grid
    arrays = (
        grid.default_row,
        grid.gen_q,
        grid.gen_regulates,
        grid.gen_is_slack,
        case.substation_kv[grid.gen_substation],
    )
    names = grid.load_names, grid.gen_names, grid.line_names, case.load_tables, case.gen_tables, case.unused_names
    content = names, case.aliases, bool(case.grid2op_name), [array.tobytes() for array in arrays]
    return hashlib.sha256(repr(content).encode()).hexdigest()


def _read_scenarios(case: Case, path: Path, limit: int | None, options: TableOptions) -> list[Scenario]:
    code = hash_source_files("scenarios/*.py", "scenarios/readers/*.py", "model/table_options.py")
    key = _hash_layout(case), code, options.columns and case.regions
    sources = find_sources(path, options.files)[:limit]
    # A Grid2Op directory's own chronics were checked with its parameters, which may ignore an initial state.
    if not (path.absolute().parent / "grid.json").is_file() or str(path.absolute()) != case.source:
        for source in sources:
            with wrap_read_errors(source.path, "scenario"):
                reject_initial_state(source.path)

    def load_arrays(source: ScenarioSource) -> Arrays:
        is_own_output = FORMAT_FILE in source.metadata_files
        source_options = WRITTEN_TABLE_OPTIONS if is_own_output else options
        files = [*(table.path for table in source.tables), *source.metadata_files.values()]
        contents = [table.content for table in source.tables]
        return load_or_compute(
            (key, source_options, source.path.is_dir(), contents, get_file_signatures(files)),
            partial(_parse_source, case, source, source_options),
        )

    # Decompression and parsing release the GIL. Warnings are filtered here, as catch_warnings is not thread-safe.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(_READER_THREADS) as executor:
        results = list(executor.map(load_arrays, sources))
    _reject_split_scenario(sources, [arrays["has_power"] for arrays in results])
    for message in dict.fromkeys(message for arrays in results for message in arrays["warnings"].tolist()):
        _log.warning("%s: %s", path, message)
    scenarios = []
    for source, arrays in zip(sources, results, strict=True):
        maintenance_file = source.metadata_files.get(MAINTENANCE_META_FILE)
        probabilities = read_maintenance_probabilities(maintenance_file, case) if maintenance_file else None
        start, interval = arrays["start"].item(), arrays["interval"].item()
        scenarios.append(
            Scenario(source.name, arrays["rows"], start, interval, arrays["maintenance"], probabilities, source.path)
        )
    return scenarios


def _reject_split_scenario(sources: list[ScenarioSource], power_masks: list[np.ndarray]) -> None:
    """Reject two scenarios that cover different elements: they are the tables of one, under other names."""
    examples = {mask.tobytes(): (source, mask) for source, mask in zip(sources, power_masks, strict=True)}
    for (first, first_mask), (second, second_mask) in combinations(examples.values(), 2):
        if not (first_mask & second_mask).any():
            hint = format_option_hint(f'files = {{"{first.tables[0].path.name}" = "load_p" or "gen_p", ...}}')
            raise UserError(
                f"{first.path} and {second.path} have no element in common, so they look like parts of one scenario. "
                f"Name its tables load_p and gen_p, in one directory, or {hint}"
            )


def _parse_source(case: Case, source: ScenarioSource, options: TableOptions) -> Arrays:
    # pandas is slow to import, and a cache hit does not need it.
    from tieline_sim.scenarios.assembly import assemble_scenario

    return assemble_scenario(case, source, options)


def _load_simbench_year(case: Case, code: str) -> Scenario:
    def load_arrays() -> Arrays:
        from tieline_sim.cases.importers.simbench_grids import load_profile_rows

        return {"rows": load_profile_rows(case, code)}

    if not find_spec("simbench"):
        raise UserError(f"the profiles of {code} need SimBench: {format_install_advice('simbench')}")
    key = code, _hash_layout(case), version("simbench"), hash_source_files("cases/importers/*.py")
    rows = load_or_compute(key, load_arrays)["rows"]
    return Scenario("week", rows, datetime(2016, 1, 1), timedelta(minutes=15))
