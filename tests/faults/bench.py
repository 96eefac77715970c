"""What a check of a fault works with."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from trace_file import TraceFile


class Bench(NamedTuple):
    command: Callable
    folder: Path
    patch: pytest.MonkeyPatch

    def file(self, name="trace.json"):
        return TraceFile(self.folder / name)

    def write(self, content, name="trace.json"):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path
