"""Grid2Op's multi-mix directories, in which each subdirectory is an environment."""

from pathlib import Path

from tieline_sim.common.error_formatting import format_names
from tieline_wire.common.errors import UserError

MULTI_MIX_FILE = ".multimix"


def check_single_environment(path: Path) -> None:
    """Refuse a multi-mix: its mixes may differ in limits and rules, and a case has one set of each."""
    if (path / MULTI_MIX_FILE).is_file():
        mixes = sorted(grid_file.parent for grid_file in path.glob("*/grid.json"))
        raise UserError(f"{path} is a Grid2Op multi-mix: give one of its mixes as the case: {format_names(mixes, 20)}")
