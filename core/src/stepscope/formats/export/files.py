"""The reader and writer of each export format. Slow to import, so import it on demand."""

import gzip
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from stepscope.formats.export.chrome import read_chrome, write_chrome
from stepscope.formats.export.parquet import read_parquet, write_parquet
from stepscope.formats.export.xplane import read_xplane, write_xplane
from stepscope.model.trace import Trace
from stepscope.support.errors import StepscopeError

READERS = {"chrome": read_chrome, "parquet": read_parquet, "xplane": read_xplane}

_Writer = Callable[[Sequence[Trace], BinaryIO], None]


def _write_gzipped_chrome(traces: Sequence[Trace], file: BinaryIO) -> None:
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as compressed:
        write_chrome(traces, cast(BinaryIO, compressed))


_WRITERS: dict[str, _Writer] = {
    ".json": write_chrome,
    ".json.gz": _write_gzipped_chrome,
    ".pb": write_xplane,
    ".parquet": write_parquet,
}


def writer_for(path: Path) -> _Writer:
    for ending, writer in _WRITERS.items():
        if path.name.lower().endswith(ending):
            return writer
    raise StepscopeError(
        f"{path}: the extension picks the format. Use .json or .json.gz (for Perfetto), "
        ".xplane.pb or .parquet."
    )
