"""Writes a file whole or not at all, and never over an input."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from stepscope.errors import StepscopeError


class ClosedPipeError(StepscopeError):
    """The reader of an output has gone. The command ends without a message."""


def check_destination(file: Path, inputs: Iterable[Path]) -> None:
    if not file.parent.is_dir():
        raise StepscopeError(f"{file}: cannot write it, as its folder does not exist.")
    if file.is_dir():
        raise StepscopeError(f"{file}: cannot write it, as it is a folder.")
    if file.exists() and any(one.exists() and file.samefile(one) for one in inputs):
        raise StepscopeError(f"{file}: this is among the inputs. Write to another file.")


def check_page(file: Path, inputs: Iterable[Path]) -> None:
    if file.suffix.lower() not in ("", ".html", ".htm"):
        raise StepscopeError(
            f"{file}: the report is a web page. Give it a name that ends in .html."
        )
    check_destination(file, inputs)


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """Leave the whole content or the old file, never a part."""
    try:
        if file.exists() and not file.is_file():  # a pipe or a device cannot be replaced
            with file.open("wb") as stream:
                yield stream
            return
        target = file.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            with draft.open("wb") as stream:
                yield stream
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise ClosedPipeError(f"{file}: cannot write it, as its reader has gone.") from None
    except OSError as error:
        raise StepscopeError(f"{file}: cannot write it: {error.strerror or error}.") from None


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """If the block fails, remove what it added to the folder, and the folders that it made."""
    made = [one for one in (folder, *folder.parents) if not one.exists()]
    before = set() if made else set(folder.iterdir())
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for entry in set(folder.iterdir()) - before:
                if entry.is_dir():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
        for one in made:
            with suppress(OSError):
                one.rmdir()
        raise
