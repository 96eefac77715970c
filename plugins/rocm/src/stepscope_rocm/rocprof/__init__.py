"""Reads rocprofv3's JSON and its rocpd database. Each process is a trace."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stepscope import EventField, Header, RawTrace, Source

if TYPE_CHECKING:
    from stepscope_rocm.rocprof.recording import Recording

FORMAT_KEY = "rocprofv3_format"
TOP_KEY = "rocprofiler-sdk-tool"

_SQLITE = b"SQLite format 3\0"
_JSON = re.compile(rb'(?s)(?:\xef\xbb\xbf)?\s*\{(.*?)"%b"\s*:\s*[\[{]' % TOP_KEY.encode())


def read_output(source: Source, fields: Sequence[EventField]) -> list[RawTrace] | None:
    if (recordings := _recordings(source)) is None:
        return None
    from stepscope_rocm.rocprof import processes  # slow to import

    return processes.read_processes(recordings, fields, source.path)


def read_output_header(source: Source) -> list[Header] | None:
    if (recordings := _recordings(source)) is None:
        return None
    from stepscope_rocm.rocprof import processes

    return processes.headers_of(recordings, source.path)


def _recordings(source: Source) -> "list[Recording] | None":
    if source.head.startswith(_SQLITE):
        from stepscope_rocm.rocprof import rocpd

        return rocpd.read_database(source)
    found = TOP_KEY.encode() in source.head and _JSON.match(source.head)  # the pattern is slow
    if found and b'"traceEvents"' not in found[1]:
        from stepscope_rocm.rocprof import document

        return document.read_document(source)
    return None
