"""The per-user disk cache of converted cases and parsed scenarios. It can be deleted at any time."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import platformdirs
import xxhash
from numpy.lib.format import read_array

from tieline_wire.common.files import write_atomically

Arrays = dict[str, np.ndarray]
Value = TypeVar("Value")

MAX_CACHE_BYTES = 8 * 2**30
_CHECKSUM_BYTES = 8


def get_cache_directory() -> Path:
    return Path(os.environ.get("TIELINE_CACHE") or platformdirs.user_cache_dir("tieline"))


@cache
def hash_source_files(*patterns: str) -> str:
    """Hash this package's source files that match `patterns`, so that a code change invalidates cache entries."""
    files = []
    for pattern in patterns:
        if not (matches := sorted(Path(__file__).parents[1].glob(pattern))):
            raise ValueError(f"pattern {pattern!r} matches no source file, so cache entries would never expire")
        files += matches
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def get_file_signatures(files: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """Return each file's path, size, mtime and ctime. The ctime detects an edit that restores the mtime."""
    stats = [(str(file.absolute()), file.stat()) for file in files]
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]


def get_entry_path(directory: Path, key: object, suffix: str) -> Path:
    return directory / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}{suffix}"


def read_entry(path: Path, deserialize: Callable[[BinaryIO], Value]) -> Value | None:
    """Return the value that `write_entry` stored, or None if the file is absent or fails its checksum."""
    with suppress(OSError), path.open("rb") as file:
        checksum = file.read(_CHECKSUM_BYTES)
        if checksum == hashlib.file_digest(file, lambda: _create_hasher(path)).digest():
            file.seek(_CHECKSUM_BYTES)
            return deserialize(file)
    return None


def write_entry(path: Path, serialize: Callable[[BinaryIO], object]) -> None:
    """Store a checksum, followed by what `serialize` writes."""
    buffer, hasher = io.BytesIO(), _create_hasher(path)
    buffer.seek(_CHECKSUM_BYTES)
    serialize(buffer)
    content = buffer.getbuffer()
    hasher.update(content[_CHECKSUM_BYTES:])
    content[:_CHECKSUM_BYTES] = hasher.digest()
    with suppress(OSError):  # a read-only or full disk only disables caching
        write_atomically(path, content)


def _create_hasher(path: Path) -> Any:
    """XXH3 is four times as fast as zlib's CRC-32. Hashing the file name detects an entry copied over another."""
    return xxhash.xxh3_64(path.name.encode())


def _write_arrays(arrays: Arrays, file: BinaryIO) -> None:
    """Write the names, then each array, in .npy format. An .npz would take three times as long to read."""
    for array in (np.array(list(arrays)), *arrays.values()):
        np.save(file, array, allow_pickle=False)


def _read_arrays(file: BinaryIO) -> Arrays:
    return {str(name): read_array(file) for name in read_array(file)}


def load_or_compute(key: object, compute: Callable[[], Arrays]) -> Arrays:
    """Return the arrays cached under `repr(key)`. If the entry is absent or corrupt, store the result of `compute`."""
    path = get_entry_path(get_cache_directory(), key, ".arrays")
    if (arrays := read_entry(path, _read_arrays)) is None:
        arrays = compute()
        write_entry(path, partial(_write_arrays, arrays))
        with suppress(OSError):
            _evict_entries()
    return arrays


@cache
def _evict_entries() -> None:
    """Once per process, evict the least recently read entries beyond the size limit."""
    total_bytes = 0
    entries = [(path, path.stat()) for path in get_cache_directory().glob("?" * 32 + ".arrays")]
    for path, stat in sorted(entries, key=lambda entry: -entry[1].st_atime):
        total_bytes += stat.st_size
        if total_bytes > MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)
