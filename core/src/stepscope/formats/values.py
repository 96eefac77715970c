"""Numbers, ids and categories in any spelling, and columns in which most events have none."""

import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from stepscope.model.args import as_json
from stepscope.model.columns import nullable, texts_at

ABSENT = -(2**63)
_PRIME = 2**61 - 1

_OLD_CATEGORIES = {
    "operator": "cpu_op",
    "user": "user_annotation",
    "memcpy": "gpu_memcpy",
    "memset": "gpu_memset",
}
_NUMBER = re.compile(r"(?:stream )?(-?\d{1,40})(?:\.0)?")


def as_int64(value: object) -> int:
    """Read a number in any spelling. Unsigned 64-bit ids wrap around, and larger ones are
    hashed, so that ids stay distinct."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value == ABSENT:
        return ABSENT
    try:
        number = value if isinstance(value, int) else int(str(value), 0)
    except ValueError:
        return ABSENT
    if -(2**63) < number < 2**64 and number != 2**63:
        return (number + 2**63) % 2**64 - 2**63
    return -(2**62) - number % _PRIME


def whole_number(value: object) -> int | None:
    """Return a count, a rank or a time. None of them is negative, or needs over 62 bits."""
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 20 and int(text) < 2**62 else None


def current_category(category: str) -> str:
    return _OLD_CATEGORIES.get(category.lower(), category.lower())


def identifier(label: object) -> int | str:
    """Before 2022 one thread was 7 in some events, and "7" or "stream 7" in others."""
    text = "" if label is None else str(label)
    return int(number[1]) if (number := _NUMBER.fullmatch(text)) else text


class SparseColumn:
    """Append to `rows` and `values`, and call `pack` now and then. A row's last value counts."""

    def __init__(self, kind: type[int] | type[str]) -> None:
        self.kind = kind
        self.rows = array("i")
        self.values: list[Any] = []
        self._packed = array("q")
        self._code_of: defaultdict[Any, int] = defaultdict(count().__next__)

    def pack(self) -> None:
        try:
            values = (
                self.values if self.kind is int else map(self._code_of.__getitem__, self.values)
            )
            self._packed += array("q", values)
        except (TypeError, OverflowError):
            self._packed.extend(map(as_int64 if self.kind is int else self._code, self.values))
        self.values.clear()

    def _code(self, value: object) -> int:
        return self._code_of[as_text(value)]

    def finish(self, size: int) -> "pd.Series":
        self.pack()
        rows, packed = np.frombuffer(self.rows, np.int32), np.frombuffer(self._packed, np.int64)
        if self.kind is int:
            # Pages of zeros that are never written take no memory.
            values, missing = np.zeros(size, np.int64), np.ones(size, bool)
            values[rows], missing[rows] = packed, packed == ABSENT
            return nullable(values, missing)
        codes = np.full(size, -1, np.int32)
        codes[rows] = packed
        return texts_at(codes, map(as_text, self._code_of))


def integers_in(table: pd.DataFrame, keys: Sequence[str]) -> "pd.Series[int]":
    """Return in each row the first of these columns that has a value, in any spelling."""
    column = SparseColumn(int)
    for key in reversed(keys):
        known = table[key].reset_index(drop=True).dropna()
        column.rows.frombytes(known.index.to_numpy(np.int32).tobytes())
        column.values += known.tolist()
    return column.finish(len(table))


def as_text(value: object) -> str | None:
    """A value that is no text becomes JSON, in the spelling of the Kineto reader."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.format(as_json(value), indent=0).decode()
