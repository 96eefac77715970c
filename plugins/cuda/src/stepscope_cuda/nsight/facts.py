"""What an export says beside its events: names, devices, the clock and the profiler's messages."""

import re
from collections.abc import Mapping
from typing import Any

import attrs

from stepscope import Diagnostic, RawLine, RawTrace
from stepscope_cuda.nsight import VERSION_KEY
from stepscope_cuda.nsight.database import ID_SPAN, Database
from stepscope_cuda.nsight.device_events import SYNCS, WORK_TABLES
from stepscope_cuda.nsight.host_events import CALLS, OVERHEADS, RANGES

_READ = {*WORK_TABLES, SYNCS, CALLS, RANGES, *OVERHEADS}
_WARNING, _ERROR = 2, 3
_LOSS = re.compile(r"(?i)not all (cuda|nvtx)|dropped|lost|incomplete|truncated")
_NUMBERS = {
    "smCount": "numSms",
    "totalMemory": "totalGlobalMem",
    "computeMajor": "computeMajor",
    "computeMinor": "computeMinor",
}


def with_facts(raw: RawTrace, database: Database, owner: int) -> RawTrace:
    """Return the trace with its thread names, version, devices and base time.

    The export also has the job's environment, which may hold secrets and is never kept.
    """
    named = database.frame("ThreadNames", {"globalTid": "id", "nameId": "name"}, {})
    named = named[(named["id"] // ID_SPAN).isin([owner])].dropna()
    names = dict(zip(named["id"] % ID_SPAN, database.texts(named["name"]), strict=True))
    lines = [
        RawLine(line.process, line.thread, f"thread {line.thread} ({names[line.thread]})")
        if line.process == "host" and line.thread in names
        else line
        for line in raw.lines
    ]
    export = dict(database.rows("META_DATA_EXPORT", [], ["name", "value"]))
    export |= dict(database.rows("EXPORT_META_DATA", [], ["name", "value"]))  # its older name
    stated = database.rows("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"])
    starts = [at for (at,) in stated if 0 < (at or 0) < 2**62]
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
    """Return the GPUs' properties, under the numbers that this process gives to those it sees."""
    gpus = {
        gpu: {
            key: value
            for key, value in zip(["name", *_NUMBERS.values()], [name, *values], strict=True)
            if value is not None
        }
        for gpu, *values, name in database.rows("TARGET_INFO_GPU", ["id", *_NUMBERS], ["name"])
    }
    visible = database.rows("TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"])
    own = {number: gpus[gpu] for user, number, gpu in visible if user == pid and gpu in gpus}
    return {number: known for number, known in (own or gpus).items() if number is not None}


def unread_tables(database: Database) -> Diagnostic:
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


def messages(database: Database, owner: int) -> Diagnostic:
    """Return the profiler's errors and its warnings of lost data. Others change no result here."""
    rows = database.rows("DIAGNOSTIC_EVENT", ["severity", "globalPid"], ["text"])
    serious = [
        str(text)
        for severity, id, text in rows
        if (id or 0) // ID_SPAN % ID_SPAN in (0, owner % ID_SPAN)
        and (severity == _ERROR or (severity == _WARNING and _LOSS.search(str(text))))
    ]
    message = f"The profiler says: {' '.join(list(dict.fromkeys(serious))[:3])}"
    return Diagnostic("profiler_messages", len(serious), message)
