"""Atomic writes: a concurrent reader, or one after a crash, sees either the old content or the new."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tieline_wire.common.errors import UserError

_TEMPORARY_PATTERN = f".*.{'?' * 8}.part"


@contextmanager
def _use_temporary_path(directory: Path, destination: Path) -> Iterator[Path]:
    """Yield an unused path in `directory`. An `OSError` about it, or about no file (ENOSPC), names `destination`."""
    directory.mkdir(parents=True, exist_ok=True)
    temporary_path = directory / f".{destination.name[:50]}.{uuid.uuid4().hex[:8]}.part"
    try:
        yield temporary_path
    except OSError as error:
        if error.errno is None or not str(error.filename or temporary_path).startswith(str(temporary_path)):
            raise
        raise OSError(error.errno, error.strerror, str(destination)) from None


def write_atomically(path: Path, content: bytes | memoryview | str, mode: int = 0o666) -> None:
    """Create or replace the file `path`."""
    with _use_temporary_path(path.parent, path) as temporary_path:
        try:
            with open(os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def require_unused(path: Path) -> None:
    """Raise `UserError` unless `path` is absent or an empty directory.

    A mount point's lost+found and the temporary files of a killed process do not count as content.
    """
    if path.exists() and (
        not path.is_dir()
        or any(entry.name != "lost+found" and not entry.match(_TEMPORARY_PATTERN) for entry in path.iterdir())
    ):
        raise UserError(f"{path} already exists: choose another path, or remove it first")


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory whose content appears at `path` when the block succeeds. Nothing is overwritten.

    An existing empty directory is kept and filled entry by entry. It cannot be replaced in one rename, because it
    may be a mount point or a working directory, or have its own permissions.
    """
    require_unused(path)
    target = Path(os.path.realpath(path))
    exists = target.is_dir()
    with _use_temporary_path(target if exists else target.parent, path) as temporary_path:
        temporary_path.mkdir()
        try:
            yield temporary_path
            require_unused(path)  # another process may have written there in the meantime
            if exists:
                for entry in sorted(temporary_path.iterdir()):
                    entry.rename(target / entry.name)
            else:
                temporary_path.replace(target)
        finally:
            shutil.rmtree(temporary_path, ignore_errors=True)
