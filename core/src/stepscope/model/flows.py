"""The flows of a raw trace: arrows between events, which a vendor may turn into links."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stepscope.model.columns import ints, spans_of
from stepscope.spans.nesting import enclosing, follow
from stepscope.spans.sets import NO_LINK, Ints, Spans

# A flow is recorded as points: its start, any steps on the way, and its end. A point is in the
# event around it, unless it has `is_before`: then it belongs to the next event of its thread.
START, STEP, END = range(3)
POINT_COLUMNS = {
    **dict.fromkeys(("category", "name", "id", "process", "thread"), "object"),
    **{"time_ns": "int64", "phase": "int8", "is_before": "bool"},
}


def flows_of(
    points: pd.DataFrame, events: pd.DataFrame, places: Sequence[tuple[int | str, int | str]]
) -> pd.DataFrame:
    """Return a row for each hop of a flow. `places` has the process and thread of each line."""
    points = points.sort_values("time_ns", kind="stable", ignore_index=True)
    # Ids are unique only within a category, and may be used again. Two clocks may put an end before
    # its start, so the nth start goes with the nth end. If any is missing, time decides.
    same_id = points.groupby(["category", "id"], sort=False, dropna=False).ngroup()
    phase = points["phase"]
    starts, ends = ((phase == one).groupby(same_id) for one in (START, END))
    in_turn = (phase != STEP) & (starts.transform("sum") == ends.transform("sum"))
    nth = phase.groupby([same_id, phase]).cumcount().where(in_turn, starts.cumsum() - 1)
    order = np.lexsort((phase, nth, same_id))
    key = np.c_[same_id, nth][order]
    hops = np.flatnonzero((key[1:] == key[:-1]).all(axis=1) & (phase.to_numpy()[order[:-1]] != END))
    first, second = order[hops], order[hops + 1]
    row, time_ns = _events_at(points, events, places), ints(points, "time_ns")
    flows = points.loc[first, ["category", "name", "id"]].assign(
        source=row[first], target=row[second], start_ns=time_ns[first], end_ns=time_ns[second]
    )
    return flows.sort_values("start_ns", kind="stable", ignore_index=True)


def _events_at(
    points: pd.DataFrame, events: pd.DataFrame, places: Sequence[tuple[int | str, int | str]]
) -> Ints:
    """Return each point's event: the innermost that starts there, or else is around it."""
    number_of = {place: number for number, place in enumerate(dict.fromkeys(places))}
    line = np.array([number_of[place] for place in places], np.int64)[ints(events, "line")]
    wanted = zip(points["process"], points["thread"], strict=True)
    own_line = np.array([number_of.get(place, NO_LINK) for place in wanted], np.int64)
    spans, time_ns = spans_of(events), ints(points, "time_ns")
    found = enclosing(spans, line, Spans(time_ns, time_ns), own_line)

    order = np.lexsort((spans.end, spans.start))
    following = pd.merge_asof(
        pd.DataFrame({"line": own_line, "at": time_ns}),
        pd.DataFrame({"line": line[order], "at": spans.start[order], "position": order}),
        on="at",
        by="line",
        direction="forward",
    )["position"]
    later = following.fillna(NO_LINK).to_numpy(np.int64)
    starts_there = (later != NO_LINK) & (follow(spans.start, later) == time_ns)
    found = np.where(starts_there | points["is_before"].to_numpy(), later, found)
    return follow(events.index.to_numpy(), found)
