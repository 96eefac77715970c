"""`stepscope.summary`."""

from stepscope.analysis.run import Selection
from stepscope.analysis.summary import summarize
from stepscope.api.tables import as_collection
from stepscope.model.collection import TraceCollection
from stepscope.model.trace import Trace


def summary(traces: TraceCollection | Trace) -> str:
    """Return what `stepscope summary` shows, as plain text."""
    # Imported here, so that only those who ask for text load a terminal library.
    from stepscope.output.summary import print_summary
    from stepscope.output.terminal import as_text

    result = summarize(as_collection(traces, "summary"), Selection())
    return as_text(lambda console: print_summary(console, result, None))
