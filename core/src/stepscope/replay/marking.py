"""The critical path as a derived timeline."""

import pandas as pd

from stepscope.analysis.diagnostics import WARNINGS
from stepscope.analysis.request import Request
from stepscope.analysis.run import run
from stepscope.analysis.selection import Selection
from stepscope.model.algebra import remove_lines
from stepscope.model.collection import TraceCollection
from stepscope.model.trace import AnyTrace
from stepscope.pipeline.timelines import with_timeline
from stepscope.plugins.declarations import Timeline
from stepscope.replay.critical_path import CRITICAL_PATH

NAME = "Critical Path"


def chains_of(traces: TraceCollection, selection: Selection) -> pd.DataFrame:
    return chains_with_warnings(traces, selection)[0]


def chains_with_warnings(traces: TraceCollection, selection: Selection) -> list[pd.DataFrame]:
    return run(traces, [Request(CRITICAL_PATH, {"by": "event"}), Request(WARNINGS)], selection)


def names_on(chain: pd.DataFrame) -> "pd.Series[str]":
    """Name each piece, with its rank if the path has left its own."""
    elsewhere = "rank " + chain["on_rank"].astype("str") + ": "
    prefix = elsewhere.where(chain["on_rank"] != chain["rank"], "")
    return prefix + chain["name"].fillna(chain["category"])


def marked(trace: AnyTrace, chains: pd.DataFrame) -> AnyTrace:
    """Add the trace's own chain to the host's plane, in place of any from an earlier export."""
    chain = chains[chains["rank"] == trace.rank]
    earlier = [
        one for plane in trace.planes for one in plane.lines if one.derived and one.name == NAME
    ]
    events = pd.DataFrame(
        {
            "name": names_on(chain),
            "start_ns": chain["start_ns"],
            "end_ns": chain["start_ns"] + chain["duration_ns"],
            "step": chain["step"],
            "path_category": chain["category"],
            "on_rank": chain["on_rank"],
        }
    )
    trace = remove_lines(trace, earlier) if earlier else trace
    return with_timeline(trace, Timeline(NAME, None, events)) if len(events) else trace
