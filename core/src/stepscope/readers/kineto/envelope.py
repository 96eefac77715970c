"""What the top-level keys say."""

import codecs
import re
from collections.abc import Mapping
from typing import Any

from stepscope.plugins.declarations import Header, Source
from stepscope.readers.values import whole_number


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
