"""Normalises numbers, ids and categories, and builds columns that most events leave empty."""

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
    """Read an integer in any spelling. To stay distinct, ids past int64 wrap or are hashed."""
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


def as_text(value: object) -> str | None:
    """Return text as it is, and any other value as JSON, spelt as the Kineto reader does."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.format(as_json(value), indent=0).decode()


def whole_number(value: object) -> int | None:
    """Read a count, a rank or a time. Return None unless it is an integer in [0, 2**62)."""
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 20 and int(text) < 2**62 else None


def current_category(category: str) -> str:
    return _OLD_CATEGORIES.get(category.lower(), category.lower())


def identifier(label: object) -> int | str:
    """Normalise a pid or tid. Before 2022, PyTorch wrote one thread as 7, "7" and "stream 7"."""
    text = "" if label is None else str(label)
    return int(number[1]) if (number := _NUMBER.fullmatch(text)) else text


class SparseColumn:
    """Builds a column from `rows` and `values`, which `pack` compacts. A row's last value wins."""

    def __init__(self, kind: type[int] | type[str]) -> None:
        self.kind = kind
        self.rows = array("i")
        self.values: list[Any] = []
        self._packed = array("q")
        self._code_of: defaultdict[Any, int] = defaultdict(count().__next__)

    def add(self, values: "pd.Series", first_row: int = 0) -> None:
        """Add the values that are not null, as consecutive rows from `first_row` on."""
        is_there = values.notna().to_numpy()
        self.rows.frombytes((np.flatnonzero(is_there) + first_row).astype(np.int32).tobytes())
        present = values.array[is_there]
        if self.kind is int and values.dtype.kind == "i":
            packed = np.asarray(present, np.int64)
        elif self.kind is str and isinstance(values.dtype, pd.StringDtype | pd.CategoricalDtype):
            positions, distinct = present.factorize()
            packed = np.fromiter(map(self._code, distinct.tolist()), np.int64)[positions]
        else:
            self.values += pd.Series(present, dtype=values.dtype, copy=False).tolist()
            return
        self.pack()
        self._packed.frombytes(packed.tobytes())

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
        """Return the column. That empties the builder, to keep peak memory low."""
        self.pack()
        rows, self.rows = np.frombuffer(self.rows, np.int32), array("i")
        packed, self._packed = np.frombuffer(self._packed, np.int64), array("q")
        texts, self._code_of = self._code_of, defaultdict(count().__next__)
        if self.kind is int:
            # Pages of zeros that are never written take no memory.
            values, missing = np.zeros(size, np.int64), np.ones(size, bool)
            values[rows], missing[rows] = packed, packed == ABSENT
            return nullable(values, missing)
        codes = np.full(size, -1, np.int32)
        codes[rows] = packed
        return texts_at(codes, map(as_text, texts))


def integers_in(table: pd.DataFrame, keys: Sequence[str]) -> "pd.Series[int]":
    """Return each row's first value among the columns `keys`, read as an integer."""
    column = SparseColumn(int)
    for key in reversed(keys):
        column.add(table[key])
    return column.finish(len(table))
