"""Builds the raw trace from the gathered columns: joins B and E events, and drops invalid ones.

It runs on the whole file's columns, so it does not matter where blocks and segments were cut.
"""

from itertools import compress

import attrs
import numpy as np
import pandas as pd

from stepscope.formats import limits
from stepscope.formats.kineto import envelope
from stepscope.formats.kineto.columns import Gathered, Site
from stepscope.formats.kineto.damage import lacking_in
from stepscope.formats.kineto.document import Document
from stepscope.formats.kineto.flows import FlowText
from stepscope.formats.kineto.layouts import Label
from stepscope.formats.kineto.repair import with_paths_restored
from stepscope.formats.kineto.values import NO_TIME
from stepscope.formats.values import current_category, identifier, whole_number
from stepscope.model.args import ArgStore
from stepscope.model.columns import categorical
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawLine, RawTrace
from stepscope.spans.nesting import nest_and_cross
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.pandas_versions import TEXT, table_of

_BEGIN, _END = "B", "E"
_MERGED_AT_ONCE = 1024
_EVENT_PHASES = ("X", "i", "I", "C")
_LISTED = 3

_LineKey = tuple[int | str, int | str]


def to_raw_trace(columns: Gathered, document: Document) -> RawTrace:
    sites = list(columns.sites)
    site = np.frombuffer(columns.site, np.int32)
    start_ns = np.frombuffer(columns.start_ns, np.int64)
    duration_ns = np.frombuffer(columns.duration_ns, np.int64)
    pairs = _join_pairs(columns)
    args = pairs.args

    def where(test: list[bool]) -> Mask:
        return np.array(test, bool)[site]

    is_event = where([ph in _EVENT_PHASES for ph, *_ in sites])
    is_unread = where([ph not in (*_EVENT_PHASES, "M") for ph, *_ in sites])
    is_event[pairs.begins] = True
    is_unread[pairs.begins] = is_unread[pairs.ends] = False
    # PyTorch's Python exporter writes an allocation as a span that lasts until the profiler stops.
    if any(stretched := [one[:2] == ("X", "cpu_instant_event") for one in sites]):
        duration_ns[where(stretched)] = 0
    timed = is_event & (start_ns != NO_TIME) & (duration_ns >= 0)
    timed &= ~limits.stray_zeros(start_ns, duration_ns, timed)
    timed &= ~limits.absurd_durations(start_ns, duration_ns, timed)
    alike: list[Ints] = [site, start_ns, duration_ns, *columns.ids()]
    kept = timed & ~limits.duplicates(alike, timed, args.numbered)
    names = ["" if one[2] is None else str(one[2]) for one in sites]
    names, is_path = with_paths_restored(names)
    # Steps have their own diagnostic, and the profiler marks even instants as unfinished.
    unfinished = np.array(columns.unfinished, np.int64)
    unfinished = unfinished[kept[unfinished] & (duration_ns[unfinished] > 0)]
    of_unfinished = [names[one] for one in site[unfinished].tolist()]
    of_unfinished = [name for name in of_unfinished if not name.startswith("ProfilerStep#")]
    examples = ", ".join(list(dict.fromkeys(of_unfinished))[:_LISTED])
    damage, metadata = document.damage, document.metadata
    damage.malformed += columns.without_phase
    damage.repaired = max(damage.repaired, int((where(is_path) & kept).sum()))
    is_relative = kept.any() and start_ns[kept.argmax()] < limits.SINCE_THE_EPOCH_NS

    def names_given_by(event: str) -> dict[_LineKey, str]:
        naming = np.flatnonzero(where([(one[0], one[2]) == ("M", event) for one in sites]))
        return {
            _line_key(sites[site[row]][3:]): str(found["name"]).strip()
            for row, found in zip(naming, args.get(naming), strict=True)
            if found.get("name")
        }

    line_names = names_given_by("thread_name")
    process_names = {process: name for (process, _), name in names_given_by("process_name").items()}

    used = np.bincount(site[kept], minlength=len(sites)) > 0
    used_sites = [sites[position] for position in np.flatnonzero(used)]
    site = (np.cumsum(used, dtype=np.int32) - 1)[site[kept]]
    line_of: dict[_LineKey, int] = {}
    line_at = {
        place: line_of.setdefault(_line_key(place), len(line_of))
        for place in dict.fromkeys(one[3:] for one in used_sites)
    }
    record = np.arange(len(kept), dtype=np.int32)
    record[pairs.begins] = pairs.records
    record = record[kept]
    site_line = [line_at[one[3:]] for one in used_sites]
    events = {
        "start_ns": start_ns[kept],
        "end_ns": start_ns[kept] + duration_ns[kept],
        "name": _per_event(list(compress(names, used)), site),
        "category": _per_event([_category(one) for one in used_sites], site),
        "line": np.array(site_line, np.int32)[site],
        "record": record,
        **dict(columns.finish_fields(kept)),
    }

    header = envelope.header_of(metadata)
    return RawTrace(
        table_of(events),
        tuple(RawLine(*key, line_names.get(key)) for key in line_of),
        metadata=metadata,
        device_properties=envelope.devices_of(metadata),
        base_time_ns=whole_number(metadata.get("baseTimeNanoseconds")) or 0,
        rank=header.rank,
        world_size=header.world_size,
        args=args,
        plane_names=dict(process_names.items()),
        process_names=process_names,
        flow_points=FlowText(tuple(columns.flow_blocks)),
        diagnostics=(
            *damage.diagnostics(lacking_in(metadata, is_relative=bool(is_relative))),
            Diagnostic("invalid_times", is_event.sum() - timed.sum(), limits.INVALID_TIMES),
            Diagnostic(
                "duplicate_events",
                timed.sum() - kept.sum(),
                "Events that repeat another exactly, in name, place, time and args, count once.",
            ),
            Diagnostic(
                "unfinished_operators",
                len(of_unfinished),
                "Operators were still running when the profiler stopped, and end there, so their "
                f"times are not their own: {examples}.",
            ),
            Diagnostic(
                "unsupported_events",
                is_unread.sum(),
                "Events are left out: a B with no E, an E with no B, or one of a phase that is not "
                "read, such as the asynchronous b and e.",
            ),
            Diagnostic(
                "no_metadata",
                document.is_bare,
                "The file is a bare array of events, with no rank, base time or device properties.",
            ),
        ),
    )


def _per_event(text_of_site: list[str], site: Ints) -> "pd.Series":
    code_of_site, texts = pd.factorize(pd.Index(text_of_site, dtype=TEXT), sort=True)
    return categorical(code_of_site.astype(np.int32)[site], texts)


def _category(site: Site) -> str:
    ph, cat, _, pid, _ = site
    if ph == "C":
        return "counter"
    if cat:
        return current_category(str(cat))
    if pid == "CPU functions":  # the legacy autograd profiler
        return "cpu_op"
    return "" if ph in ("X", _BEGIN) else "instant"


def _line_key(place: tuple[Label, Label]) -> _LineKey:
    return identifier(place[0]), identifier(place[1])


@attrs.frozen(eq=False)
class _Pairs:
    """The rows of matching B and E events, and the record in `args` with their merged args."""

    begins: Ints
    ends: Ints
    records: Ints
    args: ArgStore


def _join_pairs(columns: Gathered) -> _Pairs:
    """Give each B event its duration, and the args of its E event, which override its own."""
    args = ArgStore(tuple(columns.arg_blocks))
    if not {_BEGIN, _END} <= {phase for phase, *_ in columns.sites}:
        none = np.empty(0, np.int64)
        return _Pairs(none, none, none, args)
    sites = pd.DataFrame(
        [
            (ph, str(name or ""), repr((identifier(pid), identifier(tid))))
            for ph, _, name, pid, tid in columns.sites
        ],
        columns=["phase", "name", "line"],
    )
    site, time_ns = np.frombuffer(columns.site, np.int32), np.frombuffer(columns.start_ns, np.int64)
    is_begin, is_end = (sites["phase"].to_numpy() == phase for phase in (_BEGIN, _END))
    rows = np.flatnonzero((is_begin | is_end)[site] & (time_ns != NO_TIME))
    begins, ends = rows[_matched(_stacks(sites)[site[rows]], time_ns[rows], is_begin[site[rows]])]
    np.frombuffer(columns.duration_ns, np.int64)[begins] = time_ns[ends] - time_ns[begins]
    for field in columns.fields.values():
        field.overwrite(begins, ends)
    return _Pairs(begins, ends, *_with_merged_args(args, begins, ends))


def _stacks(sites: pd.DataFrame) -> Ints:
    """Return the stack on which each site's B and E events are matched.

    A thread has one stack for each name if its E events repeat the names, so that a lost E event
    costs only its own pair. Otherwise it has a single stack.
    """
    begins, ends = (sites[sites["phase"] == phase] for phase in (_BEGIN, _END))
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
