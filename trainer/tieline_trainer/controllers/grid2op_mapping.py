"""Matches a case's elements to a Grid2Op environment's, and refuses an environment that the case does not describe."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from grid2op.Environment import BaseEnv, MultiMixEnvironment

from tieline_sim.common.error_formatting import format_names
from tieline_sim.model.case import Case
from tieline_sim.model.observations import GridState
from tieline_sim.powerflow.twin import Twin
from tieline_wire.common.errors import UserError

UNLIMITED_AMPERES = 1e9  # Grid2Op accepts no infinite limit
_LIMIT_TOLERANCE = 1e-3  # relative
_LOADING_TOLERANCE = 0.02


class ElementIndices(NamedTuple):
    """Grid2Op's index for each of a case's elements."""

    lines: np.ndarray
    gens: np.ndarray
    loads: np.ndarray  # into Grid2Op's loads, followed by its storage units
    substations: np.ndarray
    positions: np.ndarray  # by element, in the order of `Grid.element_substation`: the index in `topo_vect`


def check_environment(env: Any) -> None:
    """Refuse an environment in which an agent could not apply its switchings, or would misread the observations."""
    if not isinstance(env, BaseEnv | MultiMixEnvironment):
        raise UserError(
            f"env must be a Grid2Op environment, not {type(env).__name__}: give a Runner the agent as agentInstance"
        )
    for key in ("set_bus", "set_storage") if env.n_storage else ("set_bus",):
        if not env.action_space.supports_type(key):
            raise UserError(
                f"the actions of {env.name} do not support {key}, which the agent needs to set busbars: "
                "make it with action_class=PlayableAction"
            )
    if env.n_busbar_per_sub != 2:
        raise UserError(f"{env.name} has {env.n_busbar_per_sub} busbars per substation: make it with n_busbar=2")
    if env.parameters.ENV_DC:
        raise UserError(f"{env.name} has ENV_DC set, and Tieline's controllers need the AC power flow")


def match_elements(env: Any, case: Case) -> ElementIndices:
    """Match the elements by name. `env` may also have those that are out of service in the case."""
    grid = case.grid
    mismatch = f"the Grid2Op environment {env.name} does not hold the grid of the case {case.name}"

    def match_names(kind: str, case_names: Sequence[str], env_names: Sequence[str]) -> np.ndarray:
        index_by_name = {str(name).strip(): index for index, name in enumerate(env_names)}
        if missing := [name for name in case_names if name not in index_by_name]:
            raise UserError(f"{mismatch}: it has no {kind} {format_names(missing)} that an agent can switch")
        if extra := sorted(set(index_by_name) - {*case_names, *case.unused_names}):
            raise UserError(f"{mismatch}: the case has no {kind} {format_names(extra)}")
        return np.array([index_by_name[name] for name in case_names], np.int64)

    lines, gens = (
        match_names("line", grid.line_names, env.name_line),
        match_names("generator", grid.gen_names, env.name_gen),
    )
    loads = match_names("load", grid.load_names, [*env.name_load, *env.name_storage])
    load_positions = np.concatenate([env.load_pos_topo_vect, env.storage_pos_topo_vect])
    line_positions = env.line_or_pos_topo_vect[lines], env.line_ex_pos_topo_vect[lines]
    positions = np.concatenate([*line_positions, env.gen_pos_topo_vect[gens], load_positions[loads]])

    env_substations = np.repeat(np.arange(env.n_sub), env.sub_info)[positions]
    substations = np.zeros(grid.substations, np.int64)
    substations[grid.element_substation] = env_substations
    differs = substations[grid.element_substation] != env_substations
    differs |= np.bincount(substations, minlength=env.n_sub)[env_substations] > 1
    if differs.any():
        name = grid.substation_names[grid.element_substation[differs.argmax()]]
        raise UserError(f"{mismatch}: the elements of substation {name} differ")
    return ElementIndices(lines, gens, loads, substations, positions)


def compute_limit_amperes(case: Case) -> np.ndarray:
    """The case's thermal limits as Grid2Op takes them."""
    return np.minimum(case.grid.line_limit * case.base_amperes, UNLIMITED_AMPERES)


def check_limits(case: Case, env_amperes: np.ndarray) -> None:
    """`env_amperes` is in the order of the case's lines."""
    amperes = compute_limit_amperes(case)
    differs = ~np.isclose(np.minimum(env_amperes, UNLIMITED_AMPERES), amperes, rtol=_LIMIT_TOLERANCE)
    for line in np.flatnonzero(differs)[:1]:
        raise UserError(
            f"the thermal limit of line {case.grid.line_names[line]} is {env_amperes[line]:.5g} A in Grid2Op and "
            f"{amperes[line]:.5g} A in the case {case.name}: call env.set_thermal_limit, or train with Grid2Op's limits"
        )


def check_flows(case: Case, state: GridState, env_amperes: np.ndarray) -> None:
    """Compare the currents `env_amperes` that Grid2Op's backend gives for `state` with the twin's."""
    loading = Twin(case.grid).follow(state.row[None], state.busbar, state.closed)[0]
    env_loading = env_amperes / compute_limit_amperes(case)
    if (errors := np.abs(loading - env_loading)).max() > _LOADING_TOLERANCE:
        line = errors.argmax()
        raise UserError(
            f"the loading of line {case.grid.line_names[line]} is {env_loading[line]:.2f} in Grid2Op and "
            f"{loading[line]:.2f} in the case {case.name}: make the environment with backend=LightSimBackend(), and "
            "train on its directory"
        )
