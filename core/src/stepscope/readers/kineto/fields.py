"""Gathers the promoted args of each block into columns."""

from array import array
from collections import defaultdict
from itertools import count
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from stepscope.model.columns import nullable, texts_at
from stepscope.readers.values import ABSENT, as_int64
from stepscope.timeline.spans import Mask


class IntegerField:
    """One column, fed by the attributes that stand for its args. The first one present wins."""

    declaration = (Any, ABSENT)

    def __init__(self, attributes: list[str]) -> None:
        self._getters = [attrgetter(attribute) for attribute in attributes]
        self._values = array("q")

    def append(self, args: list[Any]) -> None:
        merged = np.full(len(args), ABSENT)
        for getter in self._getters:
            values = list(map(getter, args))
            if values.count(ABSENT) == len(values):
                continue
            try:
                numbers = array("q", values)
            except (TypeError, OverflowError):
                numbers = array("q", map(as_int64, values))
            merged = np.where(merged == ABSENT, np.frombuffer(numbers, np.int64), merged)
        self._values.frombytes(merged.tobytes())

    def finish(self, kept: Mask) -> "pd.Series[int]":
        values = np.frombuffer(self._values, np.int64)[kept]
        return nullable(values, values == ABSENT)


class TextField:
    """Like IntegerField. A value that is no string becomes JSON in one spelling."""

    declaration = (msgspec.Raw, msgspec.Raw())

    def __init__(self, attributes: list[str]) -> None:
        self._getters = [attrgetter(attribute) for attribute in attributes]
        self._code_of: defaultdict[bytes, int] = defaultdict(count(1).__next__, {b"": 0})
        self._codes = array("i")

    def append(self, args: list[Any]) -> None:
        merged = np.zeros(len(args), np.int32)
        for getter in self._getters:
            # Raw values cannot be hashed, and this is the fastest way to make bytes of them.
            joined = b"\0".join(map(getter, args))
            if len(joined) >= len(args):
                found = array("i", map(self._code_of.__getitem__, joined.split(b"\0")))
                merged = np.where(merged == 0, np.frombuffer(found, np.int32), merged)
        self._codes.frombytes(merged.tobytes())

    def finish(self, kept: Mask) -> "pd.Series":
        return texts_at(np.frombuffer(self._codes, np.int32)[kept], map(_as_text, self._code_of))


def _as_text(raw: bytes) -> str | None:
    if raw in (b"", b"null"):
        return None
    if raw.startswith(b'"'):
        return msgspec.json.decode(raw, type=str)
    return msgspec.json.format(raw, indent=0).decode()
