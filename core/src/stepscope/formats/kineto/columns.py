"""The columns of the events read so far. Those of two parts of a file add up."""

from array import array
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Self, TypeVar

import attrs
import msgspec
import numpy as np
import pandas as pd

from stepscope.formats.kineto.values import Written, distinct
from stepscope.formats.values import ABSENT, as_int64
from stepscope.model.args import JsonBlock
from stepscope.model.columns import nullable, texts_at
from stepscope.spans.sets import Ints, Mask

Key = TypeVar("Key", bound=Hashable)

Label = str | int | float | None
# What many events have in common: ph, cat, name, pid and tid.
Site = tuple[str, Label, Label, Label, Label]

_IDS = ("correlation", "external_id", "flow_id")


class Numbering(dict[Key, int]):
    """Numbers its keys in the order in which they are first looked up."""

    def __missing__(self, key: Key) -> int:
        self[key] = number = len(self)
        return number

    def numbers_of(self, keys: Iterable[Key]) -> Ints:
        return np.fromiter(map(self.__getitem__, keys), np.int32)


def append_mapped(codes: "array[int]", later: "array[int]", new_code: Ints) -> None:
    codes.frombytes(new_code[np.frombuffer(later, np.int32)].tobytes())


class IntegerField:
    """One column, which several args may feed. The first one present wins."""

    def __init__(self) -> None:
        self._values = array("q")

    def append(self, args: Iterable[Written], size: int) -> None:
        merged = np.full(size, ABSENT)
        for written in args:
            merged = np.where(merged == ABSENT, written.spread(_integers(written), ABSENT), merged)
        self._values.frombytes(merged.tobytes())

    def extend(self, later: Self) -> None:
        self._values += later._values

    def overwrite(self, rows: Ints, sources: Ints) -> None:
        """Give each row the value of its source, if that has one."""
        _overwrite(self.values, rows, sources, ABSENT)

    @property
    def values(self) -> Ints:
        return np.frombuffer(self._values, np.int64)

    def finish(self, kept: Mask) -> "pd.Series[int]":
        values, self._values = self.values[kept], array("q")
        return nullable(values, values == ABSENT)


class TextField:
    """Like IntegerField. A value that is no string becomes JSON in one spelling."""

    def __init__(self) -> None:
        self._code_of: Numbering[bytes] = Numbering({b"": 0})
        self._codes = array("i")

    def append(self, args: Iterable[Written], size: int) -> None:
        merged = np.zeros(size, np.int32)
        for written in args:
            code, texts = distinct(written.texts)
            found = written.spread(self._code_of.numbers_of(texts)[code], 0)
            merged = np.where(merged == 0, found, merged)
        self._codes.frombytes(merged.tobytes())

    def extend(self, later: Self) -> None:
        append_mapped(self._codes, later._codes, self._code_of.numbers_of(later._code_of))

    def overwrite(self, rows: Ints, sources: Ints) -> None:
        _overwrite(np.frombuffer(self._codes, np.int32), rows, sources, 0)

    def finish(self, kept: Mask) -> "pd.Series":
        codes, self._codes = np.frombuffer(self._codes, np.int32)[kept], array("i")
        return texts_at(codes, map(_as_text, self._code_of))


def _overwrite(values: Ints, rows: Ints, sources: Ints, absent: int) -> None:
    values[rows] = np.where(values[sources] == absent, values[rows], values[sources])


def _integers(written: Written) -> Ints:
    values: Ints | None = written.numbers(np.int64)
    if values is None:
        values = np.fromiter(map(as_int64, written.decoded(Any)), np.int64)
    return values


def _as_text(raw: bytes) -> str | None:
    if raw in (b"", b"null"):
        return None
    if raw.startswith(b'"'):
        return msgspec.json.decode(raw, type=str)
    return msgspec.json.format(raw, indent=0).decode()


@attrs.define
class Gathered:
    """Each row has one record in the arg blocks."""

    fields: dict[str, IntegerField | TextField]
    sites: Numbering[Site] = attrs.field(factory=Numbering)
    site: "array[int]" = attrs.field(factory=lambda: array("i"))
    start_ns: "array[int]" = attrs.field(factory=lambda: array("q"))
    duration_ns: "array[int]" = attrs.field(factory=lambda: array("q"))
    arg_blocks: list[JsonBlock] = attrs.field(factory=list)
    unfinished: list[int] = attrs.field(factory=list)
    without_phase: int = 0

    def extend(self, later: "Gathered") -> None:
        self.unfinished += [len(self.site) + row for row in later.unfinished]
        append_mapped(self.site, later.site, self.sites.numbers_of(later.sites))
        for column, field in self.fields.items():
            field.extend(later.fields[column])  # type: ignore[arg-type]
        self.start_ns += later.start_ns
        self.duration_ns += later.duration_ns
        self.arg_blocks += later.arg_blocks
        self.without_phase += later.without_phase

    def ids(self) -> Iterator[Ints]:
        """Yield the columns that tell most events of one name and time apart."""
        for column in _IDS:
            if isinstance(field := self.fields.get(column), IntegerField):
                yield field.values

    def finish_fields(self, kept: Mask) -> Iterator[tuple[str, "pd.Series"]]:
        """Yield the columns, freeing what each was gathered in."""
        for column in list(self.fields):
            yield column, self.fields.pop(column).finish(kept)
