"""Picks the steps that the report shows in detail, and lays out their timelines to fit a page."""

from collections.abc import Iterator
from functools import partial

import attrs
import numpy as np
import pandas as pd

from stepscope.advice.summary import FILES, steps_in_the_mean
from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES
from stepscope.analysis.tables.steps import COUNTED_STEPS, STEPS
from stepscope.analysis.tables.stragglers import STRAGGLERS
from stepscope.hooks.analysis import Analysis, Job, Scope, Uses
from stepscope.model.columns import has_role, ints, spans_of
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CATEGORIES, Role
from stepscope.replay.critical_path import TIMELINE, critical_path, names_on
from stepscope.replay.scenario import scaled_rank
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.markup import bytes_in_page, whole_name
from stepscope.support.pandas_versions import TEXT, concatenated
from stepscope.support.wording import counted

_MEDIAN, _SLOWEST = "median", "slowest"
_MOST_STEPS = 8

_CATEGORY_OF_TYPE = {one.value: name for name, types in CATEGORIES.items() for one in types if one}
_NOT_DRAWN = (Role.MEMORY, Role.COUNTER, Role.OVERHEAD, Role.CONTEXT)
_ASIDE = (Role.PYTHON_FRAME, Role.SYNC_RECORD, Role.DEVICE_ANNOTATION)
_ON_THE_PATH = -1

# The bytes of the page for timelines. The median and the slowest step may each take half.
_BUDGET = 2_400_000
_EVENT_BYTES = 24
LABEL_WIDTH = 60
_MOST_ROWS = 48
_MANY_TRACKS = 20
_MOST_BLOCKS, _BLOCKS_ON_A_TRACK = 6_000, 1_000
# A Python frame must be this much longer than a kernel or an operator to take its place.
_ASIDE_HANDICAP = 20


@attrs.frozen
class Focus:
    """The rank to show in detail, and why. `steps` maps each step to "median", "slowest" or "".

    The steps come in order of priority.
    """

    rank: int
    reason: str
    steps: dict[int, str]


def focus_of(steps: pd.DataFrame, judged: pd.DataFrame | None) -> Focus:
    """Pick the straggler, or else the slowest rank, preferring ranks that have a device."""
    windows = steps.drop_duplicates(["rank", "step"])
    on_devices = windows.dropna(subset="device")
    means = (on_devices if len(on_devices) else windows).groupby("rank")["duration_ns"].mean()
    named = [] if judged is None else judged.loc[judged["is_straggler"].fillna(False), "rank"]
    rank = [*named, *means.nlargest(1).index.tolist()][0]
    own = windows[windows["rank"] == rank]
    by_length = own.sort_values("duration_ns", kind="stable")["step"].tolist()
    chosen = {by_length[(len(own) - 1) // 2]: _MEDIAN if len(own) > 1 else ""}
    chosen.setdefault(by_length[-1], _SLOWEST)
    others = [step for step in own["step"].tolist() if step not in chosen]
    chosen |= dict.fromkeys(others[: _MOST_STEPS - len(chosen)], "")
    return Focus(rank, "the straggler" if len(named) else "whose mean step is the longest", chosen)


@attrs.frozen
class _TheseSteps(Scope):
    """A scope of single steps, which need not form a range."""

    numbers: tuple[int, ...] = ()

    def holds(self, table: pd.DataFrame) -> Mask:
        return table["step"].isin(self.numbers).to_numpy(bool)


def _chains(job: Job) -> pd.DataFrame:
    """Return the critical path of each step that the report will show."""
    scope = job.scope
    steps = steps_in_the_mean(job.result(COUNTED_STEPS), job.result(FILES))
    steps = steps[steps["rank"].isin(job.selected_ranks)]
    if steps.empty:
        steps = job.result(STEPS)[job.result(STEPS)["rank"].isin(job.selected_ranks)]
    if steps.empty:
        return steps
    focus = focus_of(steps, job.result(STRAGGLERS) if scope.is_job and scope.rank is None else None)
    narrowed = _TheseSteps(scope.hooks, focus.rank, is_job=scope.is_job, numbers=tuple(focus.steps))
    chains: pd.DataFrame = critical_path(attrs.evolve(job, scope=narrowed), (), (), "event").value
    return chains


def _uses(scope: Scope) -> Uses:
    return [
        FILES,
        COUNTED_STEPS,
        STEPS,
        *([MATCHED_COLLECTIVES, STRAGGLERS] if scope.is_job else []),
    ]


CHAINS = Analysis(
    "chains",
    "The critical path of the steps in focus.",
    partial(scaled_rank, scale=()),
    reduce=_chains,
    uses=_uses,
    reads="events",
)


@attrs.frozen
class Track:
    """A lane of the timeline. One that is `aside` has side events, such as Python frames."""

    plane: str
    name: str
    aside: bool = False
    derived: bool = False


@attrs.frozen(eq=False)
class StepView:
    """One step's timeline. Times count from its window's start; the host began at `begun_ns`.

    `events` has `track`, `row`, `name`, `category`, `start_ns` and `end_ns`. A row with `merged`
    above zero is a block of that many events. `path` is the critical path's time by category.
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
    """Yield the steps' timelines. Beyond the median and slowest, only while they fit unthinned."""
    left = _BUDGET
    share = _BUDGET // max(sum(map(bool, focus.steps.values())), 1)
    for position, (step, stands_for) in enumerate(focus.steps.items()):
        begun_ns, start_ns, end_ns = _extent_of(trace, step)
        chain = chains[chains["step"] == step]
        events, tracks = _on_tracks(trace, chain, begun_ns, end_ns)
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
            chain.groupby("category")["duration_ns"]
            .sum()
            .sort_values(ascending=False, kind="stable"),
        )


def _extent_of(trace: Trace, step: int) -> tuple[int, int, int]:
    """Return when the host began a step, and the start and end of the step's window."""
    window = spans_of(trace.steps[trace.steps["step"] == step])
    markers = trace.host_markers
    begun_ns = np.r_[window.start, ints(markers[markers["step"] == step], "start_ns")].min()
    return int(begun_ns), int(window.start[0]), int(window.end[0])


def _on_tracks(
    trace: Trace, chain: pd.DataFrame, start_ns: int, end_ns: int
) -> tuple[pd.DataFrame, dict[int, Track]]:
    """Return the `track`, `name`, `category` and span of the events in a time, and the tracks."""
    events, spans = trace.events, spans_of(trace.events)
    stored_paths = [
        line.id
        for plane in trace.planes
        for line in plane.lines
        if line.derived and line.name == TIMELINE
    ]
    is_inside = (spans.start < end_ns) & ((spans.end > start_ns) | (spans.start == start_ns))
    events = events.loc[
        is_inside & ~has_role(events, *_NOT_DRAWN) & ~events["line"].isin(stored_paths),
        ["name", "line", "role", "type", "level", "start_ns", "end_ns"],
    ].sort_values("level", kind="stable")
    recorded = events[["name", "start_ns", "end_ns"]].assign(
        track=2 * ints(events, "line") + has_role(events, *_ASIDE),
        category=pd.Series(ints(events, "type"), events.index).map(_CATEGORY_OF_TYPE),
    )
    path = chain[["start_ns", "category"]].assign(
        name=names_on(chain), end_ns=chain["start_ns"] + chain["duration_ns"], track=_ON_THE_PATH
    )
    texts = dict.fromkeys(["name", "category"], TEXT)
    found = concatenated([path.astype(texts), recorded.astype(texts)])
    return found.fillna({"name": ""}), _tracks(trace, events)


def _tracks(trace: Trace, shown: pd.DataFrame) -> dict[int, Track]:
    """Return the tracks in order. If a device has many streams, the busiest come first."""
    time_ns = (shown["end_ns"] - shown["start_ns"]).groupby(shown["line"]).sum().to_dict()
    tracks = {_ON_THE_PATH: Track("", "Critical path")}
    for plane in sorted(trace.planes, key=lambda plane: plane.device is None):
        aside = "Python" if plane.device is None else "Markers"
        lines = sorted(plane.lines, key=lambda line: line.derived)
        if plane.device is not None and sum(line.id in time_ns for line in lines) > _MANY_TRACKS:
            lines.sort(key=lambda line: (line.derived, -time_ns.get(line.id, 0)))
        for line in lines:
            tracks[2 * line.id] = Track(plane.name, line.name, derived=line.derived)
            tracks[2 * line.id + 1] = Track(plane.name, f"{aside} of {line.name}", aside=True)
    return tracks


def _most_wanted_first(events: pd.DataFrame, tracks: dict[int, Track]) -> tuple[pd.DataFrame, Ints]:
    """Return the events, longest first so that parents are kept, and each one's bytes."""
    is_aside = events["track"].isin([number for number, one in tracks.items() if one.aside])
    worth = (events["end_ns"] - events["start_ns"]) / np.where(is_aside, _ASIDE_HANDICAP, 1)
    events = events.iloc[np.argsort(-worth.to_numpy(), kind="stable")]
    # The page stores each name once, so only its first event pays for it.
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
    return concatenated([kept, blocks]).sort_values(["track", "row", "start_ns"], ignore_index=True)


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
    """Merge events that start close together into blocks, each with its main category."""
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
    blocks["category"] = (
        times.sort_values("time_ns", kind="stable").groupby(keys)["category"].last()
    )
    names = pd.Series([counted(one, "merged event") for one in blocks["merged"]], dtype=TEXT)
    return blocks.reset_index().drop(columns="block").assign(name=names)
