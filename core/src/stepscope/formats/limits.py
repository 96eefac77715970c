"""Limits on input, and the checks that find events with impossible or repeated times."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from stepscope.spans.sets import Ints, Mask, in_parts
from stepscope.support.errors import TraceError

LARGEST_EVENT = 64 * 2**20
LARGEST_METADATA = 64 * 2**20
MOST_EXPANSION = 500
# Any file may expand to this size, since one long name can compress extremely well.
_FREE_EXPANSION = 32 * 2**20
# The difference of two times must fit in 64 bits. From the epoch, this is the year 2116.
LATEST_NS = 2**62
# Later times count from the epoch. Those that count from a base time are under three months.
SINCE_THE_EPOCH_NS = 10**17

_MINUTE_NS = 60 * 10**9
_HOUR_NS = 60 * _MINUTE_NS
_FAR = 10
_MIXER = np.int64(0x2545F4914F6CDD1D)

INVALID_TIMES = (
    "Events with a missing time, a stray start of 0, or a negative or absurd duration are left "
    "out. The work that they stood for is missing, so idle time may be too high."
)


def too_deep(path: Path, what: str) -> TraceError:
    return TraceError(
        f"{path}: {what} is nested too deeply. No profiler nests values hundreds of levels "
        "deep, so check what wrote this file."
    )


def too_large(path: Path, what: str, limit: int) -> TraceError:
    return TraceError(
        f"{path}: {what} does not end within the limit of {limit >> 20} MiB. "
        "The file is damaged there, or is not a trace."
    )


def check_expansion(
    path: Path, stored: int, size: int, advice: str, most: int = MOST_EXPANSION
) -> None:
    if size > max(_FREE_EXPANSION, stored * most):
        raise TraceError(
            f"{path}: the file expands to over {most} times its size, which is past the limit. "
            f"If it really is {advice}."
        )


def stray_zeros(start_ns: Ints, duration_ns: Ints, timed: Mask) -> Mask:
    """Find the events at 0 in a trace that begins later. Profilers write a lost time as 0."""
    at_zero = timed & (start_ns == 0)
    if not at_zero.any() or not (others := timed & ~at_zero).any():
        return np.zeros_like(timed)
    first_ns, last_ns = int(start_ns[others].min()), int((start_ns + duration_ns)[others].max())
    gap_ns = first_ns - int(duration_ns[at_zero].max())
    is_far = first_ns > _HOUR_NS or gap_ns > max(10**9, _FAR * (last_ns - first_ns))
    stray: Mask = at_zero & (is_far or 0 < first_ns == gap_ns)
    return stray


def absurd_durations(start_ns: Ints, duration_ns: Ints, timed: Mask) -> Mask:
    """Find the events that last many times as long as the trace, as when a counter wraps."""
    long = timed & (duration_ns > _MINUTE_NS)
    if not long.any() or not (others := timed & ~long).any():
        return np.zeros_like(timed)
    last_ns = max(int(start_ns[timed].max()), int((start_ns + duration_ns)[others].max()))
    absurd: Mask = long & (duration_ns // _FAR > last_ns - int(start_ns[timed].min()))
    return absurd


def alike(columns: Sequence[Ints]) -> Ints:
    """Return the rows that may equal another in all the columns, as their hashes are equal."""
    mixed = np.zeros(len(columns[0]), np.int64)
    for part in in_parts(len(mixed)):
        for column in columns:
            mixed[part] += column[part]
            mixed[part] *= _MIXER
    ordered = np.sort(mixed)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.empty(0, np.intp)
    # Looking up the top bits rules out most rows, and is much faster than searching.
    is_suspect = np.zeros(2**16, bool)
    is_suspect[repeated >> 48] = True
    rows = np.flatnonzero(is_suspect.take(np.right_shift(mixed, 48, out=ordered)))
    return rows[pd.Index(mixed[rows]).isin(repeated)]


def duplicates(columns: Sequence[Ints], content_of: Callable[[Ints], Ints]) -> Ints:
    """Return the rows that equal an earlier one in `columns` and in their args.

    `content_of` numbers the args of given rows. It is slow, so it gets only rows that are alike.
    """
    if not len(rows := alike(columns)):
        return rows
    exact = [*(column[rows] for column in columns), content_of(rows)]
    return rows[pd.DataFrame(dict(enumerate(exact))).duplicated().to_numpy()]
