"""Grid2Op's initial state of a scenario, which Tieline does not model."""

import json
from pathlib import Path

from tieline_wire.common.errors import UserError

_INITIAL_STATE_FILE = "init_state.json"


def reject_initial_state(scenario_directory: Path) -> None:
    path = scenario_directory / _INITIAL_STATE_FILE
    if path.is_file() and json.loads(path.read_bytes()):
        raise UserError(
            f"{_INITIAL_STATE_FILE} is not supported: every episode starts with all lines closed and all busbars "
            "joined. Remove the file or, for a Grid2Op directory's own chronics, set IGNORE_INITIAL_STATE_TIME_SERIE"
        )
