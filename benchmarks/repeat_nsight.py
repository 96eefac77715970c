"""Makes a large Nsight Systems export by repeating a real one in time, with fresh ids."""

import re
import shutil
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

_TIMES = {"start", "end"}
# The ids in the text of PyTorch's ranges, and the numbers of its steps.
_COUNTING = re.compile(r"(seq = |op_id = |ProfilerStep#)(\d+)")
_GAP_NS = 10**6


def repeat_nsight(seed: Path, output: Path, least_bytes: int) -> None:
    """Append later copies of the rows of every table of events, until the file has that size."""
    shutil.copyfile(seed, output)
    with closing(sqlite3.connect(output)) as database, database:
        database.execute("PRAGMA journal_mode = OFF")
        tables = _tables_of_events(database)
        inserts = _inserts(database, tables)
        strides = _strides_in_texts(database) if "NVTX_EVENTS" in tables else {}

        def renumbered(text: str | None, copy: int) -> str | None:
            return text and _COUNTING.sub(
                lambda found: f"{found[1]}{int(found[2]) + copy * strides[found[1]]}", text
            )

        database.create_function("renumbered", 2, renumbered)
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        for copy in count(1):
            if _one(database, size) >= least_bytes:
                break
            for insert in inserts:
                database.execute(insert, {"copy": copy})


def _tables_of_events(database: sqlite3.Connection) -> dict[str, list[str]]:
    """Return the columns of each table that has timed rows."""
    names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    listed = "SELECT name FROM pragma_table_info(?)"
    tables = {name: [one for (one,) in database.execute(listed, [name])] for (name,) in names}
    return {
        name: columns
        for name, columns in tables.items()
        if set(columns) >= _TIMES and _one(database, f"SELECT count(end) FROM {name}")
    }


def _inserts(database: sqlite3.Connection, tables: dict[str, list[str]]) -> list[str]:
    """Return for each table the statement that appends copy number `:copy` of its rows."""

    def found(aggregate: str, column: str) -> list[int]:
        having = (table for table, columns in tables.items() if column in columns)
        return [_one(database, f"SELECT {aggregate}({column}) FROM {one}") for one in having]

    period_ns = max(found("max", "end")) - min(found("min", "start")) + _GAP_NS
    ids = max(found("max", "correlationId"), default=0) + 1
    strides = {"start": period_ns, "end": period_ns, "correlationId": ids}
    moved = {column: f"{column} + :copy * {stride}" for column, stride in strides.items()}
    moved["text"] = "renumbered(text, :copy)"
    inserts = []
    for table, columns in tables.items():
        values = ", ".join(moved.get(column, f'"{column}"') for column in columns)
        last = _one(database, f"SELECT max(rowid) FROM {table}")
        inserts.append(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE rowid <= {last}")
    return inserts


def _strides_in_texts(database: sqlite3.Connection) -> dict[str, int]:
    """Return how far each kind of number moves from one copy to the next."""
    texts = "\n".join(text or "" for (text,) in database.execute("SELECT text FROM NVTX_EVENTS"))
    numbers: dict[str, list[int]] = {}
    for key, value in _COUNTING.findall(texts):
        numbers.setdefault(key, []).append(int(value))
    return {key: max(found) - min(found) + 1 for key, found in numbers.items()}


def _one(database: sqlite3.Connection, query: str) -> int:
    return int(database.execute(query).fetchone()[0] or 0)
