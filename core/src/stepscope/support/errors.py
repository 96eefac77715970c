"""The errors that the command prints without a traceback, and the warning of lost input."""

import errno
from collections.abc import Collection


class StepscopeError(Exception):
    """Bad input or usage. The message names the cause and what to do."""


class TraceError(StepscopeError):
    """A file cannot be read as a trace."""


class CutOffError(TraceError, EOFError):
    """A compressed file's content ends early. A reader may keep what came before."""

    cause = "the compressed file is cut off"


class WorkerError(StepscopeError):
    """A worker lacks a file or code. The message continues "a worker on HOST ..."."""


class PluginError(StepscopeError):
    """A plugin's hook raised, or gave an answer of the wrong form. `plugins` are those at fault."""

    def __init__(self, *args: object, plugins: Collection[str] = ()) -> None:
        super().__init__(*args)
        self.plugins = tuple(plugins)


def is_for_lack_of_memory(error: BaseException | None) -> bool:
    """Whether memory ran out anywhere in the error's chain. No file or plugin is then to blame."""
    while error is not None:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        error = error.__cause__ or error.__context__
    return False


class StepscopeWarning(UserWarning):
    """Part of the input is missing or unreadable, so the result does not cover all of it."""
