"""Reads the columns of a table from the pages of a SQLite file, with no Python step for each row.

Python's sqlite3 makes an object of every value, which takes several times as long. This reads only
intact tables with plain integers and text, and raises `UnusualError` for SQLite to read or refuse
any other. The format is described at https://www.sqlite.org/fileformat2.html.
"""

from collections.abc import Mapping
from io import BufferedIOBase
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_INTERIOR, _LEAF = 5, 13
_HEADER_BYTES = {_INTERIOR: 12, _LEAF: 8}
_MOST_DEPTH = 10
_MOST_RECORD_BYTES = 2**20
_MOST_RECORD_HEADER_BYTES = 2**16
# The arrays for this much of a file stay in the processor's cache.
_BATCH_BYTES = 2**21
_WORD = 8
_MOST_VARINT_BYTES = 6
# A value's serial type tells its kind and size. 1 to 6 are integers, and 8 and 9 stand for 0 and 1.
# From 12 on, an even type is a blob and an odd type is text.
_NULL, _FLOAT, _ONE, _FIRST_BLOB = 0, 7, 9, 12
_SIZES = np.array([0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0, 0])


class UnusualError(Exception):
    """The table is damaged, or holds something that only SQLite can read."""


@attrs.frozen
class Values:
    """One column of some rows: each value's serial type, and where it lies in `content`."""

    content: Bytes
    types: Ints
    starts: Ints
    sizes: Ints

    @property
    def is_null(self) -> NDArray[np.bool_]:
        return np.equal(self.types, _NULL)

    def integers(self) -> Ints:
        """Return the values, with 0 for null."""
        _require(self.types.max() <= _ONE and not (self.types == _FLOAT).any())
        sizes, is_one = self.sizes, self.types == _ONE
        if not sizes.any():
            return np.array(is_one, np.int64)
        stored = _numbers_at(self.content, self.starts, ">i8")
        stored >>= 8 * (_WORD - sizes)
        return stored if sizes.all() else np.where(sizes, stored, is_one)

    def texts(self) -> Any:
        """Return the values as an Arrow array."""
        _require((self.is_null | ((self.types > _FIRST_BLOB) & (self.types & 1 == 1))).all())
        order = np.argsort(self.starts, kind="stable")
        bounds = np.column_stack([self.starts, self.starts + self.sizes])[order].ravel()
        _require((np.diff(bounds) >= 0).all())
        places = np.empty_like(order)
        places[order] = np.arange(0, len(bounds), 2)
        texts = pieces_of(self.content, bounds, places, self.is_null)
        try:  # one check of all the bytes is far faster than one for each text
            if not texts.buffers()[2].to_pybytes().isascii():
                texts.validate(full=True)
        except pa.ArrowInvalid:  # not UTF-8
            raise UnusualError from None
        return texts


def pieces_of(content: Bytes, bounds: Ints, places: Ints, is_null: NDArray[np.bool_] | None) -> Any:
    """Cut `content` at the rising `bounds`, and return the pieces at `places` as unchecked text."""
    if is_null is not None and is_null.all():
        return pa.nulls(len(places), pa.large_string())
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(content)]
    pieces = pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, buffers)
    return pieces.take(pa.array(places, mask=is_null))


@attrs.frozen
class Pages:
    """The pages of an open file, which are numbered from 1."""

    _file: BufferedIOBase
    size: int
    _count: int

    def leaves_of(self, root: int) -> list[Ints]:
        """Return the numbers of the pages that hold a table's rows, in order and in batches."""
        _require(self._read(np.array([1]))[20] == 0)  # the bytes that each page reserves
        numbers = np.array([root])
        for _ in range(_MOST_DEPTH):
            if self._read(numbers[:1])[0] != _INTERIOR:
                step = _BATCH_BYTES // self.size
                return [numbers[first : first + step] for first in range(0, len(numbers), step)]
            content = self._read(numbers)
            cells, counts = self._cells(content, _INTERIOR)
            # Each cell names a child, and the page's header names the last.
            last = np.arange(len(numbers)) * self.size + _HEADER_BYTES[_LEAF]
            numbers = _numbers_at(content, np.insert(cells, counts.cumsum(), last), ">u4")
            _require(len(np.unique(numbers)) == len(numbers))
        raise UnusualError

    def columns(self, leaves: Ints, wanted: Mapping[int, str]) -> dict[str, Values]:
        """Return the columns of these pages' rows. `wanted` has their names by position."""
        content, starts, sizes = self._records(leaves)
        header_sizes, cursors = _varints(content, starts)
        _require((header_sizes <= np.minimum(sizes, _MOST_RECORD_HEADER_BYTES)).all())
        header_ends = offsets = starts + header_sizes
        found = {}
        for position in range(max(wanted) + 1):
            types, cursors = _varints(content, cursors)
            lengths = _sizes_of(types)
            if position in wanted:
                found[wanted[position]] = Values(content, types, offsets, lengths)
            offsets = offsets + lengths
        # After the last column of a record, its header and its values are both used up.
        ends = starts + sizes
        is_inside = (cursors < header_ends) & (offsets <= ends)
        _require((is_inside | ((cursors == header_ends) & (offsets == ends))).all())
        return found

    def _records(self, leaves: Ints) -> tuple[Bytes, Ints, Ints]:
        """Return the pages' bytes, and the start and size of each row's record in them."""
        content = self._read(leaves)
        cells, _ = self._cells(content, _LEAF)
        sizes, row_ids = _varints(content, cells)
        starts = _ends_of_varints(content, row_ids)
        _require(sizes.max() <= _MOST_RECORD_BYTES)
        room = (cells // self.size + 1) * self.size - starts
        is_long = sizes > self.size - 35
        _require((is_long | (sizes <= room)).all())
        if is_long.any():
            _require(sizes[is_long].sum() <= self._count * self.size)
            long = zip(*(one[is_long].tolist() for one in (starts, room, sizes)), strict=True)
            records = [self._spilled(content[at : at + most], size) for at, most, size in long]
            starts[is_long] = len(content) + sizes[is_long].cumsum() - sizes[is_long]
            content = np.concatenate([content, *records, np.zeros(_WORD, np.uint8)])
        return content, starts, sizes

    def _spilled(self, rest_of_page: Bytes, size: int) -> Bytes:
        """Return a record that is too long for its page, and goes on in a chain of others."""
        least, in_each = (self.size - 12) * 32 // 255 - 23, self.size - 4
        local = least + (size - least) % in_each
        local = local if local <= self.size - 35 else least
        _require(local + 4 <= len(rest_of_page))
        pieces, link = [rest_of_page[:local]], rest_of_page[local : local + 4]
        for _ in range(local, size, in_each):
            page = self._read(link.view(">u4").astype(np.int64))
            pieces.append(page[4 : self.size])
            link = page[:4]
        return np.concatenate(pieces)[:size]

    def _cells(self, content: Bytes, kind: int) -> tuple[Ints, Ints]:
        """Return where the cells of these pages start, and how many each page has."""
        pages = np.arange(0, len(content) - _WORD, self.size)
        counts = _numbers_at(content, pages + 3, ">u2")
        is_sound = (content[pages] == kind) & (counts > 0) & (counts <= (self.size - 8) // 6)
        _require(is_sound.all())
        firsts = pages + _HEADER_BYTES[kind] - 2 * (counts.cumsum() - counts)
        pointers = firsts.repeat(counts) + 2 * np.arange(counts.sum())
        cells = _numbers_at(content, pointers, ">u2")
        _require(cells.max() <= self.size - 4)
        return pages.repeat(counts) + cells, counts

    def _read(self, numbers: Ints) -> Bytes:
        """Return these pages, and zeros after them so that a word can be read at any place."""
        _require(numbers.min() >= 1 and numbers.max() <= self._count)
        content, done = np.zeros(len(numbers) * self.size + _WORD, np.uint8), 0
        for run in np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1):
            self._file.seek((int(run[0]) - 1) * self.size)
            size = len(run) * self.size
            _require(self._file.readinto(content.data[done : done + size]) == size)
            done += size
        return content


def _numbers_at(content: Bytes, starts: Ints, dtype: str) -> Ints:
    """Return the number of this type that starts at each of these bytes."""
    at_each_byte: Any = np.ndarray(len(content) - _WORD + 1, dtype, content.data, strides=(1,))
    numbers: Ints = at_each_byte[starts].astype(np.int64)
    return numbers


def _varints(content: Bytes, starts: Ints) -> tuple[Ints, Ints]:
    """Return the number at each start, and its end. A byte's top bit says that more follow."""
    first = content.take(starts, mode="clip")
    values, ends = first.astype(np.int64), starts + 1
    if first.max() < 128:
        return values, ends
    longer = np.flatnonzero(first > 127)
    values &= 127
    for _ in range(_MOST_VARINT_BYTES - 1):
        following = content.take(ends[longer], mode="clip")
        values[longer] = values[longer] << 7 | following & 127
        ends[longer] += 1
        if not len(longer := longer[following > 127]):
            return values, ends
    raise UnusualError


def _ends_of_varints(content: Bytes, starts: Ints) -> Ints:
    lasts = starts.copy()
    for _ in range(_MOST_VARINT_BYTES):
        if not (has_more := content.take(lasts, mode="clip") > 127).any():
            return lasts + 1
        lasts += has_more
    raise UnusualError


def _sizes_of(types: Ints) -> Ints:
    sizes = _SIZES.take(types, mode="clip")
    return sizes if types.max() < _FIRST_BLOB else np.maximum(sizes, (types - _FIRST_BLOB) >> 1)


def _require(condition: object) -> None:
    if not condition:
        raise UnusualError
