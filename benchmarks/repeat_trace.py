"""Makes a large trace by repeating a real one in time, in its own byte layout."""

import gzip
import re
from collections import defaultdict
from pathlib import Path

_BETWEEN = b",\n  {\n"
_EVENTS_KEY = b'"traceEvents": [\n  {\n'
_COUNTING = re.compile(
    rb'("(?:ts|id|correlation|External id|Ev Idx|Sequence number)": |ProfilerStep#)(\d+)'
)
# These describe the capture as a whole, so they are written once.
_OF_THE_CAPTURE = re.compile(rb'"ph": "M"|"cat": "Trace"|"s": "g"')


def repeat(source: Path, output: Path, times: int) -> None:
    """Write `times` copies of a gzipped trace's events, each with later times, ids and steps.

    The source must be laid out as Kineto wrote it. Times move by whole microseconds.
    """
    opening, key, rest = gzip.decompress(source.read_bytes()).partition(_EVENTS_KEY)
    body, bracket, closing = rest.rpartition(b"\n  ]")
    events = body.split(_BETWEEN)
    once = [event for event in events if _OF_THE_CAPTURE.search(event)]
    repeated = _BETWEEN.join(event for event in events if not _OF_THE_CAPTURE.search(event))
    strides = _strides(repeated, once)
    with output.open("wb") as file:
        file.write(opening + key)
        for copy in range(times):
            file.write(_shifted(repeated, strides, copy) + _BETWEEN)
        file.write(_BETWEEN.join(once) + bracket + closing)


def _strides(repeated: bytes, once: list[bytes]) -> dict[bytes, int]:
    """Return how far each kind of number moves from one copy to the next."""
    values = defaultdict(list)
    for key, value in _COUNTING.findall(_BETWEEN.join([repeated, *once])):
        values[key].append(int(value))
    strides = {key: max(found) - min(found) + 1 for key, found in values.items()}
    # These ids refer to each other, so they move together.
    linked = [b'"id": ', b'"correlation": ', b'"External id": ']
    return strides | dict.fromkeys(linked, max(max(values[key]) for key in linked) + 1)


def _shifted(text: bytes, strides: dict[bytes, int], copy: int) -> bytes:
    def shift(match: re.Match[bytes]) -> bytes:
        return b"%s%d" % (match[1], int(match[2]) + copy * strides[match[1]])

    return _COUNTING.sub(shift, text)
