"""Reads rocprofv3's JSON. Records name things by number, and the names may come before or after."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import pandas as pd
import pyarrow as pa

from stepscope import Diagnostic, Source, TraceError
from stepscope_rocm.rocprof import TOP_KEY
from stepscope_rocm.rocprof.recording import (
    Agent,
    Recording,
    Symbol,
    agent_of,
    as_frame,
    distinct,
    stacked,
    symbol_of,
    text,
    texts_of,
    whole,
)
from stepscope_rocm.rocprof.tokens import StoppedError, Token, Tokens

_BATCH = 2_000
_GPU = 2
_TIMED = {
    "start_timestamp": "start_ns",
    "end_timestamp": "end_ns",
    "correlation_id.internal": "correlation",
}
_NAMED = _TIMED | {"kind": "kind_id", "operation": "operation_id"}
_KERNEL = _TIMED | {
    "stream_id.handle": "stream",
    "dispatch_info.kernel_id": "symbol",
    "dispatch_info.agent_id.handle": "agent",
    "dispatch_info.queue_id.handle": "queue",
    "dispatch_info.dispatch_id": "dispatch",
    "dispatch_info.group_segment_size": "lds",
    "dispatch_info.private_segment_size": "scratch",
    **{f"dispatch_info.grid_size.{axis}": f"grid_{axis}" for axis in "xyz"},
    **{f"dispatch_info.workgroup_size.{axis}": f"block_{axis}" for axis in "xyz"},
}
_COPY = _NAMED | {
    "stream_id.handle": "stream",
    "src_agent_id.handle": "source",
    "dst_agent_id.handle": "target",
    "bytes": "bytes",
}
_CALL = _NAMED | {"thread_id": "thread"}
_COPY_ARGS = {"sizeBytes": "size_arg", "kind": "kind_arg"}
_APIS = ("hip_api", "hsa_api", "marker_api")
_COUNTERS = "counter_collection"
# For each section that is read, the column that each path in a record fills.
_SECTIONS = {"kernel_dispatch": _KERNEL, "memory_copy": _COPY, _COUNTERS: _KERNEL}
_SECTIONS |= dict.fromkeys(_APIS, _CALL)
_WRONG_TYPE = (pa.ArrowException, OverflowError, TypeError, ValueError)


class _Records:
    """Gathers the records of one section into columns, a batch at a time."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        self.malformed = 0
        self._paths = paths
        texts = [(column, pa.string()) for column in _COPY_ARGS.values()] if paths is _CALL else []
        self._type = pa.struct([*_struct_of(list(paths)), *texts])
        self._waiting: list[object] = []
        self._batches = [pa.array([], self._type)]

    def add(self, record: object) -> None:
        if isinstance(record, dict):
            self._waiting.append(record)
        else:
            self.malformed += 1
        if len(self._waiting) >= _BATCH:
            self._pack()

    def finish(self) -> pd.DataFrame:
        self._pack()
        table = pa.Table.from_struct_array(pa.chunked_array(self._batches))
        self._batches.clear()
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        return as_frame(table).rename(columns=self._paths)

    def _pack(self) -> None:
        self._convert(self._waiting)
        self._waiting.clear()

    def _convert(self, records: list[object]) -> None:
        """Convert records to columns. If that fails, halve them until the faulty ones are alone."""
        try:
            self._batches.append(pa.array(records, self._type))
        except _WRONG_TYPE:
            if half := len(records) // 2:
                self._convert(records[:half])
                self._convert(records[half:])
            else:
                self.malformed += 1


def _struct_of(paths: list[str]) -> pa.StructType:
    """Return the nested type that has an integer at each of these dotted paths."""
    inner: dict[str, list[str]] = {}
    for key, _, rest in (path.partition(".") for path in paths):
        inner.setdefault(key, []).extend([rest] if rest else [])
    return pa.struct({key: _struct_of(rest) if rest else pa.int64() for key, rest in inner.items()})


@attrs.define
class _Process:
    """What has been read of one process."""

    sections: dict[str, _Records] = attrs.field(
        factory=lambda: {section: _Records(paths) for section, paths in _SECTIONS.items()}
    )
    metadata: dict[str, Any] = attrs.field(factory=dict)
    agents: dict[int, Agent] = attrs.field(factory=dict)
    symbols: dict[int, Symbol] = attrs.field(factory=dict)
    operations: dict[tuple[int, int], str | None] = attrs.field(factory=dict)
    messages: dict[int, str | None] = attrs.field(factory=dict)
    unread: Counter[str] = attrs.field(factory=Counter)
    has_all_records: bool = False


def read_document(source: Source) -> list[Recording]:
    tokens, stopped = Tokens(source), None
    processes: list[_Process] = []
    try:
        for first in _processes_in(tokens):
            if first[0] == "start_map":
                processes.append(_Process())
                _read_process(tokens, first, processes[-1])
                processes[-1].has_all_records = True
            else:
                tokens.skip(first)
    except StoppedError as error:
        stopped = str(error)
    recordings = [_finished(process, stopped, tokens.repairs) for process in processes]
    if stopped and not any(
        len(one.kernels) + len(one.copies) + len(one.calls) for one in recordings
    ):
        raise TraceError(
            f"{source.path}: {stopped}, before rocprofv3's first record. Copy it again, or record "
            "again and let the program exit by itself."
        )
    return recordings


def _processes_in(tokens: Tokens) -> Iterator[Token]:
    for document in tokens.documents():
        for key, first in tokens.members(document):
            if key == TOP_KEY:
                yield from tokens.elements(first)
            else:
                tokens.skip(first)


def _read_process(tokens: Tokens, start: Token, process: _Process) -> None:
    for key, first in tokens.members(start):
        if key == "metadata":
            process.metadata = _as_object(tokens.value(first))
        elif key == "agents":
            for known in _objects(tokens, first):
                if (handle := whole(_as_object(known.get("id")).get("handle"))) is not None:
                    process.agents[handle] = agent_of(known.get("type") == _GPU, known)
        elif key == "kernel_symbols":
            for known in _objects(tokens, first):
                if (number := whole(known.get("kernel_id"))) is not None:
                    process.symbols[number] = symbol_of(known)
        elif key == "strings":
            _read_strings(tokens, first, process)
        elif key in ("buffer_records", "callback_records"):
            for section, records in tokens.members(first):
                _read_section(tokens, records, section, process)
            process.has_all_records |= key == "buffer_records"
        else:
            tokens.skip(first)


def _read_strings(tokens: Tokens, start: Token, process: _Process) -> None:
    for key, first in tokens.members(start):
        if key == "buffer_records":
            for kind, known in enumerate(_objects(tokens, first)):
                names = known.get("operations")
                for operation, name in enumerate(names if isinstance(names, list) else []):
                    process.operations[kind, operation] = text(name)
        elif key == "marker_api":
            for known in _objects(tokens, first):
                if (correlation := whole(known.get("key"))) is not None:
                    process.messages[correlation] = text(known.get("value"))
        else:
            tokens.skip(first)


def _read_section(tokens: Tokens, start: Token, section: str, process: _Process) -> None:
    for first in tokens.elements(start):
        if section not in process.sections:
            tokens.skip(first)
            process.unread[section] += 1
            continue
        record = tokens.value(first)
        if section == _COUNTERS:
            record = _as_object(record)
            values = record.get("records")
            process.unread[section] += len(values) if isinstance(values, list) else 1
            if "dispatch_data" not in record:
                continue
            record = _as_object(record["dispatch_data"]) | {"stream_id": record.get("stream_id")}
        elif isinstance(record, dict) and isinstance(args := record.pop("args", None), list):
            for arg in args:
                if isinstance(arg, dict) and (name := arg.get("name")) in ("sizeBytes", "kind"):
                    record[_COPY_ARGS[name]] = text(arg.get("value"))
        process.sections[section].add(record)


def _objects(tokens: Tokens, start: Token) -> Iterator[dict[str, Any]]:
    return (_as_object(tokens.value(first)) for first in tokens.elements(start))


def _as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _finished(process: _Process, stopped: str | None, repairs: int) -> Recording:
    tables = {section: records.finish() for section, records in process.sections.items()}
    # A run that collects counters and traces no kernels has their times beside the counters.
    kernels = tables["kernel_dispatch"]
    if kernels.empty and process.has_all_records:
        kernels = tables[_COUNTERS].drop_duplicates()
    calls = stacked(
        [tables[api].assign(api=api) for api in _APIS], ["api", *_COPY_ARGS.values()]
    ).rename(columns={"size_arg": "size", "kind_arg": "kind"})
    of_markers = calls["correlation"].where(calls["api"] == "marker_api")
    return Recording(
        "json",
        kernels,
        _named(tables["memory_copy"], process),
        _named(calls, process).assign(message=texts_of(of_markers, process.messages)),
        process.agents,
        process.symbols,
        process.unread,
        pid=whole(process.metadata.get("pid")),
        host=text(_as_object(process.metadata.get("node")).get("hostname")),
        diagnostics=_damage(process, stopped, repairs),
        may_lack_events=not process.has_all_records,
    )


def _named(records: pd.DataFrame, process: _Process) -> pd.DataFrame:
    """Replace the numbers of each record's kind and operation with the operation's name."""
    kind, operation = (records[column] for column in ("kind_id", "operation_id"))
    is_valid = (kind.between(0, 2**31) & operation.between(0, 2**31)).fillna(False)
    pair = kind.where(is_valid) * 2**32 + operation.where(is_valid)
    names = {one: process.operations.get(divmod(one, 2**32)) for one in distinct(pair)}
    return records.drop(columns=["kind_id", "operation_id"]).assign(operation=texts_of(pair, names))


def _damage(process: _Process, stopped: str | None, repairs: int) -> tuple[Diagnostic, ...]:
    cause = stopped and stopped[0].upper() + stopped[1:]
    effect = (
        "All events were read."
        if process.has_all_records
        else "It is read to its last whole record. Kernels, calls, markers and copies are stored "
        "one kind after another, so any step may lack some, and devices may have been busier than "
        "shown."
    )
    return (
        Diagnostic("truncated", stopped is not None, f"{cause}. {effect}"),
        Diagnostic(
            "malformed_events",
            sum(records.malformed for records in process.sections.values()),
            "Records do not have the form that rocprofv3 gives them, and are left out.",
        ),
        Diagnostic(
            "repaired_events",
            repairs,
            "The file has bytes that are not UTF-8, which are replaced with U+FFFD, or numbers of "
            "hundreds of digits, which are shortened.",
            warning=False,
        ),
    )
