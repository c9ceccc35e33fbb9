"""Imports a Grid2Op environment directory. Its config.py is parsed, never executed."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandapower as pp

from tieline_sim.cases.importers.convert import convert_network
from tieline_sim.cases.importers.grid2op.config import CONFIG_FILE, Config, read_config
from tieline_sim.cases.importers.grid2op.opponent import read_opponent
from tieline_sim.cases.importers.grid2op.parameters import Parameters
from tieline_sim.cases.importers.pandapower_json import parse_network_json
from tieline_sim.common.error_formatting import format_names
from tieline_sim.model.case import Case
from tieline_wire.common.errors import UserError

_BACKENDS = ("PandaPowerBackend", "LightSimBackend")


def read_environment(directory: Path) -> Case:
    config = read_config(directory)
    _check_config(config)
    rules = Parameters(directory).build_rules(config)
    net = parse_network_json((directory / "grid.json").read_bytes())
    _assign_grid2op_names(net)
    _check_network(net)
    amperes = _read_limits(config, net)
    case = convert_network(net, directory.resolve().name, origin_only=True, signed_i0=True)
    limits = np.array([amperes.get(name, np.inf) for name in case.grid.line_names])  # Grid2Op monitors no other branch
    grid = replace(case.grid, line_limit=limits / case.base_amperes)
    if (layout := directory / "grid_layout.json").is_file():
        positions = json.loads(layout.read_bytes())
        with suppress(KeyError):
            grid = replace(grid, position=np.array([positions[name] for name in grid.substation_names], float))
    name_mappings = config.get_value("names_chronics_to_grid", {})
    aliases = case.aliases | {column: name for names in name_mappings.values() for column, name in names.items()}
    return replace(case, grid=grid, rules=rules, opponent=read_opponent(config, grid.line_names), aliases=aliases)


def _check_config(config: Config) -> None:
    backend_key = "backend" if "backend" in config.list_keys() else "backend_class"
    config.get_class(backend_key, _BACKENDS, _BACKENDS[0])
    if config.has_arguments(backend_key):
        raise UserError(f"{CONFIG_FILE}: {backend_key} is constructed with arguments, which Tieline does not apply")
    config.get_class("voltagecontroler_class", ["ControlVoltageFromFile"], "ControlVoltageFromFile")
    if grid_path := config.get_value("grid_path"):
        raise UserError(f"{CONFIG_FILE}: grid_path is {grid_path!r}, and Tieline reads only the directory's grid.json")
    if "param" in config.list_keys():
        raise UserError(f"{CONFIG_FILE} has param, which Grid2Op refuses too: write the values to parameters.json")


def _check_network(net: pp.pandapowerNet) -> None:
    """Refuse a network on which Grid2Op's power flow differs from pandapower's."""
    for table in ("load", "gen"):
        if len(names := net[table].name[net[table].scaling != 1]):
            raise UserError(f"grid.json: Grid2Op multiplies the chronics by the scaling of {format_names(names)}")
        if len(names := net[table].name[~net[table].in_service.astype(bool)]):
            raise UserError(f"grid.json: Grid2Op needs every {table} in service, unlike {format_names(names)}")
    if len(names := net.storage.name[net.storage.p_mw != 0]):
        raise UserError(f"grid.json: Grid2Op leaves storage to its agent, so p_mw must be 0 for {format_names(names)}")
    if len(net.ext_grid) > 1:
        raise UserError(f"grid.json has {len(net.ext_grid)} external grids, and Grid2Op keeps only one as a slack")


def _read_limits(config: Config, net: pp.pandapowerNet) -> dict[str, float]:
    """The limit in amperes of each line and transformer, by name."""
    names = [str(name).strip() for name in (*net.line.name, *net.trafo.name)]
    if len(set(names)) < len(names):
        raise UserError(f"grid.json has more than one line called {max(names, key=names.count)!r}")
    limits = config.get_value("thermal_limits")
    if limits is None:  # unlike pandapower, Grid2Op applies neither `parallel` nor `df`
        kiloamperes = [*net.line.max_i_ka, *net.trafo.sn_mva / (np.sqrt(3) * net.trafo.vn_hv_kv)]
        return {name: 1000 * limit for name, limit in zip(names, kiloamperes, strict=True) if not np.isnan(limit)}
    if len(limits) != len(names):
        raise UserError(f"{CONFIG_FILE} has {len(limits)} thermal_limits for {len(names)} lines")
    amperes = limits if isinstance(limits, dict) else dict(zip(names, limits, strict=True))
    if unknown := set(amperes) - set(names):
        raise UserError(f"{CONFIG_FILE}: thermal_limits has {min(unknown)!r}, which is not a line")
    if invalid := [name for name, limit in amperes.items() if not float(limit) > 0]:
        raise UserError(f"{CONFIG_FILE}: thermal_limits must be positive, unlike that of {format_names(invalid)}")
    return {name: float(limit) for name, limit in amperes.items()}


def _assign_grid2op_names(net: pp.pandapowerNet) -> None:
    """Grid2Op generates all names of a table in which any name is missing."""
    line_count = len(net.line)
    default_names = {
        "line": [f"{row.from_bus}_{row.to_bus}_{i}" for i, row in enumerate(net.line.itertuples())],
        "trafo": [
            "{}_{}_{}".format(*sorted([str(row.hv_bus), str(row.lv_bus)]), line_count + i)
            for i, row in enumerate(net.trafo.itertuples())
        ],
        "ext_grid": [f"gen_{bus}_{len(net.gen) + i}" for i, bus in enumerate(net.ext_grid.bus)],
    }
    for table in ("gen", "load", "storage"):
        default_names[table] = [f"{table}_{bus}_{i}" for i, bus in enumerate(net[table].bus)]
    if not net.gen.slack.any() and not net.ext_grid.bus.isin(net.gen.bus).all():  # Grid2Op adds a nameless generator
        net.gen["name"] = net.ext_grid["name"] = None
    for table, names in default_names.items():
        if "name" not in net[table] or net[table].name.isna().any():
            net[table]["name"] = names
    net.bus["name"] = [f"sub_{index}" for index in net.bus.index]
