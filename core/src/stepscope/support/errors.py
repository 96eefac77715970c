"""The errors that a user can act on, which the command prints without a traceback, and the
warning that input was lost.
"""


class StepscopeError(Exception):
    """Bad input or usage. The message names the cause and what to do."""


class TraceError(StepscopeError):
    """A file cannot be read as a trace."""


class CutOffError(TraceError, EOFError):
    """A compressed file's content ends early. A reader may keep what came before."""

    cause = "the compressed file is cut off"


class WorkerError(StepscopeError):
    """A worker lacks something. The message goes on from "a worker"."""


class PluginError(StepscopeError):
    """A plugin's hook raised, or gave an answer of the wrong form."""


class StepscopeWarning(UserWarning):
    """Part of the input is missing or unreadable, so the result does not cover all of it."""
