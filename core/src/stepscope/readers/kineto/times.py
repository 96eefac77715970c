"""Microseconds in the file to exact integer nanoseconds."""

from collections.abc import Iterable
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from stepscope.readers.kineto.written import Written, decode_each
from stepscope.timeline.spans import Ints

NO_TIME = np.iinfo(np.int64).min

# Below this many microseconds a float is within half a nanosecond of the number written.
_FLOATS_ARE_EXACT = 2**43
# Start plus duration must fit in 64 bits as nanoseconds.
_LARGEST = 2**62 // 1000


def of_written(written: Written) -> Ints:
    """Return a time for each event. A missing or impossible one is NO_TIME."""
    if (whole := written.numbers(np.int64)) is not None:
        return written.spread(_from_integers(whole), NO_TIME)
    if (floats := written.numbers(np.float64)) is None:
        # Through text, which takes null for NaN and a huge integer for infinity.
        numbers = written.decoded(int | float | None)
        floats = np.array([str("nan" if one is None else one) for one in numbers], np.float64)
    times = _from_floats(floats)
    if len(rough := np.flatnonzero(times >= _FLOATS_ARE_EXACT * 1000)):
        times[rough] = of_decimals(decode_each(written.texts.take(rough).to_pylist(), Decimal))
    return written.spread(times, NO_TIME)


def of_decimals(values: Iterable[Decimal | None]) -> Ints:
    return np.fromiter(
        (
            round(one * 1000)
            if one is not None and one.is_finite() and -_LARGEST < one < _LARGEST
            else NO_TIME
            for one in values
        ),
        np.int64,
    )


def _from_integers(whole: Ints) -> Ints:
    return np.where((whole > -_LARGEST) & (whole < _LARGEST), whole * 1000, NO_TIME)


def _from_floats(floats: NDArray[np.float64]) -> Ints:
    valid = np.abs(floats) < _LARGEST
    # Multiplying the whole number by 1000 would round a second time.
    fraction, whole = np.modf(np.where(valid, floats, 0))
    times = whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return np.where(valid, times, NO_TIME)
