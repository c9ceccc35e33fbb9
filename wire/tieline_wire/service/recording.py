"""Recordings: a process's input and output messages at each step.

A file is a header followed by one entry per step: a four-byte length, then a MessagePack value.
"""

import logging
import os
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from tieline_wire.common.documents import Record
from tieline_wire.common.errors import UserError
from tieline_wire.protocol.messages import (
    Action,
    Activation,
    Observation,
    RefusedError,
    Report,
    from_msgpack,
    to_msgpack,
)
from tieline_wire.service.lifecycle import Service

log = logging.getLogger(__name__)
FORMAT = 1
SUFFIX = ".recording"
_HEADER = b"tieline recording %d\n" % FORMAT
_LENGTH_PREFIX = struct.Struct("<I")
_MAX_ENTRY_BYTES = 64 << 20

RecordedInput = Observation | Report | Activation
RecordedOutput = Activation | Action


class Entry(Record, frozen=True):
    given: Annotated[Sequence[RecordedInput], msgspec.Meta(min_length=1)]  # input messages
    decided: Sequence[RecordedOutput]  # output messages


class Recorder:
    """Writes a new file in `directory`, or nothing if that is None."""

    def __init__(self, service: Service, directory: Path | None) -> None:
        self._file = None
        if directory:
            directory.mkdir(parents=True, exist_ok=True)
            name = f"{service.role}+{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}{SUFFIX}"
            self._file = (directory / name).open("xb", buffering=0)  # a kill loses at most the current step
            service.on_exit(self._file.close)
            self._write(_HEADER)

    def record(self, inputs: Sequence[RecordedInput], outputs: Sequence[RecordedOutput]) -> None:
        if self._file and inputs:
            content = to_msgpack(Entry(inputs, outputs))
            self._write(_LENGTH_PREFIX.pack(len(content)) + content)

    def _write(self, content: bytes) -> None:
        assert self._file
        try:
            if self._file.write(content) < len(content):
                raise OSError("the disk is full")
        except OSError as error:  # a failed recording must not stop grid control
            log.error("recording to %s has stopped: %s", self._file.name, error)
            self._file = None


def find_recordings(path: Path, role: str) -> list[Path]:
    """Return `path` if it is a file, or else the recordings of `role` in that directory."""
    return sorted(path.glob(f"{role}+*{SUFFIX}")) if path.is_dir() else [path]


def read_recording(path: Path) -> Iterator[Entry]:
    """Yield every complete entry. A killed process may have left a truncated one at the end."""
    with path.open("rb") as file:
        if not _HEADER.startswith(file.read(len(_HEADER))):
            raise UserError(f"{path} is not a Tieline recording of format {FORMAT}")
        while len(prefix := file.read(_LENGTH_PREFIX.size)) == _LENGTH_PREFIX.size:
            (length,) = _LENGTH_PREFIX.unpack(prefix)
            if length > _MAX_ENTRY_BYTES:
                raise UserError(f"{path} is damaged: it declares an entry of {length} bytes")
            if len(content := file.read(length)) < length:
                return
            try:
                yield from_msgpack(content, Entry)
            except ValueError as error:
                raise UserError(f"{path} is damaged: {error}") from None


def replay_recordings(
    source: Path, role: str, bundle: str, decide: Callable[[Sequence[RecordedInput]], Sequence[RecordedOutput]]
) -> None:
    """Call `decide` on every recorded step and print the counts. Raises `UserError` if any output differs."""
    total_counts: Counter[str] = Counter()
    for path in find_recordings(source, role):
        counts: Counter[str] = Counter()
        for entry in read_recording(path):
            first = entry.given[0]
            if first.bundle != bundle:
                counts["skipped"] += 1
                continue
            try:
                is_same = list(map(_strip_floats, decide(entry.given))) == list(map(_strip_floats, entry.decided))
            except RefusedError as error:
                raise UserError(f"{path} cannot be replayed here: {error}") from None
            if not is_same and not counts["different"]:
                print(f"{path.name}: first difference at step {first.step} of episode {first.episode}")
            counts["same" if is_same else "different"] += 1
        skipped = f", {counts['skipped']:,} of another bundle skipped" if counts["skipped"] else ""
        print(f"{path.name}: {counts['same']:,} steps decided the same, {counts['different']:,} differently{skipped}")
        total_counts += counts
    if total_counts["different"]:
        raise UserError(f"{source}: {total_counts['different']:,} steps were decided differently")
    if not total_counts["same"]:
        raise UserError(f"{source} holds no step that {role} decided with bundle {bundle}")


def _strip_floats(message: RecordedOutput) -> RecordedOutput:
    """Remove the floating-point payload, whose last bits depend on the CPU."""
    return msgspec.structs.replace(message, heard=b"") if isinstance(message, Activation) else message
