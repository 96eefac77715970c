"""Gives the work of replayed graphs the calls under which it was captured."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.model.captured import CAPTURED_CALLS, template_of
from stepscope.model.columns import (
    codes,
    codes_for,
    first_present,
    has_role,
    ints,
    present,
    texts_at,
    with_codes,
)
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.vocabulary import WORK_ROLES, Role
from stepscope.pipeline.graph_captures import Capture
from stepscope.pipeline.graph_matching import MismatchError, match
from stepscope.timeline.nesting import follow, holds_at, nearest
from stepscope.timeline.spans import NO_LINK, Ints

CODES = ("graph_replay", "capture_mismatch", "capture_unverified")
_TAKEN_OVER = {
    CAPTURED_CALLS: "calls",
    "input_shapes": "input_shapes",
    "input_types": "input_types",
}


def with_captures(
    events: pd.DataFrame, args: ArgStore, captures: Sequence[Capture], rank: int
) -> tuple[pd.DataFrame, list[Diagnostic]]:
    """Ranks may differ, so a rank's own captures are taken if there are any."""
    captures = [one for one in captures if one.rank == rank] or captures
    graphs = [graph for capture in captures for graph in capture.graphs]
    replays = _replays(events, args, any(graph.forks for graph in graphs))
    matched: list[pd.DataFrame] = []
    position = np.full(len(events), NO_LINK)
    reasons, unmatched, unverified = [], 0, 0
    for rows in replays:
        try:
            launches = match(events.iloc[rows[0]], args, graphs)
        except MismatchError as error:
            reasons.append(str(error))
            unmatched += len(rows)
        else:
            position[rows] = sum(map(len, matched)) + np.arange(len(launches))
            matched.append(launches)
            unverified += 0 if launches["kernel"].notna().any() else len(rows)
    if matched:
        found = pd.concat(matched)
        for column, source in _TAKEN_OVER.items():
            texts = texts_at(position, found[source])
            events = events.assign(**{column: first_present(texts, events.get(column, texts))})
    files = ", ".join(dict.fromkeys(one.source for one in captures))
    return events, [
        *(found for one in captures for found in one.damage),
        Diagnostic(
            "capture_mismatch",
            unmatched if replays else 1,
            f"Replays do not match {files}, and get no operators from it: "
            f"{reasons[0] if reasons else 'the trace replays no graph'}.",
        ),
        Diagnostic(
            "capture_unverified",
            unverified,
            "Replays match their capture in the number and kinds of their work, but it names no "
            "kernels to check. A capture at another batch size would match too, with wrong shapes.",
        ),
    ]


def with_captured_families(events: pd.DataFrame) -> pd.DataFrame:
    """A replayed kernel that no rule knows takes the family of its nearest captured call."""
    family = codes(events, "family").copy()
    rows = np.flatnonzero(
        present(events, CAPTURED_CALLS) & has_role(events, Role.KERNEL) & (family < 0)
    )
    if not len(rows):
        return events
    template = template_of(events[CAPTURED_CALLS].cat.categories, with_modules=False)
    of_call = codes_for("family", template.calls["family"])
    leaf = template.leaves[codes(events, CAPTURED_CALLS)[rows]]
    family[rows] = follow(of_call, follow(nearest(template.parent, of_call >= 0), leaf))
    return with_codes(events, "family", family)


def _replays(events: pd.DataFrame, args: ArgStore, by_node: bool) -> list[Ints]:
    """Return for each distinct order of work its replays, as a matrix of rows."""
    launch = ints(events, "launch")
    is_replayed = holds_at(has_role(events, Role.GRAPH_LAUNCH), launch)
    rows = np.flatnonzero(is_replayed & has_role(events, *WORK_ROLES))
    rows = rows[
        np.lexsort((ints(events, "end_ns")[rows], ints(events, "start_ns")[rows], launch[rows]))
    ]
    kinds = codes(events, "name").astype(np.int64)
    if by_node:
        node, _ = args.distinct(ints(events, "record")[rows], ["graph node id"])
        kinds[rows] += node.astype(np.int64) << 32
    alike: dict[bytes, list[Ints]] = {}
    for replay in np.split(rows, np.flatnonzero(np.diff(launch[rows])) + 1) if len(rows) else ():
        alike.setdefault(kinds[replay].tobytes(), []).append(replay)
    return [np.array(replays) for replays in alike.values()]
