"""A quick look at a file, without loading it, that tells which capture it belongs to."""

from collections.abc import Iterable
from contextlib import suppress

from stepscope.formats.limits import SINCE_THE_EPOCH_NS
from stepscope.hooks.declarations import Source
from stepscope.model.diagnostics import has_code
from stepscope.model.raw import RawTrace
from stepscope.support.deferred_regex import deferred
from stepscope.support.errors import TraceError
from stepscope.support.frozen import frozen

_STEP = deferred(rb'ProfilerStep#(\d{1,18})"')
_UNFINISHED_STEP = deferred(rb'ProfilerStep#[^{}]{,400}\{[^{}]{,400}"finished"\s*:\s*false')
_FIRST_OF = {
    key: deferred(rb'"%b"\s*:\s*"?([1-9]\d{0,18}(?:\.\d+)?)[\s,}"]' % key.encode())
    for key in ("ts", "pid", "baseTimeNanoseconds")
}
_SPAN = deferred(rb'"ts"\s*:\s*"?(\d{1,19}(?:\.\d+)?)"?(?:\s*,\s*"dur"\s*:\s*(\d{1,19}))?')
_TEXT_OF = {
    key: deferred(rb'"%b"\s*:\s*"([^"]*)"' % key.encode()) for key in ("host_name", "trace_id")
}
# The categories that PyTorch's profiler writes for a process that uses no device.
_OF_THE_HOST = rb'(?:cpu_op|cpu_instant_event|python_function|user_annotation|fwdbwd|Trace)"'
_HOST_EVENT = deferred(rb'"cat"\s*:\s*"%b' % _OF_THE_HOST)
_OTHER_EVENT = deferred(rb'"cat"\s*:\s*"(?!%b)' % _OF_THE_HOST)
_END_OF_EVENTS = deferred(rb"\}[\s,]*\]")
_SEAM = 1000


@frozen
class Glance:
    """When a file was recorded, its numbered steps, and the process and host that wrote it.

    `time_ns` is near its start. `end_ns` is 0 if its clock may count from the recording's start.
    `recording` is the profiler's id for it. `size` is its bytes of JSON, or 0 for other formats.
    """

    time_ns: int = 0
    steps: range | None = None
    process: int | None = None
    is_export: bool = False
    end_ns: int = 0
    host: str | None = None
    recording: str | None = None
    is_host_only: bool = False
    is_cut_off: bool = False
    has_unfinished_step: bool = False
    size: int = 0

    def overlaps(self, other: "Glance") -> bool:
        return max(self.time_ns, other.time_ns) < min(self.end_ns, other.end_ns)


def glance_at_json(source: Source) -> Glance:
    """Search the bytes, which is many times faster than decoding them."""
    steps: set[bytes] = set()
    first: dict[str, float] = {}
    before = text = b""
    has_host = has_other = has_unfinished_step = False
    size = 0
    with suppress(TraceError):  # a file that is cut off still belongs to a capture
        for chunk in source.chunks:
            before, text = text[:-_SEAM], text[-_SEAM:] + chunk
            size += len(chunk)
            if numbers := _STEP.findall(text):
                steps.update(numbers)
                has_unfinished_step |= _UNFINISHED_STEP.search(text) is not None
            for key in _FIRST_OF.keys() - first.keys():
                if found := _FIRST_OF[key].search(text):
                    first[key] = float(found[1])
            has_host = has_host or _HOST_EVENT.search(text) is not None
            has_other = has_other or _has_other_event(text)
    base_ns, process = first.get("baseTimeNanoseconds", 0), int(first.get("pid", 0)) or None
    time_ns = int(base_ns + first.get("ts", 0) * 1000)
    # The profiler ends a file with the span of the whole recording.
    edges = source.head + b"\n" + before + text
    end_us = max((float(ts) + int(dur or 0) for ts, dur in _SPAN.findall(edges)), default=0)
    texts = {key: pattern.search(edges) for key, pattern in _TEXT_OF.items()}
    host, recording = (found and found[1].decode(errors="replace") for found in texts.values())
    return Glance(
        time_ns,
        _range_of(steps),
        process,
        end_ns=int(base_ns + end_us * 1000) if process or time_ns > SINCE_THE_EPOCH_NS else 0,
        host=host,
        recording=recording,
        is_host_only=has_host and not has_other,
        is_cut_off=_is_cut_off(edges),
        has_unfinished_step=has_unfinished_step,
        size=size,
    )


def glance_at_raw(raw: RawTrace) -> Glance:
    names = "".join(f'{name}"' for name in raw.events["name"].cat.categories.tolist())
    start_ns, end_ns = (
        raw.base_time_ns + (int(edge) if len(raw.events) else 0)
        for edge in (raw.events["start_ns"].min(), raw.events["end_ns"].max())
    )
    return Glance(
        start_ns,
        _range_of(_STEP.findall(names.encode(errors="replace"))),
        end_ns=end_ns if start_ns > SINCE_THE_EPOCH_NS else 0,
        is_cut_off=has_code(raw.diagnostics, "truncated"),
    )


def _has_other_event(text: bytes) -> bool:
    """Whether an event is not the host's. A category cut off by the chunk's end does not count."""
    found = _OTHER_EVENT.search(text)
    return found is not None and b'"' in text[found.end() :]


def _is_cut_off(text: bytes) -> bool:
    """Whether the brackets that close the last event and the array are missing."""
    return _END_OF_EVENTS.search(text, max(text.rfind(b'"ph"'), 0)) is None


def _range_of(steps: Iterable[bytes]) -> range | None:
    numbers = sorted(map(int, steps))
    return range(numbers[0], numbers[-1] + 1) if numbers else None
