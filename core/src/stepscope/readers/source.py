"""Opens a file for the readers, whatever its compression."""

import inspect
import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, BinaryIO

import attrs
from xopen import xopen

from stepscope.errors import TraceError
from stepscope.plugins.declarations import Source

Progress = Callable[[Path, int, int], None]

_HEAD_BYTES = 64 * 1024
# Decoding is fastest while a block's objects still fit in the processor's cache.
_CHUNK_BYTES = 128 * 1024


@attrs.frozen
class OpenFile:
    """A file of the caller's, which is read from where it stands and is left open."""

    path: Path
    file: IO[Any]


class _Borrowed(io.RawIOBase):
    """Hides a file's name, which may end in .gz though it decompresses, and its `close`."""

    def __init__(self, file: IO[Any]) -> None:
        self._file = file
        self._is_text = isinstance(file.read(0), str)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._is_text:  # a character takes up to four bytes
            content = self._file.read(len(buffer) // 4).encode(errors="replace")
        else:
            content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


class _Content:
    """A file's decompressed bytes."""

    def __init__(self, given: Path | OpenFile, stack: ExitStack) -> None:
        self._stack = stack
        self._file: BinaryIO
        if isinstance(given, Path):
            self.path, self._file = given, stack.enter_context(given.open("rb"))
        else:
            self.path, self._file = given.path, io.BufferedReader(_Borrowed(given.file))
        self._stream = stack.enter_context(xopen(self._file, "rb", threads=0))
        self._plain = self.path if self._stream is self._file and self._file.seekable() else None
        self.head = self._stream.read(_HEAD_BYTES)

    def chunks(self, progress: Progress | None) -> Iterator[bytes]:
        yield self.head
        with _explained(self.path):
            size = self.path.stat().st_size if progress else 0
            while chunk := self._stream.read(_CHUNK_BYTES):
                if progress and self._file.seekable():
                    progress(self.path, self._file.seek(0, io.SEEK_CUR), size)
                yield chunk

    def as_file(self) -> Path:
        if self._plain is None:
            with _explained(self.path):
                folder = self._stack.enter_context(TemporaryDirectory(prefix="stepscope-"))
                path = Path(folder, "content")
                copy = self._stack.enter_context(path.open("w+b"))
                copy.writelines(self.chunks(None))
                copy.seek(len(self.head))
            self._stream, self._plain = copy, path
        return self._plain


@contextmanager
def open_source(given: Path | OpenFile, progress: Progress | None = None) -> Iterator[Source]:
    """Open a file. `progress` gets its path, the bytes read from disk, and its size."""
    with ExitStack() as stack:
        with _explained(given if isinstance(given, Path) else given.path):
            content = _Content(given, stack)
        if not content.head.strip():
            raise TraceError(f"{content.path}: the file is empty. {_why_empty(given)}")
        yield Source(
            content.path, content.head, content.chunks(progress), make_file=content.as_file
        )


def is_untouched(source: Source) -> bool:
    return inspect.isgenerator(source.chunks) and (
        inspect.getgeneratorstate(source.chunks) == inspect.GEN_CREATED
    )


def _why_empty(given: Path | OpenFile) -> str:
    if isinstance(given, OpenFile):
        return "An open file is read from where it stands, so seek to its start."
    if ".pb" in given.suffixes:
        return (
            "An XPlane profile is written empty if it passes protobuf's 2 GB limit. "
            "Record fewer steps."
        )
    return "The profiler may have been stopped before it wrote. Record again."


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
