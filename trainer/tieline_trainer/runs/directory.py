"""Exclusive access to a run directory."""

import fcntl
import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tieline_trainer.config.paths import iterate_run_directories
from tieline_wire.common.errors import UserError
from tieline_wire.common.files import require_unused


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Raise `UserError` if another process holds the lock on `directory`, or if it is not writable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            tempfile.TemporaryFile(dir=directory).close()
        except BlockingIOError:
            raise UserError(f"{directory} is being trained by another process") from None
        except OSError as error:
            raise UserError(f"cannot write to {directory}: {error.strerror}") from None
        yield
    finally:
        os.close(descriptor)


@contextmanager
def reserve_run_directory(directory: Path | None, case_name: str) -> Iterator[Path]:
    """Create and lock the directory of a new run, and remove it again if the block writes nothing.

    Args:
        directory: An absent or empty directory, or None for the first unused runs/CASE-N.
        case_name: The `case` setting.
    """
    if directory:
        require_unused(directory)
    for candidate in [directory] if directory else iterate_run_directories(case_name):
        if (created := _create_directories(candidate)) or directory:
            break
    with lock_run_directory(candidate):
        try:
            require_unused(candidate)  # another process may have finished a run here before the lock was acquired
            yield candidate
        finally:
            with suppress(OSError):  # not empty
                for path in created:
                    path.rmdir()


def _create_directories(directory: Path) -> list[Path]:
    """Return `directory` and the parents that were created with it, or nothing if it already exists."""
    target = Path(os.path.realpath(directory))
    absent_parents = list(itertools.takewhile(lambda parent: not parent.exists(), target.parents))
    try:
        target.mkdir(parents=True)  # atomic, so concurrent processes get different directories
    except FileExistsError:
        return []
    return [target, *absent_parents]
