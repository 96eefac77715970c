"""Makes a DataFrame of a table's pages, where that gives what a query would."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa

from stepscope import TEXT
from stepscope_cuda.nsight.pages import Pages, UnusualError, Values

DTYPES = {pa.int64(): pd.Int64Dtype(), pa.large_string(): TEXT}

# SQLite gives the values of a column with one of these types as they are stored.
_PLAIN_TYPES = ("INTEGER", "INT", "TEXT", "")
_KEPT_BYTES = 2**23


@attrs.frozen
class StoredTable:
    """A table in `file`. `tell` gets the number of bytes of each batch that is read."""

    _file: Path
    _name: str
    _query: Callable[..., sqlite3.Cursor]
    _tell: Callable[[int], object]

    def frame(
        self, select: str, numbers: Mapping[str, str], texts: Mapping[str, str]
    ) -> pd.DataFrame:
        """Return the result of `select`, which lists these columns, or raise `UnusualError`."""
        wanted = self._positions({**numbers, **texts})
        roots = self._all("SELECT rootpage FROM sqlite_master WHERE lower(name) = lower(?)")
        # An index that has all the columns would give the rows in its own order.
        uses_index = any(
            "INDEX" in step[-1] for step in self._query(f"EXPLAIN QUERY PLAN {select}")
        )
        layout = "SELECT * FROM pragma_encoding, pragma_page_size, pragma_page_count"
        encoding, page_size, page_count = self._query(layout).fetchone()
        if not wanted or len(roots) != 1 or uses_index or encoding != "UTF-8":
            raise UnusualError
        with self._file.open("rb") as file:
            pages = Pages(file, page_size, page_count)
            batches = pages.leaves_of(int(roots[0][0]))
            (rows,) = self._query(f"SELECT count(*) FROM {self._name}").fetchone()
            columns = _Columns(rows, numbers.values(), texts.values())
            if len(batches) > 1:
                _keep_freed_memory()
            for leaves in batches:
                columns.add(pages.columns(leaves, wanted))
                self._tell(len(leaves) * page_size)
        return columns.finish()

    def _positions(self, names: Mapping[str, str]) -> dict[int, str]:
        """Return the new name of each wanted column, by its position in a record."""
        columns = self._all("SELECT name, type, pk, hidden FROM pragma_table_xinfo(?)")
        for name, kind, is_key, is_generated in columns:
            # A record lacks a column that is computed, and has null for one that is the row's id.
            if is_generated or (name in names and (is_key or kind not in _PLAIN_TYPES)):
                raise UnusualError
        return {at: names[name] for at, (name, *_) in enumerate(columns) if name in names}

    def _all(self, about_the_table: str) -> list[Any]:
        return self._query(about_the_table, self._name).fetchall()


def _keep_freed_memory() -> None:
    """Free a large block. glibc then keeps that much, and does not fetch it anew for each batch."""
    np.empty(_KEPT_BYTES, np.uint8)


class _Columns:
    """Fills the columns of a table whose number of rows is known."""

    def __init__(self, rows: int, numbers: Iterable[str], texts: Iterable[str]) -> None:
        self._rows, self._done = rows, 0
        # Pages of zeros that are never written take no memory.
        self._numbers = {one: (np.zeros(rows, np.int64), np.ones(rows, bool)) for one in numbers}
        self._texts: dict[str, list[Any]] = {one: [] for one in texts}

    def add(self, columns: Mapping[str, Values]) -> None:
        first, self._done = self._done, self._done + len(next(iter(columns.values())).types)
        if self._done > self._rows:
            raise UnusualError
        for name, values in columns.items():
            if name in self._texts:
                self._texts[name].append(values.texts())
            elif not values.is_null.all():
                integers, is_null = self._numbers[name]
                integers[first : self._done] = values.integers()
                is_null[first : self._done] = values.is_null

    def finish(self) -> pd.DataFrame:
        if self._done != self._rows:
            raise UnusualError
        numbers = {name: pd.arrays.IntegerArray(*both) for name, both in self._numbers.items()}
        texts = {
            name: pa.chunked_array(parts or [pa.nulls(self._rows, pa.large_string())]).to_pandas(
                types_mapper=DTYPES.get
            )
            for name, parts in self._texts.items()
        }
        return pd.DataFrame(numbers | texts, copy=False)
