"""What `load` is given: files, folders and globs, and inputs that are open or in memory."""

import glob
import inspect
import io
import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Protocol, runtime_checkable

import attrs
import pandas as pd

from stepscope.formats.frames import (
    FRAME_NAME,
    as_chrome_json,
    by_rank,
    is_chrome_frame,
    read_frame,
    with_given_in_args,
)
from stepscope.formats.source import OpenFile
from stepscope.hooks.manager import Hooks
from stepscope.model.raw import RawTrace
from stepscope.pipeline.reading import event_fields, read, standardise
from stepscope.session.collection import TraceCollection
from stepscope.support.errors import StepscopeError, TraceError
from stepscope.support.frozen import frozen

PathLike = str | os.PathLike[str]
_Read = tuple[Path, list[RawTrace]]


@runtime_checkable
class Profiler(Protocol):
    def export_chrome_trace(self, path: str, /) -> Any: ...


Input = PathLike | bytes | bytearray | memoryview | IO[Any] | io.IOBase | pd.DataFrame | Profiler


@frozen
class _Refused:
    """The error of each path that a search could not read, and which of those are folders."""

    errors: dict[Path, TraceError] = attrs.field(factory=dict)
    folders: set[Path] = attrs.field(factory=set)


@frozen
class Inputs:
    """What to load: `files`, as `expand` gives them, and a reader for each of the `others`."""

    files: dict[Path, bool]
    others: tuple[Callable[[Hooks], _Read], ...] = ()
    refused: _Refused = attrs.field(factory=_Refused)


def sort_inputs(source: Input | Iterable[Input]) -> Inputs:
    """Separate the paths, which are expanded, from the inputs that are open or in memory."""
    if isinstance(source, str) and re.match(r'\s*\[?\s*\{\s*".*?"\s*:', source[:200]):
        raise TypeError("load() takes text as a path. Give a trace's content as bytes")
    is_one = (
        isinstance(source, str | os.PathLike | TraceCollection) or _reader_of(source) is not None
    )
    given: list[Any] = [source] if is_one or not isinstance(source, Iterable) else list(source)
    paths, others = [], []
    for one in given:
        if isinstance(one, str | os.PathLike):
            paths.append(one)
        elif reader := _reader_of(one):
            others.append(partial(reader, one))
        else:
            raise TypeError(
                "load() takes a path, bytes, an open file, a DataFrame of events, a PyTorch "
                f"profiler, or a list of those, and not {type(one).__name__}"
            )
    if not given:
        raise StepscopeError("no trace was given.")
    files, refused = _list_files(paths)
    return Inputs(files, tuple(others), refused)


def expand(inputs: Iterable[PathLike]) -> dict[Path, bool]:
    """Map each file of these paths, folders and globs to whether it was asked for by name."""
    return _list_files(inputs)[0]


def _list_files(inputs: Iterable[PathLike]) -> tuple[dict[Path, bool], _Refused]:
    """Return what `expand` does, and the paths refused. A file reached twice counts once."""
    files: dict[str, tuple[Path, bool]] = {}
    refused = _Refused()
    for given in inputs:
        path = Path(os.path.expanduser(given))  # noqa: PTH111 - Path's raises for an unknown user
        for file, by_name in _files_of(path, refused).items():
            first, named_before = files.get(real := os.path.realpath(file), (file, False))
            files[real] = (first, by_name or named_before)
    return dict(files.values()), refused


def _files_of(path: Path, refused: _Refused) -> dict[Path, bool]:
    search, problem = _FolderWalk(refused), "the folder holds no files"
    # A name that exists is never a pattern: run[a].json is a file.
    if os.path.lexists(path) or not _is_pattern(str(path)):
        if not stat.S_ISDIR(_mode_of(path)):
            return {path: True}
        matches = [path]
    elif not (matches := sorted(search.matches(Path(), path.parts))):
        problem = "no such file or folder, and no file matches it as a pattern"
    if files := [file for match in matches for file in search.files_in(match)]:
        return dict.fromkeys(files, False)
    raise search.first_error or TraceError(f"{path}: {problem}.")


def _is_pattern(text: str) -> bool:
    return glob.escape(text) != text


def _mode_of(path: Path) -> int:
    """Return a path's mode, or 0 if it does not exist, which is reported when it is opened."""
    try:
        return path.stat().st_mode
    except FileNotFoundError:
        return 0
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise TraceError(f"{path}: it cannot be read: {cause}.") from None


@attrs.define
class _FolderWalk:
    """Searches folders, and notes each path that it cannot read."""

    refused: _Refused
    first_error: TraceError | None = None

    def matches(self, folder: Path, pattern: Sequence[str]) -> Iterator[Path]:
        """Yield the paths that match a pattern."""
        # Python's glob would hide unreadable folders, and follow a loop of links.
        if not pattern:
            yield folder
            return
        if not stat.S_ISDIR(self._mode(folder)):
            return
        first, *rest = pattern
        if first == "**":
            found = list(self._tree(folder)) if rest else [folder]
        elif _is_pattern(first):
            entries = self._entries(folder, with_hidden=first.startswith("."))
            found = [entry for entry in entries if fnmatch(entry.name, first)]
        else:
            child = folder / first
            found = [child] if os.path.lexists(child) or self._mode(child) else []
        for one in found:
            yield from self.matches(one, rest)

    def files_in(self, path: Path) -> list[Path]:
        """List a folder to any depth, without hidden files and folders."""
        if stat.S_ISDIR(self._mode(path)):
            return sorted(file for files in self._tree(path).values() for file in files)
        return [] if path in self.refused.errors else [path]

    def _tree(self, root: Path) -> dict[Path, list[Path]]:
        """Map each folder to its files. Links come last, so that a folder keeps its own name."""
        # A link to a folder above the root would bring in everything beside the root.
        seen = set(Path(os.path.realpath(root)).parents)
        tree: dict[Path, list[Path]] = {}
        waiting = deque([root])
        while waiting:
            folder = waiting.popleft()
            if (real := Path(os.path.realpath(folder))) in seen:
                continue
            seen.add(real)
            tree[folder] = []
            for entry in self._entries(folder):
                if stat.S_ISDIR(mode := self._mode(entry)):
                    (waiting.append if entry.is_symlink() else waiting.appendleft)(entry)
                elif (stat.S_ISREG(mode) or not mode) and entry not in self.refused.errors:
                    tree[folder].append(entry)
        return tree

    def _entries(self, folder: Path, *, with_hidden: bool = False) -> list[Path]:
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            cause = f"{folder}: the folder cannot be read: {error.strerror}."
            self._refuse(folder, TraceError(cause))
            self.refused.folders.add(folder)
            return []
        return [entry for entry in entries if with_hidden or not entry.name.startswith(".")]

    def _mode(self, path: Path) -> int:
        try:
            return _mode_of(path)
        except TraceError as error:
            self._refuse(path, error)
            if os.path.isdir(path):  # noqa: PTH112 - Path's raises
                self.refused.folders.add(path)
            return 0

    def _refuse(self, path: Path, error: TraceError) -> None:
        self.refused.errors[path] = error
        self.first_error = self.first_error or error


def save_profile(profiler: Profiler, path: Path) -> None:
    recorder = getattr(profiler, "profiler", profiler)
    if recorder is None or getattr(recorder, "kineto_results", True) is None:
        raise TraceError(
            "the profiler has no finished recording. Load it after its `with` block, or in "
            "on_trace_ready, and check that its schedule reached the active steps."
        )
    export: Any = profiler.export_chrome_trace
    # The default exporter works only once, so the user could not export the trace after us.
    repeatable = "use_python_export" in inspect.signature(export).parameters
    try:
        export(str(path), **({"use_python_export": True} if repeatable else {}))
    except (RuntimeError, OSError) as error:
        raise TraceError(
            f"the profiler cannot export its trace: {str(error).rstrip('.')}. "
            "If it has written a file already, load that."
        ) from error


def _reader_of(given: object) -> Callable[[Any, Hooks], _Read] | None:
    if isinstance(given, bytes | bytearray | memoryview):
        return _read_bytes
    if isinstance(given, pd.DataFrame):
        return _read_frame
    if isinstance(given, Profiler):
        return _read_profiler
    return _read_open_file if hasattr(given, "read") else None


def _read_open_file(file: IO[Any], hooks: Hooks, name: str | None = None) -> _Read:
    own_name = getattr(file, "name", None)
    path = Path(name or (own_name if isinstance(own_name, str) and own_name else "<open file>"))
    return path, read(OpenFile(path, file), hooks, None)


def _read_bytes(content: bytes, hooks: Hooks) -> _Read:
    return _read_open_file(io.BytesIO(content), hooks, "<bytes>")


def _read_frame(frame: pd.DataFrame, hooks: Hooks) -> _Read:
    return Path(FRAME_NAME), [
        raw if rank is None else attrs.evolve(raw, rank=rank)
        for rank, rows in by_rank(frame).items()
        for raw in _read_rows(rows, hooks)
    ]


def _read_rows(frame: pd.DataFrame, hooks: Hooks) -> list[RawTrace]:
    if is_chrome_frame(frame):
        _, raws = _read_open_file(io.BytesIO(as_chrome_json(frame)), hooks, FRAME_NAME)
        return [with_given_in_args(raw, frame) for raw in raws]
    fields = event_fields(hooks.isolating())  # the load names a plugin that fails here
    return [standardise(read_frame(frame, fields), fields, "frames")]


def _read_profiler(profiler: Profiler, hooks: Hooks) -> _Read:
    with TemporaryDirectory(prefix="stepscope-") as folder:
        save_profile(profiler, path := Path(folder, "trace.json"))
        with path.open("rb") as file:
            return _read_open_file(file, hooks, "<profiler>")
