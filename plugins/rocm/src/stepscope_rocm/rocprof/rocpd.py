"""Reads a rocpd database, the default output of rocprofv3 from ROCm 7 on."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from stepscope import Diagnostic, Header, Source
from stepscope_rocm.rocprof.database import Tables, opened
from stepscope_rocm.rocprof.recording import (
    Agent,
    Recording,
    Symbol,
    agent_of,
    api_of,
    distinct,
    numbers_of,
    stacked,
    symbol_of,
    text,
    texts_of,
    whole,
)

_TIMED = {"pid": "owner", "start": "start_ns", "end": "end_ns", "event_id": "event"}
_KERNEL = _TIMED | {
    "stream_id": "stream",
    "kernel_id": "symbol",
    "agent_id": "agent",
    "queue_id": "queue",
    "dispatch_id": "dispatch",
    "group_segment_size": "lds",
    "private_segment_size": "scratch",
    **{f"grid_size_{axis}": f"grid_{axis}" for axis in "xyz"},
    **{f"workgroup_size_{axis}": f"block_{axis}" for axis in "xyz"},
}
_COPY = _TIMED | {
    "name_id": "operation",
    "stream_id": "stream",
    "src_agent_id": "source",
    "dst_agent_id": "target",
    "size": "bytes",
}
_COPY_ARGS = {"sizeBytes": "size", "kind": "kind"}
_READ = ("kernel_dispatch", "memory_copy", "region", "sample", "memory_allocate")
_NO_RECORDS = re.compile(r"info_\w+|metadata|string|track|event|arg|disassembly_data")
# A launcher inside another sets its own variables, so the innermost comes first.
_RANK_VARIABLES = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}


def read_database(source: Source) -> list[Recording] | None:
    """Return each process's recording, or None for another SQLite file."""
    with opened(source) as runs:
        if not runs:
            return None
        recordings = [recording for tables in runs for recording in _processes_in(tables)]
    source.tell(source.as_file().stat().st_size)
    if not _has_journal(source.path):
        return recordings
    unfinished = Diagnostic(
        "truncated",
        1,
        "A journal lies beside the database, so it is still being written, or its writer was "
        "stopped. Any step may lack events, and devices may have been busier than shown.",
    )
    return [
        attrs.evolve(one, diagnostics=(unfinished,), may_lack_events=True) for one in recordings
    ]


def _has_journal(path: Path) -> bool:
    for suffix in ("-journal", "-wal"):
        with suppress(OSError, ValueError):
            if Path(f"{path}{suffix}").stat().st_size:
                return True
    return False


def _processes_in(tables: Tables) -> Iterator[Recording]:
    # `stack_id` is the id that links work to its call. `correlation_id` is the user's own.
    numbers = {"id": "id", "stack_id": "correlation", "category_id": "category"}
    events = tables.frame("event", numbers, ["extdata"]).dropna(subset="id")
    events = events.drop_duplicates("id").set_index("id")
    kernels = _with_events(tables.frame("kernel_dispatch", _KERNEL), events[["correlation"]])
    copies = _with_events(tables.frame("memory_copy", _COPY), events[["correlation"]])
    copies = copies.assign(operation=_strings(tables, copies["operation"]))
    parts = [table.drop(columns="event") for table in (kernels, copies, _calls(tables, events))]

    known = {row["id"]: row for row in tables.rows("info_process", ["pid", "nid", "environment"])}
    hosts = {row["id"]: text(row["hostname"]) for row in tables.rows("info_node", ["hostname"])}
    agents, symbols = _agents(tables), _symbols(tables, set(distinct(kernels["symbol"])))
    owners = list(dict.fromkeys(owner for table in parts for owner in distinct(table["owner"])))
    owners = owners or [whole(next(iter(known), 0)) or 0]
    unread = _unread(tables)
    for owner in owners:
        process = known.get(owner, {})
        kernels, copies, calls = (
            table[table["owner"].fillna(owners[0]) == owner].drop(columns="owner")
            for table in parts
        )
        yield Recording(
            "rocpd",
            *(kernels, copies, calls),
            agents,
            symbols,
            unread if owner == owners[0] else Counter(),
            pid=whole(process.get("pid")),
            host=hosts.get(process.get("nid")),
            header=_header_of(_object_in(process.get("environment"))),
        )


def _with_events(records: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    found = events.reindex(records["event"].array).set_axis(records.index)
    return pd.concat([records, found], axis="columns")


def _calls(tables: Tables, events: pd.DataFrame) -> pd.DataFrame:
    regions = tables.frame("region", _TIMED | {"tid": "thread", "name_id": "operation"})
    calls = _with_events(stacked([regions, _samples(tables)], []), events)
    threads = {row["id"]: whole(row["tid"]) for row in tables.rows("info_thread", ["tid"])}
    kinds = _strings(tables, calls.pop("category"))
    api = texts_of(kinds, {kind: api_of(kind) for kind in distinct(kinds)})
    details = calls.pop("extdata").where(api == "marker_api")
    messages = {one: text(_object_in(one).get("message")) for one in distinct(details)}
    return calls.assign(
        api=api,
        operation=_strings(tables, calls["operation"]),
        thread=numbers_of(calls["thread"], threads).fillna(calls["thread"]),
        message=texts_of(details, messages),
        **_copy_args(tables, calls["event"]),
    )


def _samples(tables: Tables) -> pd.DataFrame:
    """Return the calls that took no time, such as marks. They are stored without their names."""
    numbers = {"timestamp": "start_ns", "event_id": "event", "track_id": "track"}
    samples = tables.frame("sample", numbers)
    tracks, track = list(tables.rows("track", ["pid", "tid"])), samples.pop("track")
    return samples.assign(
        end_ns=samples["start_ns"],
        owner=numbers_of(track, {row["id"]: whole(row["pid"]) for row in tracks}),
        thread=numbers_of(track, {row["id"]: whole(row["tid"]) for row in tracks}),
        operation=numbers_of(track, {}),
    )


def _copy_args(tables: Tables, event: "pd.Series[int]") -> dict[str, "pd.Series"]:
    args = tables.frame("arg", {"event_id": "event"}, ["name", "value"], ("name", [*_COPY_ARGS]))
    args = args.dropna().drop_duplicates(["event", "name"]).set_index("event")
    return {
        column: args.loc[args["name"] == name, "value"].reindex(event.array).set_axis(event.index)
        for name, column in _COPY_ARGS.items()
    }


def _strings(tables: Tables, ids: "pd.Series[int]") -> "pd.Series":
    rows = tables.rows("string", ["string"], set(distinct(ids)))
    return texts_of(ids, {row["id"]: text(row["string"]) for row in rows})


def _agents(tables: Tables) -> dict[int, Agent]:
    agents = {}
    for row in tables.rows("info_agent", ["type", "type_index", "name", "product_name", "extdata"]):
        stated = _stated(row, logical_node_type_id="type_index")
        if whole(row["id"]) is not None:
            agents[row["id"]] = agent_of(row["type"] == "GPU", stated)
    return agents


def _symbols(tables: Tables, used: set[int]) -> dict[int, Symbol]:
    columns = ["kernel_name", "display_name", "arch_vgpr_count", "accum_vgpr_count", "extdata"]
    return {
        row["id"]: symbol_of(_stated(row, formatted_kernel_name="display_name"))
        for row in tables.rows("info_kernel_symbol", columns, used)
    }


def _stated(row: dict[str, Any], **renamed: str) -> dict[str, Any]:
    """Return a row under the JSON's keys. Its `extdata` is the object that the JSON has."""
    own = row | {key: row[column] for key, column in renamed.items()}
    return _object_in(row["extdata"]) | {key: one for key, one in own.items() if one is not None}


def _unread(tables: Tables) -> Counter[str]:
    """Count the records in other tables, under the names of the JSON's sections."""
    levels = tables.frame("memory_allocate", {}, ["level"])["level"]
    scratch = int((levels == "SCRATCH").sum())
    unread = Counter(scratch_memory=scratch, memory_allocation=len(levels) - scratch)
    for table in tables.columns:
        if table not in _READ and not _NO_RECORDS.fullmatch(table):
            unread["counter_collection" if table == "pmc_event" else table] += tables.count(table)
    return unread


def _header_of(environment: dict[str, Any]) -> Header:
    """Return the rank that a launcher set. The other variables may be secret, and are not kept."""
    for variables in _RANK_VARIABLES.items():
        rank, size = (
            int(value) if re.fullmatch(r"[0-9]{1,6}", value) else None
            for value in (str(environment.get(variable)) for variable in variables)
        )
        # Every process of a batch script that has one task inherits its rank of 0.
        if rank is not None and size != 1 and (size is None or rank < size):
            return Header(rank, size)
    return Header()


def _object_in(content: object) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(content, str | bytes) and isinstance(found := json.loads(content), dict):
            return found
    return {}
