"""Remembers values for as long as their files, and the code that read them, are unchanged.

No fault of the cache reaches the caller.
"""

import hashlib
import os
import pickle
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import NamedTuple, TypeVar

from stepscope.support import IMPORTED_NS
from stepscope.support.cache import entries
from stepscope.support.cache.folder import Folder, Key
from stepscope.support.frozen import frozen
from stepscope.support.processes import await_spare_core, is_worker

_SECOND_NS = 10**9
_COARSEST_TICK_NS = 2 * _SECOND_NS
_LEAST_IN_A_THREAD = 32 * 2**20
_LIBRARIES = ("attrs", "msgspec", "numpy", "pandas", "pyarrow")
_CORE = "stepscope"
_INSTALLED = re.compile(r"\b(site|dist)-packages\b")
_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)\S* import |import (.+))", re.MULTILINE)
_FIRST_NAME = re.compile(r"(?:^|,)\s*(\w+)")

Value = TypeVar("Value")


class Stamp(NamedTuple):
    """A file's version. It includes the ctime, which unlike the mtime cannot be set back."""

    path: str
    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    companion: "Stamp | None" = None  # of a file that is read with this one

    def is_current(self) -> bool:
        return stamp_of(self.path, self.companion and self.companion.path) == self


def stamp_of(path: Path | str, companion: Path | str | None = None) -> Stamp | None:
    """Return a file's stamp: None for a pipe, or a file too new for a coarse clock to tell."""
    try:
        found = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    changed_ns = found.st_ctime_ns
    is_coarse = changed_ns % _SECOND_NS == 0
    if not stat.S_ISREG(found.st_mode) or (
        is_coarse and time.time_ns() - changed_ns < _COARSEST_TICK_NS
    ):
        return None
    whole = os.path.abspath(path)  # noqa: PTH100
    other = stamp_of(companion) if companion else None
    if companion and not other:
        return None
    return Stamp(whole, found.st_ino, found.st_size, found.st_mtime_ns, changed_ns, other)


def code_stamp(plugins: Sequence[str]) -> object | None:
    """Return the version of the code: the files of the core, the plugins and what they import.

    Version numbers need not change with the code, so the files are stamped. Return None if one has
    changed since stepscope was imported, as the code that runs may be older.
    """
    try:
        paths = {*_files_of(_CORE), *_with_imports({name.partition(".")[0] for name in plugins})}
    except (OSError, ImportError, ValueError):
        return None
    stamps = [stamp_of(path) for path in sorted(paths)]
    if any(one is None or one.changed_ns > IMPORTED_NS for one in stamps):
        return None
    versions = [getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES]
    return sys.version, versions, stamps


def _with_imports(plugins: set[str]) -> Iterator[str]:
    """Yield the files of the plugins, and of the packages that they import."""
    # An installed library is replaced and not edited, so its first file is enough.
    pending, seen = list(plugins), {*plugins, _CORE, *sys.stdlib_module_names}
    while pending:
        spec = find_spec(name := pending.pop())
        if name not in plugins and spec and _INSTALLED.search(spec.origin or ""):
            yield str(spec.origin)
            continue
        for path in _files_of(name):
            yield path
            if path.endswith(".py"):
                pending += (imported := _imported_by(path) - seen)
                seen |= imported


def _imported_by(path: str) -> set[str]:
    """Return the packages that a file seems to import. Parsing it would be far slower."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        lines = [line for line in file.read().splitlines() if b"import " in line]
    found = _IMPORT.findall(b"\n".join(lines).decode(errors="replace"))
    return {name for one, several in found for name in _FIRST_NAME.findall(one or several)}


def _files_of(package: str) -> Iterator[str]:
    if (spec := find_spec(package)) is None:
        return
    if spec.submodule_search_locations is None:
        yield str(spec.origin)
    for root in spec.submodule_search_locations or ():
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name != "__pycache__"]
            yield from (f"{folder}{os.sep}{name}" for name in names)


def digest(value: object) -> str:
    """Return a hash of a value's pickle. No pickle is stored or loaded."""
    # Equal values may get different digests, which only costs time.
    return hashlib.sha256(pickle.dumps(value)).hexdigest()[:40]


@frozen
class Cache:
    """Keeps values in a `folder`, if it has one. `code` is a digest of the core and plugins.

    `plugins_off` names the disabled plugins. Disabling one does not make other entries stale.
    """

    folder: Folder | None = None
    code: str = ""
    plugins_off: tuple[str, ...] = ()

    def remember(
        self,
        files: Sequence[Stamp | None],
        what: object,
        compute: Callable[[], Value],
        is_final: Callable[[Value], bool] = lambda _: True,
        *,
        stays_in_use: bool = False,
    ) -> Value:
        """Return the cached value, or compute it, and cache it if it `is_final`.

        `what` must cover all that the value depends on, beside the files. Stamps are taken before
        their files are read, so a change during the read is noticed. A large value that
        `stays_in_use` is written in a thread, as holding it for that costs no more memory.
        """
        if self.folder is None or not _are_current(files):
            return compute()
        key = self._key(files, what)
        with suppress(Exception), self.folder.reading(key) as file:
            kept: Value = entries.read(key, file)
            return kept
        value = compute()
        if is_final(value) and _are_current(files):
            with suppress(Exception):  # such as a plugin's class with no name
                _write(self.folder, key, entries.parts_of(key, value), stays_in_use)
        return value

    def _key(self, files: Sequence[Stamp | None], what: object) -> Key:
        stamps = sorted({stamp for stamp in files if stamp})
        paths = [stamp.path for stamp in stamps]
        parts = self.plugins_off, (sys.prefix, __file__), self.code, paths, stamps
        whole = digest(repr((parts, files, what)))
        return Key._make([*(digest(repr(part))[:16] for part in parts), whole])


NO_CACHE = Cache()


def _write(folder: Folder, key: Key, parts: list[memoryview], may_go_on: bool) -> None:
    def write(pause: Callable[[], None]) -> None:
        with suppress(Exception), folder.writing(key, size) as file:  # such as a full disk
            entries.write(parts, file, pause)

    size = entries.size_of(parts)
    # Python waits for the thread before it exits. A worker is killed, so it writes at once.
    if may_go_on and size > _LEAST_IN_A_THREAD and not is_worker():
        Thread(target=write, args=[await_spare_core]).start()
    else:
        write(lambda: None)


def _are_current(files: Sequence[Stamp | None]) -> bool:
    return all(stamp is not None and stamp.is_current() for stamp in files)
