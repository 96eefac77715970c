"""The cache's folder: where it is, whether to trust it, and which entries stay in it."""

import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import attrs

from stepscope.support.errors import StepscopeError

CAP_VARIABLE = "STEPSCOPE_CACHE_GB"
_DEFAULT_CAP_GB = 10
_ENTRY, _DRAFT = ".entry", ".draft"
_KEYED = re.compile(r"([0-9a-f]{16}-){5}[0-9a-f]{40}\.entry")
_PICKLED = re.compile(r"[0-9a-f]{40}\.entry")  # entries of the first release, to be removed
_UNFINISHED = re.compile(r"[0-9a-f]{32}\.draft")
_ABANDONED_AFTER_S = 3600
# The share of the cap that may be written between two listings of the folder, which are slow.
_UNCHECKED_SHARE = 0.001
# Flags for opening an entry: follow no link, and do not wait if it is a pipe.
_AS_IT_IS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Key(NamedTuple):
    """An entry's file name: digests of what it was made from, so a listing shows what is stale.

    `plugins_off` covers the disabled plugins, `installation` where the code is, `code` its version,
    `paths` where the files are, and `stamps` their versions. `whole` covers all of that, and the
    question that the entry answers.
    """

    plugins_off: str
    installation: str
    code: str
    paths: str
    stamps: str
    whole: str

    def __str__(self) -> str:
        return "-".join(self)

    def supersedes(self, other: "Key") -> bool:
        """Whether this entry makes the other stale, as its files or its code have changed."""
        # Other code supersedes only entries of the same files or of the same installation.
        has_other_code = self.plugins_off == other.plugins_off and self.code != other.code
        if self.paths == other.paths:
            return has_other_code or self.stamps != other.stamps
        return has_other_code and self.installation == other.installation


def default_path() -> Path:
    """Return the folder under XDG_CACHE_HOME if that is absolute, or else under ~/.cache."""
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
    """The cache's folder. Its methods raise OSError, and touch no file but the cache's own.

    Whoever can write to a parent can swap the folder after it was checked. So each entry is checked
    too, once it is open, and only the user can read one.
    """

    path: Path = attrs.field(factory=default_path)
    cap_bytes: int = attrs.field(factory=_cap_bytes)
    _identity: str = attrs.field(factory=lambda: uuid.uuid4().hex, eq=False, repr=False)
    _unchecked_bytes: float = attrs.field(default=0, init=False)
    # The entries of the latest listing, by the `paths` of their keys.
    _listed: dict[str, list[Key]] = attrs.field(factory=dict, init=False)

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (self.path, self.cap_bytes, self._identity)

    def why_not_private(self) -> str | None:
        """Return why the folder is not to be trusted, or None. A new folder will be private."""
        with suppress(FileNotFoundError):
            if not _is_the_users(found := self.path.stat()):
                return "another user owns it"
            if not _is_the_users(link := self.path.lstat()) and link.st_uid != 0:
                return "it is another user's link"
            if _others_can_write(found):
                return "other users can write to it"
        return None

    @contextmanager
    def reading(self, key: Key) -> Iterator[BinaryIO]:
        self._check_private()
        path = self._path_of(key)
        with open(path, "rb", opener=lambda path, flags: os.open(path, flags | _AS_IT_IS)) as file:
            found = os.fstat(file.fileno())
            if not _is_the_users(found) or _others_can_write(found):
                raise PermissionError(path)
            yield file
        with suppress(OSError):
            os.utime(path)

    @contextmanager
    def writing(self, key: Key, size: int) -> Iterator[BinaryIO]:
        """Yield a file for an entry. Readers see all of it or none, and the last writer wins."""
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        self._check_private()
        fits = size <= min(self.cap_bytes, shutil.disk_usage(self.path).free // 2)
        self._make_room(key, size if fits else 0)
        if not fits:
            raise OSError("there is no room")
        draft = self.path / f"{uuid.uuid4().hex}{_DRAFT}"
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                yield file
            draft.replace(self._path_of(key))
        finally:
            draft.unlink(missing_ok=True)

    def contents(self) -> dict[Path, os.stat_result]:
        """Return the cache's files, the least recently used first."""
        found = {}
        for path in self.path.iterdir() if self.path.is_dir() else ():
            if any(name.fullmatch(path.name) for name in (_KEYED, _PICKLED, _UNFINISHED)):
                with suppress(FileNotFoundError):  # another run has removed it
                    if stat.S_ISREG((own := path.lstat()).st_mode) and _is_the_users(own):
                        found[path] = own
        return dict(sorted(found.items(), key=lambda item: item[1].st_mtime_ns))

    def clear(self) -> None:
        for path in self.contents():
            path.unlink(missing_ok=True)

    def _check_private(self) -> None:
        if reason := self.why_not_private():
            raise PermissionError(reason)

    def _path_of(self, key: Key) -> Path:
        return self.path / f"{key}{_ENTRY}"

    def _make_room(self, key: Key, size: int) -> None:
        """Remove the entries that the new one supersedes, and the oldest ones over the cap."""
        for stale in filter(key.supersedes, self._listed.pop(key.paths, ())):
            self._path_of(stale).unlink(missing_ok=True)
        self._unchecked_bytes -= size
        if self._unchecked_bytes > 0:
            return
        self._unchecked_bytes, self._listed = self.cap_bytes * _UNCHECKED_SHARE, {}
        room = self.cap_bytes - self._unchecked_bytes - size
        for path, found in reversed(self.contents().items()):
            other = Key(*path.stem.split("-")) if _KEYED.fullmatch(path.name) else None
            if path.suffix == _DRAFT:
                is_stale = time.time() - found.st_mtime > _ABANDONED_AFTER_S
            else:
                is_stale = other is None or key.supersedes(other)
            room -= 0 if is_stale else found.st_size
            if is_stale or room < 0:
                path.unlink(missing_ok=True)
            elif other:
                self._listed.setdefault(other.paths, []).append(other)


@lru_cache(1)
def _received(path: Path, cap_bytes: int, identity: str) -> Folder:
    """Give a worker one folder for all the tasks of a run, or each would list the entries anew."""
    return Folder(path, cap_bytes, identity)


def _is_the_users(found: os.stat_result) -> bool:
    return not hasattr(os, "geteuid") or found.st_uid == os.geteuid()


def _others_can_write(found: os.stat_result) -> bool:
    """Whether other users can write to it. The group's bits also cover access control lists."""
    return hasattr(os, "geteuid") and bool(found.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
