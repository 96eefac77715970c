"""Keeps the resident size of the process near the size of the data that it holds."""

import ctypes
import mmap
from contextlib import suppress
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

# Below this, a call to the system costs more time than the memory is worth.
_LEAST_BYTES = 4 * 2**20


def sparse_zeros(length: int, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """Return zeros of which only the pages that are written take memory.

    `np.zeros` may reuse pages that are resident, and asks for huge ones.
    """
    size = length * np.dtype(dtype).itemsize
    if size >= _LEAST_BYTES:
        with suppress(OSError):  # if memory is short, NumPy raises the usual error
            return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype)
    return np.zeros(length, dtype)


def release_unused() -> None:
    """Return to the system what Arrow's and the C library's allocators hold for reuse."""
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError, OSError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
