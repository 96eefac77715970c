"""Everything that happened in one step."""

from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from types import MappingProxyType
from typing import NamedTuple

import attrs
import numpy as np

from stepscope.model.event_types import EventType
from stepscope.timeline.spans import Spans
from stepscope.timeline.sweep import sweep

TRANSFER_TYPES = (EventType.HOST_TO_DEVICE, EventType.DEVICE_TO_DEVICE, EventType.DEVICE_TO_HOST)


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


@attrs.frozen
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
    return MappingProxyType({way: found.get(way, Transfers()) for way in TRANSFER_TYPES})


@attrs.frozen(repr=False)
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
        """Add the same step from another device. The host's spans, which both hold, stay single."""
        return StepDetails(
            self.name or other.name,
            self.markers + other.markers,
            self.spans + other.spans,
            {
                device: self.collectives.get(device, ()) + other.collectives.get(device, ())
                for device in {*self.collectives, *other.collectives}
            },
            {way: self.transfers[way] + other.transfers[way] for way in TRANSFER_TYPES},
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


def _longest(markers: Iterable[StepMarker]) -> Span | None:
    spans = (Span(marker.start_ns, marker.end_ns) for marker in markers)
    return max(spans, key=lambda span: span.duration_ns, default=None)


def _count_and_time(spans: Iterable[TypedSpan | Collective]) -> str:
    durations = [span.end_ns - span.start_ns for span in spans]
    return f"{len(durations):,}, {sum(durations):,} ns"
