"""The plugin that reads the XPlane files of TensorFlow and JAX, and JSON converted from them."""

import re
from collections.abc import Sequence

from stepscope.formats.kineto import envelope
from stepscope.hooks.declarations import EventField, Header, Source
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.raw import RawTrace

# XPlane has no magic number. A file starts with a plane's id and name, or an error or host name.
_SIZE = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_START = re.compile(rb"\x0a%b(\x08%b)?\x12%b[/#A-Za-z][ -~]{3}" % (_SIZE, _SIZE, _SIZE))
_NO_PLANE_FIRST = re.compile(rb"[\x12\x1a\x22]%b[ -~]" % _SIZE)
_SIGNS = re.compile(rb'"highres-ticks"|"name"\s*:\s*"([^" ]+ )?/(host|device):[A-Za-z]+[^"]*"\s*\}')

STEPSCOPE_NAME = "xplane"
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_read_trace(source: Source, fields: Sequence[EventField]) -> RawTrace | None:
    if not (is_binary := is_xplane(source)) and not _is_converted(source):
        return None
    from stepscope.formats.xplane import profile  # protobuf is slow to import

    return (profile.read_binary if is_binary else profile.read_converted)(source, fields)


@hookimpl
def stepscope_read_header(source: Source) -> Header | None:
    return Header() if is_xplane(source) or _is_converted(source) else None


def is_xplane(source: Source) -> bool:
    named = ".xplane" in source.path.suffixes
    return bool(_START.match(source.head) or (named and _NO_PLANE_FIRST.match(source.head)))


def _is_converted(source: Source) -> bool:
    # PyTorch gives every event a category, and the converter none.
    is_plain = re.search(rb'"cat"\s*:|"schemaVersion"', source.head) is None
    return is_plain and envelope.is_json(source) and _SIGNS.search(source.head) is not None
