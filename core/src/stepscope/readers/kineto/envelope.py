"""The top-level keys, which may come before or after the array of events."""

import codecs
import json
import re
from collections import deque
from collections.abc import Mapping
from typing import Any

import attrs

from stepscope.errors import TraceError
from stepscope.plugins.declarations import Header, Source
from stepscope.readers.values import whole_number

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_BARE_ARRAY = re.compile(rb'\s*\[(?=\s*(\]|\{.*?"ph"))', re.DOTALL)
_LATE_RANK = re.compile(r'"distributedInfo"\s*:\s*')
_LARGEST_OPENING = 64 * 1024 * 1024
_CLOSING_CHUNKS = 64


@attrs.frozen
class Opening:
    """What precedes the first event: `size` bytes. `rest` has been read beyond that."""

    metadata: dict[str, Any]
    size: int
    rest: bytes
    bare: bool = False


def is_json(source: Source) -> bool:
    return re.match(rb'\s*(\[|\{\s*["}])', source.head.removeprefix(codecs.BOM_UTF8)) is not None


def read_opening(source: Source) -> Opening:
    text = bytearray(next(source.chunks).removeprefix(codecs.BOM_UTF8))
    if bare := _BARE_ARRAY.match(text):
        return Opening({}, bare.end(), bytes(text[bare.end() :]), bare=True)
    searched, fault = 0, None
    while len(text) < _LARGEST_OPENING:
        for key in _EVENTS_KEY.finditer(text, searched):
            # If closing it gives valid JSON, the key is at the top level and not in a value.
            try:
                metadata = _parse(text[: key.end()] + b"]}")
            except ValueError as error:
                fault = error
            else:
                del metadata["traceEvents"]
                return Opening(metadata, key.end(), bytes(text[key.end() :]))
        searched = max(0, len(text) - 1024)
        if not (chunk := next(source.chunks, b"")):
            break
        text += chunk
    if fault:
        raise TraceError(f"{source.path}: the metadata before the events is invalid JSON: {fault}.")
    raise TraceError(
        f"{source.path}: this is not a profiler trace, or it is cut off before its events: "
        'it starts as JSON but has no "traceEvents". '
        "Give the file that export_chrome_trace() or tensorboard_trace_handler() wrote."
    )


def read_closing(source: Source, opening: Opening, rest: bytes) -> dict[str, Any]:
    """Return the keys that follow the events. `rest` starts after the array's bracket."""
    text = b"".join([rest, *source.chunks])
    try:
        metadata = _parse(b'{"traceEvents":[]' + text + (b"}" if opening.bare else b""))
    except ValueError as error:
        raise TraceError(
            f"{source.path}: what follows the events is cut off or is invalid JSON: {error}."
        ) from None
    del metadata["traceEvents"]
    return metadata


def find_late_rank(source: Source, opening: Opening) -> dict[str, Any]:
    """Look for `distributedInfo` at the end, where on-demand traces have it. Skip the events."""
    closing = deque([opening.rest], _CLOSING_CHUNKS)
    closing.extend(source.chunks)
    text = b"".join(closing).decode(errors="replace")
    for key in reversed(list(_LATE_RANK.finditer(text))):
        try:
            return _parse(("{" + text[key.start() :]).encode())
        except ValueError:
            continue
    return {}


def header_of(metadata: Mapping[str, Any]) -> Header:
    job = metadata.get("distributedInfo")
    job = job if isinstance(job, dict) else {}
    return Header(whole_number(job.get("rank")), whole_number(job.get("world_size")))


def devices_of(metadata: Mapping[str, Any]) -> dict[int, Mapping[str, Any]]:
    listed = metadata.get("deviceProperties")
    return {
        number: device
        for position, device in enumerate(listed if isinstance(listed, list) else [])
        if isinstance(device, dict)
        and (number := whole_number(device.get("id", position))) is not None
    }


def _parse(text: bytes | bytearray) -> dict[str, Any]:
    parsed: dict[str, Any] = json.loads(text.decode(errors="replace"), strict=False)
    return parsed
