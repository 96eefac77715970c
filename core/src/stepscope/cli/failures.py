"""Turns the errors that a user can act on into a message and an exit status."""

import errno
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from stepscope.cli.process import CLOSED_PIPE
from stepscope.output.files import ClosedPipeError
from stepscope.support.errors import (
    PluginError,
    StepscopeError,
    StepscopeWarning,
    is_for_lack_of_memory,
)
from stepscope.support.wording import printable

_NO_ROOM = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_NO_MEMORY = (
    "out of memory. With several ranks, lower --jobs. Else record fewer steps, or use a machine "
    "with more memory."
)


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        # The command prints each diagnostic beside its result.
        with warnings.catch_warnings(action="ignore", category=StepscopeWarning):
            yield
    except ClosedPipeError:
        sys.exit(CLOSED_PIPE)
    except Exception as error:
        if is_for_lack_of_memory(error):
            _fail(_NO_MEMORY)
        if isinstance(error, PluginError):
            _fail(f"{error}\nTo go on without a plugin, add --disable-plugin NAME.")
        if isinstance(error, StepscopeError):
            _fail(str(error))
        if isinstance(error, OSError) and error.errno in _NO_ROOM:  # outputs name their own file
            _fail(
                f"cannot write a temporary file: {error.strerror}. Make room, or set TMPDIR to "
                "another folder."
            )
        raise


def _fail(message: str) -> NoReturn:
    # Indented, so that a line break in a file's name cannot start a message of its own.
    lines = (printable(line.removeprefix("  ")) for line in message.split("\n"))
    print("error:", "\n  ".join(lines), file=sys.stderr)
    sys.exit(2)
