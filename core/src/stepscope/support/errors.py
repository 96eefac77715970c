"""The errors that the command prints without a traceback, and the warning of lost input."""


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
    """A plugin's hook raised, or gave an answer of the wrong form."""


class StepscopeWarning(UserWarning):
    """Part of the input is missing or unreadable, so the result does not cover all of it."""
