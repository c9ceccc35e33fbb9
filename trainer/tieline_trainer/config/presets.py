"""Tuned hyperparameters by case and method, where they differ from the declared defaults."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

_BUS14 = {"minutes": 3, "width": 64, "critic_width": 128, "discount": 0.99, "drills": 0.4}
_BUS14 |= {"overload_cost": 0.03, "switching_cost": 0.002, "voltage_cost": 0.015, "load_spread": 0.03}
_FEW_SCENARIOS = {"load_spread": 0.04, "element_spread": 0.08}
_LARGE = {"minutes": 10, "catalogue": 200, "review": 6, "imitation": 0.5, "grids": 256, "validation_episodes": 32}
_L2RPN = _LARGE | {"review": 12, "learning_rate": 0.002, "entropy": 0.03, "minibatch": 1024}
_L2RPN |= {"element_spread": 0.06, "coordinator_dropout": 0.04, "agent_dropout": 0.02, "trust": 0.0}
_STRESS_EPISODES = {"drills": 0.75, "element_spread": 0.04, "imitation": 0.3, "learning_rate": 0.004}
_BY_CASE: dict[str, dict[str, Any]] = {
    "bus14": _BUS14,
    "bus14-sandbox": _BUS14,
    "bus36": _L2RPN | _STRESS_EPISODES | {"minutes": 4, "catalogue": 100, "search_decisions": 1500},
    "bus36-icaps": _L2RPN | {"minutes": 10, "imitation": 0.15, "discount": 0.99},
    "bus118": _L2RPN | {"minutes": 15, "imitation": 0.35, "catalogue": 120, "search_decisions": 3000},
}
_OFF_POLICY = {
    "coordinator": "flat",
    "imitation": 0.0,
    "critic_width": 128,
    "decisions": 8,
    "epochs": 1,
    "minibatch": 512,
}
_OFF_POLICY |= {"learning_rate": 0.003, "entropy": 0.03, "trace": 0.2}  # off-policy `entropy` is in reward units
_BY_METHOD: dict[str, dict[str, Any]] = {
    "mappo": {"appraisal": 2},
    "ippo": {"critic_width": 128},
    "iql": _OFF_POLICY,
    "vdn": _OFF_POLICY,
    "qmix": _OFF_POLICY,
    "maddpg": _OFF_POLICY | {"learning_rate": 0.001, "trace": 0.5},
}


def get_preset(settings: Any) -> dict[str, Any]:
    """Return the preset for the case, scenarios and method of `settings`."""
    case_preset = _BY_CASE.get(_get_network_name(settings.case), _LARGE)
    if case_preset is _BUS14 and settings.scenarios is None:  # only the two or three embedded scenarios
        case_preset = case_preset | _FEW_SCENARIOS
    return case_preset | _BY_METHOD.get(settings.method, {})


def _get_network_name(case: str) -> str:
    """A case file that only adjusts a built-in case gets that case's preset."""
    if Path(case).suffix.lower() == ".toml":
        with suppress(OSError, ValueError, RecursionError):  # `load_case` reports an invalid file
            return str(tomllib.loads(Path(case).read_text("utf-8-sig")).get("network"))
    return case
