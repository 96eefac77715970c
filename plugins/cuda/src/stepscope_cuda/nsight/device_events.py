"""Kernels, copies, fills and sync records, with the names and args that PyTorch gives them."""

from collections.abc import Sequence

import pandas as pd

from stepscope import TEXT
from stepscope_cuda.nsight.database import ID_SPAN, Database
from stepscope_cuda.nsight.labels import label_for_all, labels_from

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
    return rows.assign(owner=rows["owner"] // ID_SPAN, category=label_for_all(category, rows))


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
    rows["name"] = database.texts(rows["name"].fillna(rows.pop("short")), "unknown")
    rows["shared memory"] = rows.pop("static") + rows.pop("dynamic")
    for size in ("grid", "block"):
        rows[size] = labels_from(_popped(rows, *(f"{size}{axis}" for axis in "XYZ")), _as_list)
    return rows


def _as_list(sizes: pd.DataFrame) -> "pd.Series[str]":
    x, y, z = (values.astype(TEXT) for _, values in sizes.items())
    return "[" + x + ", " + y + ", " + z + "]"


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
    name = labels_from(_popped(rows, "way", "from", "to"), _name_of_copy)
    return rows.assign(name=name)


def _name_of_copy(copies: pd.DataFrame) -> "pd.Series[str]":
    way = _named(copies["way"], _WAYS.split())
    source, target = (_named(copies[end], _MEMORIES) for end in ("from", "to"))
    return "Memcpy " + way + " (" + source + " -> " + target + ")"


def _fills(database: Database) -> pd.DataFrame:
    rows = _read(
        database, _FILLS, "gpu_memset", bytes="bytes", memKind="of", graphNodeId="graph node id"
    )
    name = labels_from(
        _popped(rows, "of"), lambda of: "Memset (" + _named(of["of"], _MEMORIES) + ")"
    )
    return rows.assign(name=name)


def _syncs(database: Database, work: list[pd.DataFrame]) -> pd.DataFrame:
    rows = _read(database, SYNCS, "cuda_sync", syncType="type", eventId="wait_on_cuda_event_id")
    # The table says device 0 for every GPU, so take the device of the work in the same context.
    keys = ["owner", "context"]
    homes = pd.concat([table[[*keys, "device"]] for table in work]).drop_duplicates(keys)
    device = rows[keys].merge(homes, how="left")["device"].fillna(rows["device"])
    name = labels_from(_popped(rows, "type"), lambda syncs: _named(syncs["type"], _SYNCS))
    return rows.assign(device=device, name=name, cuda_sync_kind=name)


def _popped(rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return pd.DataFrame({column: rows.pop(column) for column in columns}, copy=False)


def _named(numbers: "pd.Series[int]", names: Sequence[str]) -> "pd.Series[str]":
    return numbers.map(dict(enumerate(names))).astype(TEXT).fillna("Unknown")
