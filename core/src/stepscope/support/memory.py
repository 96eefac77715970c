"""Decides when the memory of the process is taken from the system, and when it goes back."""

import ctypes
import mmap
from contextlib import suppress
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

# After fewer, little is unused, and the next rank of a job would have to fetch it again.
EVENTS_WORTH_A_RELEASE = 2**18
# Below this, a call to the system costs more time than the memory is worth.
_LEAST_BYTES = 4 * 2**20
_LARGEST_KEPT = 32 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_NOT_GLIBC = (AttributeError, OSError, TypeError)


def sparse_zeros(length: int, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """Return zeros of which only the pages that are written take memory.

    `np.zeros` may reuse pages that are resident, and asks for huge ones.
    """
    size = length * np.dtype(dtype).itemsize
    if size >= _LEAST_BYTES:
        with suppress(OSError):  # if memory is short, NumPy raises the usual error
            return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype)
    return np.zeros(length, dtype)


def keep_for_reuse() -> None:
    """Make the C library keep freed blocks of some megabytes, which it would fetch again by page.

    glibc comes to these limits by itself, but only once it has freed a block that large. They last
    for the whole process, so only a worker may set them.
    """
    with suppress(*_NOT_GLIBC):
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
        set_option(_M_TRIM_THRESHOLD, 2 * _LARGEST_KEPT)


def release_unused() -> None:
    """Return to the system what Arrow's and the C library's allocators hold for reuse."""
    pa.default_memory_pool().release_unused()
    with suppress(*_NOT_GLIBC):
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
