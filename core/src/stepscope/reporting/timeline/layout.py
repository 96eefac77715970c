"""Lays out one rank's events in each step that the timeline shows, thinned to fit the page."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from stepscope.model.columns import ints
from stepscope.reporting.entities import Entity, Kind, size_in_page
from stepscope.reporting.focus import Focus
from stepscope.reporting.timeline.tracks import ALIKE, EventKind, RankEvents, Tier, Track
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import concatenated
from stepscope.support.wording import counted

BUDGET = 3_000_000  # bytes of the page, for all ranks and steps
_OPEN_WEIGHT = 3  # a rank that is shown at first gets this many times another's share
_EVENT_BYTES, _KIND_BYTES = 18, 36
_MOST_ROWS = 48
_MOST_BLOCKS, _BLOCKS_ON_A_TRACK, _BYTES_FOR_A_BLOCK = 6_000, 1_000, 200
# A Python frame must be this much longer than a kernel or an operator to take its place.
_ASIDE_HANDICAP = 20
_BYTES_FOR_A_NAME = 1_000  # of this much budget, one event is kept for its name's sake


@frozen
class Extent:
    """The time that a step's timeline covers, on one rank's clock.

    `zero_ns` is the start of the first rank's window. A step that `is_needed` is kept even thinned.
    """

    step: int
    is_needed: bool
    from_ns: int
    zero_ns: int
    to_ns: int


def extents_of(focus: Focus) -> dict[int, list[Extent]]:
    """Return each rank's extents. They cover the same time, so no rank seems to idle at an end.

    A rank whose clock is not known is drawn from the start of its own step, if it has that step.
    """
    found: dict[int, list[Extent]] = {lane.rank: [] for lane in focus.lanes}
    for position, (step, stands_for) in enumerate(focus.steps.items()):
        rows = focus.windows[focus.windows["step"] == step].drop_duplicates("rank")
        windows = rows.set_index("rank")[["begun_ns", "start_ns", "end_ns"]].to_dict("index")
        begun_ns, zero_ns, end_ns = windows[focus.rank].values()
        shifts, from_ns, to_ns = {}, begun_ns, end_ns
        for lane in focus.lanes:
            own, shift_ns = windows.get(lane.rank), lane.shift_ns
            if shift_ns is None and own:
                shift_ns = zero_ns - own["start_ns"]
            if shift_ns is None:
                continue
            shifts[lane.rank] = shift_ns
            if own and own["begun_ns"] + shift_ns < end_ns and own["end_ns"] + shift_ns > begun_ns:
                from_ns = min(from_ns, own["begun_ns"] + shift_ns)
                to_ns = max(to_ns, own["end_ns"] + shift_ns)
        for rank, shift_ns in shifts.items():
            times = (one - shift_ns for one in (from_ns, zero_ns, to_ns))
            found[rank].append(Extent(step, bool(stands_for) or not position, *times))
    return found


def budgets_of(focus: Focus) -> dict[int, int]:
    weights = {lane.rank: _OPEN_WEIGHT if lane.is_open else 1 for lane in focus.lanes}
    return {rank: BUDGET * weight // sum(weights.values()) for rank, weight in weights.items()}


@frozen(eq=False, repr=False)
class Piece:
    """One rank's timeline of one step. Its times count from the extent's `zero_ns`.

    `events` is sorted by `track`, `row` and time. Its `kind` is a key of `kinds`, and `launch` a
    position in `events`. A row with `merged` above zero is a block of that many events. `dropped`
    has those of the `kinds` that have events in such blocks too.
    """

    extent: Extent
    tracks: dict[int, Track]
    events: pd.DataFrame
    kinds: dict[int, EventKind]
    dropped: list[int]

    @property
    def thinning(self) -> str | None:
        merged = ints(self.events, "merged")
        if not merged.any():
            return None
        return (
            f"Thinned: {merged.sum():,} of {counted(merged.clip(min=1).sum(), 'event')}, the "
            "shortest or deepest, are merged into the hatched blocks under their tracks. "
            "The command stepscope export keeps them all."
        )


def pieces_of(
    source: RankEvents, extents: Sequence[Extent], budget: int, paid: set[object]
) -> Iterator[Piece]:
    """Yield the needed steps, and then others while they fit unthinned.

    `paid` has the kinds, entities and texts that the page holds already. It is added to.
    """
    share = budget // max(sum(one.is_needed for one in extents), 1)
    for extent in extents:
        room = share if extent.is_needed else budget
        events, tracks = source.between(extent.step, extent.from_ns, extent.to_ns)
        if not extent.is_needed and len(events) * _EVENT_BYTES > room:
            return
        events[["start_ns", "end_ns"]] -= extent.zero_ns
        events = _most_wanted_first(events, tracks, room)
        kinds, costs = _kinds_that_fit(source, events.head(room // _EVENT_BYTES), room, paid)
        fitting = int(np.searchsorted(np.cumsum(costs), room, side="right"))
        if not extent.is_needed and fitting < len(events):
            return
        budget -= int(costs[:fitting].sum())
        yield _piece(extent, tracks, events, fitting, kinds, room)


def _most_wanted_first(events: pd.DataFrame, tracks: list[Track], room: int) -> pd.DataFrame:
    """Sort the events, longest first so that parents are kept, and number their kinds in turn.

    The longest event of each name and the gaps come before the rest, so that links find them.
    """
    track = ints(events, "track")
    is_aside = np.array([one.aside or one.tier == Tier.ECHO for one in tracks])[track]
    is_path = np.array([one.tier == Tier.PATH for one in tracks])[track]
    worth = (events["end_ns"] - events["start_ns"]) / np.where(is_aside, _ASIDE_HANDICAP, 1)
    order = np.argsort(-worth.to_numpy(), kind="stable")
    events, is_own = events.iloc[order], ~(is_aside | is_path)[order]
    is_gap = (events["is_a"] == Kind.GAP).to_numpy()
    is_first = is_own & ~events[["is_a", "name"]].assign(is_own=is_own).duplicated().to_numpy()
    is_first &= ~is_gap & (events["is_a"] != Kind.LAYER).to_numpy()
    is_first &= np.cumsum(is_first) <= room // _BYTES_FOR_A_NAME
    order = np.argsort(np.select([is_first, is_gap], [0, 1], 2), kind="stable")
    events = events.iloc[order].reset_index(drop=True)
    return events.assign(kind=events.groupby(ALIKE, sort=False, dropna=False).ngroup())


def _kinds_that_fit(
    source: RankEvents, events: pd.DataFrame, room: int, paid: set[object]
) -> tuple[dict[int, EventKind], Ints]:
    """Return the kinds of the first events, and each event's bytes. A kind's first pays for it."""
    costs, firsts = np.full(len(events), _EVENT_BYTES), events.drop_duplicates("kind")
    kinds, spent = {}, 0
    for at, number, kind in zip(firsts.index, firsts["kind"], source.kinds_of(firsts), strict=True):
        parts = {kind, kind.entity, *kind.within, kind.remark, kind.source} - paid
        cost = sum(map(_size_of, parts))
        costs[at] += cost
        if (spent := spent + cost) + (at + 1) * _EVENT_BYTES > room:
            break
        kinds[number] = kind
        paid |= parts
    return kinds, costs


def _size_of(part: object) -> int:
    return _KIND_BYTES if isinstance(part, EventKind) else size_in_page(part)


def _piece(
    extent: Extent,
    tracks: list[Track],
    events: pd.DataFrame,
    fitting: int,
    kinds: dict[int, EventKind],
    room: int,
) -> Piece:
    kept = events.iloc[:fitting].sort_values(
        ["track", "start_ns", "end_ns"], ascending=[True, True, False], kind="stable"
    )
    kept = kept.assign(row=_rows(kept), merged=0)
    too_deep = kept["row"] == NO_LINK
    rest, kept = pd.concat([events.iloc[fitting:], kept[too_deep][events.columns]]), kept[~too_deep]
    dropped = sorted(kinds.keys() & set(rest["kind"].unique().tolist()))
    if len(rest):
        most = min(_MOST_BLOCKS, room // _BYTES_FOR_A_BLOCK)
        blocks = _blocks(rest, extent.to_ns - extent.from_ns, most)
        below = kept.groupby("track")["row"].max() + 1
        blocks["row"] = below.reindex(blocks["track"], fill_value=0).to_numpy()
        # A block's kind is a negative number for its category.
        number, categories = pd.factorize(blocks["category"])
        kinds = kinds | {
            -2 - at: EventKind(Entity(Kind.EVENT, "Merged events"), one, (), None, None)
            for at, one in enumerate([None, *categories], -1)
        }
        absent = dict.fromkeys(["event", "launch", "wait_ns", "transfer_ns", "collective"], NO_LINK)
        names = [counted(one, "merged event") for one in blocks["merged"]]
        kept = concatenated([kept, blocks.assign(kind=-2 - number, name=names, **absent)])
    kept = kept.sort_values(["track", "row", "start_ns"], kind="stable", ignore_index=True)
    recorded = kept["event"][kept["event"] != NO_LINK]
    kept["launch"] = kept["launch"].map(pd.Series(recorded.index, recorded)).fillna(NO_LINK)
    return Piece(
        extent,
        {number: tracks[number] for number in kept["track"].unique().tolist()},
        kept.drop(columns=["is_a", "remark", "place", "part_of"]).astype({"launch": "int64"}),
        kinds,
        dropped,
    )


def _rows(events: pd.DataFrame) -> list[int]:
    """Give each event the first row of its track that is free, which is its depth if they nest."""
    found = []
    ends_by_track: dict[int, list[int]] = {}
    columns = (events[name].tolist() for name in ("track", "start_ns", "end_ns"))
    for track, start, end in zip(*columns, strict=True):
        ends = ends_by_track.setdefault(track, [])
        for row, taken_until in enumerate(ends):
            if taken_until <= start:
                ends[row] = end
                break
        else:
            row = len(ends) if len(ends) < _MOST_ROWS else NO_LINK
            ends += [end] * (row != NO_LINK)
        found.append(row)
    return found


def _blocks(events: pd.DataFrame, span_ns: int, most: int) -> pd.DataFrame:
    """Merge events that start close together into blocks, each with its main category."""
    count = min(_BLOCKS_ON_A_TRACK, most // events["track"].nunique() + 1)
    events = events.assign(
        block=events["start_ns"] // (span_ns // count + 1),
        time_ns=events["end_ns"] - events["start_ns"],
    )
    keys = ["track", "block"]
    blocks = events.groupby(keys).agg(
        start_ns=("start_ns", "min"), end_ns=("end_ns", "max"), merged=("kind", "size")
    )
    times = events.groupby([*keys, "category"], as_index=False)[["time_ns"]].sum()
    blocks["category"] = (
        times.sort_values("time_ns", kind="stable").groupby(keys)["category"].last()
    )
    return blocks.reset_index().drop(columns="block")
