"""Default output paths (runs/CASE-N, bundles/RUN_NAME), and the commands that messages suggest for them."""

import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path

from tieline_wire.common.errors import UserError

RUNS_DIRECTORY = Path("runs")
BUNDLES_DIRECTORY = Path("bundles")
RUN_FILE = "run.json"


def iterate_run_directories(case_name: str) -> Iterator[Path]:
    """Yield runs/CASE-1, runs/CASE-2, ..., except those whose default bundle directory exists."""
    for index in itertools.count(1):
        directory = RUNS_DIRECTORY / f"{Path(case_name).stem.replace(':', '-').lstrip('.')}-{index}"
        if not get_bundle_directory(directory).exists():
            yield directory


def find_latest_run() -> Path:
    run_files = sorted(RUNS_DIRECTORY.glob(f"[!.]*/{RUN_FILE}"), key=lambda path: path.stat().st_mtime_ns)
    if not run_files:
        raise UserError(f"there is no run in {RUNS_DIRECTORY}/: pass a run directory, or create one with `trainer fit`")
    return run_files[-1].parent


def get_bundle_directory(run: Path) -> Path:
    return BUNDLES_DIRECTORY / run.resolve().name


def format_export_command(run: Path) -> str:
    """Return a `trainer export` command for `run`, with an unused `--out` if the default directory exists."""
    default = get_bundle_directory(run)
    if not default.exists():
        return format_command("trainer", "export", run)
    candidates = (default.with_name(f"{default.name}-v{version}") for version in itertools.count(2))
    return format_command("trainer", "export", run, "--out", next(path for path in candidates if not path.exists()))


def format_resume_command(run: Path) -> str:
    return format_command("trainer", "fit", "--resume", "--out", run)


def format_command(*arguments: str | Path) -> str:
    """Quote `arguments` for a shell. A path that would be parsed as an option gets the prefix ./"""
    return shlex.join(
        f"./{argument}" if isinstance(argument, Path) and str(argument).startswith("-") else str(argument)
        for argument in arguments
    )
