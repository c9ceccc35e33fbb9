"""Importing a network from a file, a Grid2Op directory or `pandapower.networks`."""

import inspect
import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandapower as pp
import pandapower.networks

from tieline_sim.cases.built_in import BUILT_IN
from tieline_sim.cases.importers.convert import convert_network
from tieline_sim.cases.importers.grid2op_directory import read_environment
from tieline_sim.cases.importers.matpower.network import apply_impedance_ratings, read_matpower
from tieline_sim.cases.importers.pandapower_files.taps import describe_ignored_taps
from tieline_sim.cases.importers.pandapower_files.workbook import read_workbook
from tieline_sim.cases.importers.pandapower_json import parse_network_json
from tieline_sim.cases.importers.solved import suppress_pandapower_logs
from tieline_sim.common.error_formatting import format_suggestion
from tieline_sim.common.inputs import MAX_NETWORK_BYTES, check_file_size, wrap_read_errors
from tieline_sim.model.case import Case
from tieline_wire.common.errors import UserError

_READERS: dict[str, Callable[[Path], pp.pandapowerNet]] = {
    ".json": lambda path: parse_network_json(path.read_bytes()),
    ".xlsx": read_workbook,
    ".m": read_matpower,
    ".mat": read_matpower,
}


def _build_case(net: pp.pandapowerNet, name: str) -> Case:
    case = apply_impedance_ratings(convert_network(net, name), net)
    return replace(case, notes=case.notes + describe_ignored_taps(net))


def import_path(path: Path) -> Case:
    with wrap_read_errors(path, "network"), suppress_pandapower_logs():
        if path.is_dir():
            if not (path / "grid.json").is_file():
                raise UserError("a directory must be a Grid2Op environment, and this one has no grid.json")
            check_file_size(path / "grid.json", MAX_NETWORK_BYTES)
            return read_environment(path)
        if path.suffix.lower() in (".p", ".pkl", ".pickle"):
            raise UserError("a pickle can run code, so it is not read: save the network with pandapower.to_json")
        if path.suffix.lower() not in _READERS:
            raise UserError(f"a case is a .toml file, or a network in one of {', '.join(_READERS)}")
        check_file_size(path, MAX_NETWORK_BYTES)
        return _build_case(read_network_file(path), path.stem)


def read_network_file(path: Path) -> pp.pandapowerNet:
    return _READERS[path.suffix.lower()](path)


def list_pandapower_networks() -> dict[str, Callable[[], pp.pandapowerNet]]:
    """Return the network factories of `pandapower.networks` that have no required parameter."""
    return {
        name: function
        for name, function in inspect.getmembers(pandapower.networks, inspect.isfunction)
        if function.__module__.startswith("pandapower.networks")
        and all(
            parameter.default is not parameter.empty or parameter.kind is parameter.VAR_KEYWORD
            for parameter in inspect.signature(function).parameters.values()
        )
    }


def import_pandapower_network(name: str) -> Case:
    factories = list_pandapower_networks()
    if name not in factories:
        raise UserError(
            f"{name}: no such case{format_suggestion(name, [*BUILT_IN, *factories])}. "
            f"A case is one of {', '.join(BUILT_IN)}, "
            "a file, a function of pandapower.networks such as case39, or a SimBench code"
        )
    with wrap_read_errors(name, "network"), suppress_pandapower_logs():
        return _build_case(build_pandapower_network(name), name)


def build_pandapower_network(name: str) -> pp.pandapowerNet:
    random_state = random.getstate()
    random.seed(0)  # the Kerber networks sample random cable lengths
    try:
        return list_pandapower_networks()[name]()
    finally:
        random.setstate(random_state)
