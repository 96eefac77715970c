"""Everything that happened in each step, as `Trace.step_details` gives it."""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum, auto
from types import MappingProxyType
from typing import NamedTuple

import attrs
import numpy as np
import pandas as pd

from stepscope.model.columns import has_role, ints_at, present, spans_of
from stepscope.model.host_time import HostTime
from stepscope.model.vocabulary import WORK_ROLES, EventType, Role
from stepscope.spans.sets import Spans, sweep
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of, table_of

_TRANSFER_TYPES = (EventType.HOST_TO_DEVICE, EventType.DEVICE_TO_DEVICE, EventType.DEVICE_TO_HOST)


class MarkerKind(StrEnum):
    EXPLICIT_HOST = auto()
    IMPLICIT_HOST = auto()
    DEVICE = auto()


class Span(NamedTuple):
    start_ns: int
    end_ns: int

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns


class StepMarker(NamedTuple):
    start_ns: int
    end_ns: int
    kind: MarkerKind
    name: str


class TypedSpan(NamedTuple):
    start_ns: int
    end_ns: int
    type: EventType


class Collective(NamedTuple):
    start_ns: int
    end_ns: int
    name: str


@frozen
class Transfers:
    """The copies in one direction. `bytes` is None if the size of any was not recorded."""

    count: int = 0
    bytes: int | None = 0
    time_ns: int = 0

    def __add__(self, other: "Transfers") -> "Transfers":
        size = None if self.bytes is None or other.bytes is None else self.bytes + other.bytes
        return Transfers(self.count + other.count, size, self.time_ns + other.time_ns)


def _marker_set(markers: Iterable[StepMarker]) -> tuple[StepMarker, ...]:
    return tuple(sorted(set(markers)))


def _span_set(spans: Iterable[TypedSpan]) -> tuple[TypedSpan, ...]:
    return tuple(sorted(set(spans)))


def _by_device(found: Mapping[int, Iterable[Collective]]) -> Mapping[int, tuple[Collective, ...]]:
    return MappingProxyType({device: tuple(sorted(found[device])) for device in sorted(found)})


def _by_direction(found: Mapping[EventType, Transfers]) -> Mapping[EventType, Transfers]:
    return MappingProxyType({way: found.get(way, Transfers()) for way in _TRANSFER_TYPES})


@frozen(repr=False)
class StepDetails:
    """A step's markers, typed spans, collectives by device and transfers by direction.

    Markers and spans are sorted sets. Two details are equal if all their parts are.
    """

    name: str
    markers: tuple[StepMarker, ...] = attrs.field(default=(), converter=_marker_set)
    spans: tuple[TypedSpan, ...] = attrs.field(default=(), converter=_span_set)
    collectives: Mapping[int, tuple[Collective, ...]] = attrs.field(
        factory=dict, converter=_by_device, hash=False
    )
    transfers: Mapping[EventType, Transfers] = attrs.field(
        factory=dict, converter=_by_direction, hash=False
    )

    @property
    def step_time(self) -> Span | None:
        """The longest host marker if it contains the longest device marker, else the latter.

        It is None without markers, and may differ from the step's window.
        """
        host = _longest(mark for mark in self.markers if mark.kind != MarkerKind.DEVICE)
        device = _longest(mark for mark in self.markers if mark.kind == MarkerKind.DEVICE)
        if host is None or device is None:
            return host or device
        contains = host.start_ns <= device.start_ns and device.end_ns <= host.end_ns
        return host if contains else device

    def non_overlapping(self) -> "StepDetails":
        """Give each instant to its highest-priority type, and gaps to UNKNOWN_TIME."""
        start, end, priority = np.array(self.spans, np.int64).reshape(-1, 3).T
        flat, winner = sweep(Spans(start, end), priority)
        types = map(EventType, winner.tolist())
        spans = map(TypedSpan, flat.start.tolist(), flat.end.tolist(), types)
        return attrs.evolve(self, spans=spans)

    def combine(self, other: "StepDetails") -> "StepDetails":
        """Merge in the same step from another device. Host spans that both have count once."""
        return StepDetails(
            self.name or other.name,
            self.markers + other.markers,
            self.spans + other.spans,
            {
                device: self.collectives.get(device, ()) + other.collectives.get(device, ())
                for device in {*self.collectives, *other.collectives}
            },
            {way: self.transfers[way] + other.transfers[way] for way in _TRANSFER_TYPES},
        )

    def __repr__(self) -> str:
        return f"<StepDetails {self.name!r}: {len(self.spans):,} spans in {self.step_time}>"

    def __str__(self) -> str:
        time = self.step_time
        lines = [f"{self.name!r}: " + (f"{time.duration_ns:,} ns" if time else "no markers")]
        lines += [f"  {mark.kind} marker [{mark.start_ns}, {mark.end_ns})" for mark in self.markers]
        for event_type in sorted({span.type for span in self.spans}, reverse=True):
            spans = [span for span in self.spans if span.type == event_type]
            lines.append(f"  {event_type.name} spans: {_count_and_time(spans)}")
        for device, collectives in self.collectives.items():
            lines.append(f"  collectives on device {device}: {_count_and_time(collectives)}")
        for way, copies in self.transfers.items():
            if copies.count:
                size = "size not recorded" if copies.bytes is None else f"{copies.bytes:,} bytes"
                lines.append(
                    f"  {way.name} copies: {copies.count:,}, {copies.time_ns:,} ns, {size}"
                )
        return "\n".join(lines)


class StepMap(Mapping[int, StepDetails]):
    """Maps step numbers to their details. Two maps are equal if all their steps are."""

    def __init__(self, steps: Mapping[int, StepDetails]) -> None:
        self._steps = {step: steps[step] for step in sorted(steps)}

    def __getitem__(self, step: int) -> StepDetails:
        return self._steps[step]

    def __iter__(self) -> Iterator[int]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def step_times(self) -> dict[int, Span | None]:
        return {step: details.step_time for step, details in self.items()}

    def non_overlapping(self) -> "StepMap":
        return StepMap({step: details.non_overlapping() for step, details in self.items()})

    def combine(self, other: Mapping[int, StepDetails]) -> "StepMap":
        """Combine the steps that both maps have, and keep those that only one has."""
        shared = {step: self[step].combine(other[step]) for step in self if step in other}
        return StepMap({**self, **other, **shared})

    def __repr__(self) -> str:
        return f"<StepMap of steps {list(self)}>"

    def __str__(self) -> str:
        return "\n".join(f"step {step} {details}" for step, details in self.items())


def assemble_steps(
    events: pd.DataFrame, steps: pd.DataFrame, host_markers: pd.DataFrame, devices: tuple[int, ...]
) -> StepMap:
    """Return each step's details from the host and these devices."""
    wanted = events["type"].notna() & (events["device"].isna() | events["device"].isin(devices))
    rows, spans = HostTime.of(events).pieces(np.flatnonzero(wanted))
    typed = events.take(rows).assign(start_ns=spans.start, end_ns=spans.end)
    event_rows = typed.groupby("step").indices
    marker_rows = host_markers.groupby("step").indices
    return StepMap(
        {
            step: _details(
                name,
                typed.iloc[event_rows.get(step, [])],
                host_markers.iloc[marker_rows.get(step, [])],
            )
            for step, name in zip(steps["step"].tolist(), steps["name"], strict=True)
        }
    )


def device_markers(events: pd.DataFrame) -> pd.DataFrame:
    """Return when the work of each `device` and `step` starts and ends."""
    is_placed = present(events, "device") & present(events, "step")
    rows = np.flatnonzero(has_role(events, *WORK_ROLES) & is_placed)
    device, step = ints_at(events, "device", rows), ints_at(events, "step", rows)
    order = np.lexsort((step, device))
    is_first = np.ones(len(order), bool)
    is_first[1:] = (np.diff(device[order]) != 0) | (np.diff(step[order]) != 0)
    first, spans = np.flatnonzero(is_first), spans_of(events)[rows[order]]
    return table_of(
        {
            **{one: array_of(events, one)[rows[order[first]]] for one in ("device", "step")},
            "start_ns": np.minimum.reduceat(spans.start, first),
            "end_ns": np.maximum.reduceat(spans.end, first),
        }
    )


def _details(name: str, events: pd.DataFrame, host_markers: pd.DataFrame) -> StepDetails:
    kinds = map(MarkerKind, host_markers["kind"])
    markers = [*map(StepMarker, *_times(host_markers), kinds, host_markers["name"])]
    for start_ns, end_ns in zip(*_times(device_markers(events)), strict=True):
        markers.append(StepMarker(start_ns, end_ns, MarkerKind.DEVICE, name))
    collectives = events[events["type"] == EventType.DEVICE_COLLECTIVES]
    copies = events[events["role"] == Role.COPY]
    return StepDetails(
        name,
        markers,
        map(TypedSpan, *_times(events), map(EventType, events["type"].tolist())),
        {
            int(kernels["device"].iloc[0]): map(Collective, *_times(kernels), kernels["name"])
            for _, kernels in collectives.groupby("device")
        },
        {way: _transfers(copies[copies["type"] == way]) for way in _TRANSFER_TYPES},
    )


def _times(table: pd.DataFrame) -> tuple[list[int], list[int]]:
    return table["start_ns"].tolist(), table["end_ns"].tolist()


def _transfers(copies: pd.DataFrame) -> Transfers:
    size = None if copies["bytes"].hasnans else int(copies["bytes"].sum())
    return Transfers(len(copies), size, int((copies["end_ns"] - copies["start_ns"]).sum()))


def _longest(markers: Iterable[StepMarker]) -> Span | None:
    spans = (Span(marker.start_ns, marker.end_ns) for marker in markers)
    return max(spans, key=lambda span: span.duration_ns, default=None)


def _count_and_time(spans: Iterable[TypedSpan | Collective]) -> str:
    durations = [span.end_ns - span.start_ns for span in spans]
    return f"{len(durations):,}, {sum(durations):,} ns"
