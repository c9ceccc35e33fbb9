"""A Grid2Op environment's rules, from its parameter file and its `gamerules_class`."""

import json
from pathlib import Path
from typing import Any

from tieline_sim.cases.importers.grid2op.config import Config
from tieline_sim.common.inputs import wrap_read_errors
from tieline_sim.model.case import Rules
from tieline_wire.common.errors import UserError

_LEVELS_FILE, _PARAMETERS_FILE = "difficulty_levels.json", "parameters.json"
# Each rule's legacy key precedes its current key, which takes precedence.
_RULE_BY_PARAMETER = {
    "NB_TIMESTEP_POWERFLOW_ALLOWED": "overload_steps",
    "NB_TIMESTEP_OVERFLOW_ALLOWED": "overload_steps",
    "NB_TIMESTEP_RECONNECTION": "trip_wait",
    "NB_TIMESTEP_TOPOLOGY_REMODIF": "substation_cooldown",
    "NB_TIMESTEP_COOLDOWN_SUB": "substation_cooldown",
    "NB_TIMESTEP_LINE_STATUS_REMODIF": "line_cooldown",
    "NB_TIMESTEP_COOLDOWN_LINE": "line_cooldown",
}
_MAX_STEPS = 2**30
_FLAG_BY_TEXT = dict.fromkeys(("True", "true", "T", "t", "1"), True) | dict.fromkeys(
    ("False", "false", "F", "f", "0"), False
)
_RULES_CLASSES = ("DefaultRules", "RulesByArea", "AlwaysLegal")


class Parameters:
    """The parameters that `grid2op.make` selects when it is given no `difficulty`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.file_name = _LEVELS_FILE if (directory / _LEVELS_FILE).is_file() else _PARAMETERS_FILE
        self._values: dict[str, Any] = {}
        if (path := directory / self.file_name).is_file():
            with wrap_read_errors(self.file_name, "parameter file"):
                content = json.loads(path.read_bytes())
                self._values = dict(_select_level(content) if self.file_name == _LEVELS_FILE else content)

    def get_flag(self, key: str, default: bool = False) -> bool:
        if (flag := _FLAG_BY_TEXT.get(str(self._values.get(key, default)).strip('"'))) is None:
            raise self._build_error(key, "it must be true or false")
        return flag

    def get_number(self, key: str, default: float) -> float:
        try:
            number = float(self._values.get(key, default))
        except (TypeError, ValueError):
            raise self._build_error(key, "it must be a number") from None
        if not number >= 0:
            raise self._build_error(key, "it must be at least 0")
        return number

    def build_rules(self, config: Config) -> Rules:
        self._check_supported()
        steps: dict[str, Any] = {
            rule: int(min(self.get_number(key, 0), _MAX_STEPS))
            for key, rule in _RULE_BY_PARAMETER.items()
            if key in self._values
        }
        rules = Rules(**steps, hard_limit=self.get_number("HARD_OVERFLOW_THRESHOLD", Rules().hard_limit))
        if self.get_flag("NO_OVERFLOW_DISCONNECTION"):
            rules = rules._replace(overload_steps=_MAX_STEPS, hard_limit=1e30)
        elif self.get_number("SOFT_OVERFLOW_THRESHOLD", 1) != 1:
            raise self._build_error(
                "SOFT_OVERFLOW_THRESHOLD",
                "Tieline supports only 1. Multiply thermal_limits by it, and divide HARD_OVERFLOW_THRESHOLD by it",
            )
        elif rules.hard_limit <= 1:
            raise self._build_error("HARD_OVERFLOW_THRESHOLD", "it must be above 1")

        rules_key = "gamerules_class" if "gamerules_class" in config.list_keys() else "rules_class"
        if config.get_class(rules_key, _RULES_CLASSES, "DefaultRules") == "AlwaysLegal":
            return rules._replace(trip_wait=0, substation_cooldown=0, line_cooldown=0)
        if self.get_number("MAX_SUB_CHANGED", 1) < 1:
            raise self._build_error("MAX_SUB_CHANGED", "no substation could be switched")
        return rules._replace(reclose=self.get_number("MAX_LINE_STATUS_CHANGED", 1) >= 1)

    def _check_supported(self) -> None:
        if self.get_flag("ENV_DC"):
            raise self._build_error("ENV_DC", "Tieline solves only the AC power flow")
        if self.get_flag("STOP_EP_IF_GEN_BREAK_CONSTRAINTS"):
            raise self._build_error("STOP_EP_IF_GEN_BREAK_CONSTRAINTS", "Tieline has no generator limits or ramps")
        # Grid2Op reads the up and down times from this file, and without it enforces none.
        if not self.get_flag("IGNORE_MIN_UP_DOWN_TIME", True) and (self._directory / "prods_charac.csv").is_file():
            raise self._build_error("IGNORE_MIN_UP_DOWN_TIME", "Tieline has no minimum up or down times")

    def _build_error(self, key: str, reason: str) -> UserError:
        return UserError(f"{self.file_name}: {key} is {json.dumps(self._values[key])}: {reason}")


def _select_level(levels: dict[str, Any]) -> Any:
    if "competition" in levels:
        return levels["competition"]
    if not (numbered := [name for name in levels if name.removeprefix("-").isdecimal()]):
        raise UserError("no level is called competition or is a number, so there is no default level")
    return levels[max(numbered, key=int)]
