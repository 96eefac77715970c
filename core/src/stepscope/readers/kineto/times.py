"""Microseconds in the file to exact integer nanoseconds."""

from array import array
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from stepscope.timeline.spans import Ints

NO_TIME = np.iinfo(np.int64).min

# Below this many microseconds a float is within half a nanosecond of the number written.
_FLOATS_ARE_EXACT = 2**43
# Start plus duration must fit in 64 bits as nanoseconds.
_LARGEST = 2**62 // 1000


class _Written(msgspec.Struct, gc=False):
    ts: Decimal | None = None


_AS_WRITTEN = msgspec.json.Decoder(list[_Written])


def to_nanoseconds(values: list[Any]) -> Ints:
    """Convert decoded numbers. A missing or impossible one becomes NO_TIME."""
    try:
        whole = np.frombuffer(array("q", values), np.int64)
    except (TypeError, OverflowError):
        return _from_floats(values)
    return np.where((whole > -_LARGEST) & (whole < _LARGEST), whole * 1000, NO_TIME)


def start_times(values: list[Any], text: bytes, positions: list[int]) -> Ints:
    """Convert `ts` values, going back to the block's text where floats have lost digits."""
    times = to_nanoseconds(values)
    if (times < _FLOATS_ARE_EXACT * 1000).all() or float not in set(map(type, values)):
        return times
    written = _AS_WRITTEN.decode(text)
    for row in np.flatnonzero(times != NO_TIME).tolist():
        times[row] = round((written[positions[row]].ts or Decimal()) * 1000)
    return times


def _from_floats(values: list[Any]) -> Ints:
    try:
        floats = np.array(values, np.float64)
    except OverflowError:
        floats = np.array([str(value or 0) for value in values], np.float64)
    valid = np.abs(floats) < _LARGEST
    # Multiplying the whole number by 1000 would round a second time.
    fraction, whole = np.modf(np.where(valid, floats, 0))
    times = whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return np.where(valid, times, NO_TIME)
