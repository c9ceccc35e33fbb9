"""A run's TensorBoard log. docs/methods.md explains each curve."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

DIRECTORY = "tensorboard"


class TensorBoardLogger:
    """Logs scalars by environment step. Events that an earlier process logged after `steps` are purged.

    It writes synchronously: `SummaryWriter` writes in a thread, which prints a traceback when the disk is full.
    """

    def __init__(self, run_directory: Path, steps: int) -> None:
        # TensorBoard reads event files in name order.
        self._path = run_directory / DIRECTORY / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._path.parent.mkdir(exist_ok=True)
        self._write_event(Event(file_version="brain.Event:2"))
        if steps:
            self._write_event(Event(step=steps + 1, session_log=SessionLog(status=SessionLog.START)))

    def log(self, group: str, metrics: Mapping[str, float], steps: int) -> None:
        values = [Summary.Value(tag=f"{group}/{name}", simple_value=value) for name, value in metrics.items()]
        self._write_event(Event(step=steps, summary=Summary(value=values)))

    def _write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        try:
            with self._path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
