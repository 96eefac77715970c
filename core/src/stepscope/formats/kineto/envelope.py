"""The keys around `traceEvents`, which profilers and users paste in unchecked."""

import codecs
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from stepscope.formats.kineto.repair import Form, repair
from stepscope.formats.values import whole_number
from stepscope.hooks.declarations import Header, Source

_READ_BY_US = "distributedInfo|baseTimeNanoseconds|deviceProperties|traceEvents"
_END = re.compile(r"\s*\Z")
_FORM = Form(
    known=frozenset(),
    plain=frozenset(),
    vital=re.compile(rf'"({_READ_BY_US})"\s*:'),
    end=_END,
    sure_end=_END,
)
_KEY = re.compile(r'[\s,{]*"([^"]*)"\s*:\s*')
_KEY_READ_BY_US = re.compile(rf'"(?:{_READ_BY_US})"\s*:')
_VALUE_END = re.compile(r"\s*[,}]")
_MOST_FAULTS = 100


def is_json(source: Source) -> bool:
    head = source.head.removeprefix(codecs.BOM_UTF8)
    # A tar archive starts with a file's name, which may be anything.
    return re.match(rb'\s*(\[(?!\0)|\{[\s{]*["}])', head) is not None and head[257:262] != b"ustar"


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


def _number(text: str) -> int | float:
    """Tools that rewrite a trace may spell every number as a float: rank 1 becomes 1.0."""
    value = float(text)
    return round(Decimal(text)) if value.is_integer() and 1 <= abs(value) < 2**63 else value or 0


_DECODER = json.JSONDecoder(strict=False, parse_float=_number)


def parsed(content: bytes | bytearray) -> dict[str, Any]:
    """Raise ValueError unless it is valid."""
    values: dict[str, Any] = json.loads(content.decode(), parse_float=_number)
    return values


def repaired(content: bytes | bytearray) -> dict[str, Any] | None:
    text = content.decode("latin-1").lstrip()
    return parsed(found[0]) if (found := repair(text, 0, _FORM)) else None


def salvaged(content: bytes | bytearray, *, past_faults: bool = True) -> dict[str, Any]:
    """Return the values before the first fault, and from each key on that the readers use."""
    text, at, faults = content.decode(errors="replace"), 0, 0
    values: dict[str, Any] = {}
    while faults < _MOST_FAULTS:
        if member := _member(text, at):
            key, value, at = member
            values[key] = value
        elif past_faults and (found := _KEY_READ_BY_US.search(text, at + 1)):
            at, faults = found.start(), faults + 1
        else:
            break
    return values


def _member(text: str, at: int) -> tuple[str, Any, int] | None:
    if not (key := _KEY.match(text, at)):
        return None
    try:
        value, end = _DECODER.raw_decode(text, key.end())
    except ValueError:
        return None
    # A number that is cut off still parses.
    return (key[1], value, end) if isinstance(value, dict) or _VALUE_END.match(text, end) else None
