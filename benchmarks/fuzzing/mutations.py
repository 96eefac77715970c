"""Changes that keep a format's framing, so that the input gets past the first check."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from copy import deepcopy
from random import Random
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fuzzing.values import damage_bytes, odd_number, odd_scalar, odd_text
from xplane_file import field, varint

_MANIFEST = b"stepscopeExport"
# For each message of xplane.proto, the fields that hold a message.
_MESSAGES: dict[str, dict[int, str]] = {
    "space": {1: "plane"},
    "plane": {3: "line", 4: "kind entry", 5: "name entry", 6: "stat"},
    "line": {4: "event"},
    "event": {4: "stat"},
    "kind entry": {2: "kind"},
    "kind": {5: "stat"},
    "name entry": {2: "name"},
}


def _times(chance: Random) -> range:
    return range(chance.choice([1, 2, 4, 10, 30]))


def change_json(content: bytes, chance: Random) -> bytes:
    document = json.loads(content)
    # By path first, so that a rare key is changed as often as `ts`.
    by_path: dict[str, list[tuple[Any, Any]]] = {}
    for path, holder, key in _slots(document, ""):
        by_path.setdefault(path, []).append((holder, key))
    paths = chance.choices(list(by_path), k=len(_times(chance)))
    # Odd args seldom stop a file from loading, so one input can try many.
    if (of_args := [path for path in by_path if "/args/" in path]) and chance.random() < 0.3:
        paths = chance.choices(of_args, k=100)
    for path in paths:
        with suppress(LookupError):  # an earlier change took the value
            _change_slot(by_path[path], chance)
    return json.dumps(document, indent=chance.choice([None, None, 1])).encode()


def _change_slot(slots: list[tuple[Any, Any]], chance: Random) -> None:
    holder, key = chance.choice(slots)
    old, way = holder[key], chance.randrange(10)
    if way == 0:
        del holder[key]
    elif way == 1:
        other, at = chance.choice(slots)
        holder[key] = deepcopy(other[at])
    elif way == 2 and isinstance(holder, list):
        holder.append(deepcopy(old))
    else:
        new = _odd_json(chance, old)
        for other, at in slots if way == 3 else [(holder, key)]:
            other[at] = deepcopy(new)


def _slots(value: object, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            inner = f"{path}/{key if isinstance(key, str) else ''}"
            yield inner, value, key
            yield from _slots(value[key], inner)


def _odd_json(chance: Random, old: object) -> object:
    if chance.random() < 0.7:
        return odd_scalar(chance, old)
    return chance.choice([True, [], {}, [old], {"a": old}, [[None]], 2**64, -(10**400), "\ud800"])


def change_protobuf(content: bytes, chance: Random) -> bytes:
    for _ in _times(chance):
        content = _changed_message(content, "space", chance)
    return content


def _changed_message(content: bytes, kind: str, chance: Random) -> bytes:
    try:
        fields = list(_fields(content))
    except (IndexError, KeyError):  # an earlier change broke it
        return content
    if not fields:
        return content
    tag = chance.choice([tag for tag, _ in fields] + sorted({tag for tag, _ in fields}) * 5)
    at = chance.choice([at for at, one in enumerate(fields) if one[0] == tag])
    parts = [_encoded(*one) for one in fields]
    number, value = tag >> 3, fields[at][1]
    inner = _MESSAGES.get(kind, {}).get(number)
    if inner and isinstance(value, bytes) and chance.random() < 0.93:
        parts[at] = field(number, _changed_message(value, inner, chance))
    elif inner or chance.random() < 0.3:
        odd = odd_scalar(chance, None) or 0
        parts[at] = chance.choice(
            [
                b"",
                parts[at] * 2,
                field(number, odd),
                field(chance.randint(1, 11), value),
                parts[at] + field(chance.randint(1, 11), odd),
                varint(number << 3 | 2) + varint(odd_number(chance)) + parts[at][2:],
            ]
        )
    else:
        parts[at] = field(number, _odd_field(value, chance))
    return b"".join(parts)


def _odd_field(value: int | bytes, chance: Random) -> int | bytes:
    if isinstance(value, int):
        return odd_number(chance, value)
    if value.startswith(b'{"version"'):
        with suppress(ValueError, RecursionError):
            return change_json(value, chance)
    if chance.random() < 0.3:
        return damage_bytes(value, chance)
    return odd_text(chance, value.decode(errors="replace")).encode()


def _fields(content: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(content):
        tag, at = _varint(content, at)
        if tag & 7 == 0:
            number, at = _varint(content, at)
            yield tag, number
        else:
            size, at = _varint(content, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
            yield tag, content[at : at + size]
            at += size


def _varint(content: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while content[at] & 0x80:
        number, shift, at = number | (content[at] & 0x7F) << shift, shift + 7, at + 1
    return number | content[at] << shift, at + 1


def _encoded(tag: int, value: int | bytes) -> bytes:
    return varint(tag) + value if tag & 7 in (1, 5) else field(tag >> 3, value)


def change_sqlite(content: bytes, chance: Random) -> bytes:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.deserialize(content)
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
        for _ in _times(chance):
            with suppress(sqlite3.Error, IndexError):  # an earlier change took the table or rows
                _change_table(database, chance.choice(tables), chance)
        return database.serialize()


def _change_table(database: sqlite3.Connection, table: str, chance: Random) -> None:
    column = chance.choice(database.execute(f"PRAGMA table_info({table})").fetchall())[1]
    row, old = chance.choice(database.execute(f'SELECT rowid, "{column}" FROM {table}').fetchall())
    cell = f'UPDATE {table} SET "{column}" = :new WHERE rowid = {row}'
    statement = chance.choice(
        [
            *[cell] * 10,
            *[f'UPDATE {table} SET "{column}" = :new'] * 3,
            f"INSERT INTO {table} SELECT * FROM {table} WHERE rowid = {row}",
            f"DELETE FROM {table}",
            f"DROP TABLE {table}",
            f'ALTER TABLE {table} DROP COLUMN "{column}"',
            f'ALTER TABLE {table} RENAME TO "{table} \'""x"',
        ]
    )
    new = chance.randbytes(3) if chance.random() < 0.05 else odd_scalar(chance, old)
    database.execute(statement, {"new": new})


def change_parquet(content: bytes, chance: Random) -> bytes:
    table = pq.ParquetFile(pa.BufferReader(content)).read()
    manifest = table.schema.metadata[_MANIFEST]
    if chance.random() < 0.4:
        manifest = change_json(manifest, chance)
    else:
        for _ in _times(chance):
            with suppress(pa.ArrowException, IndexError):  # not every cast is possible
                table = _changed_column(table, chance)
    file = pa.BufferOutputStream()
    packing = chance.choice(["none", "zstd"])
    pq.write_table(table.replace_schema_metadata({_MANIFEST: manifest}), file, compression=packing)
    return bytes(file.getvalue())


def _changed_column(table: pa.Table, chance: Random) -> pa.Table:
    at, way = chance.randrange(table.num_columns), chance.randrange(20)
    name, column = table.column_names[at], table.column(at)
    if way == 0:
        return table.remove_column(at)
    if way == 1:
        return table.append_column(name, column)
    if way == 2:
        return chance.choice([table.slice(0, 0), table.slice(3), pa.concat_tables([table] * 2)])
    if way < 6:
        kinds = [pa.float64(), pa.string(), pa.binary(), pa.bool_(), pa.int8(), pa.uint64()]
        return table.set_column(at, name, column.cast(chance.choice(kinds), safe=False))
    values = column.to_pylist()
    old = values[row := chance.choice(range(len(values)))]
    is_text = pa.types.is_string(column.type)
    new = odd_text(chance, old or "") if is_text else odd_number(chance, old)
    if way < 9:
        values = [odd_scalar(chance, old)] * len(values)
        return table.set_column(at, name, pa.array(values))
    values[row] = None if way < 11 else new
    with suppress(TypeError, OverflowError):
        return table.set_column(at, name, pa.array(values, column.type))
    return table
