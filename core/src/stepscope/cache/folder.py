"""The cache's folder: where it is, what it holds, and keeping that under the cap."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import attrs

from stepscope.errors import StepscopeError

CAP_VARIABLE = "STEPSCOPE_CACHE_GB"
_DEFAULT_CAP_GB = 10
_ENTRY, _DRAFT = ".entry", ".draft"
_ABANDONED_AFTER_S = 3600
# Listing the folder for each small entry would take longer than writing it.
_UNCHECKED_SHARE = 0.001


def default_path() -> Path:
    """The XDG specification says to ignore a relative path."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path(os.path.expanduser("~/.cache"))) / "stepscope"  # noqa: PTH111


def _cap_bytes() -> int:
    given = os.environ.get(CAP_VARIABLE) or _DEFAULT_CAP_GB
    with suppress(ValueError, OverflowError):
        if (cap := int(float(given) * 10**9)) >= 0:
            return cap
    raise StepscopeError(f"{CAP_VARIABLE} takes a number of gigabytes, such as 20, not {given!r}.")


@attrs.define
class Folder:
    """Its methods raise OSError. It touches no file but its own."""

    path: Path = attrs.field(factory=default_path)
    cap_bytes: int = attrs.field(factory=_cap_bytes)
    _unchecked_bytes: float = attrs.field(default=0, init=False)

    @contextmanager
    def reading(self, key: str) -> Iterator[BinaryIO]:
        with (path := self.path / f"{key}{_ENTRY}").open("rb") as file:
            # Loading an entry runs code, so nobody else may have written it.
            stat = os.fstat(file.fileno())
            if hasattr(os, "geteuid") and (stat.st_uid != os.geteuid() or stat.st_mode & 0o022):
                raise PermissionError(path)
            yield file
        with suppress(OSError):
            path.touch()

    @contextmanager
    def writing(self, key: str, size: int) -> Iterator[BinaryIO]:
        """Readers see the whole entry or none, and of two writers the later one stays."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if size > min(self.cap_bytes, shutil.disk_usage(self.path).free // 2):
            raise OSError("there is no room")
        self._unchecked_bytes -= size
        if self._unchecked_bytes < 0:
            self._unchecked_bytes = self.cap_bytes * _UNCHECKED_SHARE
            self._trim(self.cap_bytes - self._unchecked_bytes - size)
        draft = self.path / f"{uuid.uuid4().hex}{_DRAFT}"
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                yield file
            draft.replace(self.path / f"{key}{_ENTRY}")
        finally:
            draft.unlink(missing_ok=True)

    def contents(self) -> dict[Path, os.stat_result]:
        """Return our files, the one that was used longest ago first."""
        found = {}
        for path in self.path.iterdir() if self.path.is_dir() else ():
            if path.suffix in (_ENTRY, _DRAFT):
                with suppress(FileNotFoundError):  # another run has removed it
                    found[path] = path.stat()
        return dict(sorted(found.items(), key=lambda item: item[1].st_mtime_ns))

    def clear(self) -> None:
        for path in self.contents():
            path.unlink(missing_ok=True)

    def _trim(self, most_bytes: float) -> None:
        contents = self.contents()
        total = sum(stat.st_size for stat in contents.values())
        for path, stat in contents.items():
            is_abandoned = (
                path.suffix == _DRAFT and time.time() - stat.st_mtime > _ABANDONED_AFTER_S
            )
            if total > most_bytes or is_abandoned:
                path.unlink(missing_ok=True)
                total -= stat.st_size
