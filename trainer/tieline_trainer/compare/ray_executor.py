"""Runs a study's jobs on an existing Ray cluster, which retries a crashed job on any node."""

import logging
import socket
from collections.abc import Generator, Sequence
from urllib.parse import urlsplit

from tieline_trainer.compare.job import MAX_ATTEMPTS, Job, Result, run_job
from tieline_wire.common.errors import UserError
from tieline_wire.common.extras import format_install_advice

_CONNECT_TIMEOUT_SECONDS = 5


def require_cluster(address: str) -> None:
    """Raise `UserError` unless `address` accepts connections. Ray itself would retry for minutes."""
    try:
        parts = urlsplit("//" + address)
        if not parts.hostname or not parts.port:
            raise ValueError("give the head node as HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise UserError(f"--ray {address}: no cluster answers there: {error}") from None


def run_on_cluster(jobs: Sequence[Job], address: str) -> Generator[tuple[Job, Result | UserError]]:
    """Yield outcomes in completion order. Closing the generator cancels the jobs, not the cluster."""
    try:
        import ray
    except ModuleNotFoundError:
        raise UserError(f"--ray needs Ray, which is missing: {format_install_advice('ray')}") from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError) as error:
        raise UserError(f"--ray {address}: {error}") from None
    try:
        gpu_count = int(any(job.settings.device != "cpu" for job in jobs))
        task = ray.remote(run_job).options(num_cpus=1, num_gpus=gpu_count, max_retries=MAX_ATTEMPTS - 1)
        pending = {task.remote(job): job for job in jobs}
        while pending:
            (reference,), _ = ray.wait(list(pending))
            job = pending.pop(reference)
            try:
                outcome = ray.get(reference)
            except ray.exceptions.RayError as error:
                outcome = UserError(f"{job.name} failed on the cluster: {error}")
            yield job, outcome
    finally:
        ray.shutdown()
