"""A pool of processes that never outlive their use.

`ProcessPoolExecutor` waits for running tasks, and its workers stay when their parent is killed.
They also share one queue, so stopping one in the middle of a result can hang the pool.
"""

import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

Result = TypeVar("Result")

_STOP_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]
# A forked worker starts at once, shares our imports, and does not run the main script again.
_FORKS = sys.platform == "linux"
_CONTEXT: Any = multiprocessing.get_context("fork" if _FORKS else None)
# Past this, workers of ranks would rather run out of memory, and those of one file wait for it.
_MOST_BY_DEFAULT = 16
# What a fork is to call. It is not sent, as it may hold a whole trace.
_INHERITED: dict[int, Callable[[], object]] = {}


def can_fork() -> bool:
    """A worker of another pool leaves the other cores to its peers, and may not have children."""
    return _FORKS and multiprocessing.parent_process() is None


def default_jobs() -> int:
    """A batch system or a container may allow fewer cores than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_BY_DEFAULT)


class ProcessPool(Executor):
    """The workers start with the first task, leave Ctrl-C to their parent, and die with it.

    Leaving the `with` block kills them, whatever they are doing, and removes their temporary
    files. So take the results inside it.
    """

    def __init__(self, size: int) -> None:
        self._size, self._starting = size, Lock()
        self._workers: list[tuple[BaseProcess, Connection]] = []
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        self._threads = ThreadPoolExecutor(size)  # each waits for one worker's answer
        self._scratch: str | None = None

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        with self._starting:
            if not self._workers:
                self._start()
        return self._threads.submit(self._call, partial(fn, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process, _ in self._workers:
            process.kill()
        for process, _ in self._workers:
            process.join()
        _remove(self._scratch)
        self._threads.shutdown()
        for _, connection in self._workers:
            connection.close()

    def _start(self) -> None:
        with suppress(OSError):  # most tasks need no temporary folder
            self._scratch = tempfile.mkdtemp(prefix="stepscope-")
        for _ in range(self._size):
            ours, theirs = multiprocessing.Pipe()
            process = _CONTEXT.Process(target=_serve, args=(theirs, self._scratch))
            with theirs, _signals_held():
                process.start()
                self._workers.append((process, ours))
            self._idle.put(ours)

    def _call(self, call: Callable[[], Result]) -> Result:
        task = pickle.dumps(call, pickle.HIGHEST_PROTOCOL)
        connection = self._idle.get()
        try:
            connection.send_bytes(task)
            answer = connection.recv_bytes()
        except (EOFError, OSError):
            raise BrokenExecutor("its process ended abruptly") from None
        finally:
            self._idle.put(connection)
        result: Result
        result, error = pickle.loads(answer)
        if error is not None:
            raise error
        return result


@contextmanager
def aside(compute: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Start a computation in a fork, which shares our memory, and yield what gives its result.

    If the fork fails in any way, that computes it here, and so raises what one process would.
    """

    def result() -> Result:
        with suppress(Exception):
            return futures.pop().result()
        return compute()

    futures: list[Future[Result]] = []
    _INHERITED[id(compute)] = compute
    try:
        with ProcessPool(1) as pool:
            with suppress(OSError):
                futures.append(pool.submit(_call_inherited, id(compute)))
            yield result
    finally:
        del _INHERITED[id(compute)]


def _call_inherited(key: int) -> Any:
    return _INHERITED[key]()


@contextmanager
def _signals_held() -> Iterator[None]:
    """A new process inherits this, and so gets no signal before it has set its handlers."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(connection: Connection, scratch: str | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in _STOP_SIGNALS:
        if callable(signal.getsignal(number)):  # the parent's handler
            signal.signal(number, signal.SIG_DFL)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    tempfile.tempdir = scratch
    Thread(target=_end_with_parent, args=(scratch,), daemon=True).start()
    with suppress(EOFError, OSError, MemoryError):
        while True:
            connection.send_bytes(_answer(connection.recv_bytes()))


def _answer(task: bytes) -> bytes:
    try:
        return pickle.dumps((pickle.loads(task)(), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        try:
            return pickle.dumps((None, error))
        except Exception:
            return pickle.dumps((None, RuntimeError(f"{type(error).__name__}: {error}")))


def _end_with_parent(scratch: str | None) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        _remove(scratch)
        os._exit(1)


def _remove(scratch: str | None) -> None:
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
