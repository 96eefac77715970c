"""`stepscope.load`."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from stepscope.api.registry import Registry, hooks_of
from stepscope.errors import StepscopeError
from stepscope.model.collection import TraceCollection
from stepscope.model.trace import Trace
from stepscope.pipeline.files import PathLike, expand
from stepscope.pipeline.job import load_job
from stepscope.pipeline.stages import load_trace
from stepscope.readers.source import Progress


def load(
    source: PathLike | Iterable[PathLike],
    *,
    registry: Registry | None = None,
    step_marker: str | None = None,
    progress: Progress | None = None,
) -> TraceCollection:
    """Load a file, a folder, a glob, or a list of those.

    `step_marker` is a regular expression for the names of the events that define steps.
    `progress` is called with a file's path, the bytes read so far, and its size.
    """
    files = expand([source] if isinstance(source, str | os.PathLike) else source)
    if not files:
        raise StepscopeError("no trace was given.")
    try:
        pattern = None if step_marker is None else re.compile(step_marker)
    except re.error as error:
        raise StepscopeError(
            f"the step marker {step_marker!r} is not a regular expression: {error}."
        ) from None
    hooks = hooks_of(registry or Registry())

    def load_one(path: Path, rank: int) -> Trace:
        return load_trace(path, hooks, pattern, progress, rank)

    return load_job(files, hooks, load_one)
