"""The executors behind `--jobs` and `--scheduler`."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib import metadata
from typing import Any

from stepscope.errors import StepscopeError
from stepscope.plugins.blame import cause
from stepscope.processes import ProcessPool, default_jobs

_PATIENCE_S = 5
_PACKAGE = "stepscope-core"


@contextmanager
def local_processes(jobs: int | None, files: int) -> Iterator[Executor | None]:
    count = min(jobs or default_jobs(), files)
    if count < 2:
        yield None
        return
    with ProcessPool(count) as pool:
        yield pool


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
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
        return distributed.Client(address, timeout=_PATIENCE_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise StepscopeError(
            f"cannot reach a Dask scheduler at {address} ({cause(error)}). Give the address that "
            "`dask scheduler` prints."
        ) from None


def _check_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=_PATIENCE_S)
    except TimeoutError:
        raise StepscopeError(
            f"the scheduler at {address} has no workers. Start some: dask worker {address}"
        ) from None
    ours = metadata.version(_PACKAGE)
    for worker, theirs in client.run(metadata.version, _PACKAGE, on_error="return").items():
        # One that has just gone is the scheduler's business.
        if theirs != ours and isinstance(theirs, str | metadata.PackageNotFoundError):
            has = f"stepscope {theirs}" if isinstance(theirs, str) else "no stepscope"
            raise StepscopeError(f"the worker {worker} has {has}. Install version {ours} there.")
