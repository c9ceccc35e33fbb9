"""Corrupt entries of the array cache and the kernel cache are rebuilt."""

import shutil
from typing import NamedTuple

import numpy as np
import pytest

from tieline_sim.common.cache import load_or_compute
from tieline_sim.kernels.compile import kernel

CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed_page": lambda content: content[:2048] + bytes(4096) + content[6144:],
    "flipped_last_bit": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    "overwritten_header": lambda content: content[:10] + b"9" * 40 + content[50:],
}


@pytest.fixture(autouse=True)
def use_empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("TIELINE_CACHE", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))


def corrupt_only_entry(directory, corruption):
    (path,) = directory.iterdir()
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_arrays_are_recomputed_once(tmp_path, corruption):
    expected = {"rows": np.random.default_rng(0).random((500, 8))}
    load_or_compute("key", lambda: expected)
    corrupt_only_entry(tmp_path, corruption)
    np.testing.assert_equal(load_or_compute("key", lambda: expected), expected)
    np.testing.assert_equal(load_or_compute("key", pytest.fail), expected)


def test_entry_copied_over_another_is_recomputed(tmp_path):
    for value in (1, 2):
        load_or_compute(value, lambda value=value: {"value": np.array(value)})
    shutil.copy(*tmp_path.iterdir())
    for value in (1, 2):
        assert load_or_compute(value, lambda value=value: {"value": np.array(value)})["value"] == value


class Terms(NamedTuple):
    values: np.ndarray
    offset: float


def add_offset(terms):
    return terms.values[0] + terms.offset


def run_kernel(dtype=np.float64):
    """Call `add_offset` through a new dispatcher, and return whether it was loaded from the cache."""
    dispatcher = kernel(add_offset)
    assert dispatcher(Terms(np.full(1, 2, dtype), 0.5)) == 2.5
    return bool(dispatcher.stats.cache_hits)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_kernel_is_recompiled_once(tmp_path, corruption):
    assert not run_kernel()
    corrupt_only_entry(tmp_path, corruption)
    assert [run_kernel(), run_kernel()] == [False, True]


def test_each_kernel_signature_has_its_own_entry():
    assert [run_kernel(dtype) for dtype in (np.float32, np.int32, np.float32)] == [False, False, True]


def test_unwritable_cache_directory_only_disables_caching(tmp_path):
    tmp_path.rmdir()
    tmp_path.touch()
    assert [run_kernel(), run_kernel()] == [False, False]
    assert load_or_compute("key", lambda: {"value": np.array(1)})["value"] == 1
