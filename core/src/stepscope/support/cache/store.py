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

import attrs

from stepscope.support import IMPORTED_NS
from stepscope.support.cache import entries
from stepscope.support.cache.folder import Folder, Key
from stepscope.support.processes import is_worker

_SECOND_NS = 10**9
_COARSEST_TICK_NS = 2 * _SECOND_NS
_LIBRARIES = ("attrs", "msgspec", "numpy", "pandas", "pyarrow")
_CORE = "stepscope"
_INSTALLED = re.compile(r"\b(site|dist)-packages\b")
_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)\S* import |import (.+))", re.MULTILINE)
_FIRST_NAME = re.compile(r"(?:^|,)\s*(\w+)")

Value = TypeVar("Value")

_LEAST_IN_A_THREAD = 64 * 2**20


class Stamp(NamedTuple):
    """The time of the last change cannot be set back, as that of modification can."""

    path: str
    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    def is_current(self) -> bool:
        return stamp_of(self.path) == self


def stamp_of(path: Path | str) -> Stamp | None:
    """A pipe has none, nor has a file so new that a coarse clock would miss the next change."""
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
    return Stamp(whole, found.st_ino, found.st_size, found.st_mtime_ns, changed_ns)


def code_stamp(plugins: Sequence[str]) -> object | None:
    """Cover each file of the core, of these modules' packages, and of what those import.

    Versions need not change with the code. There is no stamp if a file has changed since we were
    imported: the code that runs may be older.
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
    """An installed library is not edited but replaced, which its first file shows."""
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
    """Text that only looks like an import does no harm, and parsing would be far slower."""
    found = _IMPORT.findall(Path(path).read_text(errors="replace"))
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
    """Equal values may get different digests, which costs time. Different ones never share one.

    The pickle is only hashed. None is stored or loaded.
    """
    return hashlib.sha256(pickle.dumps(value)).hexdigest()[:40]


@attrs.frozen
class Cache:
    """`code` stands for the core and the plugins. With no `folder`, nothing is kept.

    `plugins_off` names those that were disabled, which is a choice and no change of the code.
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
        """Return what `compute` gives. `what` has all that it depends on beside the files.

        Stamps are taken before their files are read, so a change while reading is noticed.
        A value that `stays_in_use` costs no memory if it is written while the caller goes on.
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


def _write(folder: Folder, key: Key, parts: list[memoryview], may_go_on: bool) -> None:
    def write() -> None:
        with suppress(Exception), folder.writing(key, size) as file:  # such as a full disk
            entries.write(parts, file)

    size = entries.size_of(parts)
    # Python waits for the thread before it exits, but a worker is killed.
    if may_go_on and size > _LEAST_IN_A_THREAD and not is_worker():
        Thread(target=write).start()
    else:
        write()


NO_CACHE = Cache()


def _are_current(files: Sequence[Stamp | None]) -> bool:
    return all(stamp is not None and stamp.is_current() for stamp in files)
