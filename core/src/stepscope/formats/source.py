"""Opens a file for the readers, whatever its compression."""

import gzip
import io
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from xopen import xopen

from stepscope.formats.limits import check_expansion
from stepscope.formats.look_alikes import look_alike
from stepscope.hooks.declarations import Source
from stepscope.support.errors import CutOffError, TraceError
from stepscope.support.frozen import frozen

Progress = Callable[[Path, int, int], None]

_HEAD_BYTES = 64 * 1024
_CHUNK_BYTES = 128 * 1024
_TAIL_PIECE_BYTES = 4096
_MOST_TAIL_PIECES = 1024


@frozen
class OpenFile:
    """A file object of the caller's. It is read from its current position and left open."""

    path: Path
    file: IO[Any]


@contextmanager
def open_source(
    given: Path | OpenFile,
    progress: Progress | None = None,
    jobs: int = 1,
    *,
    may_be_empty: bool = False,
) -> Iterator[Source]:
    """Open a file. `progress` gets its path, the bytes read from disk, and its size."""
    with ExitStack() as stack:
        with _explained(given if isinstance(given, Path) else given.path):
            content = _Content(given, stack, progress)
        if not may_be_empty and not content.head.strip():
            raise TraceError(f"{content.path}: the file is empty. {_why_empty(given)}")
        head, chunks = content.head[:_HEAD_BYTES], content.chunks()
        plain = content.plain
        size = plain.stat().st_size if plain else 0
        yield Source(
            content.path,
            head,
            chunks,
            make_file=content.as_file,
            jobs=jobs,
            # Workers need the real path: to them, a name such as /dev/stdin means another file.
            plain=_real(plain) if plain else None,
            tell=partial(_tell, progress if plain else None, content.path, size),
        )


def _tell(progress: Progress | None, path: Path, size: int, done: int) -> None:
    if progress:
        progress(path, done, size)


def _real(path: Path) -> Path | None:
    with suppress(OSError):
        return Path(os.path.realpath(path, strict=True))
    return None


def part_of(path: Path, offset: int, size: int | None) -> Iterator[bytes]:
    """Yield this many bytes of a plain file, or all up to its end."""
    with _explained(path), path.open("rb", buffering=0) as file:
        file.seek(offset)
        if size is None:
            yield from _read_all(file)
        while size:
            if not (chunk := file.read(min(size, _CHUNK_BYTES))):
                raise OSError("it got shorter while it was read")
            size -= len(chunk)
            yield chunk


class _Borrowed(io.RawIOBase):
    """Counts the bytes read from a file, and keeps xopen from closing it.

    It hides a caller's file name, which may end in .gz although the object already decompresses.
    """

    def __init__(self, file: IO[Any], name: str | None = None) -> None:
        self._file = file
        self._is_text = isinstance(file.read(0), str)
        self._position = 0
        self._is_ours = name is not None
        if name:
            self.name = name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._is_ours:  # saves a copy
            self._position += (size := self._file.readinto(buffer))  # type: ignore[attr-defined]
            return int(size)
        if self._is_text:  # a character takes up to four bytes
            content = self._file.read(len(buffer) // 4).encode(errors="replace")
        else:
            content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def tell(self) -> int:
        return self._position

    def from_the_start(self) -> IO[Any]:
        self._file.seek(-self._position, io.SEEK_CUR)
        return self._file


class _Sparing(io.BufferedReader):
    """Feeds a decompressor in small reads, so that the bytes read measure its progress."""

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[:_HEAD_BYTES])


class _Content:
    """A file's decompressed bytes."""

    def __init__(self, given: Path | OpenFile, stack: ExitStack, progress: Progress | None) -> None:
        self._stack, self._progress = stack, progress
        if isinstance(given, Path):
            self.path, file = given, stack.enter_context(given.open("rb"))
            self._raw = _Borrowed(file, str(given))
        else:
            self.path, self._raw = given.path, _Borrowed(given.file)
        self._file = _Sparing(self._raw)
        self._start = self._file.peek()
        stream: Any = stack.enter_context(xopen(self._file, "rb", threads=0))
        self._is_compressed = stream is not self._file
        is_plain_file = isinstance(given, Path) and given.is_file() and not self._is_compressed
        self.plain = self.path if is_plain_file else None
        self._pieces = self._decompressed(stream) if self._is_compressed else _read_all(stream)
        self._fault: CutOffError | None = None
        self.head = self._take(_HEAD_BYTES)
        if self._fault and not self.head.strip():
            raise self._fault

    def _decompressed(self, stream: Any) -> Iterator[bytes]:
        """Yield the content up to any fault, and store the fault for `chunks` to raise."""
        stream, size = getattr(stream, "raw", stream), 0
        try:
            while piece := stream.read1(_CHUNK_BYTES):
                size += len(piece)
                check_expansion(self.path, self._raw.tell(), size, "a trace, decompress it first")
                yield piece
        except (TraceError, MemoryError):
            raise
        except Exception as error:  # each decompressor has error classes of its own
            if getattr(error, "errno", None):
                raise
            tail = self._gzip_tail(size)
            if not size and not tail and not isinstance(error, EOFError):
                raise look_alike(self.path, self._start) or error from None
            yield tail
            self._fault = _cut_off(self.path, error)

    def _gzip_tail(self, given: int) -> bytes:
        """Recover with Python's gzip what the fast gzip reader dropped in its failed read."""
        pieces: list[bytes] = []
        with suppress(Exception), gzip.open(self._raw.from_the_start()) as again:
            again.seek(given)
            while len(pieces) < _MOST_TAIL_PIECES and (piece := again.read1(_TAIL_PIECE_BYTES)):
                pieces.append(piece)
        return b"".join(pieces)

    def _take(self, size: int) -> bytes:
        """Return at least this many bytes, unless the content ends."""
        pieces = []
        while size > 0 and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def chunks(self) -> Iterator[bytes]:
        yield self.head
        progress = self._progress
        with _explained(self.path):
            size = self.path.stat().st_size if progress else 0
            while chunk := self._take(_CHUNK_BYTES // 2):
                if progress and size:
                    progress(self.path, self._raw.tell(), size)
                yield chunk
        if self._fault:
            raise self._fault

    def as_file(self) -> Path:
        if self.plain is None:
            with _explained(self.path):
                folder = self._stack.enter_context(TemporaryDirectory(prefix="stepscope-"))
                path = Path(folder, "content")
                copy = self._stack.enter_context(path.open("w+b"))
                copy.writelines(self.chunks())
                copy.seek(len(self.head))
            self._pieces, self.plain = _read_all(copy), path
        return self.plain


def _read_all(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def _cut_off(path: Path, error: Exception) -> CutOffError:
    cause = CutOffError.cause
    if not isinstance(error, EOFError):
        cause = f"the compressed file is damaged, so any value in it may be wrong ({error})"
    fault = CutOffError(f"{path}: {cause}. Copy it again, or record again.")
    fault.cause = cause
    return fault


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
    except (TraceError, MemoryError):
        raise
    except Exception as error:  # each decompressor has error classes of its own
        cause = getattr(error, "strerror", None) or error
        raise TraceError(f"{path}: the file cannot be read: {cause}.") from error
