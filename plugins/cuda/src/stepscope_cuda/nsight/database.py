"""Read-only access to an export, whose tables and columns vary with the version and options."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from stepscope import TEXT, Source, TraceError

_BATCH = 10_000
_MOST_ROW_BYTES = 64 * 2**20
_OWN_TABLES = ("StringIds", "CUPTI_ACTIVITY_KIND_", "NVTX_EVENTS")
# A global id has 24 bits for the thread, 24 for the process, and above those the machine.
ID_SPAN = 2**24


class Database:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.path = path
        self._connection = connection
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self.columns: dict[str, set[str]] = {
            table: {name for (name,) in self.query("SELECT name FROM pragma_table_info(?)", table)}
            for (table,) in tables.fetchall()
        }

    def query(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def rows(
        self, table: str, numbers: Sequence[str], texts: Sequence[str] = (), distinct: bool = False
    ) -> list[tuple[Any, ...]]:
        """Return the rows of a small table. A missing table is empty, and a missing column null."""
        if table not in self.columns:
            return []
        select = "SELECT DISTINCT" if distinct else "SELECT"
        listed = self._listed(table, [*numbers, *texts])
        rows = self.query(f"{select} {listed} FROM {table}").fetchall()
        # SQLite lets any cell hold any type.
        if not all(isinstance(one, int | None) for row in rows for one in row[: len(numbers)]):
            raise _wrong_type(table)
        return [
            (
                *row[: len(numbers)],
                *(None if one is None else str(one) for one in row[len(numbers) :]),
            )
            for row in rows
        ]

    def frame(
        self, table: str, numbers: Mapping[str, str], texts: Mapping[str, str]
    ) -> pd.DataFrame:
        """Return a large table as a DataFrame. The mappings give each column its new name."""
        kinds = dict.fromkeys(numbers.values(), pa.int64())
        row = pa.struct(kinds | dict.fromkeys(texts.values(), pa.large_string()))
        batches = []
        if table in self.columns:
            if missing := (numbers.keys() & {"start", "end"}) - self.columns[table]:
                raise sqlite3.DataError(f"{table} has no column {min(missing)}")
            cursor = self.query(f"SELECT {self._listed(table, [*numbers, *texts])} FROM {table}")
            while rows := cursor.fetchmany(_BATCH):
                try:
                    batches.append(pa.array(rows, row))
                except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
                    raise _wrong_type(table) from None
        whole = pa.Table.from_batches(
            map(pa.RecordBatch.from_struct_array, batches), pa.schema(row)
        )
        frame: pd.DataFrame = whole.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        return frame

    def texts(self, ids: "pd.Series[int]") -> "pd.Series[str]":
        """Return the strings with these ids. Only those are read, as the table can be huge."""
        found = {}
        for number in ids.dropna().unique().tolist():
            if "StringIds" not in self.columns:  # a view of that name could compute for ever
                raise sqlite3.DataError("it has no table StringIds")
            for (text,) in self.query("SELECT value FROM StringIds WHERE id = ?", number):
                found[number] = str(text)
        return ids.map(found).astype(TEXT)

    def count(self, table: str) -> int:
        quoted = table.replace('"', '""')
        return int(self.query(f'SELECT count(*) FROM "{quoted}"').fetchone()[0])

    def _listed(self, table: str, columns: Iterable[str]) -> str:
        return ", ".join(f'"{one}"' if one in self.columns[table] else "NULL" for one in columns)


def _wrong_type(table: str) -> sqlite3.DataError:
    return sqlite3.DataError(f"{table} has a value of the wrong type")


@contextmanager
def opened(source: Source) -> Iterator[Database | None]:
    """Open an export read-only. Yield None for another SQLite file, such as another profiler's."""
    # `immutable` keeps SQLite from locking the file, or making a journal beside it.
    address = f"{source.as_file().absolute().as_uri()}?mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_ROW_BYTES)
            connection.text_factory = lambda text: text.decode(errors="replace")
            database = Database(connection, source.path)
            is_export = any(table.startswith(_OWN_TABLES) for table in database.columns)
            yield database if is_export else None
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote the file
        raise TraceError(
            f"{source.path}: the SQLite file is cut off or damaged ({error}). Export it again."
        ) from None
