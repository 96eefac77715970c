"""One trace for each process of an export, as ids and steps are valid only within a process."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from stepscope import Diagnostic, EventField, Header, RawTrace, TraceError, read_table
from stepscope_cuda.nsight.database import ID_SPAN, Database, Start
from stepscope_cuda.nsight.device_events import WHOLE_GRAPH, WORK_TABLES, device_events
from stepscope_cuda.nsight.facts import messages, unread_tables, with_facts
from stepscope_cuda.nsight.host_events import CALLS, OVERHEADS, RANGES, calls, overheads, ranges
from stepscope_cuda.nsight.ranks import places_of

_TIMES = ("start_ns", "end_ns")
_TORCH = "For PyTorch, record with nsys profile --pytorch=autograd-shapes-nvtx."
_ADVICE = {
    "no_steps": "An NVTX range around each step is such an event.",
    "no_device_events": "If the job uses a GPU, record with --trace=cuda,nvtx.",
    "no_operators": _TORCH,
    "no_shapes": _TORCH,
}


def read_processes(database: Database, fields: Sequence[EventField]) -> list[RawTrace]:
    with database.side_by_side() as start:
        ranks, tables = _ranks_and_tables(database, start)
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow's pool holds
        by_owner, of_others = _split(tables, list(ranks), database)
        of_the_file = (of_others, unread_tables(database))
        raws = [start(_read_events, own, fields, database) for own in by_owner]
        traces = []
        for (owner, place), events in zip(ranks.items(), raws, strict=True):
            raw = with_facts(events(), database, owner)
            found = (*raw.diagnostics, *of_the_file, messages(database, owner))
            raw = attrs.evolve(raw, rank=place.rank, world_size=place.world_size)
            traces.append(attrs.evolve(raw, diagnostics=found, advice=_ADVICE))
    pa.default_memory_pool().release_unused()
    return traces


def _ranks_and_tables(
    database: Database, start: Start
) -> tuple[dict[int, Header], list[pd.DataFrame]]:
    """Read the tables of events. Of several faults in a file, the same one is always raised."""
    of_ranges = start(ranges, database)  # the largest starts first
    of_ranks, of_devices, of_calls = (
        start(one, database) for one in (ranks_of, device_events, calls)
    )
    ranks, on_devices = of_ranks(), of_devices()
    of_the_profiler = [overheads(database, table) for table in OVERHEADS]
    return ranks, [*on_devices, of_calls(), of_ranges(), *of_the_profiler]


def _split(
    tables: list[pd.DataFrame], owners: list[int], database: Database
) -> tuple[list[list[pd.DataFrame]], Diagnostic]:
    """Move the rows of `tables` into tables for each process, and count the rest."""
    if len(owners) > 1 and any(table["owner"].hasnans for table in tables if "device" in table):
        raise TraceError(
            f"{database.path}: device events do not say which of the {len(owners)} processes they "
            "belong to. Export it again."
        )
    by_owner: list[list[pd.DataFrame]] = [[] for _ in owners]
    left_out = 0
    while tables:
        table = tables.pop(0)
        owner_of_row = table.pop("owner").to_numpy("int64", na_value=0 if owners[1:] else owners[0])
        left_out += (~np.isin(owner_of_row, owners) & (table["category"] != "overhead")).sum()
        parts = _taken(table, [np.flatnonzero(owner_of_row == owner) for owner in owners])
        for own, part in zip(by_owner, parts, strict=True):
            own.append(part)
    return by_owner, Diagnostic(
        "other_processes",
        left_out,
        "Events of processes that used no GPU, such as a loader's workers, are left out.",
        warning=False,
    )


def _taken(table: pd.DataFrame, parts: list[NDArray[np.intp]]) -> list[pd.DataFrame]:
    """Return the rows of each part. It moves a column at a time, so that none is held twice."""
    taken: list[dict[str, object]] = [{} for _ in parts]
    for name in table.columns:
        values = table.pop(name).array if name in _TIMES else _narrowed(table.pop(name))
        for columns, rows in zip(taken, parts, strict=True):
            columns[name] = values if len(rows) == len(values) else values.take(rows)
    return [pd.DataFrame(columns, copy=False) for columns in taken]


def _narrowed(column: "pd.Series") -> ExtensionArray:
    values: ExtensionArray = column.array
    if column.dtype.kind == "i":
        numbers = column.to_numpy("int64", na_value=0)
        largest = max(int(numbers.max(initial=0)), -int(numbers.min(initial=0)))
        for kind in (np.int8, np.int32):
            if largest <= np.iinfo(kind).max:
                return pd.arrays.IntegerArray(numbers.astype(kind), column.isna().to_numpy())
    return values


def ranks_of(database: Database) -> dict[int, Header]:
    """Return the rank and world size of each process, in the order of their GPUs.

    The processes are those that used a GPU. Failing that, they are those that called CUDA, or else
    those with NVTX ranges.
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
    return places_of(database, list(dict.fromkeys(owners)))


def _users(database: Database, tables: Sequence[str], column: str) -> set[tuple[int, int]]:
    found = (database.rows(table, ["deviceId", column], distinct=True) for table in tables)
    return {(device or 0, id // ID_SPAN) for rows in found for device, id in rows if id is not None}


def _read_events(
    tables: list[pd.DataFrame], fields: Sequence[EventField], database: Database
) -> RawTrace:
    """Return the events of one process. To save memory, it empties `tables`."""
    lasts = [table[edge].max() for table in tables for edge in _TIMES]
    last_ns, count = pd.Series(lasts, dtype="Int64").max(), sum(map(len, tables))
    valid = []
    while tables:
        table = tables.pop(0)
        # As in PyTorch's traces, an event that was still open lasts to the end of the recording.
        still_open = table["end_ns"].isna().to_numpy()
        table = table.assign(
            end_ns=table["end_ns"].fillna(last_ns) if still_open.any() else table["end_ns"],
            finished=pd.arrays.BooleanArray(np.zeros_like(still_open), ~still_open),
        )
        valid.append(table[(table["start_ns"] <= table["end_ns"]).fillna(False)])
    raw = read_table(valid, fields)
    if raw.events.empty:
        raise TraceError(f"{database.path}: a process has no event with a valid time.")
    diagnostics = (
        Diagnostic(
            "invalid_times",
            count - len(raw.events),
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
