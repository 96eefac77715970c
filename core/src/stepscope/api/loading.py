"""`stepscope.load`."""

import os
import re
from collections.abc import Iterable

from stepscope.api.registry import Registry, hooks_of
from stepscope.errors import StepscopeError
from stepscope.model.collection import TraceCollection
from stepscope.pipeline.files import PathLike, expand
from stepscope.pipeline.job import load_job
from stepscope.pipeline.stages import Settings
from stepscope.pipeline.symbols import SymbolResolver
from stepscope.readers.source import Progress


def load(
    source: PathLike | Iterable[PathLike],
    *,
    registry: Registry | None = None,
    step_marker: str | None = None,
    steps_only: bool = False,
    symbol_resolver: SymbolResolver | None = None,
    progress: Progress | None = None,
) -> TraceCollection:
    """Load a file, a folder, a glob, or a list of those.

    `step_marker` is a regular expression for the names of the events that define steps.
    `steps_only` derives no timeline but `Steps`. `symbol_resolver` takes the names of an XLA
    module and of one of its ops, and gives the framework op's name or None.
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
    settings = Settings(pattern, steps_only, symbol_resolver)
    return load_job(files, hooks_of(registry or Registry()), settings, progress)
