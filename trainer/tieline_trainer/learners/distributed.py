"""Data-parallel training on torch.distributed, in forked processes or under torchrun."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

from tieline_wire.common.errors import UserError
from tieline_wire.service.scheduling import use_batch_scheduling

_COLLECTIVE_TIMEOUT = timedelta(minutes=5)  # for a hung worker; a terminated one is detected immediately


class WorkerGroup:
    """The leader, rank 0, writes the run. If a worker fails, the leader continues alone and the others exit."""

    def __init__(self, rank: int = 0, count: int = 1) -> None:
        self.rank, self.count = rank, count

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def all_reduce(self, values: Tensor) -> Tensor:
        """The sum over all workers."""
        if self.count == 1:
            return values
        summed = values.clone()
        try:
            distributed.all_reduce(summed)
        except RuntimeError:
            self._leave_process_group()
            return values
        return summed

    def average_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.count > 1:
            gradients = [
                torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in parameters
            ]
            summed = self.all_reduce(torch.cat([gradient.ravel() for gradient in gradients])).div_(self.count)
            for parameter, gradient in zip(parameters, summed.split([p.numel() for p in parameters]), strict=True):
                parameter.grad = gradient.view_as(parameter)

    def broadcast_from_leader(self, compute_value: Callable[[], Any]) -> Any:
        """The leader's result of `compute_value`. It is pickled, so torchrun's hosts must trust each other."""
        objects = [compute_value() if self.is_leader else None]
        if self.count > 1:
            try:
                distributed.broadcast_object_list(objects)
            except RuntimeError:
                self._leave_process_group()
        return objects[0]

    def _leave_process_group(self) -> None:
        distributed.destroy_process_group()  # so that the other workers' collectives fail too
        if not self.is_leader:
            raise SystemExit(0)
        print("\nA worker was lost; training continues with one worker.", file=sys.stderr)
        self.count = 1


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_torchrun_follower() -> bool:
    return distributed.is_torchelastic_launched() and os.environ["RANK"] != "0"


@use_batch_scheduling()  # with every core busy, this makes all_reduce about four times faster
def run_distributed(worker_count: int, job: Callable[[WorkerGroup], None]) -> None:
    """Run `job` in `worker_count` processes, with this one as leader. Forking shares the scenarios without a copy."""
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("gloo", timeout=_COLLECTIVE_TIMEOUT)
        return _run_job(job, WorkerGroup(distributed.get_rank(), distributed.get_world_size()))
    if worker_count == 1:
        return job(WorkerGroup())
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as rendezvous_directory:

        def run_worker(rank: int) -> None:
            # Not a file:// URL, whose percent-encoding torch does not decode.
            store = distributed.FileStore(str(Path(rendezvous_directory) / "store"), worker_count)
            distributed.init_process_group("gloo", None, _COLLECTIVE_TIMEOUT, worker_count, rank, store)
            _run_job(job, WorkerGroup(rank, worker_count))

        context = multiprocessing.get_context("fork")
        followers = [context.Process(target=run_worker, args=(rank,), daemon=True) for rank in range(1, worker_count)]
        for follower in followers:
            follower.start()
        try:
            run_worker(0)
        finally:
            for follower in followers:
                follower.kill()
                follower.join()


def _run_job(job: Callable[[WorkerGroup], None], workers: WorkerGroup) -> None:
    try:
        job(workers)
    except UserError:
        if workers.is_leader:  # every worker gets the same error, and only the leader reports it
            raise
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()
