"""Tells whether a file, or the code that reads it, is still what it was."""

import os
import re
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from stepscope.started import IMPORTED_NS

_SECOND_NS = 10**9
_COARSEST_TICK_NS = 2 * _SECOND_NS
_LIBRARIES = ("attrs", "msgspec", "numpy", "pandas", "pyarrow")
_CORE = "stepscope"
_INSTALLED = re.compile(r"\b(site|dist)-packages\b")
_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)\S* import |import (.+))", re.MULTILINE)
_FIRST_NAME = re.compile(r"(?:^|,)\s*(\w+)")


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
