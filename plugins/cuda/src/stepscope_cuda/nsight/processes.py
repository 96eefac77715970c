"""Makes a trace of each process. Ids and steps mean something only within one."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import pandas as pd

from stepscope import Diagnostic, EventField, RawLine, RawTrace, TraceError, read_table
from stepscope_cuda.nsight.database import ID_SPAN, Database
from stepscope_cuda.nsight.device_events import SYNCS, WHOLE_GRAPH, WORK_TABLES, device_events
from stepscope_cuda.nsight.host_events import CALLS, OVERHEADS, RANGES, host_events

VERSION_KEY = "nsight_systems_version"

_READ = {*WORK_TABLES, SYNCS, CALLS, RANGES, *OVERHEADS}
_WARNING, _ERROR = 2, 3
_LOSS = re.compile(r"(?i)not all (cuda|nvtx)|dropped|lost|incomplete|truncated")
_TORCH = "For PyTorch, record with nsys profile --pytorch=autograd-shapes-nvtx."
_ADVICE = {
    "no_steps": "An NVTX range around each step is such an event.",
    "no_device_events": "If the job uses a GPU, record with --trace=cuda,nvtx.",
    "no_operators": _TORCH,
    "no_shapes": _TORCH,
}
_PROPERTIES = {
    "name": "name",
    "smCount": "numSms",
    "totalMemory": "totalGlobalMem",
    "computeMajor": "computeMajor",
    "computeMinor": "computeMinor",
}


def ranks_of(database: Database) -> dict[int, int | None]:
    """Map the processes, in the order of their GPUs, to the ranks that MPI recorded, if any.

    They are those that used a GPU, or else those that called CUDA, or else those with ranges.
    """
    owners = [owner for _, owner in sorted(_users(database, WORK_TABLES, "globalPid"))]
    for table in (CALLS, RANGES):
        owners = owners or [owner for _, owner in sorted(_users(database, [table], "globalTid"))]
    if not owners and any(
        database.count(table) for table in WORK_TABLES if table in database.columns
    ):
        owners = [0]
    if not owners:
        raise TraceError(
            f"{database.path}: this Nsight Systems export has no CUDA or NVTX events. "
            "Record with --trace=cuda,nvtx."
        )
    stated = {tid // ID_SPAN: rank for tid, rank in database.rows("MPI_RANKS", "globalTid", "rank")}
    return {owner: stated.get(owner) for owner in owners}


def _users(database: Database, tables: Sequence[str], column: str) -> set[tuple[int, int]]:
    found = (database.rows(table, "deviceId", column, distinct=True) for table in tables)
    return {(device or 0, id // ID_SPAN) for rows in found for device, id in rows if id is not None}


def read_processes(database: Database, fields: Sequence[EventField]) -> list[RawTrace]:
    ranks = ranks_of(database)
    tables = [*device_events(database), *host_events(database)]
    if len(ranks) > 1 and any(table["owner"].hasnans for table in tables if "device" in table):
        raise TraceError(
            f"{database.path}: device events do not say which of the {len(ranks)} processes they "
            "belong to. Export it again."
        )
    unstated = next(iter(ranks)) if len(ranks) == 1 else 0
    tables = [table.assign(owner=table["owner"].fillna(unstated)) for table in tables]
    others = pd.concat([table.loc[table["category"] != "overhead", "owner"] for table in tables])
    of_the_file = (
        Diagnostic(
            "other_processes",
            (~others.isin(list(ranks))).sum(),
            "Events of processes that used no GPU, such as a loader's workers, are left out.",
            warning=False,
        ),
        _unread_tables(database),
    )
    traces = []
    for owner, rank in ranks.items():
        own = [table[table["owner"] == owner].drop(columns="owner") for table in tables]
        raw = _with_facts(_read_events(own, fields, database), database, owner)
        found = (*raw.diagnostics, *of_the_file, *_messages(database, owner))
        traces.append(attrs.evolve(raw, rank=rank, diagnostics=found, advice=_ADVICE))
    return traces


def _read_events(
    tables: list[pd.DataFrame], fields: Sequence[EventField], database: Database
) -> RawTrace:
    last_ns = pd.concat([table[edge] for table in tables for edge in ("start_ns", "end_ns")]).max()
    valid = []
    for table in tables:
        # As in PyTorch's traces, what was still open lasts to the end.
        still_open = table["end_ns"].isna()
        table = table.assign(
            end_ns=table["end_ns"].fillna(last_ns),
            finished=(~still_open).astype("boolean").where(still_open),
        )
        valid.append(table[(table["start_ns"] <= table["end_ns"]).fillna(False)])
    raw = read_table(valid, fields)
    if raw.events.empty:
        raise TraceError(f"{database.path}: a process has no event with a valid time.")
    diagnostics = (
        Diagnostic(
            "invalid_times",
            sum(map(len, tables)) - len(raw.events),
            "Events with a missing time or a negative duration are left out.",
        ),
        Diagnostic(
            "whole_graphs",
            sum(
                table["name"].str.startswith(WHOLE_GRAPH).sum()
                for table in valid
                if "graph id" in table
            ),
            "Graphs were recorded whole, so each replay counts as one kernel, with its gaps and "
            "its communication. To see inside, record with --cuda-graph-trace=node.",
        ),
    )
    return attrs.evolve(raw, diagnostics=diagnostics)


def _with_facts(raw: RawTrace, database: Database, owner: int) -> RawTrace:
    """The file also has the job's environment, which may hold secrets and is never read."""
    named = database.frame("ThreadNames", {"globalTid": "id", "nameId": "name"}, {})
    named = named[(named["id"] // ID_SPAN).isin([owner])]
    names = dict(zip(named["id"] % ID_SPAN, database.texts(named["name"]), strict=True))
    lines = [
        RawLine(line.process, line.thread, f"thread {line.thread} ({names[line.thread]})")
        if line.process == "host" and line.thread in names
        else line
        for line in raw.lines
    ]
    export = dict(database.rows("META_DATA_EXPORT", "name", "value"))
    export |= dict(database.rows("EXPORT_META_DATA", "name", "value"))  # its older name
    starts = [at or 0 for (at,) in database.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")]
    # With --ts-normalize, the times already count from the epoch.
    base_time_ns = starts[0] if starts and raw.events["start_ns"].max() < starts[0] // 2 else 0
    return attrs.evolve(
        raw,
        lines=tuple(lines),
        metadata={VERSION_KEY: export.get("EXPORT_PRODUCT_VERSION"), "pid": owner % ID_SPAN},
        device_properties=_devices(database, owner % ID_SPAN),
        base_time_ns=base_time_ns,
    )


def _devices(database: Database, pid: int) -> dict[int, Mapping[str, Any]]:
    """A process numbers the GPUs that are visible to it, which need not be all."""
    gpus = {
        gpu: {
            key: value
            for key, value in zip(_PROPERTIES.values(), values, strict=True)
            if value is not None
        }
        for gpu, *values in database.rows("TARGET_INFO_GPU", "id", *_PROPERTIES)
    }
    visible = database.rows("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId")
    own = {number: gpus[gpu] for user, number, gpu in visible if user == pid and gpu in gpus}
    return {**(own or gpus)}


def _unread_tables(database: Database) -> Diagnostic:
    timed = [table for table, columns in database.columns.items() if {"start", "end"} <= columns]
    counts = {
        table: rows for table in timed if table not in _READ and (rows := database.count(table))
    }
    return Diagnostic(
        "unread_tables",
        sum(counts.values()),
        f"Events in these tables of the export are not read: {', '.join(sorted(counts))}.",
        warning=False,
    )


def _messages(database: Database, owner: int) -> list[Diagnostic]:
    """Nsight warns of much that changes no result here, such as missing scheduling data."""
    serious = [
        str(text)
        for severity, text, id in database.rows("DIAGNOSTIC_EVENT", "severity", "text", "globalPid")
        if (id or 0) // ID_SPAN % ID_SPAN in (0, owner % ID_SPAN)
        and (severity == _ERROR or (severity == _WARNING and _LOSS.search(str(text))))
    ]
    message = f"The profiler says: {' '.join(list(dict.fromkeys(serious))[:3])}"
    return [Diagnostic("profiler_messages", len(serious), message)]
