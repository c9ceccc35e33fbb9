"""Memory and disk errors, and the global torch state that training changes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tieline_wire.common.errors import UserError

_MEMORY_ADVICE = "reduce --width, --critic-width, --grids, --decisions, --catalogue or --workers"
# On the CPU torch raises a plain RuntimeError, so only the text identifies a failed allocation.
_ALLOCATION_FAILURES = ("can't allocate memory", "out of memory", "bad_alloc")


def require_memory(byte_count: int) -> None:
    """Raise `UserError` if `byte_count` exceeds physical memory: the process would be killed without a message."""
    total_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if byte_count > total_bytes:
        raise UserError(
            f"training needs at least {byte_count / 2**30:,.0f} GiB of memory, and this machine has "
            f"{total_bytes / 2**30:,.0f} GiB: {_MEMORY_ADVICE}"
        )


@contextmanager
def report_resource_errors() -> Iterator[None]:
    """Convert an `OSError`, such as a full disk, or a failed allocation to `UserError`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(text in str(error) for text in _ALLOCATION_FAILURES):
            raise
        raise UserError(f"out of memory: {_MEMORY_ADVICE}") from None


@contextmanager
def isolate_torch_state() -> Iterator[None]:
    """Run torch on one thread, and restore the caller's thread count and random state afterwards."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(thread_count)
