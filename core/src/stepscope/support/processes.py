"""A pool of processes that never outlive their use.

`ProcessPoolExecutor` waits for running tasks, and its workers stay when their parent is killed.
They also share one queue, so stopping one in the middle of a result can hang the pool.

Only the command forks, and only in a process that was started to run it. A fork of another program
would inherit the locks that its threads hold, and run its finalisers. There each worker is a new
interpreter, which unlike those of `multiprocessing` does not run the program's main module again.
"""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Event, Lock, Thread, main_thread
from typing import Any, Protocol, TypeVar

import cloudpickle

Result = TypeVar("Result")

_STOP_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]
# A forked worker starts at once and shares our imports.
_FORKS = sys.platform == "linux"
_CONTEXT: Any = multiprocessing.get_context("fork" if _FORKS else None)
# More workers tend to run out of memory on a job's ranks, and gain nothing on a single file.
_MOST_BY_DEFAULT = 16
_PATIENCE_S = 0.02
_START_OF_A_WORKER = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    f"import {__name__} as processes; processes._serve_in_a_new_interpreter(*sys.argv[1:3])"
)

_is_the_command = False
_owns_the_process = False
_is_a_new_interpreter = False
_has_a_spare_core = Event()
_has_a_spare_core.set()
_turns: list[Connection] = []
_answers: list[Connection] = []  # of the forks


def run_as_the_command(*, owns_the_process: bool) -> None:
    """Use every core by default, and fork if no other program runs in this process."""
    global _is_the_command, _owns_the_process
    _is_the_command, _owns_the_process = True, owns_the_process


def is_worker() -> bool:
    return _is_a_new_interpreter or multiprocessing.parent_process() is not None


def can_fork() -> bool:
    """Whether this process may fork. A worker may not, as its peers use the other cores."""
    return _FORKS and _owns_the_process and not is_worker()


def default_jobs() -> int:
    """Return 1 in the library, and in the command the cores that this process may use."""
    if not _is_the_command:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_BY_DEFAULT)


class _Worker(Protocol):
    def kill(self) -> None: ...

    def join(self) -> None: ...


class _NewInterpreter:
    """A worker in a new Python interpreter, which shares only its parent's import path.

    `subprocess` starts it without running Python code or fork handlers in the child.
    """

    def __init__(self, connection: Connection, scratch: str | None) -> None:
        if not sys.executable or hasattr(sys, "frozen"):  # that would be the program itself
            raise OSError("this program has no Python interpreter to start")
        descriptor, paths = connection.fileno(), [one for one in sys.path if isinstance(one, str)]
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START_OF_A_WORKER, str(descriptor), scratch or "", *paths],
            stdin=subprocess.PIPE,  # closes when we end, which tells the worker to end too
            pass_fds=[descriptor],
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # slow to start, and unused
        )

    def kill(self) -> None:
        self._process.kill()

    def join(self) -> None:
        self._process.communicate()


def _started(connection: Connection, scratch: str | None) -> _Worker:
    # Windows cannot pass on a descriptor, and never forks.
    if not _owns_the_process and os.name == "posix":
        return _NewInterpreter(connection, scratch)
    process = _CONTEXT.Process(target=_serve_in_multiprocessing, args=(connection, scratch))
    process.start()
    worker: _Worker = process
    return worker


class ProcessPool(Executor):
    """A pool whose workers start with the first task, ignore Ctrl-C, and die with their parent.

    Leaving the `with` block kills them, whatever they are doing, and removes their temporary files.
    So take the results inside it.
    """

    def __init__(self, size: int) -> None:
        self._size, self._starting = size, Lock()
        self._workers: list[tuple[_Worker, Connection]] = []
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
            self._scratch = self._scratch or tempfile.mkdtemp(prefix="stepscope-")
        for _ in range(self._size):
            ours, theirs = multiprocessing.Pipe()
            with theirs, _signals_held():
                self._workers.append((_started(theirs, self._scratch), ours))
            self._idle.put(ours)

    def _call(self, call: Callable[[], Result]) -> Result:
        task = cloudpickle.dumps(call, pickle.HIGHEST_PROTOCOL)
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
def aside(
    compute: Callable[[], Result], *, is_next: bool = False
) -> Iterator[Callable[[], Result]]:
    """Start `compute` in a fork, and yield a function that waits for its result.

    If the fork fails in any way, that function computes the result in this process, and so raises
    the same errors as a run with no fork. Call this only if `can_fork`. A fork that `is_next`
    begins only when another is done, or when its own result is asked for.
    """
    ours, theirs = multiprocessing.Pipe()

    def result() -> Result:
        if is_next:
            _let_the_next_begin()
        with suppress(Exception), _spare_core(True):
            value: Result = ours.recv()
            return value
        return compute()

    with _awaited(ours), _spare_core(False), _turn() if is_next else nullcontext() as turn:
        fork = _CONTEXT.Process(target=_answer_once, args=(theirs, compute, turn))
        try:
            with theirs, _signals_held(), suppress(OSError):
                fork.start()
            yield result
        finally:
            if fork.pid is not None:
                fork.kill()
                fork.join()


@contextmanager
def _awaited(answer: Connection) -> Iterator[None]:
    with answer:
        _answers.append(answer)
        try:
            yield
        finally:
            _answers.remove(answer)


@contextmanager
def _turn() -> Iterator[Connection]:
    """Yield a connection that gets a message when the next fork may begin."""
    awaited, giver = multiprocessing.Pipe(duplex=False)
    with awaited, giver:
        _turns.append(giver)
        try:
            yield awaited
        finally:
            _turns.remove(giver)


def _let_the_next_begin() -> None:
    for giver in _turns:
        giver.send_bytes(b"")


@contextmanager
def in_a_thread(compute: Callable[[], Result], is_wanted: bool) -> Iterator[Callable[[], Result]]:
    """Like `aside`, for NumPy's work, which releases Python's lock. Unless wanted, start none."""
    with ThreadPoolExecutor(1) as threads:
        result = compute
        if is_wanted:
            with suppress(RuntimeError):  # no more threads can be started
                result = threads.submit(compute).result
        yield result


def await_spare_core() -> None:
    """Wait, in a thread whose work is not urgent, while this process and a fork both compute."""
    # An interrupt at the wrong moment leaves the event clear, which must not hold up the exit.
    while main_thread().is_alive() and _a_fork_computes():
        if _has_a_spare_core.wait(_PATIENCE_S):
            return


def _a_fork_computes() -> bool:
    with suppress(OSError, ValueError):  # its connection has just been closed
        return not all(answer.poll() for answer in _answers.copy())
    return True


@contextmanager
def _spare_core(is_spare: bool) -> Iterator[None]:
    was_spare = _has_a_spare_core.is_set()
    try:
        (_has_a_spare_core.set if is_spare else _has_a_spare_core.clear)()
        yield
    finally:
        (_has_a_spare_core.set if was_spare else _has_a_spare_core.clear)()


def _answer_once(ours: Connection, compute: Callable[[], object], turn: Connection | None) -> None:
    """Send back the result of `compute`, which the fork inherits: it may hold a whole trace."""
    _become_a_worker(None, _await_parent)
    with suppress(Exception):
        if turn:
            turn.recv_bytes()
        try:
            answer = compute()
        finally:
            _let_the_next_begin()  # now, as a large answer waits until it is read
        ours.send(answer)


@contextmanager
def _signals_held() -> Iterator[None]:
    """Block the stop signals, so that a new process gets none before it has set its handlers."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve_in_a_new_interpreter(descriptor: str, scratch: str) -> None:
    global _is_a_new_interpreter
    _is_a_new_interpreter = True
    _serve(Connection(int(descriptor)), scratch or None, partial(os.read, 0, 1))


def _serve_in_multiprocessing(connection: Connection, scratch: str | None) -> None:
    _serve(connection, scratch, _await_parent)


def _await_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()


def _serve(connection: Connection, scratch: str | None, await_parent: Callable[[], object]) -> None:
    _become_a_worker(scratch, await_parent)
    from stepscope.support.memory import keep_for_reuse  # only now, as it is slow to import

    keep_for_reuse()
    with suppress(EOFError, OSError, MemoryError):
        while True:
            connection.send_bytes(_answer(connection.recv_bytes()))


def _become_a_worker(scratch: str | None, await_parent: Callable[[], object]) -> None:
    """Leave Ctrl-C to the parent, and end when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in _STOP_SIGNALS:
        if callable(signal.getsignal(number)):  # the parent's handler
            signal.signal(number, signal.SIG_DFL)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    tempfile.tempdir = scratch
    Thread(target=_end_with_parent, args=(await_parent, scratch), daemon=True).start()


def _answer(task: bytes) -> bytes:
    try:
        return pickle.dumps((pickle.loads(task)(), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        try:
            return pickle.dumps((None, error))
        except Exception:
            return pickle.dumps((None, RuntimeError(f"{type(error).__name__}: {error}")))


def _end_with_parent(await_parent: Callable[[], object], scratch: str | None) -> None:
    await_parent()
    _remove(scratch)
    os._exit(1)


def _remove(scratch: str | None) -> None:
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
