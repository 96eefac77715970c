"""The tracks of one rank's timeline, and the events on them."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import Any

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.groups import grouped, positions_in
from stepscope.analysis.schedule.bursts import Action
from stepscope.analysis.tabulation import plain_text
from stepscope.model.columns import DTYPES, coded_texts, codes, has_role, ints, picked, spans_of
from stepscope.model.host_time import stalls
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import CATEGORIES, WORK_ROLES, Role
from stepscope.replay.critical_path import TIMELINE, names_on
from stepscope.replay.paths import UNEXPLAINED
from stepscope.reporting.charts.chart import IDLE, NOT_KNOWN
from stepscope.reporting.entities import Entity, Kind, block_entity, gap_entity, layer_entity
from stepscope.reporting.focus import Focus
from stepscope.reporting.marks import Marks, finding_entity
from stepscope.reporting.origins import Origins
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT, concatenated, table_of
from stepscope.support.wording import size

_CATEGORY_OF_TYPE = {one.value: name for name, types in CATEGORIES.items() for one in types if one}
_NOT_DRAWN = (Role.MEMORY, Role.COUNTER, Role.OVERHEAD, Role.CONTEXT)
_ASIDE = (Role.PYTHON_FRAME, Role.SYNC_RECORD, Role.DEVICE_ANNOTATION)
_MANY_TRACKS = 20
_IMBALANCE = "pipeline_imbalance"
_TEXTS = ["is_a", "name", "category", "remark"]
_LINKS = ["event", "launch", "place", "part_of", "wait_ns", "transfer_ns", "collective"]
# Events that agree in these are of one kind.
ALIKE = [*_TEXTS, "place", "part_of"]


class Tier(IntEnum):
    """What a track holds. With several ranks shown, the tracks of one tier stand together."""

    PATH = 0
    SCHEDULE = 1
    COLLECTIVES = 2
    DEVICE = 3
    HOST = 4
    PYTHON = 5
    ECHO = 6  # it repeats other tracks' events, or sums them up


@frozen
class Track:
    """A lane of the timeline. One that is `aside` has side events, such as Python frames."""

    plane: str
    name: str
    tier: Tier
    aside: bool = False


@frozen
class EventKind:
    """What an event is, and what it is `within`: its callers, module, layer and findings."""

    entity: Entity
    category: str | None
    within: tuple[Entity, ...]
    remark: str | None  # such as the input shapes
    source: str | None


@frozen(eq=False, repr=False)
class RankEvents:
    """Gives the events of one rank's timeline.

    They have a `track`, a span, the columns ALIKE, and -1 where they lack one of these: their row
    in the trace as `event`, that of their `launch`, and a call's `wait_ns`, `transfer_ns` and
    `collective`. `findings` has the findings that the page lists.
    """

    trace: Trace
    origins: Origins
    marks: Marks
    focus: Focus
    findings: set[Entity]
    _wholes: dict[tuple[Entity, ...], int] = attrs.field(factory=dict, init=False)

    def between(self, step: int, from_ns: int, to_ns: int) -> tuple[pd.DataFrame, list[Track]]:
        """Return the events in this time, and the tracks in order, which `track` counts."""
        recorded = self._recorded(from_ns, to_ns)
        parts: list[pd.DataFrame] = []
        tracks: list[Track] = []
        for track, events in self._above(step):
            parts.append(_on_track(events, len(tracks), from_ns, to_ns))
            tracks.append(track)
        numbers = {}
        for key, track, own in self._planes(recorded):
            if own is None:
                numbers[key] = len(tracks)
            else:
                parts.append(_on_track(own, len(tracks), from_ns, to_ns))
            tracks.append(track)
        parts.append(_on_track(recorded, recorded["track"].map(numbers), from_ns, to_ns))
        events = concatenated(parts)
        return events.fillna({"name": ""}), tracks

    def kinds_of(self, events: pd.DataFrame) -> Iterator[EventKind]:
        wholes = [*self._wholes, ()]
        columns = ["name", "is_work", "operator", "callers", "shapes", "module", "source"]
        origins = self.origins.places[columns].rename(columns={"name": "listed_as"})
        rows = events[ALIKE].join(origins, "place")
        rows, keys = rows.astype(object).where(rows.notna(), None), rows.columns.tolist()
        for values in rows.to_numpy():  # lazily, as the page may have room for few of them
            row = dict(zip(keys, values, strict=True))
            callers = row["callers"] or filter(None, [row["operator"]])
            within = [Entity(Kind.OPERATOR, one) for one in callers]
            # The work of a collective, or a step marker less its number.
            if (listed_as := row["listed_as"]) not in (None, row["name"]):
                within.append(Entity(Kind.KERNEL if row["is_work"] else Kind.OPERATOR, listed_as))
            within += [Entity(Kind.MODULE, row["module"])] if row["module"] else []
            yield EventKind(
                Entity(Kind(row["is_a"]), row["name"]),
                row["category"],
                (*within, *wholes[row["part_of"]]),
                row["remark"] or row["shapes"],
                row["source"],
            )

    def _part_of(self, *wholes: Entity | None) -> int:
        return self._wholes.setdefault(
            tuple(dict.fromkeys(filter(None, wholes))), len(self._wholes)
        )

    def _finding(self, code: str) -> Entity | None:
        return finding_entity(code) if finding_entity(code) in self.findings else None

    def _recorded(self, from_ns: int, to_ns: int) -> pd.DataFrame:
        """Return the trace's own events. A line's `track` is twice its id, plus one if aside."""
        trace, events = self.trace, self.trace.events
        lines = [(line, plane.device) for plane in trace.planes for line in plane.lines]
        stored_paths = [line.id for line, _ in lines if line.derived and line.name == TIMELINE]
        events = events.loc[
            _is_inside(events, from_ns, to_ns),
            ["name", "line", "role", "type", "level", "launch", "start_ns", "end_ns"],
        ]
        is_drawn = ~has_role(events, *_NOT_DRAWN) | stalls(events)
        events = events[is_drawn & ~events["line"].isin(stored_paths)]
        events = events.sort_values("level", kind="stable")
        row, is_work = events.index.to_numpy(), has_role(events, *WORK_ROLES)
        of_host = [line.id for line, device in lines if device is None and not line.derived]
        name = codes(events, "name")
        is_call = np.isin(name, name[np.isin(ints(events, "line"), of_host)])
        return events[["name", "start_ns", "end_ns"]].assign(
            track=2 * ints(events, "line") + has_role(events, *_ASIDE),
            is_a=_kinds_in_words(is_work, is_call),
            category=coded_texts(
                codes(events, "type"), map(_CATEGORY_OF_TYPE.get, DTYPES["type"].categories)
            ),
            event=row,
            launch=np.where(is_work, ints(events, "launch"), NO_LINK),
            place=self.origins.place_of_row[row],
            part_of=self._parts_of(row),
        )

    def _parts_of(self, row: Ints) -> Ints:
        """Return the number of all that each event is part of: a layer, a collective, findings."""
        marks, member = self.marks, self._member_of_row[row]
        layer = [follow(ints(marks.layers, one), member) for one in ("device", "block", "layer")]
        calls = marks.calls.drop_duplicates("row")
        of_call, names = pd.factorize(calls["name"])
        name = follow(of_call, positions_in(ints(calls, "row"), row))
        changes = {finding: is_changed[row] for finding, is_changed in marks.findings.items()}
        number, first = grouped(name, *layer, *(one.view(np.int8) for one in changes.values()))
        wholes = [
            self._part_of(
                layer_entity(*(one[at] for one in layer)) if member[at] != NO_LINK else None,
                Entity(Kind.COLLECTIVE, names[name[at]]) if name[at] != NO_LINK else None,
                *(finding for finding, is_changed in changes.items() if is_changed[at]),
            )
            for at in first
        ]
        return np.array(wholes, np.int64)[number]

    @cached_property
    def _member_of_row(self) -> Ints:
        """Each event's position in `Marks.layers`, or NO_LINK."""
        found = np.full(len(self.trace.events), NO_LINK, np.int32)
        found[ints(self.marks.layers, "row")] = np.arange(len(self.marks.layers))
        return found

    def _above(self, step: int) -> Iterator[tuple[Track, pd.DataFrame]]:
        """Yield the tracks that come before the devices and the host."""
        if self._is_first:
            chain = self.focus.chains[self.focus.chains["step"] == step]
            yield Track("", "Critical path", Tier.PATH), self._path(chain)
            yield from self._schedule
        if len(self.marks.calls):
            yield Track("", "Collectives", Tier.COLLECTIVES), self._collectives

    @property
    def _is_first(self) -> bool:
        return self.trace.rank == self.focus.rank

    @cached_property
    def _names(self) -> list[pd.Index]:
        """The distinct names of the device's work, and those of the host's calls."""
        name, is_work = self.origins.places["name"], self.origins.places["is_work"]
        return [pd.Index(name[is_work == side]).unique() for side in (True, False)]

    def _path(self, chain: pd.DataFrame) -> pd.DataFrame:
        ran = (chain["category"] != UNEXPLAINED).to_numpy()
        name, names = pd.factorize(chain["name"], use_na_sentinel=False)
        is_work, is_call = (ran & (own.get_indexer(names) >= 0)[name] for own in self._names)
        is_a = plain_text(_kinds_in_words(is_work, is_call))
        # Another rank's event has that rank in its name, and links to what it is.
        is_own = (chain["on_rank"] == chain["rank"]).to_numpy()
        parts = chain[["operator"]].assign(
            name=chain["name"].where(~is_own & (is_work | is_call)), is_a=is_a
        )
        number = parts.groupby(list(parts), sort=False, dropna=False).ngroup().to_numpy()
        wholes = [
            self._part_of(
                Entity(Kind.OPERATOR, operator) if pd.notna(operator) else None,
                Entity(Kind(kind), name) if pd.notna(name) else None,
            )
            for operator, name, kind in parts.drop_duplicates().to_numpy()
        ]
        return chain[["start_ns", "category"]].assign(
            name=names_on(chain),
            end_ns=chain["start_ns"] + chain["duration_ns"],
            is_a=_kinds_in_words(is_work & is_own, is_call & is_own),
            part_of=np.array(wholes, np.int64)[number],
        )

    @cached_property
    def _schedule(self) -> list[tuple[Track, pd.DataFrame]]:
        if (actions := self.focus.actions) is None:
            return []
        bubble = self._part_of(self._finding("pipeline_bubble"))
        imbalances = (one.proposal for one in self.focus.fixes if one.proposal.code == _IMBALANCE)
        # A plugin's finding may have that code, and any facts.
        named = (one.evidence.facts.get("ranks") for one in imbalances)
        slow = [rank for ranks in named if isinstance(ranks, list | tuple) for rank in ranks]
        in_order, tracks = actions.sort_values(["stage", "rank"], kind="stable"), []
        for rank, own in in_order.groupby("rank", sort=False):
            stages = own["stages"].iloc[0]
            name = f"Rank {rank}" if pd.isna(stages) else f"Stage {stages}, rank {rank}"
            busy = self._part_of(self._finding(_IMBALANCE) if rank in slow else None)
            microbatch = (" " + own["microbatch"].astype(TEXT)).where(own["microbatch"].notna(), "")
            events = own[["start_ns"]].assign(
                end_ns=own["start_ns"] + own["duration_ns"],
                name=own["action"] + microbatch,
                category=own["action"].replace(Action.OTHER.value, "other work"),
                is_a=Kind.EVENT.value,
                part_of=np.where(own["action"] == Action.BUBBLE, bubble, busy),
            )
            tracks.append((Track("Schedule", name, Tier.SCHEDULE), events))
        return tracks

    @cached_property
    def _collectives(self) -> pd.DataFrame:
        calls = self.marks.calls
        waits = self._part_of(self._finding("straggler"))
        return calls[["name", "start_ns", "end_ns"]].assign(
            is_a=Kind.COLLECTIVE.value,
            category=np.where(calls["wait_ns"].isna(), NOT_KNOWN, "device_collectives"),
            remark=calls["bytes"].astype(object).map(size, na_action="ignore"),
            place=self.origins.place_of_row[calls["row"]],
            part_of=np.where(calls["waits_for_straggler"], waits, NO_LINK),
            **{one: ints(calls, one) for one in ("wait_ns", "transfer_ns", "collective")},
        )

    def _planes(self, recorded: pd.DataFrame) -> Iterator[tuple[int, Track, pd.DataFrame | None]]:
        """Yield each track of the devices and the host, with its key in `recorded` or its events.

        If a device has many streams, the busiest come first.
        """
        lengths = recorded["end_ns"] - recorded["start_ns"]
        time_ns = lengths.groupby(recorded["track"] // 2).sum().to_dict()
        has_stretches = False
        for plane in sorted(self.trace.planes, key=lambda plane: plane.device is None):
            on_host, lines = plane.device is None, [one for one in plane.lines if not one.derived]
            if not on_host and sum(line.id in time_ns for line in lines) > _MANY_TRACKS:
                lines.sort(key=lambda line: -time_ns.get(line.id, 0))
            tier, aside = (Tier.HOST, Tier.PYTHON) if on_host else (Tier.DEVICE, Tier.ECHO)
            for line in lines:
                yield 2 * line.id, Track(plane.name, line.name, tier), None
                name = f"{'Python' if on_host else 'Markers'} of {line.name}"
                yield 2 * line.id + 1, Track(plane.name, name, aside, aside=True), None
            if plane.device is not None and self._is_first:
                yield NO_LINK, Track(plane.name, "Longest gaps", tier), self._gaps(plane.device)
                yield NO_LINK, Track(plane.name, "Layers", tier), self._layers(plane.device)
            if on_host and self.marks.stretches and not has_stretches:
                has_stretches = True
                yield NO_LINK, Track(plane.name, "Findings", tier), self._stretches()
            for line in (one for one in plane.lines if one.derived):
                for key in (2 * line.id, 2 * line.id + 1):
                    yield key, Track(plane.name, line.name, Tier.ECHO), None

    def _gaps(self, device: int) -> pd.DataFrame:
        gaps = self.focus.gaps[self.focus.gaps["device"] == device]
        return gaps[["start_ns", "end_ns"]].assign(
            name=[gap_entity(place).name for place in gaps.index],
            is_a=Kind.GAP.value,
            category=IDLE,
            remark="cause: " + gaps["cause"],
        )

    def _layers(self, device: int) -> pd.DataFrame:
        return self._layer_spans[self._layer_spans["device"] == device]

    @cached_property
    def _layer_spans(self) -> pd.DataFrame:
        members = self.marks.layers
        spans = spans_of(self.trace.events)[ints(members, "row")]
        runs = members.assign(start_ns=spans.start, end_ns=spans.end).groupby(
            ["device", "block", "run", "layer"], as_index=False
        )
        table = runs.agg({"start_ns": "min", "end_ns": "max"})
        numbers = table[["device", "block", "layer"]].to_numpy().tolist()
        return table.assign(
            name=[layer_entity(*one).name for one in numbers],
            is_a=Kind.LAYER.value,
            part_of=[self._part_of(block_entity(device, block)) for device, block, _ in numbers],
        )

    def _stretches(self) -> pd.DataFrame:
        return concatenated(
            pd.DataFrame({"start_ns": spans.start, "end_ns": spans.end}).assign(
                name=finding.name, is_a=Kind.FINDING.value, category="other"
            )
            for finding, spans in self.marks.stretches.items()
        )


def _on_track(
    events: pd.DataFrame, track: "int | pd.Series[int]", from_ns: int, to_ns: int
) -> pd.DataFrame:
    """Return the events in this time, with all the columns of `RankEvents`."""
    events = events.assign(track=track)
    events = picked(events, events.columns, _is_inside(events, from_ns, to_ns))
    absent = np.full(len(events), NO_LINK)

    def texts(column: str) -> Any:
        values = events[column].array if column in events else coded_texts(absent, [])
        return plain_text(values) if isinstance(values, pd.Categorical) else pd.array(values, TEXT)

    return table_of(
        {column: ints(events, column) for column in ("track", "start_ns", "end_ns")}
        | {column: texts(column) for column in _TEXTS}
        | {column: ints(events, column) if column in events else absent for column in _LINKS}
    )


def _kinds_in_words(is_work: Mask, is_call: Mask) -> pd.Categorical:
    kinds = [Kind.KERNEL.value, Kind.OPERATOR.value, Kind.EVENT.value]
    return coded_texts(np.where(is_work, 0, np.where(is_call, 1, 2)), kinds)


def _is_inside(events: pd.DataFrame, from_ns: int, to_ns: int) -> Mask:
    spans = spans_of(events)
    inside: Mask = (spans.start < to_ns) & ((spans.end > from_ns) | (spans.start == from_ns))
    return inside
