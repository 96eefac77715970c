"""What the device's own records say of the streams that calls waited for."""

import attrs
import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints, present
from stepscope.model.links import match_ids
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import SYNC_ROLES, Role
from stepscope.readers.values import whole_number
from stepscope.replay.graph.streams import Streams
from stepscope.timeline.nesting import follow, holds_at
from stepscope.timeline.spans import NO_LINK, Ints, Mask


@attrs.frozen(eq=False, repr=False)
class SyncRecords:
    """For each `call` that has a record: the chain of its stream, and the work that it awaits.

    `chain` is NO_LINK for a stream with no work. `awaited` is known if it `names_event`.
    """

    call: Ints
    chain: Ints
    names_stream: Mask
    names_event: Mask
    awaited: Ints

    def of(self, calls: Ints) -> "SyncRecords":
        """Return a row for each of these calls. One with no record names nothing."""
        at = pd.Index(self.call).get_indexer(pd.Index(calls))
        names = holds_at(self.names_stream, at), holds_at(self.names_event, at)
        return SyncRecords(calls, follow(self.chain, at), *names, follow(self.awaited, at))


def sync_records(trace: Trace, streams: Streams) -> SyncRecords:
    events = trace.events
    has_id = present(events, "correlation")
    rows = np.flatnonzero(has_role(events, Role.SYNC_RECORD) & has_id)
    if not len(rows) or not streams.each:
        return SyncRecords(rows[:0], rows[:0], has_id[:0], has_id[:0], rows[:0])
    correlation, start_ns = ints(events, "correlation"), ints(events, "start_ns")

    def calls_with(ids: Ints, *roles: Role) -> Ints:
        offered = np.flatnonzero(has_role(events, *roles) & has_id)
        return match_ids(rows, ids, offered, correlation[offered], start_ns)[0]

    device, stream = ints(events, "device"), ints(events, "stream")
    first = streams.row[[one.ended.values[0] for one in streams.each]]
    chains = {
        (device[row], stream[row]): one.chain for row, one in zip(first, streams.each, strict=True)
    }

    def chains_of(ids: Ints) -> Ints:
        return np.array([chains.get(key, NO_LINK) for key in zip(device[rows], ids, strict=True)])

    other, event = np.array([_awaited(args) for args in trace.args(rows)]).T
    recorded = calls_with(event, Role.EVENT_RECORD)
    names_event = (other != NO_LINK) & (recorded != NO_LINK)
    awaited = streams.last_launched_on(chains_of(other), start_ns[recorded])
    call = calls_with(correlation[rows], *SYNC_ROLES, Role.STREAM_WAIT)
    kept = (call != NO_LINK) & ~pd.Index(call).duplicated()
    return SyncRecords(
        call[kept],
        chains_of(stream[rows])[kept],
        stream[rows][kept] != NO_LINK,
        names_event[kept],
        np.where(names_event, awaited, NO_LINK)[kept],
    )


def _awaited(args: dict[str, object]) -> tuple[int, int]:
    """Return the stream, and the correlation id of the call that recorded the event on it."""
    ids = (value for key, value in args.items() if key.endswith("_event_record_corr_id"))
    stream, event = (whole_number(one) for one in (args.get("wait_on_stream"), next(ids, None)))
    if stream is None or event is None or not (0 <= stream < 2**32 - 1 and 0 <= event < 2**63):
        return NO_LINK, NO_LINK
    return stream, event
