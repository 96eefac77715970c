"""Gives a closed pipe or a full disk behind stdout or stderr its exit status.

Left to themselves, typer and rich exit 1 on a closed pipe, which here means a failed gate.
"""

import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

CLOSED_PIPE = 141  # as a shell reports SIGPIPE


class _OutputLost(BaseException):
    """Ends the command. No handler on the way takes it for an error of its own."""


class _Guard(io.RawIOBase):
    """Keeps the first error, and drops all that is written from then on."""

    def __init__(self, raw: Any, *, is_vital: bool) -> None:
        self._raw, self._is_vital = raw, is_vital
        self.error: OSError | None = None

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return bool(self._raw.isatty())

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def write(self, content: Any) -> int | None:
        if self.error is None:
            try:
                written: int | None = self._raw.write(content)
                return written
            except OSError as error:
                self.error = error
                if self._is_vital:
                    raise _OutputLost from None
        return len(content)


def run_guarded(command: Callable[[], None]) -> int:
    """Return the exit status. Without stderr the command goes on, so that its result is kept."""
    sys.stdout, out = _guarded(sys.stdout, is_vital=True)
    sys.stderr, err = _guarded(sys.stderr, is_vital=False)
    status = 0
    with suppress(_OutputLost):
        try:
            command()
        except SystemExit as stop:
            status = int(stop.code or 0)
        sys.stdout.flush()
    if out.error and not isinstance(out.error, BrokenPipeError):
        print(f"error: cannot write to standard output: {out.error.strerror}.", file=sys.stderr)
    sys.stderr.flush()
    if error := out.error or err.error:
        return CLOSED_PIPE if isinstance(error, BrokenPipeError) else 2
    return status


def _guarded(stream: TextIO | None, *, is_vital: bool) -> tuple[TextIO, _Guard]:
    raw: Any
    if stream is None:  # closed before the start, as by 2>&-
        raw, encoding = Path(os.devnull).open("wb", buffering=0), "utf-8"  # noqa: SIM115
    else:
        raw, encoding = getattr(stream.buffer, "raw", stream.buffer), stream.encoding
    guard = _Guard(raw, is_vital=is_vital)
    # Names need not fit the locale.
    text = io.TextIOWrapper(
        io.BufferedWriter(guard), encoding, "backslashreplace", line_buffering=True
    )
    return text, guard
