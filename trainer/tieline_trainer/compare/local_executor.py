"""Runs a study's jobs on this machine, one process per job, so that a crash affects only its own job."""

import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Generator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from tieline_trainer.compare.job import MAX_ATTEMPTS, Job, Result, run_job
from tieline_wire.common.errors import UserError


def _run_worker(job: Job, receiver: Connection, sender: Connection) -> None:
    receiver.close()  # otherwise send() would block forever if the parent were killed
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_DFL)
    sender.send(run_job(job))


def run_locally(jobs: Sequence[Job], workers: int) -> Generator[tuple[Job, Result | UserError]]:
    """Yield outcomes in completion order. Closing the generator makes the running jobs save and stop."""
    context, pending = multiprocessing.get_context("fork"), deque((job, 1) for job in jobs)
    running: dict[Any, tuple[Job, int, BaseProcess]] = {}
    try:
        while pending or running:
            while pending and len(running) < workers:
                job, attempt = pending.popleft()
                receiver, sender = context.Pipe(duplex=False)
                new_process = context.Process(target=_run_worker, args=(job, receiver, sender))
                new_process.start()
                running[receiver] = job, attempt, new_process
                sender.close()
            ready: Any = wait(list(running))[0]
            job, attempt, process = running.pop(ready)
            try:
                with ready:
                    outcome = ready.recv()
            except (EOFError, OSError):
                outcome = None
            process.join()
            if outcome is None and attempt < MAX_ATTEMPTS:
                print(f"{job.name}: its process died; resuming from its latest checkpoint.", file=sys.stderr)
                pending.appendleft((job, attempt + 1))
            else:
                yield (
                    job,
                    outcome or UserError(f"{job.name}: its process died {MAX_ATTEMPTS} times; it may be out of memory"),
                )
    finally:
        for *_, process in running.values():
            process.terminate()
        for *_, process in running.values():
            process.join()
