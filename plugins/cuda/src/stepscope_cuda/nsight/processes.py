"""One trace for each process of an export, as ids and steps are valid only within a process."""

from collections.abc import Sequence

import attrs
import pandas as pd

from stepscope import Diagnostic, EventField, Header, RawTrace, TraceError, read_table
from stepscope_cuda.nsight.database import ID_SPAN, Database
from stepscope_cuda.nsight.device_events import WHOLE_GRAPH, WORK_TABLES, device_events
from stepscope_cuda.nsight.facts import messages, unread_tables, with_facts
from stepscope_cuda.nsight.host_events import CALLS, RANGES, host_events
from stepscope_cuda.nsight.ranks import places_of

_TORCH = "For PyTorch, record with nsys profile --pytorch=autograd-shapes-nvtx."
_ADVICE = {
    "no_steps": "An NVTX range around each step is such an event.",
    "no_device_events": "If the job uses a GPU, record with --trace=cuda,nvtx.",
    "no_operators": _TORCH,
    "no_shapes": _TORCH,
}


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
        unread_tables(database),
    )
    traces = []
    for owner, place in ranks.items():
        own = [table[table["owner"] == owner].drop(columns="owner") for table in tables]
        raw = with_facts(_read_events(own, fields, database), database, owner)
        found = (*raw.diagnostics, *of_the_file, messages(database, owner))
        raw = attrs.evolve(raw, rank=place.rank, world_size=place.world_size)
        traces.append(attrs.evolve(raw, diagnostics=found, advice=_ADVICE))
    return traces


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
    last_ns = pd.concat([table[edge] for table in tables for edge in ("start_ns", "end_ns")]).max()
    valid = []
    for table in tables:
        # As in PyTorch's traces, an event that was still open lasts to the end of the recording.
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
