"""Runs tasks on local processes or a Dask cluster. Workers read the files, and return results."""

import logging
import pickle
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, as_completed
from contextlib import contextmanager, suppress
from functools import partial
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from stepscope.hooks.blame import cause
from stepscope.support.errors import StepscopeError, TraceError, WorkerError
from stepscope.support.frozen import frozen
from stepscope.support.processes import ProcessPool, default_jobs
from stepscope.support.wording import LISTED

Item = TypeVar("Item")
Result = TypeVar("Result")

# A task costs some milliseconds, so small files share one, as long as all workers stay busy.
_BYTES_IN_A_TASK = 1_000_000
_TASKS_LEFT_FOR_A_CORE = 4  # so tasks shrink towards the end, and the workers finish together
_SCHEDULER_TIMEOUT_S = 5
_PACKAGE = "stepscope-core"


def spread(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    files: Sequence[Path | None],
    executor: Executor | None,
) -> list[Result]:
    """Return the result for each item, in order. `files` has the file that each one reads."""
    if executor is None:
        return _each(function, items)
    futures: list[Future[list[Result] | bytes]] = []
    answers: dict[Future[list[Result] | bytes], list[Result]] = {}
    try:
        for batch in _batches(files):
            futures.append(
                executor.submit(_perform, _SentCall(partial(_each, function, items[batch])))
            )
        for future in as_completed(futures):
            answer = future.result()  # the first error ends the wait
            answers[future] = pickle.loads(answer) if isinstance(answer, bytes) else answer
    except StepscopeError:
        raise
    except CancelledError:
        raise StepscopeError("the work was cancelled, as when its scheduler stops.") from None
    except Exception as error:
        raise StepscopeError(
            f"a worker failed: {cause(error).rstrip('.')}. If it ran out of memory, use fewer "
            "workers on each machine."
        ) from error
    finally:
        for future in futures:
            future.cancel()
    return [result for future in futures for result in answers[future]]


def _each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [function(item) for item in items]


def _batches(files: Sequence[Path | None]) -> Iterator[slice]:
    """Yield the items of each task. Neighbours that read one file share a task and one read."""
    first, size, tasks = 0, 0, _TASKS_LEFT_FOR_A_CORE * max(default_jobs(), 2)
    for position, file in enumerate(files):
        is_full = size >= _BYTES_IN_A_TASK or position - first >= (len(files) - first) / tasks
        if is_full and (file is None or file != files[position - 1]):
            yield slice(first, position)
            first, size = position, 0
        size += _size_of(file)
    if files:
        yield slice(first, len(files))


def _size_of(file: Path | None) -> int:
    with suppress(OSError):
        return file.stat().st_size if file else _BYTES_IN_A_TASK
    return 0


@frozen(eq=False)
class _SentCall:
    """A call that is sent as bytes, so that a worker can report failing to unpickle it."""

    call: Callable[[], Any] | bytes

    def __reduce__(self) -> tuple[object, ...]:
        return _SentCall, (
            self.call if isinstance(self.call, bytes) else cloudpickle.dumps(self.call),
        )


def _perform(task: _SentCall) -> Any:
    try:
        if not isinstance(task.call, bytes):
            return task.call()
        return _packed(_unpacked(task.call)())
    except WorkerError as error:
        raise StepscopeError(f"a worker on {socket.gethostname()} {error}") from None


def _packed(results: object) -> bytes:
    with suppress(Exception):
        return pickle.dumps(results, pickle.HIGHEST_PROTOCOL)
    # The slower cloudpickle also takes a class that came with the call, and cannot be imported.
    content: bytes = cloudpickle.dumps(results)
    return content


def _unpacked(content: bytes) -> Any:
    try:
        return pickle.loads(content)
    except (ImportError, AttributeError) as error:
        raise WorkerError(
            f"lacks code that the task needs ({cause(error)}). Install the same versions of "
            "stepscope and its plugins there."
        ) from None


def nothing_readable(errors: Sequence[TraceError], what: str) -> TraceError:
    if len(errors) == 1:
        return errors[0]
    causes = "\n".join(map(str, islice(errors, LISTED)))
    return TraceError(f"none of the {len(errors)} {what} is a readable trace.\n{causes}")


@contextmanager
def local_processes(jobs: int | None, files: int) -> Iterator[Executor | None]:
    """Yield a pool of at most one process for each file, or None if one process will do."""
    count = min(jobs or default_jobs(), files)
    if count < 2:
        yield None
        return
    with ProcessPool(count) as pool:
        yield pool


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    """Yield an executor on the Dask cluster at this address, once its workers are checked."""
    try:
        import distributed
    except ImportError:
        raise StepscopeError(
            "--scheduler needs Dask. Install the extra, as in: pip install '.[dask]'"
        ) from None
    logging.disable()  # Dask logs the tracebacks of errors that it raises as well
    try:
        with _connected(distributed, address) as client:
            _check_workers(client, address)
            yield client.get_executor(pure=False)
    finally:
        logging.disable(logging.NOTSET)


def _connected(distributed: Any, address: str) -> Any:
    try:
        distributed.comm.resolve_address(address)  # a client with a bad address is slow to close
        return distributed.Client(address, timeout=_SCHEDULER_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise StepscopeError(
            f"cannot reach a Dask scheduler at {address} ({cause(error)}). Give the address that "
            "`dask scheduler` prints."
        ) from None


def _check_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=_SCHEDULER_TIMEOUT_S)
    except TimeoutError:
        raise StepscopeError(
            f"the scheduler at {address} has no workers. Start some: dask worker {address}"
        ) from None
    ours = metadata.version(_PACKAGE)
    for worker, theirs in client.run(metadata.version, _PACKAGE, on_error="return").items():
        # Other errors mean that the worker has just gone, which the scheduler deals with.
        if theirs != ours and isinstance(theirs, str | metadata.PackageNotFoundError):
            has = f"stepscope {theirs}" if isinstance(theirs, str) else "no stepscope"
            raise StepscopeError(f"the worker {worker} has {has}. Install version {ours} there.")
