"""Kernels, copies, fills and sync records, with the names and args that PyTorch gives them."""

from collections.abc import Sequence

import pandas as pd

from stepscope import TEXT
from stepscope_cuda.nsight.database import ID_SPAN, Database

_KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
_GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
_FILLS = "CUPTI_ACTIVITY_KIND_MEMSET"
SYNCS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"
WORK_TABLES = (_KERNELS, _GRAPHS, _COPIES, _FILLS)
WHOLE_GRAPH = "CUDA graph "

_COMMON = {
    "start": "start_ns",
    "end": "end_ns",
    "globalPid": "owner",
    "deviceId": "device",
    "contextId": "context",
    "streamId": "stream",
    "correlationId": "correlation",
}
# The names of CUPTI's enum values, which older exports lack. Ways from 11 on are unified memory.
_WAYS = "Unknown HtoD DtoH HtoA AtoH AtoA AtoD DtoA DtoD HtoH PtoP HtoD DtoH DtoD"
_MEMORIES = ("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static")
_SYNCS = ("Unknown Sync", "Event Sync", "Stream Wait Event", "Stream Sync", "Context Sync")


def device_events(database: Database) -> list[pd.DataFrame]:
    work = [_kernels(database), _graphs(database), _copies(database), _fills(database)]
    return [
        table.assign(process=table["device"].fillna(0), thread=table["stream"].fillna(0))
        for table in (*work, _syncs(database, work))
    ]


def _read(database: Database, table: str, category: str, **more: str) -> pd.DataFrame:
    rows = database.frame(table, _COMMON | more, {})
    return rows.assign(owner=rows["owner"] // ID_SPAN, category=category)


def _kernels(database: Database) -> pd.DataFrame:
    sizes = {f"{size}{axis}": f"{size}{axis}" for size in ("grid", "block") for axis in "XYZ"}
    rows = _read(
        database,
        _KERNELS,
        "kernel",
        demangledName="name",
        shortName="short",
        registersPerThread="registers per thread",
        staticSharedMemory="static",
        dynamicSharedMemory="dynamic",
        graphId="graph id",
        graphNodeId="graph node id",
        **sizes,
    )
    rows["name"] = database.texts(rows["name"].fillna(rows.pop("short"))).fillna("unknown")
    rows["shared memory"] = rows.pop("static") + rows.pop("dynamic")
    for size in ("grid", "block"):
        x, y, z = (rows.pop(f"{size}{axis}").astype(TEXT) for axis in "XYZ")
        rows[size] = ("[" + x + ", " + y + ", " + z + "]").astype("category")
    return rows


def _graphs(database: Database) -> pd.DataFrame:
    rows = _read(database, _GRAPHS, "kernel", graphId="graph id")
    return rows.assign(name=WHOLE_GRAPH + rows["graph id"].fillna(0).astype(TEXT))


def _copies(database: Database) -> pd.DataFrame:
    rows = _read(
        database,
        _COPIES,
        "gpu_memcpy",
        bytes="bytes",
        copyKind="way",
        srcKind="from",
        dstKind="to",
        srcDeviceId="fromDevice",
        dstDeviceId="toDevice",
        graphNodeId="graph node id",
    )
    way = _named(rows.pop("way"), _WAYS.split())
    source, target = (_named(rows.pop(end), _MEMORIES) for end in ("from", "to"))
    return rows.assign(name="Memcpy " + way + " (" + source + " -> " + target + ")")


def _fills(database: Database) -> pd.DataFrame:
    rows = _read(
        database, _FILLS, "gpu_memset", bytes="bytes", memKind="of", graphNodeId="graph node id"
    )
    memory = _named(rows.pop("of"), _MEMORIES)
    return rows.assign(name="Memset (" + memory + ")")


def _syncs(database: Database, work: list[pd.DataFrame]) -> pd.DataFrame:
    rows = _read(database, SYNCS, "cuda_sync", syncType="type", eventId="wait_on_cuda_event_id")
    # The table says device 0 for every GPU, so take the device of the work in the same context.
    keys = ["owner", "context"]
    homes = pd.concat([table[[*keys, "device"]] for table in work]).drop_duplicates(keys)
    device = rows[keys].merge(homes, how="left")["device"].fillna(rows["device"])
    name = _named(rows.pop("type"), _SYNCS)
    return rows.assign(device=device, name=name, cuda_sync_kind=name)


def _named(numbers: "pd.Series[int]", names: Sequence[str]) -> "pd.Series[str]":
    return numbers.map(dict(enumerate(names))).astype(TEXT).fillna("Unknown")
