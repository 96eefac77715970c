"""The errors that a user can act on. The command prints them without a traceback."""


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
