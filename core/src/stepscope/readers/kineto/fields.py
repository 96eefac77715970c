"""Gathers the promoted args of each block into columns."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from stepscope.model.columns import nullable, texts_at
from stepscope.readers.values import ABSENT, as_int64
from stepscope.timeline.spans import Ints, Mask

# One arg's value in each event of a block.
Values = tuple[Any, ...]

_NO_TEXT = msgspec.Raw()


class IntegerField:
    """One column, which several args may feed. The first one present wins."""

    declaration = (Any, ABSENT)

    def __init__(self) -> None:
        self._values = array("q")

    def append(self, args: Sequence[Values]) -> None:
        merged = np.full(len(args[0]), ABSENT)
        for values in _not_all(ABSENT, args):
            try:
                numbers = array("q", values)
            except (TypeError, OverflowError):
                numbers = array("q", map(as_int64, values))
            merged = np.where(merged == ABSENT, np.frombuffer(numbers, np.int64), merged)
        self._values.frombytes(merged.tobytes())

    @property
    def values(self) -> Ints:
        return np.frombuffer(self._values, np.int64)

    def finish(self, kept: Mask) -> "pd.Series[int]":
        values = self.values[kept]
        return nullable(values, values == ABSENT)


class TextField:
    """Like IntegerField. A value that is no string becomes JSON in one spelling."""

    declaration = (msgspec.Raw, _NO_TEXT)

    def __init__(self) -> None:
        self._code_of: defaultdict[bytes, int] = defaultdict(count(1).__next__, {b"": 0})
        self._codes = array("i")

    def append(self, args: Sequence[Values]) -> None:
        merged = np.zeros(len(args[0]), np.int32)
        for values in _not_all(_NO_TEXT, args):
            # Raw values cannot be hashed, and this is the fastest way to make bytes of them.
            texts = b"\0".join(values).split(b"\0")
            found = np.fromiter(map(self._code_of.__getitem__, texts), np.int32, len(texts))
            merged = np.where(merged == 0, found, merged)
        self._codes.frombytes(merged.tobytes())

    def finish(self, kept: Mask) -> "pd.Series":
        return texts_at(np.frombuffer(self._codes, np.int32)[kept], map(_as_text, self._code_of))


def _not_all(absent: object, args: Sequence[Values]) -> Iterator[Values]:
    # Tuples compare by identity first, and stop at a difference.
    return (values for values in args if values != (absent,) * len(values))


def _as_text(raw: bytes) -> str | None:
    if raw in (b"", b"null"):
        return None
    if raw.startswith(b'"'):
        return msgspec.json.decode(raw, type=str)
    return msgspec.json.format(raw, indent=0).decode()
