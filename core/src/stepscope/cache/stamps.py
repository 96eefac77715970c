"""Tells whether a file, or the code that reads it, is still what it was."""

import os
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from stepscope.started import IMPORTED_NS

_SECOND_NS = 10**9
_COARSEST_TICK_NS = 2 * _SECOND_NS
_LIBRARIES = ("attrs", "msgspec", "numpy", "pandas", "pyarrow")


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
    """Cover each file of the core and of these modules' packages, as versions need not change.

    There is none if a file has changed since we were imported: the code that runs may be older.
    """
    modules = [sys.modules[name] for name in plugins]
    packages = {name.partition(".")[0] for name in ("stepscope", *plugins)}
    paths = {path for name in packages for path in _files_of(sys.modules[name])}
    paths.update(path for module in modules for path in _used_by(module))
    stamps = [stamp_of(path) for path in sorted(paths)]
    if any(one is None or one.changed_ns > IMPORTED_NS for one in stamps):
        return None
    versions = [getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES]
    return sys.version, versions, stamps


def _files_of(package: ModuleType) -> Iterator[str]:
    if not hasattr(package, "__path__"):
        yield str(package.__file__)
    for root in getattr(package, "__path__", ()):
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name != "__pycache__"]
            yield from (f"{folder}{os.sep}{name}" for name in names)


def _used_by(plugin: ModuleType) -> Iterator[str]:
    """A plugin of one file may import its helpers from beside it."""
    for value in vars(plugin).values():
        home = value if isinstance(value, ModuleType) else sys.modules.get(_module_of(value))
        if isinstance(path := getattr(home, "__file__", None), str):
            yield path


def _module_of(value: object) -> str:
    return str(getattr(value, "__module__", ""))
