"""Loads what the command line names, with its workers and a progress bar."""

import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console

from stepscope.api.loading import load
from stepscope.cli import process
from stepscope.cli.flags import LoadingFlags, registry_of
from stepscope.session.collection import Session
from stepscope.session.discovery import without_duplicates
from stepscope.session.inputs import expand
from stepscope.session.request import Selection
from stepscope.session.workers import cluster, local_processes
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.processes import default_jobs
from stepscope.support.wording import printable

if TYPE_CHECKING:
    from rich.progress import Progress


Result = TypeVar("Result")

_BAR_DELAY_S = 1.0
_FRAME_S = 0.1
_LOG_INTERVAL_S = 5.0
# Smaller inputs are slow only on a busy machine, which is no reason to write to a log.
_LARGE_BYTES = 5 * 10**6
_MANY_FILES = 100

# A fork in the middle of a drawing would inherit the locks of stderr and the console, still held.
_DRAWING = Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_DRAWING.acquire, after_in_parent=_DRAWING.release, after_in_child=_DRAWING.release
    )


def selection(rank: int | None, steps: str | None) -> Selection:
    """Parse `--rank` and `--steps`."""
    if steps is None:
        return Selection(rank)
    if steps.isdecimal():
        return Selection(rank, slice(int(steps), int(steps) + 1))
    if not (bounds := re.fullmatch(r"(\d*):(\d*)", steps)):
        raise StepscopeError(f"--steps takes A:B, A:, :B or one step's number, not {steps!r}.")
    return Selection(rank, slice(*(int(bound) if bound else None for bound in bounds.groups())))


@frozen
class Loading:
    """What the command line says of which traces to load, and how."""

    paths: list[str]
    how: LoadingFlags
    # Workers send back tables. A command that needs every event reads the ranks in turn.
    spreads_ranks: bool = True

    @property
    def inputs(self) -> list[str | Path]:
        """The paths that are read, which no output may replace."""
        of_flags = (self.how.rules, self.how.graph_capture, self.how.plugin)
        return [*self.paths, *(path for paths in of_flags for path in paths or ())]

    @contextmanager
    def opened(self, *, with_timelines: bool = False, is_silent: bool = True) -> Iterator[Session]:
        """Yield the session. Its ranks load on demand, so do the analysis inside the block.

        Timelines are derived only `with_timelines`, as that takes time and most commands read none.
        If the block `is_silent`, progress is also shown while no file is being read.
        """
        display = _ProgressDisplay(Console(stderr=True))
        files = self._files()
        with self._workers(files) as executor:
            registry = registry_of(self.how.plugin, self.how.disable_plugin)
            process.resume()
            try:
                if is_silent:
                    display.keep_showing(files)
                yield load(
                    self.paths,
                    registry=registry,
                    vendor=self.how.vendor,
                    rules=self.how.rules,
                    step_marker=self.how.step_marker,
                    steps_only=self.how.steps_only or not with_timelines,
                    graph_capture=self.how.graph_capture,
                    capture=self.how.capture,
                    executor=executor and _Watched(executor, display),
                    progress=display.reading,
                    jobs=self.how.jobs or default_jobs(),
                    # A cluster's workers may have other code under the same version.
                    cache=not self.how.no_cache and self.how.scheduler is None,
                ).session
            finally:
                display.stop()

    def _files(self) -> list[Path]:
        if self.how.scheduler is not None and self.how.jobs is not None:
            raise StepscopeError("give --jobs or --scheduler, not both.")
        return list(without_duplicates(expand(self.paths), self.how.capture)[0])

    def _workers(self, files: list[Path]) -> AbstractContextManager[Executor | None]:
        pipes = [file for file in files if os.path.exists(file) and not file.is_file()]  # noqa: PTH110
        if self.how.scheduler is None:
            return local_processes(
                self.how.jobs, len(files) if self.spreads_ranks and not pipes else 1
            )
        if pipes:
            raise StepscopeError(
                f"a worker cannot read the pipe {pipes[0]}. Leave out --scheduler."
            )
        return cluster(self.how.scheduler)


class _ProgressDisplay:
    """A bar on a terminal, and an occasional line in a log. A quick load shows neither."""

    def __init__(self, console: Console) -> None:
        self._console, self._started_s = console, time.monotonic()
        self._next_s = self._started_s + (_BAR_DELAY_S if console.is_terminal else _LOG_INTERVAL_S)
        self._bar: Progress | None = None
        self._latest: tuple[str, int, int] = ("", 0, 0)
        self._is_repeating, self._stopped = False, Event()

    def reading(self, path: Path, done: int, size: int) -> None:
        self.show(f"{'Reading' if done < size else 'Analysing'} {printable(path.name)}", done, size)

    def show(self, label: str, done: int, total: int) -> None:
        self._latest = (label, done, total)
        self._draw()

    def keep_showing(self, files: list[Path]) -> None:
        """Show the latest state whenever it is due, as much of the work reports nothing."""
        what = printable(files[0].name) if len(files) == 1 else f"{len(files):,} files"
        self._latest = (f"Working on {what}", 0, 0)
        if self._console.is_terminal or _is_much(files):
            self._start_repeating()

    def stop(self) -> None:
        self._stopped.set()
        with _DRAWING:
            if self._bar and self._bar.live.is_started:
                self._bar.stop()

    def _start_repeating(self) -> None:
        if not self._is_repeating:
            self._is_repeating = True
            with suppress(RuntimeError):  # no thread can be started
                Thread(target=self._repeat, daemon=True).start()

    def _repeat(self) -> None:
        while not self._stopped.wait(_FRAME_S if self._bar else _BAR_DELAY_S):
            self._draw()

    def _draw(self) -> None:
        with _DRAWING:
            if (now_s := time.monotonic()) < self._next_s or self._stopped.is_set():
                return
            label, done, total = self._latest
            if self._console.is_terminal:
                bar = self._bar = self._bar or _new_bar(self._console)
                bar.update(bar.task_ids[0], description=label, completed=done, total=total + 1)
                bar.start()
                bar.refresh()
                self._next_s = now_s + _FRAME_S
                self._start_repeating()
            else:
                state = (
                    f"{done / total:.0%}" if done < total else f"{now_s - self._started_s:.0f} s"
                )
                self._console.out(f"{label}: {state}", highlight=False)
                self._next_s = now_s + _LOG_INTERVAL_S


def _is_much(files: list[Path]) -> bool:
    with suppress(OSError, ValueError):
        return len(files) > _MANY_FILES or sum(one.stat().st_size for one in files) > _LARGE_BYTES
    return False


def _new_bar(console: Console) -> "Progress":
    from rich import progress  # slow to import

    label = progress.TextColumn("{task.description}", markup=False)
    columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
    # Its own thread would draw without our lock.
    bar = progress.Progress(label, *columns, console=console, transient=True, auto_refresh=False)
    bar.add_task("")
    return bar


class _Watched(Executor):
    """Wraps an executor, to show the share of its tasks that are done."""

    def __init__(self, executor: Executor, display: _ProgressDisplay) -> None:
        self._executor, self._display = executor, display
        self._submitted, self._done, self._lock = 0, 0, Lock()

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        with self._lock:
            if self._done == self._submitted:  # a new round
                self._submitted = self._done = 0
            self._submitted += 1
        future = self._executor.submit(fn, *args, **kwargs)
        future.add_done_callback(self._count)
        return future

    def _count(self, future: Future[Any]) -> None:
        with self._lock:
            self._done += 1
            if not future.cancelled():
                self._display.show("Reading the ranks", self._done, self._submitted)
