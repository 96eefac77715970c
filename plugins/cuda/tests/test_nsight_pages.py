"""Tables are read from the file's pages. What SQLite itself gives is the reference."""

import random
import re
import sqlite3
import threading
from contextlib import closing

import pandas as pd
import pytest

from stepscope import TEXT, Source
from stepscope_cuda.nsight.database import Database
from stepscope_cuda.nsight.pages import UnusualError
from stepscope_cuda.nsight.stored_table import StoredTable
from stepscope_cuda.nsight.torch_ranges import parts_of

SELECT = "SELECT b, a, text FROM t"
NUMBERS, TEXTS = {"b": "b", "a": "a"}, {"text": "text"}
PLAIN = "CREATE TABLE t (a INTEGER, skipped, text TEXT, b INTEGER, last)"


def written(path, statements, rows=()):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(statements)
        if rows:
            connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    return path


def random_rows(count, longest):
    chance = random.Random(1)
    edges = [sign * 2**bits + by for bits in range(63) for sign in (1, -1) for by in (-1, 0)]
    numbers = [None, 2**63 - 1, -(2**63), *edges]

    def text():
        length = chance.randrange(chance.choice([3, 80, longest]))
        return chance.choice([None, "".join(chance.choices("aé\0€", k=length))])

    return [
        (chance.choice(numbers), chance.choice([0.5, b"x" * 70]), text(), chance.choice(numbers), 1)
        for _ in range(count)
    ]


def as_rows(frame):
    return list(frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None))


def from_pages(path, connection):
    table = StoredTable(path, "t", lambda sql, *values: connection.execute(sql, values), id)
    return as_rows(table.frame(SELECT, NUMBERS, TEXTS))


@pytest.mark.parametrize("page_size", [512, 4096, 65536])
def test_integers_of_every_width_and_texts_of_any_length_are_read(tmp_path, page_size):
    rows = random_rows(1000, 3000)
    path = written(tmp_path / "a.db", f"PRAGMA page_size = {page_size}; {PLAIN}", rows)
    written(path, "DELETE FROM t WHERE rowid % 5 = 0")

    with closing(sqlite3.connect(path)) as connection:
        found = from_pages(path, connection)

    assert found == [(b, a, text) for at, (a, _, text, b, _) in enumerate(rows, 1) if at % 5]


@pytest.mark.parametrize(
    "statements",
    [
        "CREATE TABLE t (a INTEGER PRIMARY KEY, text, b); INSERT INTO t VALUES (7, 'x', 2)",
        "CREATE TABLE t (a, text); INSERT INTO t VALUES (7, 'x'); ALTER TABLE t ADD b DEFAULT 2",
        "CREATE TABLE t (a, c AS (a + 1), text, b); INSERT INTO t VALUES (7, 'x', 2)",
        "CREATE TABLE t (a, text, b, c PRIMARY KEY) WITHOUT ROWID;"
        "INSERT INTO t VALUES (7, 'x', 2, 0)",
        "PRAGMA encoding = 'UTF-16'; CREATE TABLE t (a, text, b); INSERT INTO t VALUES (7, 'x', 2)",
        "CREATE TABLE t (a, text, b); INSERT INTO t VALUES (7, CAST('x' AS BLOB), 2)",
    ],
)
def test_a_table_that_is_not_stored_as_it_reads_is_left_to_sqlite(tmp_path, statements):
    path = written(tmp_path / "a.db", statements)

    with closing(Database(Source(path, b"", iter([])))) as database:
        assert as_rows(database.frame("t", NUMBERS, TEXTS)) == [(2, 7, "x")]


def test_an_index_that_gives_the_rows_in_another_order_is_left_to_sqlite(tmp_path):
    rows = [(2, 0, "x", 2, 0), (1, 0, "y", 1, 0)]
    path = written(tmp_path / "a.db", f"{PLAIN}; CREATE INDEX sorted ON t (a, b, text)", rows)

    with closing(Database(Source(path, b"", iter([])))) as database:
        assert as_rows(database.frame("t", NUMBERS, TEXTS)) == database.query(SELECT).fetchall()


def test_damaged_pages_are_left_to_sqlite_unless_it_reads_them_alike(tmp_path):
    path = written(tmp_path / "a.db", f"PRAGMA page_size = 512; {PLAIN}", random_rows(40, 400))
    content, chance, accepted = path.read_bytes(), random.Random(2), 0

    for _ in range(300):
        damaged = bytearray(content)
        for _ in range(3):
            page = 512 * chance.randrange(1, len(content) // 512)
            damaged[page + chance.randrange(chance.choice([24, 512]))] = chance.randrange(256)
        path.write_bytes(damaged)
        with closing(sqlite3.connect(path)) as connection:
            try:
                found = from_pages(path, connection)
            except (UnusualError, sqlite3.Error):
                continue
            assert found == connection.execute(SELECT).fetchall()
            accepted += 1

    assert 0 < accepted < 300


def test_the_parts_of_pytorchs_ranges_are_those_that_its_pattern_finds_in_each_text():
    pattern = re.compile(
        r"(?s)(.*?)(?:, seq = (\d{1,18}))?(?:, op_id = (\d{1,18}))?"
        r"(?:, sizes = (\[[\[\]\d, ]*\]))?(?:, input_op_ids = (\[.*\]))?"
    )
    pieces = ["aten::mm", "é\n", "3", "45", "9" * 18, ", seq = 1", ", op_id = 20", ", op_id = "]
    pieces += [", sizes = [[2, 3], []]", ", sizes = [[7, 1], []]", ", input_op_ids = [(4,0)]"]
    chance = random.Random(3)
    texts = ["".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(3000)]

    parts = parts_of(pd.Series(texts, dtype=TEXT))

    assert as_rows(parts[["name", "seq", "id", "sizes", "inputs"]]) == [
        (name, seq and int(seq), id and int(id), sizes, inputs)
        for name, seq, id, sizes, inputs in (pattern.fullmatch(one).groups() for one in texts)
    ]


def test_a_call_for_which_no_thread_can_start_runs_once(tmp_path, monkeypatch):
    path, may_go_on, calls = written(tmp_path / "t.sqlite", PLAIN), threading.Event(), []
    source = Source(path, b"", iter(()), make_file=lambda: path, jobs=2)

    def refuse(_):
        raise RuntimeError("can't start new thread")

    with closing(Database(source)) as database, database.side_by_side() as start:
        start(may_go_on.wait, 60)
        monkeypatch.setattr(threading.Thread, "start", refuse)
        result = start(calls.append, "once")
        may_go_on.set()
        result()

    assert calls == ["once"]
