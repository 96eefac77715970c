"""The file format of a cache entry: its key, the value as JSON, and the value's raw arrays.

Reading an entry never runs code that the entry names.

Numbers, text and lists are plain JSON. Anything else is an object with one key, its kind, such as
`{"tuple": [1, 2]}`. An instance of one of our attrs classes is stored as its fields, so a new class
or field needs no change here. A value of any other type raises, and so is not cached.
"""

import json
import mmap
import os
import struct
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from functools import lru_cache
from importlib import import_module
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, BinaryIO

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa

from stepscope.support.cache.folder import Key
from stepscope.support.memo import OnceForEach
from stepscope.support.memory import sparse_zeros
from stepscope.support.pandas_versions import TEXT, arrays_of, unwrapped

# A file holds the parts, their sizes, and then this: the number of parts and a checksum.
_END = struct.Struct("<QI")
_ALIGNMENT = 64
# Smaller entries are copied: a mapping keeps its file open, and a job may have thousands.
_LEAST_MAPPED = 16 * 2**20
_CHECKED_AT_ONCE = 2**18
# A thread that writes waits for Python's lock after each piece, and so holds up the others.
_WRITTEN_AT_ONCE = 2**24
_JOINED_AT_ONCE = 2**22
# Below this share, only the values that are not null are stored. They then cannot be mapped.
_FEW_PRESENT = 0.1
_PLAIN = frozenset({type(None), bool, int, float, str})
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MASKED: dict[str, Any] = {
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
    "b": pd.arrays.BooleanArray,
}
# Modules with classes that an entry may hold, which are too slow to import unless it does.
_IMPORTED_ON_DEMAND = ("stepscope.formats.xplane.stats",)
_TEXTS = pa.schema({"text": pa.large_string()})

_Form = tuple[str, Iterable[Any]]


def parts_of(key: Key, value: object) -> list[memoryview]:
    """Return the buffers to write for an entry. The value's arrays are not copied."""
    return [memoryview(_heading(key)), *encode(value)]


def _heading(key: Key) -> bytes:
    return f"stepscope cache entry {key}\n".encode()


def size_of(parts: list[memoryview]) -> int:
    """Return an upper bound on the size of the entry's file."""
    return sum(len(part) + _ALIGNMENT + 8 for part in parts) + _END.size


def write(
    parts: list[memoryview], file: BinaryIO, pause: Callable[[], None] = lambda: None
) -> None:
    checksum = 0
    for piece in _pieces(parts):
        pause()
        checksum = zlib.crc32(piece, checksum)
        file.write(piece)
    file.write(_END.pack(len(parts), checksum))


def _pieces(parts: list[memoryview]) -> Iterator[memoryview | bytes]:
    """Yield the padded parts and their sizes, with large parts cut and small ones joined."""
    held: list[memoryview | bytes] = []
    size = 0
    for part in parts:
        is_large = len(part) > _JOINED_AT_ONCE // 4
        if is_large or size > _JOINED_AT_ONCE:
            yield b"".join(held)
            held, size = [], 0
        if is_large:
            starts = range(0, len(part), _WRITTEN_AT_ONCE)
            yield from (part[at : at + _WRITTEN_AT_ONCE] for at in starts)
        else:
            held.append(part)
            size += len(part)
        held.append(bytes(-len(part) % _ALIGNMENT))
    yield b"".join([*held, struct.pack(f"<{len(parts)}Q", *map(len, parts))])


def read(key: Key, file: BinaryIO) -> Any:
    """Return an entry's value. Raise if it has another key or is damaged."""
    # The arrays of a large entry are mapped, copy on write.
    if file.read(len(heading := _heading(key))) != heading:
        raise ValueError("the entry has another key")
    file.seek(0)
    size = os.fstat(file.fileno()).st_size - _END.size
    checksum = 0
    for at in range(0, size, _CHECKED_AT_ONCE):
        checksum = zlib.crc32(file.read(min(_CHECKED_AT_ONCE, size - at)), checksum)
    count, expected = _END.unpack(file.read())
    if checksum != expected:
        raise ValueError("the entry is damaged")
    file.seek(0)
    content = memoryview(
        bytearray(file.read())
        if size < _LEAST_MAPPED
        else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    )
    sizes = struct.unpack(f"<{count}Q", content[size - 8 * count : size])
    starts = accumulate((one + -one % _ALIGNMENT for one in sizes), initial=0)
    _, *parts = (content[at : at + one] for at, one in zip(starts, sizes, strict=False))
    return decode(parts)


def encode(value: object) -> list[memoryview]:
    """Return the JSON, and then the arrays that it refers to, which are not copied."""
    encoder = _Encoder(value)
    text = json.dumps(encoder.tree(value), ensure_ascii=False, check_circular=False)
    return [memoryview(text.encode(errors="surrogatepass")), *encoder.buffers]


_encoded_once = OnceForEach(encode)


def decode(parts: Sequence[memoryview]) -> Any:
    """Return the value that `encode` stored. Its arrays share the memory of the parts."""
    text, *buffers = parts
    made: list[Any] = []
    makers = _MAKERS | {"buffer": buffers.__getitem__, "same": made.__getitem__}

    def make(node: dict[str, list[Any]]) -> Any:
        ((kind, arguments),) = node.items()
        made.append(makers[kind](*arguments))
        return made[-1]

    return json.loads(str(text, "utf-8", "surrogatepass"), object_hook=make)


class _Encoder:
    """Makes the JSON tree. An object that recurs is stored once, and later by its number.

    Objects are numbered in the order in which `decode` makes them. One whose class has
    `IS_SHARED` is the same in all ranks of a job, so it is encoded apart, and only once.
    """

    def __init__(self, root: object) -> None:
        self._root = root
        self.buffers: list[memoryview] = []
        self._numbers: dict[int, int] = {}
        self._made: list[object] = []  # which also keeps their ids from being used again

    def tree(self, value: Any) -> Any:
        if type(value) is list:
            return self._trees(value)
        if type(value) in _PLAIN:
            return value
        if id(value) in self._numbers:
            node: dict[str, list[Any]] = {"same": [self._numbers[id(value)]]}
        elif type(value) is memoryview:
            node = {"buffer": [len(self.buffers)]}
            self.buffers.append(value.cast("B"))
        elif type(value) is dict and _PLAIN.issuperset(map(type, chain(value, value.values()))):
            node = {"dict": [list(value), list(value.values())]}  # the commonest, by a shorter way
        elif "IS_SHARED" in vars(type(value)) and value is not self._root:
            node = {"shared": self._trees(_encoded_once(value))}
        else:
            kind, arguments = _form_of(value)
            node = {kind: self._trees(arguments)}
        self._numbers[id(value)] = len(self._made)
        self._made.append(value)
        return node

    def _trees(self, values: Iterable[Any]) -> list[Any]:
        return [one if type(one) in _PLAIN else self.tree(one) for one in values]


def _form_of(value: Any) -> _Form:
    """Return the name of the value's maker, and the arguments that make it."""
    kind = type(value)
    if kind is dict:
        return "dict", (list(value), list(value.values()))
    if kind in _COLLECTIONS.values():
        return kind.__name__, [list(value)]
    if kind in (range, slice):
        return kind.__name__, (value.start, value.stop, value.step)
    if kind is bytes:
        return "bytes", [memoryview(value)]
    if isinstance(value, Path):
        return "path", [str(value)]
    if kind.__module__.partition(".")[0] in ("numpy", "pandas"):
        return _form_of_a_table_part(value)
    return _form_of_an_instance(value)


def _form_of_a_table_part(value: Any) -> _Form:
    match value:
        case np.ndarray() if value.dtype == object:
            return "objects", (value.ravel().tolist(), list(value.shape))
        case np.ndarray():
            content = value.ravel().view(np.uint8).data
            return "array", (content, value.dtype, list(value.shape))
        case np.generic():
            return "scalar", [np.asarray(value)]
        case np.dtype() if value.fields is None:
            return "dtype", [value.str]
        case pd.DataFrame():
            return "frame", (_columns_of(value), value.columns, value.index, value.attrs)
        case pd.Series():
            return "series", (unwrapped(value), value.index, value.name, value.attrs)
        case pd.RangeIndex():
            return "range index", (value.start, value.stop, value.step, value.name)
        case pd.MultiIndex():
            return "multi-index", (list(value.levels), list(value.codes), list(value.names))
        case pd.Index():
            return "index", (unwrapped(value), value.name)
        case pd.Categorical():
            return "categorical", (value.codes, value.dtype)
        case pd.arrays.ArrowStringArray():
            texts = value.__arrow_array__().combine_chunks()
            batch = pa.record_batch([texts], schema=_TEXTS)
            return "texts", (memoryview(batch.serialize()), value.dtype)
        case pd.arrays.IntegerArray() | pd.arrays.FloatingArray() | pd.arrays.BooleanArray():
            # The public accessors copy these arrays, and change the values under the mask.
            return _form_of_masked(value._data, value._mask)  # type: ignore[union-attr]  # noqa: SLF001
        case pd.CategoricalDtype():
            return "categories", (value.categories, value.ordered)
        case pd.StringDtype() if value == TEXT:
            return "text dtype", ()
        case pd.StringDtype() if value.na_value is pd.NA:
            return "string dtype", [value.storage]
        case pd.api.extensions.ExtensionDtype() if value.construct_array_type() in _MASKED.values():
            return "masked dtype", [np.dtype(value.type)]
        case pd.api.typing.NAType():
            return "NA", ()
    raise TypeError(f"{type(value)} cannot be cached")


def _form_of_masked(values: Any, mask: Any) -> _Form:
    if len(mask) - np.count_nonzero(mask) < _FEW_PRESENT * len(mask):
        return "sparse", (values[~mask], mask)
    return "masked", (values, mask)


def _columns_of(table: pd.DataFrame) -> list[object]:
    if table.columns.is_unique:
        return list(arrays_of(table).values())
    return [unwrapped(column) for _, column in table.items()]


def _form_of_an_instance(value: Any) -> _Form:
    kind: Any = type(value)
    name = kind.__module__, kind.__qualname__
    declared = _fields_of(kind)
    if vars(sys.modules[name[0]])[name[1]] is not kind:
        raise TypeError(f"{kind} cannot be cached")
    if isinstance(value, Enum):
        return "member", (*name, value.name)
    if isinstance(value, tuple):
        return "named tuple", (*name, list(value))
    fields = {field: getattr(value, field) for field in declared}
    fields |= getattr(value, "__dict__", {})
    return "instance", (*name, list(fields), *fields.values())


@lru_cache(256)
def _fields_of(kind: type) -> tuple[str, ...]:
    """Return the names of a class's fields. Raise unless it is one of our classes of data."""
    _our_class(kind.__module__, kind.__qualname__)
    return tuple(field.name for field in attrs.fields(kind)) if attrs.has(kind) else ()


def _our_class(module: str, name: str) -> Any:
    """Find one of our classes of data, or a plugin's subclass, among those that are imported."""
    if module in _IMPORTED_ON_DEMAND:
        import_module(module)
    found = vars(sys.modules[module])[name]
    is_ours = any(base.__module__.startswith("stepscope.") for base in found.__mro__)
    is_data = attrs.has(found) or issubclass(found, Enum | tuple) or module in _IMPORTED_ON_DEMAND
    if not is_ours or not is_data:
        raise TypeError(f"{module}.{name} cannot be cached")
    return found


def _instance(module: str, name: str, fields: list[str], *values: object) -> object:
    """Make an instance without `__init__`, as its fields have been through the converters."""
    instance = object.__new__(_our_class(module, name))
    for field, value in zip(fields, values, strict=True):
        object.__setattr__(instance, field, value)
    return instance


def _series(values: Any, index: Any, name: Any = None, notes: Any = ()) -> "pd.Series[Any]":
    # Without the dtype, pandas would make `str` of objects that are all text.
    series: pd.Series[Any] = pd.Series(values, index, values.dtype, name, copy=False)
    series.attrs = notes
    return series


def _frame(columns: list[Any], names: Any, index: Any, notes: Any) -> pd.DataFrame:
    by_position = {at: _series(values, index) for at, values in enumerate(columns)}
    frame = pd.DataFrame(by_position, index, copy=False)
    frame.columns, frame.attrs = names, notes
    return frame


def _texts(content: memoryview, dtype: pd.StringDtype) -> object:
    texts = pa.ipc.read_record_batch(pa.py_buffer(content), _TEXTS).column(0)
    texts.validate(full=True)
    return pd.array(texts, dtype)


def _masked(values: Any, mask: Any) -> Any:
    return _MASKED[values.dtype.kind](values, mask)


def _sparse(present: Any, mask: Any) -> Any:
    values = sparse_zeros(len(mask), present.dtype)
    values[~mask] = present
    return _masked(values, mask)


_MAKERS: dict[str, Callable[..., Any]] = {
    **_COLLECTIONS,
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "range": range,
    "slice": slice,
    "bytes": bytes,
    "path": Path,
    "member": lambda module, name, member: _our_class(module, name).__members__[member],
    "named tuple": lambda module, name, values: tuple.__new__(_our_class(module, name), values),
    "instance": _instance,
    "shared": lambda *parts: decode(parts),
    "frame": _frame,
    "series": _series,
    "range index": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi-index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "index": lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    "categorical": lambda codes, dtype: pd.Categorical.from_codes(codes, dtype=dtype),
    "texts": _texts,
    "masked": _masked,
    "sparse": _sparse,
    "objects": lambda values, shape: np.fromiter(values, object, len(values)).reshape(shape),
    # NumPy refuses to take Python objects from a buffer.
    "array": lambda content, dtype, shape: np.frombuffer(content, dtype).reshape(shape),
    "scalar": lambda array: array[()],
    "dtype": np.dtype,
    "categories": pd.CategoricalDtype,
    "text dtype": lambda: TEXT,
    "string dtype": pd.StringDtype,
    "masked dtype": lambda dtype: _masked(np.empty(0, dtype), np.empty(0, bool)).dtype,
    "NA": lambda: pd.NA,
}
