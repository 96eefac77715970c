"""Shows how far a long load has come."""

import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console

from stepscope.wording import printable

if TYPE_CHECKING:
    from rich.progress import Progress

Result = TypeVar("Result")

_PATIENCE_S = 1.0
_LOG_INTERVAL_S = 5.0


class ProgressDisplay:
    """A bar on a terminal, and an occasional line in a log. A quick load shows neither."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._next_s = time.monotonic() + (_PATIENCE_S if console.is_terminal else _LOG_INTERVAL_S)
        self._bar: Progress | None = None

    def reading(self, path: Path, done: int, size: int) -> None:
        self.show(f"{'Reading' if done < size else 'Analysing'} {printable(path.name)}", done, size)

    def show(self, label: str, done: int, total: int) -> None:
        if time.monotonic() < self._next_s:
            return
        if self._console.is_terminal:
            bar = self._bar = self._bar or _new_bar(self._console)
            bar.update(bar.task_ids[0], description=label, completed=done, total=total + 1)
            bar.start()
        else:
            self._console.out(f"{label}: {done / total:.0%}", highlight=False)
            self._next_s = time.monotonic() + _LOG_INTERVAL_S

    def stop(self) -> None:
        self._next_s = float("inf")
        if self._bar and self._bar.live.is_started:
            self._bar.stop()


def _new_bar(console: Console) -> "Progress":
    from rich import progress  # slow to import

    label = progress.TextColumn("{task.description}", markup=False)
    columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
    bar = progress.Progress(label, *columns, console=console, transient=True)
    bar.add_task("")
    return bar


class Watched(Executor):
    """Reports the share of an executor's tasks that are done."""

    def __init__(self, executor: Executor, display: ProgressDisplay) -> None:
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
