"""Resolving the value of `--case`: a built-in name, a network or a TOML case file."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tieline_sim.cases.built_in import BUILT_IN, get_built_in_regions, get_environment_directory
from tieline_sim.cases.case_file import CaseFile, apply_case_file, read_case_file
from tieline_sim.cases.importers.grid2op.chronics import find_chronics
from tieline_sim.cases.importers.grid2op.multi_mix import MULTI_MIX_FILE, check_single_environment
from tieline_sim.cases.regions import RegionChoice, choose_regions
from tieline_sim.cases.store import deserialize_case, serialize_case
from tieline_sim.common.cache import get_file_signatures, hash_source_files, load_or_compute
from tieline_sim.common.inputs import wrap_read_errors
from tieline_sim.model.case import Case
from tieline_wire.common.errors import UserError
from tieline_wire.common.extras import format_install_advice

if TYPE_CHECKING:
    import pandapower as pp

_SIMBENCH_CODE = re.compile(r"1-[\w.-]+-(no_)?sw")


def load_case(name_or_path: str | Path, regions: RegionChoice | None = None) -> Case:
    """Load a case. The conversion of its network is cached.

    Args:
        name_or_path: A built-in name, a network file, a Grid2Op directory, a function of `pandapower.networks`,
            a SimBench code or a TOML case file.
        regions: Overrides the case's regions: a region count, "zones", or the substations of each region.
    """
    case_file, directory, name = _resolve_case_file(name_or_path)
    case = _import_network(case_file, directory)
    with wrap_read_errors(name_or_path, "case"):
        choice = case_file.regions if regions is None else regions
        use_built_in_regions = choice is None and case_file.network in BUILT_IN
        case = replace(
            case,
            regions=get_built_in_regions(case_file.network) if use_built_in_regions else choose_regions(case, choice),
        )
        source = str((directory / case_file.scenarios).absolute()) if case_file.scenarios else case.source
        return replace(apply_case_file(case, case_file), name=name or case.name, source=source)


def build_case_file(name_or_path: str | Path, base_directory: Path) -> CaseFile:
    """Build a case file equivalent to `name_or_path`, with paths relative to `base_directory`."""
    case_file, directory, _ = _resolve_case_file(name_or_path)
    if network := _resolve_network_path(case_file.network, directory):
        case_file.network = os.path.relpath(network.resolve(), base_directory.resolve())
    if case_file.scenarios:
        case_file.scenarios = os.path.relpath((directory / case_file.scenarios).resolve(), base_directory.resolve())
    return case_file


def read_source_network(name_or_path: str | Path) -> "pp.pandapowerNet | None":
    """Read the network of a case that `load_case` accepts, unconverted and uncached. None for a Grid2Op case."""
    from tieline_sim.cases.importers.solved import suppress_pandapower_logs
    from tieline_sim.cases.importers.sources import build_pandapower_network, read_network_file

    case_file, directory, _ = _resolve_case_file(name_or_path)
    network, path = case_file.network, _resolve_network_path(case_file.network, directory)
    if network in BUILT_IN or (path and path.is_dir()):
        return None
    with wrap_read_errors(network, "network"), suppress_pandapower_logs():
        if path:
            return read_network_file(path)
        if _SIMBENCH_CODE.fullmatch(network):
            from tieline_sim.cases.importers.simbench_grids import load_simbench_network

            return load_simbench_network(network)
        return build_pandapower_network(network)


def _resolve_case_file(name_or_path: str | Path) -> tuple[CaseFile, Path, str | None]:
    """Return the case file, the base directory of its paths, and the case name if it sets one."""
    path = Path(name_or_path)
    if path.suffix.lower() != ".toml":
        return CaseFile(network=str(name_or_path)), Path(), None
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    case_file = read_case_file(path)
    return case_file, path.parent, case_file.name or path.stem


def _resolve_network_path(network: str, directory: Path) -> Path | None:
    """Return None if `network` is a name. Names take precedence over other directories than Grid2Op's."""
    path = directory / network
    is_name = network.isidentifier() or _SIMBENCH_CODE.fullmatch(network)
    is_environment = (path / "grid.json").is_file() or (path / MULTI_MIX_FILE).is_file()
    return None if network in BUILT_IN or (is_name and not is_environment) else path


def _import_network(case_file: CaseFile, directory: Path) -> Case:
    """Import the file's network as a case whose regions are the network's zones."""
    network = case_file.network
    if network in BUILT_IN:
        name = BUILT_IN[network].grid2op_name
        case = _import_path(get_environment_directory(name))
        return replace(case, name=network, grid2op_name=name, source=f"grid2op:{name}")
    if path := _resolve_network_path(network, directory):
        check_single_environment(path)
        chronics = find_chronics(path) if path.is_dir() and not case_file.scenarios else None
        return replace(_import_path(path), source=str(chronics) if chronics else None)
    if _SIMBENCH_CODE.fullmatch(network):
        return replace(_import_simbench(network), source=f"simbench:{network}")
    return _import_pandapower_network(network)


def _convert_cached(key: object, convert: Callable[[], Case]) -> Case:
    source_hash = hash_source_files(
        "cases/importers/**/*.py",
        "model/opponent.py",
        "cases/store.py",
        "model/case.py",
        "model/grid.py",
        "model/voltage.py",
    )
    return deserialize_case(
        load_or_compute((key, source_hash, version("pandapower")), lambda: serialize_case(convert()))
    )


def _import_path(path: Path) -> Case:
    def convert() -> Case:
        from tieline_sim.cases.importers.sources import import_path

        return import_path(path)

    if not path.exists():
        raise UserError(f"{path}: no such file or directory. The built-in cases are {', '.join(BUILT_IN)}")
    files = sorted(entry for entry in path.iterdir() if entry.is_file()) if path.is_dir() else [path]
    return _convert_cached((path.absolute(), get_file_signatures(files)), convert)


def _import_simbench(code: str) -> Case:
    def convert() -> Case:
        from tieline_sim.cases.importers.simbench_grids import import_simbench

        return import_simbench(code)

    if not find_spec("simbench"):
        raise UserError(f"{code} is a SimBench code, and simbench is missing: {format_install_advice('simbench')}")
    return _convert_cached((code, version("simbench")), convert)


def _import_pandapower_network(name: str) -> Case:
    def convert() -> Case:
        from tieline_sim.cases.importers.sources import import_pandapower_network

        return import_pandapower_network(name)

    return _convert_cached(name, convert)
