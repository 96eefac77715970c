"""Read-only access to the tables of a rocpd database, whose columns vary with the version."""

import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa

from stepscope import Source, TraceError
from stepscope_rocm.rocprof.recording import as_frame

_BATCH = 10_000
_MOST_ROW_BYTES = 64 * 2**20
_PREFIX = "rocpd_"
_OF_EVERY_RUN = ("info_process", "kernel_dispatch")


class Tables:
    """The tables of one run, by names such as "region". In the file they end in the run's id.

    The views over them are never read: they hide rows whose references are broken, and a view can
    compute for ever.
    """

    def __init__(
        self, connection: sqlite3.Connection, names: Mapping[str, str], meter: "_Meter"
    ) -> None:
        self._connection, self._meter = connection, meter
        self._quoted = {table: _quoted(name) for table, name in names.items()}
        listing = "SELECT name FROM pragma_table_info(?)"
        self.columns = {
            table: {column for (column,) in connection.execute(listing, [name])}
            for table, name in names.items()
        }

    def rows(
        self, table: str, columns: Sequence[str], ids: Collection[int] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield a table's rows, or those with these ids. A missing table or column is empty."""
        for row in self._select(table, ["id", *columns]):
            if ids is None or row[0] in ids:
                yield dict(zip(["id", *columns], row, strict=True))

    def frame(
        self,
        table: str,
        numbers: Mapping[str, str],
        texts: Sequence[str] = (),
        among: tuple[str, Sequence[str]] | None = None,
    ) -> pd.DataFrame:
        """Return a large table. `numbers` renames columns, and `among` picks rows by a column."""
        row = pa.struct(
            dict.fromkeys(numbers.values(), pa.int64()) | dict.fromkeys(texts, pa.large_string())
        )
        batches, cursor = [pa.array([], row)], self._select(table, [*numbers, *texts], among)
        while rows := cursor.fetchmany(_BATCH):
            try:
                batches.append(pa.array(rows, row))
            except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
                # SQLite lets any cell hold any type.
                raise sqlite3.DataError(f"{_PREFIX}{table} has a value of the wrong type") from None
            self._meter.add(batches[-1].nbytes)
        return as_frame(pa.Table.from_struct_array(pa.chunked_array(batches)))

    def count(self, table: str) -> int:
        query = f"SELECT count(*) FROM {self._quoted[table]}"
        return int(self._connection.execute(query).fetchone()[0])

    def _select(
        self, table: str, columns: Sequence[str], among: tuple[str, Sequence[str]] | None = None
    ) -> sqlite3.Cursor:
        known = self.columns.get(table)
        if known is None or (among and among[0] not in known):
            return self._connection.execute("SELECT NULL WHERE 0")
        listed = ", ".join(_quoted(column) if column in known else "NULL" for column in columns)
        column, values = among or ("", ())
        where = f"WHERE {_quoted(column)} IN ({', '.join('?' * len(values))})" if among else ""
        return self._connection.execute(
            f"SELECT {listed} FROM {self._quoted[table]} {where}", values
        )


class _Meter:
    """Reports progress by the size of the rows read, as SQLite tells no place in the file."""

    def __init__(self, source: Source) -> None:
        self._tell, self._size, self._done = source.tell, source.as_file().stat().st_size, 0

    def add(self, size: int) -> None:
        self._done = min(self._done + size, self._size - 1)
        self._tell(self._done)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def opened(source: Source) -> Iterator[list[Tables]]:
    """Yield the tables of each run: one, several after `rocpd merge`, or none in another file."""
    # `immutable` keeps SQLite from locking the file, or making a journal beside it.
    address = f"{source.as_file().absolute().as_uri()}?mode=ro&immutable=1"
    runs = None
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_ROW_BYTES)
            connection.text_factory = lambda text: text.decode(errors="replace")
            yield (runs := _runs_in(connection, _Meter(source)))
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote the file
        if runs is None and _PREFIX.encode() not in source.head:
            yield []  # it may be another profiler's, whose reader then names the damage
            return
        raise TraceError(
            f"{source.path}: the rocpd database is cut off or damaged ({error}). Copy it again, "
            "or record again and let the program exit by itself."
        ) from None


def _runs_in(connection: sqlite3.Connection, meter: _Meter) -> list[Tables]:
    listing = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    names = [name for (name,) in listing if isinstance(name, str) and name.startswith(_PREFIX)]
    suffixes = dict.fromkeys(
        name.removeprefix(_PREFIX + table)
        for name in names
        for table in _OF_EVERY_RUN
        if name.startswith(_PREFIX + table)
    )
    runs: dict[str, dict[str, str]] = {suffix: {} for suffix in suffixes}
    for name in names:
        if fitting := [suffix for suffix in suffixes if name.endswith(suffix)]:
            suffix = max(fitting, key=len)
            runs[suffix][name.removeprefix(_PREFIX).removesuffix(suffix)] = name
    return [Tables(connection, tables, meter) for tables in runs.values()]
