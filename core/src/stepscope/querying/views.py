"""The views that a query may name: `events`, every table, and each other form of a table."""

from collections.abc import Iterator

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.tables.work import JOINED, WORK, compact_work
from stepscope.hooks.analysis import Analysis, Job, Scope
from stepscope.hooks.manager import Hooks
from stepscope.model.columns import LINKS, among, codes, ints, nullable, texts_at
from stepscope.model.joining import concatenate
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import DERIVED, EventType
from stepscope.querying.mentions import Mentions
from stepscope.session.request import Request, offered
from stepscope.spans.sets import NO_LINK
from stepscope.support.pandas_versions import TEXT

ARGS = "args"
_FIRST = [
    *("rank", "event", "name", "category", "role", "step", "device", "stream", "line"),
    *("line_name", "start_ns", "end_ns", "duration_ns"),
]
_NOTES = {"no_shapes": ("input_shapes", "input_types"), "no_stacks": ("module", "source")}


def views(hooks: Hooks) -> dict[str, Request]:
    """Return the request for each view, by its name in lower case."""
    tables = {"events": Request(EVENTS), **offered(hooks)}
    forms = {name: form for table in tables.values() for name, form in _forms(table)}
    return {name.lower(): request for name, request in (forms | tables).items()}


def _forms(table: Request) -> Iterator[tuple[str, Request]]:
    """Yield the table under a name that needs no quotes, and as each of its `--by` flags has it."""
    name = table.analysis.name.replace("-", "_")
    yield name, table
    for option in table.analysis.options:
        for choice in option.choices if option.name == "by" else ():
            if choice != option.default:
                yield f"{name}_by_{choice}", attrs.evolve(table, options={"by": choice})
        if option.name.startswith("by_") and option.default is False:
            yield f"{name}_{option.name}", attrs.evolve(table, options={option.name: True})


def narrowed(request: Request, mentions: Mentions) -> Request:
    """Return the request without the costly columns that the query does not read."""
    if request.analysis is EVENTS:
        return attrs.evolve(request, options={"with_args": mentions.reads(ARGS)})
    if request.analysis is not WORK:
        return request
    without = tuple(column for group in JOINED if not mentions.reads(*group) for column in group)
    needs = tuple(code for code in WORK.needs if mentions.reads(*_NOTES[code]))
    return Request(attrs.evolve(WORK, compute=compact_work, needs=needs), {"without": without})


def _events(trace: Trace, scope: Scope, with_args: bool) -> pd.DataFrame:
    events = trace.events
    is_wanted = ~among(events, "category", [DERIVED]) & scope.holds(events)
    rows = np.flatnonzero(is_wanted)
    table = events.drop(columns=["record", "level"]).iloc[rows].reset_index(drop=True)
    lines = {line.id: line.name for plane in trace.planes for line in plane.lines}
    types = (EventType(one).name.lower() for one in table["type"].cat.categories)
    links = {column: ints(table, column) for column in LINKS if column in table}
    table = table.assign(
        event=rows,
        duration_ns=table["end_ns"] - table["start_ns"],
        line_name=texts_at(
            pd.Index(list(lines)).get_indexer(pd.Index(table["line"])), lines.values()
        ),
        type=texts_at(codes(table, "type"), types),
        **{column: nullable(link, link == NO_LINK) for column, link in links.items()},
    )
    if with_args:
        texts = trace.arg_store.as_texts(ints(events, "record")[rows])
        table[ARGS] = TEXT.__from_arrow__(texts)
    return table


def _of_all_ranks(job: Job, with_args: bool) -> pd.DataFrame:
    """Join the ranks' events. Names stay categories, as plain text takes far more room."""
    ranks = [job.by_rank[rank].assign(rank=rank) for rank in job.selected_ranks]
    table = concatenate([dict(one.items()) for one in ranks])
    return table[[*_FIRST, *table.columns.difference(_FIRST, sort=False)]]


EVENTS = Analysis("events", "", _events, reduce=_of_all_ranks, reads="totals")
