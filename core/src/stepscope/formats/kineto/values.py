"""Cuts the values of one key out of many events, and converts times, with no Python loop."""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from stepscope.formats.kineto.digits import whole_numbers
from stepscope.formats.limits import LATEST_NS
from stepscope.spans.sets import Floats, Ints
from stepscope.support.frozen import frozen

NO_TIME = np.iinfo(np.int64).min

# Below this many microseconds a float is within half a nanosecond of the number written.
_FLOATS_ARE_EXACT = 2**43
_NEAR_A_TIE = 0.01
_EVERY_OTHER_BIT = b"\x55"
# Start plus duration must fit in 64 bits as nanoseconds.
_LARGEST = LATEST_NS // 1000


@frozen
class Written:
    """One key's values in `size` events. `rows` have the key.

    `spaced` has their raw JSON, each followed by a null for the text up to the next. Arrow skips
    nulls faster than it would copy the values out.
    """

    size: int
    rows: Ints
    spaced: Any

    @classmethod
    def at(cls, text: bytes | memoryview, starts: Ints, lengths: Ints) -> "Written":
        """Find the values in `text`. A length of 0 marks an event without the key."""
        rows = (lengths != 0).nonzero()[0]
        size = len(lengths)
        if len(rows) < size:
            starts, lengths = starts.take(rows), lengths.take(rows)
        edges = np.empty(2 * len(rows) + 1, np.int32)
        edges[:-1:2], edges[1::2], edges[-1] = starts, starts + lengths, len(text)
        is_value = _EVERY_OTHER_BIT * (len(edges) // 8 + 1)
        buffers = [*map(pa.py_buffer, (is_value, edges, text))]
        return cls(
            size, rows, pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers, len(rows))
        )

    def spread(self, values: Ints, absent: int) -> Ints:
        """Expand `values`, one for each of `rows`, to all events. The others get `absent`."""
        if len(values) == self.size:
            return values
        spread = np.full(self.size, absent, values.dtype)
        spread[self.rows] = values
        return spread

    def texts(self, positions: Ints | None = None) -> Any:
        """Return an Arrow array of the values at these positions in `rows`, or of all."""
        return self.spaced.take(2 * (np.arange(len(self.rows)) if positions is None else positions))

    def joined(self) -> tuple[memoryview, Ints]:
        """Return all the texts, and the length of each event's."""
        _, edges, content = self.texts().buffers()
        offsets: Ints = np.frombuffer(edges, np.int32, len(self.rows) + 1)
        return memoryview(content), self.spread(offsets[1:] - offsets[:-1], 0)

    def distinct(self) -> tuple[Ints, list[bytes]]:
        """Return each value's index into the distinct texts, and those texts."""
        encoded = self.spaced.dictionary_encode()
        return _without_gaps(encoded.indices, np.int32), encoded.dictionary.to_numpy(False).tolist()

    def numbers(self, kind: type[np.int64] | type[np.float64]) -> Any:
        """Return the texts as an array of this kind, or None if one is anything else."""
        if kind is np.int64 and len(self.rows) and self.spaced[0].as_py().isdigit():
            _, offsets, text = self.spaced.buffers()
            starts, ends = np.frombuffer(offsets, np.int32, 2 * len(self.rows)).reshape(-1, 2).T
            if (numbers := whole_numbers(text, starts, ends)) is not None:
                return numbers
        wanted = pa.from_numpy_dtype(kind)
        with suppress(pa.ArrowInvalid):
            self.spaced[:1].cast(wanted)  # Arrow is slow to fail on a long array
            return _without_gaps(self.spaced.cast(wanted), kind)
        return None

    def decoded(self, kind: Any) -> list[Any]:
        return _decode_each(self.texts().to_numpy(False).tolist(), kind)


def _without_gaps(spaced: Any, kind: type[np.number[Any]]) -> Any:
    return np.frombuffer(spaced.buffers()[1], kind, len(spaced))[::2]


def times_of(written: Written) -> Ints:
    """Convert microseconds to nanoseconds. A missing or impossible time becomes NO_TIME."""
    if (whole := written.numbers(np.int64)) is not None:
        return written.spread(_from_integers(whole), NO_TIME)
    if (floats := written.numbers(np.float64)) is None:
        # Converting through text turns a huge integer into infinity instead of raising.
        numbers = written.decoded(int | float | None)
        floats = np.array([str("nan" if one is None else one) for one in numbers], np.float64)
    times, below_ns = _from_floats(floats)
    # A float cannot tell which way half a nanosecond rounds, so the text decides that too.
    is_tie = np.abs(np.abs(below_ns) - 0.5) < _NEAR_A_TIE
    if len(rough := np.flatnonzero(is_tie | (times >= _FLOATS_ARE_EXACT * 1000))):
        times[rough] = times_of_decimals(_decode_each(written.texts(rough).to_pylist(), Decimal))
    return written.spread(times, NO_TIME)


def times_of_decimals(values: Iterable[Decimal | None]) -> Ints:
    return np.fromiter(
        (
            round(one * 1000)
            if one is not None and one.is_finite() and -_LARGEST < one < _LARGEST
            else NO_TIME
            for one in values
        ),
        np.int64,
    )


def _decode_each(texts: list[bytes], kind: Any) -> list[Any]:
    return msgspec.json.decode(b"[%b]" % b",".join(texts), type=list[kind], strict=False)


def _from_integers(whole: Ints) -> Ints:
    times = whole * 1000
    times[(whole <= -_LARGEST) | (whole >= _LARGEST)] = NO_TIME
    return times


def _from_floats(floats: Floats) -> tuple[Ints, Floats]:
    """Return the times, and the fractions of a nanosecond that were rounded."""
    valid = np.abs(floats) < _LARGEST
    floats = np.where(valid, floats, 0)
    # Multiplying the whole number by 1000 would round a second time.
    whole = floats.astype(np.int64)
    rest_ns = (floats - whole) * 1000
    times = whole * 1000 + np.rint(rest_ns).astype(np.int64)
    return np.where(valid, times, NO_TIME), rest_ns - rest_ns.astype(np.int64)
