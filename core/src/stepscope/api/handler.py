"""`stepscope.trace_handler`."""

import inspect
import os
import socket
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stepscope.api.loading import load
from stepscope.api.summary import summary
from stepscope.errors import StepscopeError
from stepscope.model.collection import TraceCollection
from stepscope.pipeline.files import PathLike
from stepscope.readers.profiler import Profiler, save_profile


def trace_handler(
    folder: PathLike | None = None,
    *,
    callback: Callable[[TraceCollection], object] | None = None,
    **options: Any,
) -> Callable[[Profiler], None]:
    """Return a function for the `on_trace_ready` of `torch.profiler.profile`.

    It loads each recording with the `options` of `load`, and passes it to `callback`, which by
    default writes the summary to stderr. With a `folder` it also keeps the recording there.
    One that cannot be kept or analysed gives a warning, and the job goes on.
    """
    inspect.signature(load).bind("", **options)  # a misspelt option should not wait for a step
    root = None if folder is None else Path(folder).expanduser().absolute()

    def handle(profiler: Profiler) -> None:
        try:
            traces = load(profiler if root is None else _kept(profiler, root), **options)
            (callback or _show)(traces)
        except StepscopeError as error:
            warnings.warn(f"stepscope skipped a recording: {error}", RuntimeWarning, stacklevel=2)

    return handle


def _kept(profiler: Profiler, root: Path) -> Path:
    """The ranks of one cycle end on the same step, and so share a folder."""
    capture = root / f"step{getattr(profiler, 'step_num', 0)}"
    stem = f"{socket.gethostname()}_{os.getpid()}"
    try:
        capture.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StepscopeError(f"{capture}: cannot make the folder: {error.strerror}.") from None
    earlier = len(list(capture.glob(f"{stem}.*")))
    save_profile(profiler, file := capture / f"{stem}.{earlier}.pt.trace.json.gz")
    return file


def _show(traces: TraceCollection) -> None:
    sys.stderr.write(summary(traces))
