"""Microseconds in the file to exact integer nanoseconds."""

import struct
from collections.abc import Iterable
from decimal import Decimal
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from stepscope.readers.kineto.fields import packed
from stepscope.timeline.spans import Ints

NO_TIME = np.iinfo(np.int64).min

# Below this many microseconds a float is within half a nanosecond of the number written.
_FLOATS_ARE_EXACT = 2**43
# Start plus duration must fit in 64 bits as nanoseconds.
_LARGEST = 2**62 // 1000


class _Written(msgspec.Struct, gc=False):
    ts: Decimal | None = None


_AS_WRITTEN = msgspec.json.Decoder(list[_Written])


class WrittenTimes:
    """The decoded times of some blocks."""

    def __init__(self) -> None:
        self._starts: list[Any] = []
        self._durations: list[Any] = []
        self._blocks: list[tuple[bytes, bytes]] = []

    def __len__(self) -> int:
        return len(self._blocks)

    def append(self, events: list[Any], text: bytes, wanted: bytes) -> None:
        """`wanted` has a byte for each event of the text, which is set for these."""
        self._starts += [event.ts for event in events]
        self._durations += [event.dur if event.ph == "X" else 0 for event in events]
        self._blocks.append((text, wanted))

    def starts(self) -> Ints:
        return start_times(self._starts, self._blocks)

    def durations(self) -> Ints:
        return to_nanoseconds(self._durations)


def to_nanoseconds(values: list[Any]) -> Ints:
    """Convert decoded numbers. A missing or impossible one becomes NO_TIME."""
    whole = _from_integers(values)
    return _from_floats(values) if whole is None else whole


def start_times(values: list[Any], blocks: Iterable[tuple[bytes, Iterable[int]]]) -> Ints:
    """Convert `ts` values, going back to their blocks' text where floats have lost digits."""
    if (times := _from_integers(values)) is not None:
        return times
    times = _from_floats(values)
    if (times < _FLOATS_ARE_EXACT * 1000).all():
        return times
    written = (one for text, wanted in blocks for one in compress(_AS_WRITTEN.decode(text), wanted))
    for row, one in compress(enumerate(written), (times != NO_TIME).tolist()):
        times[row] = round((one.ts or Decimal()) * 1000)
    return times


def _from_integers(values: list[Any]) -> Ints | None:
    try:
        whole = np.frombuffer(packed("q", values), np.int64)
    except struct.error:
        return None
    return np.where((whole > -_LARGEST) & (whole < _LARGEST), whole * 1000, NO_TIME)


def _from_floats(values: list[Any]) -> Ints:
    try:
        floats = np.frombuffer(packed("d", values))
    except (struct.error, OverflowError):  # one is missing, or is too large for a float
        floats = np.array([str("nan" if one is None else one) for one in values], np.float64)
    valid = np.abs(floats) < _LARGEST
    # Multiplying the whole number by 1000 would round a second time.
    fraction, whole = np.modf(np.where(valid, floats, 0))
    times = whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return np.where(valid, times, NO_TIME)
