"""Writes traces as Chrome JSON, XPlane or Parquet, in a form that reads back."""

import gzip
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from stepscope.errors import StepscopeError
from stepscope.model.trace import Trace
from stepscope.output.files import replacing
from stepscope.output.traces.chrome import write_chrome
from stepscope.output.traces.parquet import write_parquet
from stepscope.output.traces.xplane import write_xplane

Writer = Callable[[Sequence[Trace], BinaryIO], None]


def _write_gzipped_chrome(traces: Sequence[Trace], file: BinaryIO) -> None:
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as compressed:
        write_chrome(traces, cast(BinaryIO, compressed))


_WRITERS: dict[str, Writer] = {
    ".json": write_chrome,
    ".json.gz": _write_gzipped_chrome,
    ".pb": write_xplane,
    ".parquet": write_parquet,
}


def writer_for(path: Path) -> Writer:
    for ending, writer in _WRITERS.items():
        if path.name.lower().endswith(ending):
            return writer
    raise StepscopeError(
        f"{path}: the extension picks the format. Use .json or .json.gz (for Perfetto), "
        ".xplane.pb or .parquet."
    )


def write_traces(traces: Sequence[Trace], path: Path) -> None:
    writer = writer_for(path)
    with replacing(path) as file:
        writer(traces, file)
