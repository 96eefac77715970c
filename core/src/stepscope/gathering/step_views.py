"""Lays out the timelines of a few steps, and thins them to fit a page."""

from collections.abc import Iterator

import attrs
import numpy as np
import pandas as pd

from stepscope.gathering.focus import Focus
from stepscope.gathering.tracks import Track, extent_of, on_tracks
from stepscope.markup import bytes_in_page, whole_name
from stepscope.model.columns import ints
from stepscope.model.trace import Trace
from stepscope.timeline.spans import NO_LINK, Ints
from stepscope.wording import counted

# In bytes of the page. The median and the slowest step may each take half.
_BUDGET = 2_400_000
_EVENT_BYTES = 24
LABEL_WIDTH = 60
_MOST_ROWS = 48
_MOST_BLOCKS, _BLOCKS_ON_A_TRACK = 6_000, 1_000
# A Python frame must be this much longer than a kernel or an operator to take its place.
_ASIDE_HANDICAP = 20


@attrs.frozen(eq=False)
class StepView:
    """Times count from the start of the step's window. The host began it at `begun_ns`.

    `events` has `track`, `row`, `name`, `category`, `start_ns` and `end_ns`. Where `merged` is
    above zero, it is a block that stands for so many events. `path` is the critical path's
    time by category.
    """

    step: int
    stands_for: str
    begun_ns: int
    duration_ns: int
    tracks: dict[int, Track]
    events: pd.DataFrame
    path: "pd.Series[int]"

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


def step_views(trace: Trace, focus: Focus, chains: pd.DataFrame) -> Iterator[StepView]:
    """A step that stands for nothing is shown only if it fits whole."""
    left = _BUDGET
    share = _BUDGET // max(sum(map(bool, focus.steps.values())), 1)
    for position, (step, stands_for) in enumerate(focus.steps.items()):
        begun_ns, start_ns, end_ns = extent_of(trace, step)
        chain = chains[chains["step"] == step]
        events, tracks = on_tracks(trace, chain, begun_ns, end_ns)
        events[["start_ns", "end_ns"]] -= start_ns
        events, costs = _most_wanted_first(events, tracks)
        if position and not stands_for and costs.sum() > left:
            return
        fitting = int(np.searchsorted(np.cumsum(costs), share, side="right"))
        fitting = fitting if stands_for or not position else len(events)
        left -= int(costs[:fitting].sum())
        events = _laid_out(events, fitting, end_ns - begun_ns)
        used = set(events["track"])
        yield StepView(
            *(step, stands_for, begun_ns - start_ns, end_ns - start_ns),
            {number: track for number, track in tracks.items() if number in used},
            events,
            chain.groupby("category")["duration_ns"].sum().sort_values(ascending=False),
        )


def _most_wanted_first(events: pd.DataFrame, tracks: dict[int, Track]) -> tuple[pd.DataFrame, Ints]:
    """Longest first, so that no event is kept without those around it. A name costs once."""
    is_aside = events["track"].isin([number for number, one in tracks.items() if one.aside])
    worth = (events["end_ns"] - events["start_ns"]) / np.where(is_aside, _ASIDE_HANDICAP, 1)
    events = events.iloc[np.argsort(-worth.to_numpy(), kind="stable")]
    costs, is_new = np.full(len(events), _EVENT_BYTES), ~events["name"].duplicated().to_numpy()
    names = map(whole_name, events["name"][is_new])
    costs[is_new] += np.array([bytes_in_page([one, one[:LABEL_WIDTH]]) for one in names], np.int64)
    return events, costs


def _laid_out(events: pd.DataFrame, fitting: int, span_ns: int) -> pd.DataFrame:
    kept = events.iloc[:fitting].sort_values(["track", "start_ns"], kind="stable")
    kept = kept.assign(row=_rows(kept), merged=0)
    too_deep = kept["row"] == NO_LINK
    blocks = _blocks(pd.concat([events.iloc[fitting:], kept[too_deep]]), span_ns)
    kept = kept[~too_deep]
    below = kept.groupby("track")["row"].max() + 1
    blocks["row"] = below.reindex(blocks["track"], fill_value=0).to_numpy()
    return pd.concat([kept, blocks]).sort_values(["track", "row", "start_ns"], ignore_index=True)


def _rows(events: pd.DataFrame) -> list[int]:
    """Give each event the first row of its track that is free, which is its depth if they nest."""
    found = []
    ends_by_track: dict[int, list[int]] = {}
    columns = (events[name].tolist() for name in ("track", "start_ns", "end_ns"))
    for track, start, end in zip(*columns, strict=True):
        ends = ends_by_track.setdefault(track, [])
        row = next((row for row, taken_until in enumerate(ends) if taken_until <= start), len(ends))
        if row < _MOST_ROWS:
            ends[row : row + 1] = [end]
        found.append(row if row < _MOST_ROWS else NO_LINK)
    return found


def _blocks(events: pd.DataFrame, span_ns: int) -> pd.DataFrame:
    """Merge those that start close together. A block has the category with most of its time."""
    count = min(_BLOCKS_ON_A_TRACK, _MOST_BLOCKS // max(events["track"].nunique(), 1) + 1)
    events = events.assign(
        block=events["start_ns"] // (span_ns // count + 1),
        time_ns=events["end_ns"] - events["start_ns"],
    )
    keys = ["track", "block"]
    blocks = events.groupby(keys).agg(
        start_ns=("start_ns", "min"), end_ns=("end_ns", "max"), merged=("name", "size")
    )
    times = events.groupby([*keys, "category"], as_index=False)[["time_ns"]].sum()
    blocks["category"] = times.sort_values("time_ns").groupby(keys)["category"].last()
    names = pd.Series([counted(one, "merged event") for one in blocks["merged"]], dtype="str")
    return blocks.reset_index().drop(columns="block").assign(name=names)
