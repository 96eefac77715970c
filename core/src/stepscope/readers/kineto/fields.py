"""Gathers the promoted args of each block into columns."""

import struct
from array import array
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
import pandas as pd

from stepscope.model.columns import nullable, texts_at
from stepscope.readers.values import ABSENT, as_int64
from stepscope.timeline.spans import Ints, Mask

# One arg's value in each event of a block.
Values = tuple[Any, ...]
Key = TypeVar("Key", bound=Hashable)

_NO_TEXT = msgspec.Raw()


def packed(code: str, numbers: Sequence[Any]) -> bytes:
    """Raise struct.error unless all are integers that fit. This is thrice as fast as `array`."""
    return struct.pack(f"{len(numbers)}{code}", *numbers)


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

    declaration = (Any, ABSENT)

    def __init__(self) -> None:
        self._values = array("q")

    def append(self, args: Sequence[Values]) -> None:
        merged, *others = [*map(_as_numbers, _not_all(ABSENT, args))] or [
            packed("q", [ABSENT]) * len(args[0])
        ]
        for other in others:
            first = np.frombuffer(merged, np.int64)
            merged = np.where(first == ABSENT, np.frombuffer(other, np.int64), first).tobytes()
        self._values.frombytes(merged)

    def extend(self, later: Self) -> None:
        self._values += later._values

    @property
    def values(self) -> Ints:
        return np.frombuffer(self._values, np.int64)

    def finish(self, kept: Mask) -> "pd.Series[int]":
        values, self._values = self.values[kept], array("q")
        return nullable(values, values == ABSENT)


class TextField:
    """Like IntegerField. A value that is no string becomes JSON in one spelling."""

    declaration = (msgspec.Raw, _NO_TEXT)

    def __init__(self) -> None:
        self._code_of: Numbering[bytes] = Numbering({b"": 0})
        self._codes = array("i")

    def append(self, args: Sequence[Values]) -> None:
        if not (present := _not_all(_NO_TEXT, args)):
            self._codes.frombytes(bytes(self._codes.itemsize * len(args[0])))
            return
        merged = np.zeros(len(args[0]), np.int32)
        for values in present:
            # Raw values cannot be hashed, and this is the fastest way to make bytes of them.
            found = self._code_of.numbers_of(b"\0".join(values).split(b"\0"))
            merged = np.where(merged == 0, found, merged)
        self._codes.frombytes(merged.tobytes())

    def extend(self, later: Self) -> None:
        append_mapped(self._codes, later._codes, self._code_of.numbers_of(later._code_of))

    def finish(self, kept: Mask) -> "pd.Series":
        codes, self._codes = np.frombuffer(self._codes, np.int32)[kept], array("i")
        return texts_at(codes, map(_as_text, self._code_of))


def _as_numbers(values: Values) -> bytes:
    try:
        return packed("q", values)
    except struct.error:
        return packed("q", [*map(as_int64, values)])


def _not_all(absent: object, args: Sequence[Values]) -> list[Values]:
    # Tuples compare by identity first, and stop at a difference.
    nothing = (absent,) * len(args[0])
    return [values for values in args if values != nothing]


def _as_text(raw: bytes) -> str | None:
    if raw in (b"", b"null"):
        return None
    if raw.startswith(b'"'):
        return msgspec.json.decode(raw, type=str)
    return msgspec.json.format(raw, indent=0).decode()
