"""Decorators that compile kernels with Numba and cache them on disk."""

import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from tieline_sim.common.cache import get_entry_path, read_entry, write_entry

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _hash_module_source(module_name: str) -> str:
    """Hash a module and its dependencies: Numba's own cache misses a change in another file.

    The dependencies are the kernel modules that it uses, and the constants and named tuples that it imports.
    """
    module = sys.modules[module_name]
    dependencies = {getattr(value, "__module__", None) or "" for value in vars(module).values()} - {module_name}
    digests = [_hash_module_source(name) for name in sorted(dependencies) if name.startswith(f"{__package__}.")]
    constants = [
        repr((name, getattr(value, "_fields", value)))
        for name, value in vars(module).items()
        if isinstance(value, int | float) or hasattr(value, "_fields")
    ]
    return hashlib.sha256("".join([inspect.getsource(module), *digests, *constants]).encode()).hexdigest()[:16]


class _KernelCache(NullCache):
    """Replaces Numba's disk cache, which has no checksums and raises if a file is truncated or the disk is full."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._directory = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("tieline") / "kernels")
        self._key = function.__qualname__, _hash_module_source(function.__module__), numba.__version__, sys.version

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        return get_entry_path(self._directory, (self._key, signature, codegen.magic_tuple()), ".kernel")

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        payload = read_entry(self._get_path(signature, target_context.codegen()), pickle.load)
        return payload and CompileResult._rebuild(target_context, *payload)

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # such code holds addresses of this process
            write_entry(self._get_path(signature, result.codegen), lambda file: file.write(dumps(result._reduce())))


def kernel(function: Function) -> Function:
    """Compile a function on first use, and cache the result on disk."""
    # Kernels allocate nothing, so reference counting (NRT) is off: it would cost more than a step.
    dispatcher = numba.njit(nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(function)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def inline_kernel(function: Function) -> Function:
    """Compile a function that only other kernels call."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(error_model="numpy", _nrt=False, **options)(function)
