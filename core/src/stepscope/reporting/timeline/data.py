"""The timeline as the data that the page's script draws. `scripts/types.d.ts` describes it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import attrs
import numpy as np

from stepscope.model.columns import ints
from stepscope.output.basis import category_label
from stepscope.reporting.charts.chart import WAITS, Json, colour_of
from stepscope.reporting.entities import rank_entity, step_entity
from stepscope.reporting.focus import Focus, Lane
from stepscope.reporting.timeline.layout import Piece
from stepscope.reporting.timeline.tracks import EventKind, Tier, Track
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.frozen import frozen
from stepscope.support.markup import whole_name
from stepscope.support.wording import duration, percent, printable

_MOST_OPEN_ROWS = 3
Key = TypeVar("Key")


@frozen(eq=False)
class _Shared:
    """Numbers what the steps and ranks have in common, so that the page holds it once."""

    kinds: dict[EventKind, int] = attrs.field(factory=dict)
    texts: dict[str | None, int] = attrs.field(factory=dict)
    categories: dict[str | None, int] = attrs.field(factory=dict)


def _number(numbers: dict[Key, int], key: Key) -> int:
    return numbers.setdefault(key, len(numbers))


def timeline_data(focus: Focus, pieces: Mapping[int, Sequence[Piece]], has_device: bool) -> Json:
    """Return the steps that all open ranks have, with each rank that has them."""
    shared, views = _Shared(), []
    for first in pieces[focus.rank]:
        step = first.extent.step
        own = {rank: one for rank in pieces for one in pieces[rank] if one.extent.step == step}
        if first.extent.is_needed or all(one.rank in own for one in focus.lanes if one.is_open):
            views.append(_view(focus, own, shared))
    kinds = [
        [
            *(one.entity, _number(shared.categories, one.category), one.within),
            *(_number(shared.texts, text) for text in (one.remark, one.source)),
        ]
        for one in shared.kinds
    ]
    return {
        "lanes": [_lane(one, focus) for one in focus.lanes if one.rank in pieces],
        "views": views,
        "kinds": kinds,
        "texts": [one and whole_name(one) for one in shared.texts],
        "categories": [
            one and [category_label(one, has_device), colour_of(one), one in WAITS]
            for one in shared.categories
        ],
    }


def _lane(lane: Lane, focus: Focus) -> Json:
    unknown = (
        f"How the clock of rank {lane.rank} stands to that of rank {focus.rank} is not known, so "
        "it is drawn from the start of its own step."
    )
    return {
        **{"rank": lane.rank, "entity": rank_entity(lane.rank), "open": lane.is_open},
        "title": f"Rank {lane.rank}" + (f" ({lane.note})" if lane.note else ""),
        "doubt": unknown if lane.shift_ns is None else None,
    }


def _view(focus: Focus, pieces: dict[int, Piece], shared: _Shared) -> Json:
    extent = pieces[focus.rank].extent
    step, windows = extent.step, focus.windows
    window = windows[(windows["rank"] == focus.rank) & (windows["step"] == step)].iloc[0]
    chain = focus.chains[focus.chains["step"] == step]
    path = chain.groupby("category")["duration_ns"].sum()
    remark = f", {focus.steps[step]}" if focus.steps[step] else ""
    return {
        **{"step": step, "entity": step_entity(step)},
        "title": f"Step {step}{remark}: {duration(window['end_ns'] - window['start_ns'])}",
        **{"begun": extent.from_ns - extent.zero_ns, "end": extent.to_ns - extent.zero_ns},
        "path": [
            [_number(shared.categories, str(one)), percent(time_ns, path.sum())]
            for one, time_ns in path.sort_values(ascending=False, kind="stable").items()
        ],
        "pieces": [_piece(rank, one, shared) for rank, one in pieces.items()],
    }


def _piece(rank: int, piece: Piece, shared: _Shared) -> Json:
    numbers = {own: _number(shared.kinds, kind) for own, kind in piece.kinds.items()}
    events = piece.events.assign(kind=piece.events["kind"].map(numbers))
    columns = {name: ints(events, name) for name in events.columns.drop(["name", "category"])}
    rows: dict[int, list[Json]] = {track: [] for track in piece.tracks}
    for track, row in _rows(columns):
        rows[track].append(row)
    return {
        "rank": rank,
        "thinning": piece.thinning,
        "dropped": [numbers[kind] for kind in piece.dropped],
        "tracks": [_track(one, rows[number]) for number, one in piece.tracks.items()],
    }


def _rows(columns: dict[str, Ints]) -> Iterator[tuple[int, Json]]:
    """Yield each row with its track. A start is stored as the time since the start before it."""
    track, start = columns["track"], columns["start_ns"]
    firsts = np.flatnonzero(np.diff(track, prepend=-1) | np.diff(columns["row"], prepend=-1))
    for first, end in zip(firsts, [*firsts[1:], len(track)], strict=False):
        own = slice(first, end)
        row = {
            "start": np.diff(start[own], prepend=0).tolist(),
            "length": (columns["end_ns"][own] - start[own]).tolist(),
            "kind": columns["kind"][own].tolist(),
        }
        for name in ("launch", "wait_ns", "transfer_ns", "collective"):
            if (columns[name][own] != NO_LINK).any():
                row[name.removesuffix("_ns")] = columns[name][own].tolist()
        if columns["merged"][first]:
            row["merged"] = columns["merged"][own].tolist()
        yield int(track[first]), row


def _track(track: Track, rows: list[Json]) -> Json:
    is_deep = track.tier == Tier.ECHO and len(rows) > _MOST_OPEN_ROWS
    return {
        **{"plane": printable(track.plane), "name": printable(track.name)},
        **{"tier": int(track.tier), "folded": track.aside or is_deep, "rows": rows},
    }
