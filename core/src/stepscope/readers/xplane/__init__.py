"""Reads the XPlane files of TensorFlow and JAX, and the JSON that they convert from them."""

from collections.abc import Sequence

from stepscope.model.raw import RawTrace
from stepscope.plugins.declarations import EventField, Header, Source
from stepscope.plugins.hookspecs import HOOK_API, hookimpl
from stepscope.readers.xplane.signs import is_converted, is_xplane

STEPSCOPE_NAME = "xplane"
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_read_trace(source: Source, fields: Sequence[EventField]) -> RawTrace | None:
    if is_xplane(source):
        from stepscope.readers.xplane.binary import read_binary

        return read_binary(source, fields)
    if is_converted(source):
        from stepscope.readers.xplane.converted import read_converted

        return read_converted(source, fields)
    return None


@hookimpl
def stepscope_read_header(source: Source) -> Header | None:
    return Header() if is_xplane(source) or is_converted(source) else None
