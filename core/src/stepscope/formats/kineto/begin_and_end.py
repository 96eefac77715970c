"""Joins each B event, which begins a span, with the E event that ends it."""

import numpy as np
import pandas as pd

from stepscope.formats.kineto.columns import Gathered
from stepscope.formats.kineto.values import NO_TIME
from stepscope.formats.values import identifier
from stepscope.model.args import ArgStore
from stepscope.spans.nesting import nest_and_cross
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

BEGIN, END = "B", "E"
_MERGED_AT_ONCE = 1024


@frozen(eq=False)
class Pairs:
    """The rows of matching B and E events, and the record in `args` with their merged args."""

    begins: Ints
    ends: Ints
    records: Ints
    args: ArgStore


def join_pairs(columns: Gathered) -> Pairs:
    """Give each B event its duration, and the args of its E event, which override its own."""
    args = ArgStore(tuple(columns.arg_blocks))
    if not {BEGIN, END} <= {phase for phase, *_ in columns.sites}:
        none = np.empty(0, np.int64)
        return Pairs(none, none, none, args)
    sites = pd.DataFrame(
        [
            (ph, str(name or ""), repr((identifier(pid), identifier(tid))))
            for ph, _, name, pid, tid in columns.sites
        ],
        columns=["phase", "name", "line"],
    )
    site, time_ns = np.frombuffer(columns.site, np.int32), np.frombuffer(columns.start_ns, np.int64)
    is_begin, is_end = (sites["phase"].to_numpy() == phase for phase in (BEGIN, END))
    rows = np.flatnonzero((is_begin | is_end)[site] & (time_ns != NO_TIME))
    begins, ends = rows[_matched(_stacks(sites)[site[rows]], time_ns[rows], is_begin[site[rows]])]
    np.frombuffer(columns.duration_ns, np.int64)[begins] = time_ns[ends] - time_ns[begins]
    begin_of = np.full(len(site), NO_LINK, np.int32)
    begin_of[ends] = begins
    for field in columns.fields.values():
        field.copy(begin_of)
    return Pairs(begins, ends, *_with_merged_args(args, begins, ends))


def _stacks(sites: pd.DataFrame) -> Ints:
    """Return the stack on which each site's B and E events are matched.

    A thread has one stack for each name if its E events repeat the names, so that a lost E event
    costs only its own pair. Otherwise it has a single stack.
    """
    begins, ends = (sites[sites["phase"] == phase] for phase in (BEGIN, END))
    repeating = sites["line"].isin(ends.merge(begins, on=["line", "name"])["line"])
    by_name = repeating & ~sites["line"].isin(ends["line"][ends["name"] == ""])
    return sites.groupby(["line", sites["name"].where(by_name, "")]).ngroup().to_numpy()


def _matched(stack: Ints, time_ns: Ints, is_begin: Mask) -> Ints:
    """Return two rows: the positions of the B events, and of their E events.

    Only file order can break ties in time. So a stack is matched in file order if that follows the
    times, or gives nested pairs with no event left over. Any other stack is sorted by time.
    """
    order = np.argsort(stack, kind="stable")
    same_stack, elapsed_ns = np.diff(stack[order]) == 0, np.diff(time_ns[order])
    begins, ends = pairs = _closed_in(order, stack, is_begin)
    spans = Spans(time_ns[begins], np.maximum(time_ns[begins], time_ns[ends]))
    nests = (time_ns[ends] >= spans.start) & (nest_and_cross(spans, stack[begins])[1] == NO_LINK)
    misfits = np.delete(stack, pairs[:, nests].ravel())
    by_time = np.isin(
        stack, np.intersect1d(misfits, stack[order[1:]][same_stack & (elapsed_ns < 0)])
    )
    # At equal times an end comes first, unless it directly follows a begin of that time.
    is_late = is_begin.copy()
    is_late[order[1:]] |= same_stack & (elapsed_ns == 0) & is_begin[order[:-1]]
    return _closed_in(np.lexsort((is_late & by_time, time_ns * by_time, stack)), stack, is_begin)


def _closed_in(order: Ints, stack: Ints, is_begin: Mask) -> Ints:
    """Pair each E event with the latest open B: the previous event at the same depth."""
    opens = is_begin[order]
    depth = np.cumsum(np.where(opens, 1, -1)) + ~opens
    by_depth = np.lexsort((depth, stack[order]))
    order, depth, opens = order[by_depth], depth[by_depth], opens[by_depth]
    is_pair = opens[:-1] & ~opens[1:] & (np.diff(depth) == 0) & (np.diff(stack[order]) == 0)
    pairs = np.stack([order[:-1][is_pair], order[1:][is_pair]])
    return pairs[:, np.argsort(pairs[0])]


def _with_merged_args(args: ArgStore, begins: Ints, ends: Ints) -> tuple[Ints, ArgStore]:
    records, merged = begins.copy(), args
    rows = np.flatnonzero(args.numbered(ends) != 0)  # 0 stands for no args
    for first in range(0, len(rows), _MERGED_AT_ONCE):
        some = rows[first : first + _MERGED_AT_ONCE]
        both = zip(args.get(begins[some]), args.get(ends[some]), strict=True)
        merged = merged.extended([begin | end for begin, end in both])
    records[rows] = len(args) + np.arange(len(rows))
    return records, merged
