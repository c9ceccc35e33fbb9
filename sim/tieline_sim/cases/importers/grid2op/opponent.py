"""A Grid2Op environment's opponent, from its config.py."""

import math
from itertools import accumulate
from typing import Any

from tieline_sim.cases.importers.grid2op.config import CONFIG_FILE, Config
from tieline_sim.model.opponent import (
    GeometricOpponent,
    Opponent,
    RandomLineOpponent,
    UnsupportedOpponent,
    WeightedRandomOpponent,
)
from tieline_wire.common.errors import UserError

# Grid2Op converts the opponent's hours at five minutes a step, whatever the interval of the chronics.
_STEPS_PER_HOUR = 12
_MAX_STEPS = 2**30
_OPPONENT_CLASSES = (
    "BaseOpponent",
    "GeometricOpponent",
    "GeometricOpponentMultiArea",
    "RandomLineOpponent",
    "WeightedRandomOpponent",
)
_BUDGET_CLASSES = ("BaseActionBudget", "UnlimitedBudget", "NeverAttackBudget")
_ACTION_CLASSES = (  # those with `set_line_status`, and the default
    "PowerlineSetAction",
    "PowerlineSetAndDispatchAction",
    "TopologyAction",
    "TopologySetAction",
    "TopologyAndDispatchAction",
    "TopologySetAndDispatchAction",
    "PlayableAction",
    "CompleteAction",
    "BaseAction",
    "DontAct",
)


def read_opponent(config: Config, line_names: tuple[str, ...]) -> Opponent | None:
    """None where Grid2Op would never attack. The refusal of an opponent is deferred until it is enabled."""
    try:
        return _build_opponent(config, line_names)
    except UserError as error:
        return UnsupportedOpponent(reason=str(error))


def _build_opponent(config: Config, line_names: tuple[str, ...]) -> Opponent | None:
    class_name = config.get_class("opponent_class", _OPPONENT_CLASSES, "BaseOpponent")
    if class_name == "BaseOpponent":
        return None
    budget_class = config.get_class("opponent_budget_class", _BUDGET_CLASSES, "NeverAttackBudget")
    action_class = config.get_class("opponent_action_class", _ACTION_CLASSES, "DontAct")
    if budget_class == "NeverAttackBudget" or action_class == "DontAct":
        return None
    config.get_class("opponent_space_type", ["OpponentSpace"], "OpponentSpace")

    options = config.get_section("kwargs_opponent")
    targets = options.get_value("lines_attacked", [])
    areas = [area for area in targets if area] if class_name == "GeometricOpponentMultiArea" else [targets]
    names = [name for area in areas for name in area]
    if unknown := [name for name in names if name not in line_names]:
        raise UserError(f"{CONFIG_FILE}: lines_attacked has {unknown[0]!r}, which is not a line in service")
    values: dict[str, Any] = {
        "lines": tuple(map(line_names.index, names)),
        "max_duration": int(min(_get_number(config, "opponent_attack_duration", 0), _MAX_STEPS)),
        "cooldown": int(min(_get_number(config, "opponent_attack_cooldown", 99999), _MAX_STEPS)),
        "initial_budget": _get_number(config, "opponent_init_budget", 0),
        "budget_per_step": _get_number(config, "opponent_budget_per_ts", 0),
    }
    if budget_class == "UnlimitedBudget":
        values["initial_budget"] = math.inf

    if class_name == "RandomLineOpponent":
        return RandomLineOpponent(**values)
    if class_name == "WeightedRandomOpponent":
        return WeightedRandomOpponent(**values, **_read_weighted_options(options, len(names)))
    values |= _read_geometric_options(options)
    if class_name == "GeometricOpponentMultiArea" and values["max_duration"]:
        if values["cooldown"] > 1:
            raise UserError(f"{CONFIG_FILE}: {class_name} needs an opponent_attack_cooldown of 0 or 1, as in Grid2Op")
        # It renews each attack at every step, so the maximum does not apply, and holds it one step longer.
        values |= {"max_duration": _MAX_STEPS, "min_duration": values["min_duration"] + 1}
        values["area_starts"] = tuple(accumulate(map(len, areas[:-1]), initial=0))
    return GeometricOpponent(**values)


def _read_weighted_options(options: Config, line_count: int) -> dict[str, Any]:
    scales = tuple(map(float, options.get_value("rho_normalization", []))) or (1.0,) * line_count
    if len(scales) != line_count or not all(scale > 0 for scale in scales):
        raise UserError(f"{CONFIG_FILE}: rho_normalization must have a positive value for each of lines_attacked")
    return {"period": int(min(_get_number(options, "attack_period", 288, 1), _MAX_STEPS)), "loading_scales": scales}


def _read_geometric_options(options: Config) -> dict[str, Any]:
    one_step = 1 / _STEPS_PER_HOUR
    minimum_hours = _get_number(options, "minimum_attack_duration_hour", 2)
    mean_hours = _get_number(options, "average_attack_duration_hour", 4, minimum_hours + one_step)
    period_hours = _get_number(options, "attack_every_xxx_hour", 24, mean_hours + one_step)
    return {
        "mean_wait": max((period_hours - mean_hours) * _STEPS_PER_HOUR, 1.0),
        "min_duration": int(minimum_hours * _STEPS_PER_HOUR),
        "mean_extra_duration": max((mean_hours - minimum_hours) * _STEPS_PER_HOUR, 1.0),
        "preference": _get_number(options, "pmax_pmin_ratio", 4, 1e-6),
    }


def _get_number(config: Config, key: str, default: float, minimum: float = 0) -> float:
    value = config.get_value(key, default)
    if not isinstance(value, int | float) or not value >= minimum:
        raise UserError(f"{CONFIG_FILE}: {key} is {value!r}, and must be a number of at least {minimum:g}")
    return float(value)
