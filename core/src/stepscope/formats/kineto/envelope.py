"""The metadata of a Chrome JSON file: the top-level keys before and after `traceEvents`.

ijson parses it. Profilers paste user text into it unchecked, so it may be invalid. Then it is
repaired or, failing that, its readable keys are salvaged.
"""

import codecs
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from stepscope.formats.kineto.repair import Form, repair
from stepscope.formats.values import whole_number
from stepscope.hooks.declarations import Header, Source
from stepscope.support.deferred_regex import deferred

# Outside strings, ijson refuses Python's NaN and Infinity, and accepts typos such as +1 and -.5.
_STRING_OR_NOT_JSON = deferred(
    rb'("(?:[^"\\]++|\\.)*+"?)|NaN|-?Infinity|(?<![eE])\+|-\.|\.[eE]|[^\t\n\r -~]', re.DOTALL
)
_NAN = "-0E+999"
_RESPELT = {b"NaN": b" %b " % _NAN.encode(), b"Infinity": b" 1e999 ", b"-Infinity": b" -1e999 "}
# ijson has no limit, but code that walks the values recurses.
_DEEPEST = 900

_READ_BY_US = "distributedInfo|baseTimeNanoseconds|deviceProperties|traceEvents"
_END = deferred(r"\s*\Z")
_FORM = Form(
    known=frozenset(),
    plain=frozenset(),
    vital=deferred(rf'"({_READ_BY_US})"\s*:'),
    end=_END,
    sure_end=_END,
)
_KEY = deferred(r'[\s,{]*"([^"]*)"\s*:\s*')
_KEY_READ_BY_US = deferred(rf'"(?:{_READ_BY_US})"\s*:')
_VALUE_END = deferred(r"\s*[,}]")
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


class MetadataParser:
    """Parses a JSON object with ijson. Invalid JSON raises ValueError. Close it after use."""

    def __init__(self) -> None:
        import ijson  # type: ignore[import-untyped]  # which few files need

        # The C backend crashes on an integer of over 4,300 digits, and garbles lone surrogates.
        self._parser = ijson.get_backend("python").basic_parse_coro(self)
        self._builder, self._error = ijson.ObjectBuilder(), ijson.JSONError
        self._parsed_bytes = self._depth = 0
        self._key, self._is_at_events = "", False

    def up_to_events(self, text: bytes | bytearray, end: int) -> dict[str, Any] | None:
        """Parse on to `end`. If the top-level `traceEvents` opens there, return the values so far.

        ijson reports no offsets, so the caller stops it at each place where the array may open.
        """
        piece, self._parsed_bytes = text[self._parsed_bytes : end], end
        self._feed(_STRING_OR_NOT_JSON.sub(lambda at: at[1] or _RESPELT.get(at[0], b"?"), piece))
        return self._builder.value if self._is_at_events else None

    def finish(self, text: bytearray) -> dict[str, Any]:
        """Parse the rest of `text`, which must complete the object, and return the values."""
        self.up_to_events(text, len(text))
        self._feed(b"")
        return dict(self._builder.value)

    def close(self) -> None:
        with suppress(self._error, ValueError):  # the object is usually still open
            self._parser.close()

    def send(self, token: tuple[str, Any]) -> None:
        """Take the next token from ijson."""
        kind, value = token
        self._is_at_events = (kind, self._depth, self._key) == ("start_array", 1, "traceEvents")
        self._key = value if kind == "map_key" else ""
        self._depth += kind.startswith("start_") - kind.startswith("end_")
        if self._depth > _DEEPEST:
            raise RecursionError
        if isinstance(value, Decimal):
            value = _number_or_nan(value)
        self._builder.event(kind, value)

    def _feed(self, piece: bytes) -> None:
        try:
            with suppress(StopIteration):  # an empty piece ends the input
                self._parser.send(piece)
        except self._error as error:
            raise ValueError(error) from None


def plain_object(text: bytes | bytearray) -> dict[str, Any] | None:
    """Return the values of a short, valid object that names `traceEvents` once, or else None.

    Nearly every file's metadata is so, and this is twenty times faster than `MetadataParser`.
    """
    if text.count(b"traceEvents") == 1 and text.count(b"[") + text.count(b"{") <= _DEEPEST:
        with suppress(ValueError, ArithmeticError, RecursionError):
            values: dict[str, Any] = _STRICT_DECODER.decode(text.decode())
            return values
    return None


def plain_opening(text: bytes | bytearray) -> dict[str, Any] | None:
    """Do the same for a text that ends as the top-level `traceEvents` opens."""
    values = plain_object(text + b"]}")
    return values if values and next(reversed(values)) == "traceEvents" else None


def repaired(content: bytes | bytearray) -> dict[str, Any] | None:
    """Return the values of an invalid object, or None if it is past repair."""
    found = repair(content.decode("latin-1").lstrip(), 0, _FORM)
    return _DECODER.decode(found[0].decode()) if found else None


def salvaged(content: bytes | bytearray, *, past_faults: bool = True) -> dict[str, Any]:
    """Return the values before the first fault, resuming at each key that the readers use."""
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


def _number(text: str) -> int | float:
    """Read a whole float as an int, since tools that rewrite a trace may turn rank 1 into 1.0."""
    value = float(text)
    return round(Decimal(text)) if value.is_integer() and 1 <= abs(value) < 2**63 else value or 0


def _number_or_nan(text: str | Decimal) -> int | float:
    return math.nan if (spelt := str(Decimal(text))) == _NAN else _number(spelt)


_STRICT_DECODER = json.JSONDecoder(parse_float=_number_or_nan)
_DECODER = json.JSONDecoder(strict=False, parse_float=_number)
