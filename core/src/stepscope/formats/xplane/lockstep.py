"""Decodes many events at once with NumPy: the first field of each, then the second, and so on.

It takes only regular events, which is how protobuf's libraries write them: the fields are in order,
and none is repeated or unknown. Any other event may be damaged, so protobuf has to judge it.
"""

from collections.abc import Callable, Collection, Iterator

import attrs
import numpy as np
import pyarrow as pa

from stepscope.formats.xplane.wire import KIND_TAG, OFFSET_TAG, Content, field_at
from stepscope.spans.sets import Ints, Mask
from stepscope.support.frozen import frozen

_DURATION_TAG, _STAT_TAG, _OCCURRENCES_TAG = 0x18, 0x22, 0x28
_KEY_TAG, _DOUBLE_TAG, _REFERENCE_TAG = 0x08, 0x11, 0x38
_UNSIGNED_TAG, _SIGNED_TAG, _TEXT_TAG, _BYTES_TAG = 0x18, 0x20, 0x2A, 0x32
# Versions of protobuf disagree on longer ones, and no field within our limit needs more.
_LONGEST_SIZE = 4
# A round of NumPy costs as much as stepping over this many stats in Python.
_FEWEST_IN_STEP = 128
_HASHED_KEYS = 2**16

_Read = Callable[[Ints], tuple[Ints, Ints]]
# The rows of events, and the start and end of a stat of each.
_Round = tuple[Ints, Ints, Ints]


class IrregularError(Exception):
    """An event is damaged, or is written in an unusual way."""


@frozen(eq=False)
class Stats:
    """Stats, of which one event's are in order. `key` is the id of a stat's name."""

    content: Content
    row: Ints
    key: Ints
    start: Ints
    value_start: Ints
    end: Ints

    def __getitem__(self, chosen: Ints) -> "Stats":
        _, *columns = attrs.astuple(self, recurse=False)
        return Stats(self.content, *(column.take(chosen) for column in columns))

    def with_keys(self, keys: Collection[int]) -> "Stats":
        """Return the stats that have one of these keys, in the order of the file."""
        chosen = np.flatnonzero(np.isin(self.key, list(keys), kind="sort"))
        return self[chosen[np.argsort(self.row[chosen], kind="stable")]]

    def integers(self) -> tuple[Ints, Mask]:
        """Return the values as int64, and which of them are integers in the file."""
        tag = self.content.byte(self.value_start)
        is_integer = ((tag == _SIGNED_TAG) | (tag == _UNSIGNED_TAG)) & (self.value_start < self.end)
        return self.content.long_numbers(self.value_start + 1)[0], is_integer

    def distinct(self) -> tuple[Ints, pa.Array]:
        """Return each stat's position among the distinct stats, and those as XStat messages."""
        edges = np.append(np.column_stack([self.start, self.end]), len(self.content.raw))
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(self.content.raw)]
        with_gaps = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
        encoded = with_gaps.take(np.arange(0, len(with_gaps), 2)).dictionary_encode()
        return encoded.indices.to_numpy(), encoded.dictionary


@frozen(eq=False)
class Events:
    """The fields of XEvent as columns. `kind` is the id of the event's metadata."""

    kind: Ints
    offset_ps: Ints
    duration_ps: Ints
    occurrences: Ints
    stats: Stats


def decode(content: Content, starts: Ints, keys: Collection[int]) -> Events:
    """Decode the events whose tags are at `starts`. Their `stats` include all with these keys."""
    at, end = _delimited(content, starts + 1, content.size)
    kind, at = _optional(content, KIND_TAG, at, end)
    offset_ps, at = _optional(content, OFFSET_TAG, at, end, content.long_numbers)
    duration_ps, at = _optional(content, _DURATION_TAG, at, end, content.long_numbers)
    stats = _chosen_stats(content, _rounds_of_stats(content, at, end), keys)
    occurrences, after = _optional(content, _OCCURRENCES_TAG, at, end)
    _require(after == end)
    offset_ps[after > at] = 0  # the two are a oneof
    return Events(kind, offset_ps, duration_ps, occurrences, stats)


def _require(holds: Mask) -> None:
    if not holds.all():
        raise IrregularError


def _optional(
    content: Content, tag: int, at: Ints, end: Ints, read: _Read | None = None
) -> tuple[Ints, Ints]:
    """Return the number with this tag, or 0 if another field comes next, and the place after it."""
    is_there, read = (content.byte(at) == tag) & (at < end), read or content.numbers
    if is_there.all():
        return read(at + 1)
    numbers, after, rows = np.zeros_like(at), at.copy(), np.flatnonzero(is_there)
    if len(rows):
        numbers[rows], after[rows] = read(at[rows] + 1)
    return numbers, after


def _delimited(content: Content, at: Ints, limit: Ints | int) -> tuple[Ints, Ints]:
    """Return the starts and ends of the fields whose sizes are at these places."""
    size, start = content.numbers(at)
    end = start + size
    _require((start - at <= _LONGEST_SIZE) & (end <= limit))
    return start, end


def _rounds_of_stats(content: Content, place: Ints, end: Ints) -> Iterator[_Round]:
    """Yield each event's first stat, then its second, and so on. That moves `place` past them."""
    rows, at = np.arange(len(place)), place
    while len(rows) >= _FEWEST_IN_STEP:
        goes_on = (content.byte(at) == _STAT_TAG) & (at < end)
        if not goes_on.all():
            place[rows], kept = at, np.flatnonzero(goes_on)
            rows, at, end = rows[kept], at[kept], end[kept]
        start, at = _delimited(content, at + 1, end)
        yield rows, start, at
    last_rows, sizes_at = [], []
    for row, own_at, own_end in zip(rows.tolist(), at.tolist(), end.tolist(), strict=True):
        own, place[row] = _step_over_stats(content.raw, own_at, own_end)
        last_rows += [row] * len(own)
        sizes_at += own
    rows = np.array(last_rows, np.int64)
    yield rows, *_delimited(content, np.array(sizes_at, np.int64), place[rows])


def _step_over_stats(content: bytes, at: int, end: int) -> tuple[list[int], int]:
    """Return where the sizes of one event's remaining stats are, and the place after them."""
    sizes_at = []
    while at < end and content[at] == _STAT_TAG:
        sizes_at.append(at + 1)
        if (at := field_at(content, at)[2]) > end:
            raise IrregularError
    return sizes_at, at


def _chosen_stats(content: Content, rounds: Iterator[_Round], keys: Collection[int]) -> Stats:
    """Check all stats, and return those that may have one of the keys."""
    may_be_wanted, found = np.zeros(_HASHED_KEYS, bool), []
    may_be_wanted[[key % _HASHED_KEYS for key in keys]] = True
    for row, start, end in rounds:
        key, value_start = _optional(content, _KEY_TAG, start, end)
        _check_values(content, value_start, end)
        chosen = np.flatnonzero(may_be_wanted.take(key & (_HASHED_KEYS - 1)))
        found.append([column.take(chosen) for column in (row, key, start, value_start, end)])
    return Stats(content, *map(np.concatenate, zip(*found, strict=True)))


def _check_values(content: Content, at: Ints, end: Ints) -> None:
    """Check that what is left of each stat is one value, or nothing."""
    tag, has_number = content.tags_and_numbers(at, end - at)
    is_number = (tag == _SIGNED_TAG) | (tag == _UNSIGNED_TAG) | (tag == _REFERENCE_TAG)
    others = np.flatnonzero(~(is_number & has_number) & (at != end))
    if not len(others):
        return
    tag, at, end = tag[others], at[others] + 1, end[others]
    is_text = (tag == _TEXT_TAG) | (tag == _BYTES_TAG)
    _require(is_text | ((tag == _DOUBLE_TAG) & (at + 8 == end)))
    texts = np.flatnonzero(is_text)
    _require(_delimited(content, at[texts], end[texts])[1] == end[texts])
