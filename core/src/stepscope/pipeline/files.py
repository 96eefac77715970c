"""Expands files, folders and globs into the files to read."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from stepscope.errors import TraceError

PathLike = str | os.PathLike[str]


def expand(inputs: Iterable[PathLike]) -> dict[Path, bool]:
    """Map each file to whether it was asked for by name. A file given twice counts once."""
    files: dict[Path, tuple[Path, bool]] = {}
    for given in inputs:
        for file, by_name in _expand_one(Path(given).expanduser()):
            first, named_before = files.get(file.resolve(), (file, False))
            files[file.resolve()] = (first, by_name or named_before)
    return dict(files.values())


def _expand_one(path: Path) -> list[tuple[Path, bool]]:
    # A name that exists is never a pattern: run[a].json is a file.
    if path.is_dir():
        matches = [path]
    elif os.path.lexists(path) or glob.escape(str(path)) == str(path):
        return [(path, True)]
    else:
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            raise TraceError(
                f"{path}: no such file or folder, and no file matches it as a pattern."
            )
    files = [file for match in matches for file in _files_in(match)]
    if not files:
        raise TraceError(f"{path}: the folder holds no files.")
    return [(file, False) for file in files]


def _files_in(path: Path) -> list[Path]:
    """List a folder to any depth, without hidden files and folders."""
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if (file.is_file() or not file.exists())
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
