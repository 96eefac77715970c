"""Writes a file whole or not at all, and never over an input or a recording."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from stepscope.support.errors import StepscopeError

if TYPE_CHECKING:
    from stepscope.hooks.manager import Hooks

_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(\d+)(?:/task/\d+)?)/fd/(\d+)")
# A draft's name takes this many characters of the file's. At four bytes each, they always fit.
_NAME_IN_A_DRAFT = 24


class ClosedPipeError(StepscopeError):
    """The reader of an output has gone. The command ends without a message."""


def check_destination(file: Path, inputs: Iterable[Path], hooks: "Hooks | None" = None) -> None:
    """Raise now the errors that writing would raise. `hooks` may recognise more recordings."""
    with _explained(file):
        if (found := _status(file)) is None:
            if not file.resolve().parent.is_dir():
                raise StepscopeError(f"{file}: cannot write it, as its folder does not exist.")
            return
        if stat.S_ISDIR(found.st_mode):
            raise StepscopeError(f"{file}: cannot write it, as it is a folder.")
        for one in inputs:
            with suppress(OSError):  # reading it will tell why
                if os.path.samestat(found, one.stat()):
                    raise StepscopeError(
                        f"{file}: this is among the inputs. Write to another file."
                    )
        if stat.S_ISREG(found.st_mode) and not _is_added_to(file, found):
            _check_replaceable(file, hooks)


def check_page(file: Path, inputs: Iterable[Path], hooks: "Hooks | None" = None) -> None:
    if file.suffix.lower() not in ("", ".html", ".htm"):
        raise StepscopeError(
            f"{file}: the report is a web page. Give it a name that ends in .html."
        )
    check_destination(file, inputs, hooks)


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """Yield a stream that replaces the file once it is complete, so no partial file is left.

    A pipe, a device, or a file that is already open, as /dev/stdout may be, is written directly.
    """
    with _explained(file):
        found, (process, descriptor) = _status(file), _descriptor_behind(file)
        if process == os.getpid():
            # Opening it by its name would start again at its first byte.
            for printed in filter(None, (sys.stdout, sys.stderr)):
                printed.flush()
            with open(descriptor, "wb", closefd=False) as stream:
                yield stream
        elif process or (found and not stat.S_ISREG(found.st_mode)):
            with file.open("ab") as stream:
                yield stream
        else:
            target = file.resolve()
            with _draft_for(target, found) as (draft, stream):
                with stream:
                    yield stream
                if _status(file):  # a profiler may have written it since it was checked
                    _check_replaceable(file)
                draft.replace(target)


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


def _check_replaceable(file: Path, hooks: "Hooks | None" = None) -> None:
    from stepscope.output.recordings import why_protected  # it imports pandas

    if reason := why_protected(file, hooks):
        raise StepscopeError(
            f"{file}: it is not replaced, as {reason}. Write to another file, or remove it first."
        )


def _status(file: Path) -> os.stat_result | None:
    """Return the file's status, or None. Unlike `Path.exists`, this raises on a loop of links."""
    with suppress(FileNotFoundError):
        return file.stat()
    return None


def _descriptor_behind(file: Path) -> tuple[int | None, int]:
    """Return the process and the number of the descriptor that the name leads to, if any."""
    while True:
        file = file.parent.resolve() / file.name
        if found := _DESCRIPTOR.fullmatch(str(file)):
            return int(found[1] or os.getpid()), int(found[2])
        if not file.is_symlink():
            return None, -1
        file = file.parent / file.readlink()


def _is_added_to(file: Path, found: os.stat_result) -> bool:
    """Whether `replacing` would append to this regular file, as it does under `>>`."""
    process, descriptor = _descriptor_behind(file)
    if process != os.getpid():
        return process is not None
    import fcntl  # Windows has none, and no names for descriptors

    appends = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
    return bool(appends) or os.lseek(descriptor, 0, os.SEEK_CUR) >= found.st_size


@contextmanager
def _draft_for(target: Path, old: os.stat_result | None) -> Iterator[tuple[Path, BinaryIO]]:
    """Yield a temporary file beside the target, never open to more users than the old file."""
    mode = 0o666 if old is None else 0o600  # the system takes the umask off
    for attempt in count():
        name = f".{target.name[:_NAME_IN_A_DRAFT]}.{os.getpid()}{f'-{attempt}' if attempt else ''}"
        draft = target.with_name(f"{name}.tmp")
        with suppress(FileExistsError):  # another thread's, or a link that leads elsewhere
            stream = open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode))  # noqa: SIM115
            break
    try:
        if old and os.name == "posix":
            _copy_permissions(target, old, stream.fileno())
        yield draft, stream
    finally:
        draft.unlink(missing_ok=True)
        stream.close()


def _copy_permissions(target: Path, old: os.stat_result, draft: int) -> None:
    """Copy as much as the user and the file system allow. What fails leaves the draft private."""
    mode = stat.S_IMODE(old.st_mode)
    with suppress(OSError):
        os.fchown(draft, -1, old.st_gid)
    if os.fstat(draft).st_gid != old.st_gid:
        mode &= ~stat.S_IRWXG  # they were granted to another group
    elif sys.platform == "linux":
        # Copy the access control list. With one, the group's bits only cap what it grants.
        access_list = "system.posix_acl_access"
        with suppress(OSError):
            os.removexattr(draft, access_list)  # the folder's default
        with suppress(OSError):
            os.setxattr(draft, access_list, os.getxattr(target, access_list))
    with suppress(OSError):
        os.fchmod(draft, mode)
        os.fchown(draft, old.st_uid, -1)


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise ClosedPipeError(f"{file}: cannot write it, as its reader has gone.") from None
    except OSError as error:
        raise StepscopeError(f"{file}: cannot write it: {error.strerror or error}.") from None
