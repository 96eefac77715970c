"""Read-only access to an export, whose tables and columns vary with the version and options."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from stepscope import TEXT, Source, TraceError
from stepscope_cuda.nsight.labels import labels_at
from stepscope_cuda.nsight.pages import UnusualError
from stepscope_cuda.nsight.stored_table import DTYPES, StoredTable

Start = Callable[..., Callable[[], Any]]

_BATCH = 10_000
_MOST_ROW_BYTES = 64 * 2**20
_OWN_TABLES = ("StringIds", "CUPTI_ACTIVITY_KIND_", "NVTX_EVENTS")
# A global id has 24 bits for the thread, 24 for the process, and above those the machine.
ID_SPAN = 2**24


class Database:
    """An export, which several threads may read at once. Each gets its own connection."""

    def __init__(self, source: Source) -> None:
        self.path, self._jobs = source.path, source.jobs
        self._file, self._tell = source.as_file().absolute(), source.tell
        self._connections: dict[int, sqlite3.Connection] = {}
        self._bytes_read, self._is_stopped = 0, False
        self._telling = threading.Lock()

    @cached_property
    def columns(self) -> dict[str, set[str]]:
        tables = self.query("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {
            table: {name for (name,) in self.query("SELECT name FROM pragma_table_info(?)", table)}
            for (table,) in tables.fetchall()
        }

    def query(self, sql: str, *values: object) -> sqlite3.Cursor:
        if self._is_stopped:
            raise CancelledError
        if (thread := threading.get_ident()) not in self._connections:
            self._connections[thread] = _connected(self._file)
        return self._connections[thread].execute(sql, values)

    @contextmanager
    def side_by_side(self) -> Iterator[Start]:
        """Yield a function that starts a call, and returns a function that gives its result.

        SQLite, NumPy and Arrow release the GIL, so threads use every core. With one job, a call
        runs only when its result is asked for.
        """
        if self._jobs < 2:
            yield partial
            return
        with ThreadPoolExecutor(self._jobs) as threads:
            try:
                yield lambda call, *values: _started(threads, partial(call, *values))
            except BaseException:  # such as Ctrl-C, which should not wait for the other calls
                self._is_stopped = True
                for connection in list(self._connections.values()):
                    connection.interrupt()
                raise

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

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
        if table not in self.columns:
            return _as_frame([], numbers, texts)
        if missing := (numbers.keys() & {"start", "end"}) - self.columns[table]:
            raise sqlite3.DataError(f"{table} has no column {min(missing)}")
        select = f"SELECT {self._listed(table, [*numbers, *texts])} FROM {table}"
        with suppress(UnusualError, sqlite3.Error, OSError, UnicodeDecodeError):
            stored = StoredTable(self._file, table, self.query, self._count_read)
            return stored.frame(select, numbers, texts)
        cursor = self.query(select)
        try:
            return _as_frame(iter(lambda: cursor.fetchmany(_BATCH), []), numbers, texts)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
            raise _wrong_type(table) from None

    def texts(self, ids: "pd.Series[int]", default: str | None = None) -> "pd.Series[str]":
        """Return the strings with these ids. Only those are read, as the table can be huge."""
        positions, distinct = ids.array.factorize()
        if len(distinct) and "StringIds" not in self.columns:  # a view could compute for ever
            raise sqlite3.DataError("it has no table StringIds")
        found = [default] * (len(distinct) + 1)  # the last is for null, whose position is -1
        for position, number in enumerate(distinct.tolist()):
            for (text,) in self.query("SELECT value FROM StringIds WHERE id = ?", number):
                found[position] = str(text)
        return pd.Series(labels_at(positions, pd.Series(found, dtype=TEXT)), ids.index)

    def count(self, table: str) -> int:
        quoted = table.replace('"', '""')
        return int(self.query(f'SELECT count(*) FROM "{quoted}"').fetchone()[0])

    def _listed(self, table: str, columns: Iterable[str]) -> str:
        return ", ".join(f'"{one}"' if one in self.columns[table] else "NULL" for one in columns)

    def _count_read(self, size: int) -> None:
        if self._is_stopped:
            raise CancelledError
        with self._telling:  # the user's callback may not expect several threads at once
            self._bytes_read += size
            self._tell(self._bytes_read)


def _started(threads: ThreadPoolExecutor, call: Callable[[], Any]) -> Callable[[], Any]:
    """Return a function that gives the call's result. If no thread can start, it makes the call."""
    deciding, is_refused = threading.Lock(), False

    def unless_refused() -> Any:  # a refused call stays in the queue of the threads that did start
        with deciding:
            return None if is_refused else call()

    with deciding:
        try:
            return threads.submit(unless_refused).result
        except RuntimeError:
            is_refused = True
            return call


def _as_frame(
    batches: Iterable[list[tuple[Any, ...]]], numbers: Mapping[str, str], texts: Mapping[str, str]
) -> pd.DataFrame:
    kinds = dict.fromkeys(numbers.values(), pa.int64())
    row = pa.struct(kinds | dict.fromkeys(texts.values(), pa.large_string()))
    parts = [pa.RecordBatch.from_struct_array(pa.array(rows, row)) for rows in batches]
    whole = pa.Table.from_batches(parts, pa.schema(row))
    frame: pd.DataFrame = whole.to_pandas(types_mapper=DTYPES.get)
    return frame


def _connected(file: Path) -> sqlite3.Connection:
    # `immutable` keeps SQLite from locking the file, or making a journal beside it.
    address = f"{file.as_uri()}?mode=ro&immutable=1"
    connection = sqlite3.connect(address, uri=True, check_same_thread=False)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_ROW_BYTES)
    connection.text_factory = lambda text: text.decode(errors="replace")
    return connection


def _wrong_type(table: str) -> sqlite3.DataError:
    return sqlite3.DataError(f"{table} has a value of the wrong type")


@contextmanager
def opened(source: Source) -> Iterator[Database | None]:
    """Open an export read-only. Yield None for another SQLite file, such as another profiler's."""
    try:
        with closing(Database(source)) as database:
            is_export = any(table.startswith(_OWN_TABLES) for table in database.columns)
            yield database if is_export else None
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote the file
        raise TraceError(
            f"{source.path}: the SQLite file is cut off or damaged ({error}). Export it again."
        ) from None
