"""Opens a file for the readers, whatever its compression."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

from xopen import xopen

from stepscope.errors import TraceError
from stepscope.plugins.declarations import Source

Progress = Callable[[Path, int, int], None]

_HEAD_BYTES = 64 * 1024
# Decoding is fastest while a block's objects still fit in the processor's cache.
_CHUNK_BYTES = 128 * 1024


@contextmanager
def open_source(path: Path, progress: Progress | None = None) -> Iterator[Source]:
    """Open a file. `progress` gets its path, the bytes read from disk, and its size."""
    with ExitStack() as stack:
        with _explained(path):
            file = stack.enter_context(path.open("rb"))
            stream = stack.enter_context(xopen(file, "rb", threads=0))
            head = stream.read(_HEAD_BYTES)
        if not head.strip():
            cause = (
                "An XPlane profile is written empty if it passes protobuf's 2 GB limit. "
                "Record fewer steps."
                if ".pb" in path.suffixes
                else "The profiler may have been stopped before it wrote. Record again."
            )
            raise TraceError(f"{path}: the file is empty. {cause}")
        size = path.stat().st_size

        def rest() -> Iterator[bytes]:
            with _explained(path):
                while chunk := stream.read(_CHUNK_BYTES):
                    if progress and file.seekable():
                        progress(path, file.seek(0, io.SEEK_CUR), size)
                    yield chunk

        yield Source(path, head, chain([head], rest()))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise TraceError(f"{path}: no such file or folder.") from None
    except EOFError:
        raise TraceError(
            f"{path}: the compressed file is cut off. Copy it again, or record again."
        ) from None
    except Exception as error:  # each decompressor has error classes of its own
        cause = getattr(error, "strerror", None) or error
        raise TraceError(f"{path}: the file cannot be read: {cause}.") from error
