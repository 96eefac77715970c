"""`stepscope.load`, and `stepscope.trace_handler`, which loads from inside a job."""

import os
import re
import socket
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from itertools import count
from pathlib import Path
from typing import Any

import attrs

from stepscope.api.registry import Registry
from stepscope.api.results import summary, warn_of_lost_input
from stepscope.formats.source import Progress
from stepscope.hooks.manager import Hooks
from stepscope.hooks.rules import read_rules
from stepscope.model.diagnostics import as_table
from stepscope.pipeline.captured_graphs import GraphCapture, capture_of
from stepscope.pipeline.classification import SymbolResolver
from stepscope.pipeline.draft import Settings
from stepscope.pipeline.vendor import check_vendor
from stepscope.session.collection import TraceCollection
from stepscope.session.inputs import (
    Input,
    Inputs,
    PathLike,
    Profiler,
    expand,
    save_profile,
    sort_inputs,
)
from stepscope.session.opening import cache_for, open_session
from stepscope.session.reader import FileReader
from stepscope.support.cache.folder import Folder
from stepscope.support.cache.store import NO_CACHE
from stepscope.support.errors import StepscopeError


def load(
    source: Input | Iterable[Input],
    *,
    registry: Registry | None = None,
    vendor: str | None = None,
    rules: PathLike | Iterable[PathLike] | None = None,
    step_marker: str | None = None,
    steps_only: bool = False,
    symbol_resolver: SymbolResolver | None = None,
    graph_capture: PathLike | Iterable[PathLike] | None = None,
    capture: int | str | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    jobs: int | None = None,
    cache: bool | PathLike = False,
) -> TraceCollection:
    """Load a file, folder or glob, bytes, an open file, a DataFrame of events, a finished
    `torch.profiler.profile`, or a list of those.

    `vendor` names the plugin to take, whichever has the strongest claim. `rules` are TOML files.
    `step_marker` is a regular expression for the names of the events that define steps.
    `steps_only` derives no timeline but `Steps`. `symbol_resolver` takes the names of an XLA
    module and of one of its ops, and gives the framework op's name or None.
    `graph_capture` names the traces in which the replayed graphs were captured.
    `capture` picks one of several captures, by its number or by the name of a file or folder.
    `executor` reads the files, now and for each table.
    `progress` is called with a file's path, the bytes read so far, and its size.
    `jobs` is how many processes or threads load a large file, if there is no `executor`. By
    default, and with 1, none is started. The processes are new interpreters, so a program with
    threads may ask for them.
    `cache` keeps the traces for later loads: in the command's cache, or in the folder given.
    """
    if jobs is not None and jobs < 1:
        raise StepscopeError(f"jobs is a number of processes from 1 up, not {jobs}.")
    inputs = sort_inputs(source)
    hooks, settings = _hooks_and_settings(
        registry, vendor, rules, step_marker, steps_only, symbol_resolver, graph_capture
    )
    kept = cache_for(_folder(cache), hooks) if cache else NO_CACHE
    reader = FileReader(hooks, progress, cache=kept, jobs=1 if executor else jobs or 1)
    session = open_session(inputs, reader, settings, capture, executor)
    of_ranks = {rank: trace.diagnostics for rank, trace in session.in_memory.items()}
    warn_of_lost_input(as_table(session.diagnostics, of_ranks))
    return TraceCollection(session)


def _folder(cache: bool | PathLike) -> Folder:
    return Folder() if isinstance(cache, bool) else Folder(Path(cache).expanduser().absolute())


def _hooks_and_settings(
    registry: Registry | None = None,
    vendor: str | None = None,
    rules: PathLike | Iterable[PathLike] | None = None,
    step_marker: str | None = None,
    steps_only: bool = False,
    symbol_resolver: SymbolResolver | None = None,
    graph_capture: PathLike | Iterable[PathLike] | None = None,
) -> tuple[Hooks, Settings]:
    """Check the options of `load`, and return the plugins and the settings that they name."""
    hooks = (registry or Registry()).hooks
    check_vendor(vendor, hooks)
    own_rules = tuple(
        rule for file in _as_list(rules) for rule in read_rules(Path(file).expanduser())
    )
    settings = Settings(_compiled(step_marker), steps_only, symbol_resolver, vendor, own_rules)
    captures = tuple(_captures(_as_list(graph_capture), hooks, settings))
    return hooks, attrs.evolve(settings, captures=captures)


def _as_list(paths: PathLike | Iterable[PathLike] | None) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())


def _captures(paths: list[PathLike], hooks: Hooks, settings: Settings) -> Iterator[GraphCapture]:
    """Yield the graph captures. Each file is read alone, as a rank may have several."""
    plain = Settings(steps_only=True, vendor=settings.vendor, rules=settings.rules)
    for file in expand(paths):
        session = open_session(Inputs({file: True}), FileReader(hooks), plain)
        yield from map(capture_of, TraceCollection(session).values())


def _compiled(step_marker: str | None) -> re.Pattern[str] | None:
    try:
        return None if step_marker is None else re.compile(step_marker)
    except re.error as error:
        raise StepscopeError(
            f"the step marker {step_marker!r} is not a regular expression: {error}."
        ) from None


def trace_handler(
    folder: PathLike | None = None,
    *,
    callback: Callable[[TraceCollection], object] | None = None,
    **options: Any,
) -> Callable[[Profiler], None]:
    """Return a function for the `on_trace_ready` of `torch.profiler.profile`.

    It loads each recording with the `options` of `load` but `capture`, `executor`, `progress`,
    `jobs` and `cache`, and passes it to `callback`, which by default writes the summary to stderr.
    With a `folder` it also keeps the recording there. Any exception in keeping or analysing it,
    or in `callback`, becomes a warning, and the job goes on.
    """
    if not isinstance(folder, str | os.PathLike | None):
        raise TypeError("write on_trace_ready=trace_handler(), with a folder or callback= if any")
    hooks, settings = _hooks_and_settings(
        **options
    )  # a mistake should not wait for the first cycle
    root = None if folder is None else Path(folder).expanduser().absolute()

    def handle(profiler: Profiler) -> None:
        try:
            inputs = sort_inputs(profiler if root is None else _kept(profiler, root))
            traces = TraceCollection(open_session(inputs, FileReader(hooks), settings))
            (callback or _show)(traces)
        except Exception as error:  # no fault of ours or of the callback is worth a training job
            cause = error if isinstance(error, StepscopeError) else repr(error)
            warnings.warn(f"stepscope skipped a recording: {cause}", RuntimeWarning, stacklevel=2)

    return handle


def _kept(profiler: Profiler, root: Path) -> Path:
    """Save a recording in a folder named after its last step, which its ranks thus share."""
    capture = root / f"step{getattr(profiler, 'step_num', 0)}"
    stem = f"{socket.gethostname()}_{os.getpid()}"
    try:
        capture.mkdir(parents=True, exist_ok=True)
        taken = {entry.name for entry in capture.iterdir()}
    except OSError as error:
        raise StepscopeError(f"{capture}: cannot make the folder: {error.strerror}.") from None
    earlier = sum(name.startswith(f"{stem}.") for name in taken)
    # If an earlier file was removed, the next number may be taken.
    names = (f"{stem}.{number}.pt.trace.json.gz" for number in count(earlier))
    save_profile(profiler, file := capture / next(name for name in names if name not in taken))
    return file


def _show(traces: TraceCollection) -> None:
    sys.stderr.write(summary(traces))
