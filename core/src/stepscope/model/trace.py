"""One file's events, classified and linked."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import attrs
import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.model.columns import ints, on_device, spans_of, take
from stepscope.model.counting import idle_devices
from stepscope.model.diagnostics import Diagnostic, occurred
from stepscope.model.host_time import HostTime
from stepscope.model.joining import Columns, concatenate
from stepscope.model.planes import Line, Plane, next_line_id, with_line
from stepscope.model.step_details import StepMap, assemble_steps
from stepscope.model.terms import Terms
from stepscope.model.vocabulary import CONTEXT, EventType, Role
from stepscope.spans.sets import GAP, Ints, Mask, Spans, sweep
from stepscope.support.frozen import frozen
from stepscope.support.markup import render
from stepscope.support.pandas_versions import TEXT, arrays_of, lent

TEMPLATES = Path(__file__).parent


@frozen(eq=False)
class LoadedWith:
    """The plugins that loaded a trace. Pickling drops them: it gives None."""

    hooks: Any

    def __reduce__(self) -> tuple[object, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


@frozen(eq=False, repr=False, kw_only=True)
class Trace:
    """An immutable trace, made by `stepscope.load`. A vendor's subclass has the same API."""

    # What each device is, where a chip may have several. It ends the names of their specs.
    device_part: ClassVar[str] = ""

    source: str
    vendor: str
    frameworks: tuple[str, ...] = ()
    rank: int
    base_time_ns: int
    metadata: Mapping[str, Any]
    device_properties: Mapping[int, Mapping[str, Any]]
    planes: tuple[Plane, ...]
    diagnostics: tuple[Diagnostic, ...] = attrs.field(converter=occurred)
    incomplete_steps: frozenset[int] = frozenset()
    terms: Terms = attrs.field(factory=Terms)
    _events: pd.DataFrame
    _steps: pd.DataFrame
    _markers: pd.DataFrame
    _args: ArgStore
    # Set by the algebra, after which links and classification no longer follow from the events.
    edited: bool = False
    exported: bool = False
    loaded_with: LoadedWith | None = None

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.source!r}: rank {self.rank}, "
            f"{len(self._events):,} events, {len(self._steps):,} steps>"
        )

    def _repr_html_(self) -> str:
        lines = self._events["line"].value_counts()
        return render(TEMPLATES, "trace.html", trace=self, lines=lines)

    @property
    def events(self) -> pd.DataFrame:
        """All events, indexed by row. Changing the result leaves the trace as it is."""
        return lent(self._events)

    @property
    def steps(self) -> pd.DataFrame:
        """Each step's `step`, `name` and window from `start_ns` to `end_ns`, in time order."""
        return lent(self._steps)

    @property
    def shared_events(self) -> pd.DataFrame:
        """`events` without its copy, which a job would pay for often. It must only be read."""
        return self._events

    @property
    def shared_steps(self) -> pd.DataFrame:
        """`steps` without its copy. It must only be read."""
        return self._steps

    @property
    def devices(self) -> tuple[int, ...]:
        """The numbers of the devices that did work."""
        return tuple(plane.device for plane in self.planes if plane.device is not None)

    @property
    def counted_devices(self) -> tuple[int, ...]:
        """The devices that count in a mean: all but those that did almost nothing."""
        idle = idle_devices(self._events, self.devices)
        return tuple(device for device in self.devices if device not in idle)

    @property
    def is_aggregated(self) -> bool:
        """Whether the trace holds totals by call path, and so has no real times."""
        return "occurrences" in self._events.columns

    @property
    def is_as_recorded(self) -> bool:
        """Whether the trace is from the profiler's own file, and unchanged by the algebra."""
        return not (self.edited or self.exported)

    @property
    def arg_store(self) -> ArgStore:
        return self._args

    @property
    def host_markers(self) -> pd.DataFrame:
        return self._markers

    def with_rows(self, rows: Ints) -> Self:
        """Return the trace with only these events, and its steps as they are."""
        return attrs.evolve(self, events=take(self._events, rows))

    def describe_device(self, device: int) -> str | None:
        """Return the device's model in words, if the file records it."""
        name = self.device_properties.get(device, {}).get("name")
        return str(name) if name else None

    def host_memory(self, copy: str) -> str | None:
        """Return `pageable` or `pinned` for the host's side of a copy, if its name tells."""
        return next((kind for kind in ("pageable", "pinned") if kind in copy.lower()), None)

    def uses_tensor_cores(self, kernel: str) -> bool | None:
        """Return whether a kernel runs on the device's matrix units, if its name tells."""
        return None

    def may_start_early(self, device: int, call: str | None) -> bool:
        """Whether kernels from `call` (None if unrecorded) may overlap the one ahead of them."""
        return False

    def recorded_peaks(self, device: int) -> dict[str, float]:
        """Return the peaks that the file states: TFLOP/s by precision, and GB/s as `gbps`."""
        return {}

    def args(self, rows: Iterable[int]) -> list[dict[str, Any]]:
        """Return all the args of the events in these rows. Ask for many at once."""
        return self._args.get(ints(self._events, "record")[np.fromiter(rows, np.int64)])

    def timeline(self, name: str) -> pd.DataFrame:
        """Return a derived timeline's events on every plane, with their stats as columns."""
        lines = [
            line.id
            for plane in self.planes
            for line in plane.lines
            if line.derived and line.name == name
        ]
        columns = ["device", "step", "level", "name", "start_ns", "end_ns"]
        events = self._events.loc[self._events["line"].isin(lines), columns]
        stats = pd.DataFrame(self.args(events.index), index=events.index)
        return events.astype({"name": TEXT}).join(stats).reset_index(drop=True)

    def step_details(self, device: int | None = None) -> StepMap:
        """Return each step's details: the host's, with one device's or by default all."""
        if device is not None and device not in self.devices:
            raise KeyError(f"{self.source} has no device {device}, only {self.devices}")
        devices = self.devices if device is None else (device,)
        return assemble_steps(self._events, self._steps, self._markers, devices)

    def select_steps(self, start: int | None = None, stop: int | None = None) -> Self:
        """Return a trace of the steps with `start <= step < stop`, and their events."""
        kept = in_step_range(self._events, start, stop).to_numpy(bool)
        steps = self._steps[in_step_range(self._steps, start, stop)].reset_index(drop=True)
        context, planes = _context_of(self._events, ~kept, spans_of(steps), self.planes)
        own = take(self._events, np.flatnonzero(kept))
        return attrs.evolve(
            self,
            events=concatenate([arrays_of(own), *context]),
            planes=planes,
            steps=steps,
            markers=self._markers[in_step_range(self._markers, start, stop)],
        )


AnyTrace = TypeVar("AnyTrace", bound=Trace)


def with_diagnostics(trace: AnyTrace, more: Iterable[Diagnostic]) -> AnyTrace:
    """Return the trace with those of these diagnostics that it does not have yet."""
    new = [one for one in more if one not in trace.diagnostics]
    return attrs.evolve(trace, diagnostics=(*trace.diagnostics, *new))


def without_subclass(trace: Trace) -> Trace:
    """Return the trace without the methods of its vendor."""
    return Trace(**{str(one.alias): getattr(trace, one.name) for one in attrs.fields(Trace)})


def complete(trace: Trace) -> Mask:
    """Return which rows of `trace.steps` count in a mean."""
    steps = ints(trace.shared_steps, "step").tolist()
    return np.array([step not in trace.incomplete_steps for step in steps], bool)


def in_step_range(table: pd.DataFrame, start: int | None, stop: int | None) -> "pd.Series[bool]":
    step = table["step"]
    selected = step.notna()
    if start is not None:
        selected &= step >= start
    if stop is not None:
        selected &= step < stop
    return selected


def _context_of(
    events: pd.DataFrame, left_out: Mask, windows: Spans, planes: tuple[Plane, ...]
) -> tuple[list[Columns], tuple[Plane, ...]]:
    """Return typed spans for what the events left out did in the windows, and the new planes.

    They matter as a host that runs ahead is in the next step while the device finishes this one.
    """
    spans, types = spans_of(events), ints(events, "type")
    typed = np.flatnonzero(left_out & (types > 0))
    typed = typed[windows.covered_within(spans[typed]) > 0]
    rows, spans = HostTime.of(events).pieces(typed)
    parts = []
    for device in dict.fromkeys(plane.device for plane in planes):
        if not (here := on_device(events, device)[rows]).any():
            continue
        flat, winner = sweep(spans[here], types[rows[here]])
        flat, winner = flat[winner != GAP], winner[winner != GAP]
        line = Line(next_line_id(planes), "Other steps")
        planes = with_line(planes, device, line)
        table = pd.DataFrame(
            {
                "start_ns": flat.start.clip(min=windows.start.min()),
                "end_ns": flat.end.clip(max=windows.end.max()),
                "name": pd.Series(winner).map({one.value: one.name for one in EventType}),
                "category": CONTEXT,
                "line": line.id,
                "device": device,
                "role": Role.CONTEXT.value,
                "type": winner,
            }
        )
        parts.append(dict(table.items()))
    return parts, planes
