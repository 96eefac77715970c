"""Reads the SQLite exports of Nsight Systems. Each process that used a GPU is a trace."""

import shlex
from collections.abc import Sequence

from stepscope import EventField, Header, RawTrace, Source, TraceError

VERSION_KEY = "nsight_systems_version"

_SQLITE = b"SQLite format 3\0"
_REPORT = b"NVIDIA Tegra Profiler Report"


def read_export(source: Source, fields: Sequence[EventField]) -> list[RawTrace] | None:
    _refuse_report(source)
    if not source.head.startswith(_SQLITE):
        return None
    from stepscope_cuda.nsight import database, processes  # slow to import

    with database.opened(source) as export:
        if export is None:
            return None
        traces = processes.read_processes(export, fields)
    source.tell(source.as_file().stat().st_size)
    return traces


def read_export_header(source: Source) -> list[Header] | None:
    _refuse_report(source)
    if not source.head.startswith(_SQLITE):
        return None
    from stepscope_cuda.nsight import database, processes

    with database.opened(source) as export:
        return list(processes.ranks_of(export).values()) if export else None


def _refuse_report(source: Source) -> None:
    report = source.path
    if not source.head.startswith(_REPORT) and report.suffix not in (".nsys-rep", ".qdrep"):
        return
    if report.name.startswith("<"):  # it came from memory
        report = report.with_name("report.nsys-rep")
    export = report.with_suffix(".sqlite")
    command = ["nsys", "export", "--type", "sqlite", "--output", str(export), str(report)]
    cause = f"{report}: this is an Nsight Systems report, of which only the export can be read"
    if export.is_file():
        raise TraceError(
            f"{cause}, such as {export.name} beside it. "
            f"If that is out of date, delete it and run:\n  {shlex.join(command)}"
        )
    raise TraceError(f"{cause}. Run this, and give the .sqlite file:\n  {shlex.join(command)}")
