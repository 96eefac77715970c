"""The command's process: its signals, its standard streams, its memory and its end.

Left to themselves, typer and rich exit 1 on a closed pipe, which here means a failed gate.
"""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_REPEAT_S = 0.1
_STACK_SLOTS = 2**15
CLOSED_PIPE = 141  # as a shell reports SIGPIPE

_is_paused = False
_own_variables: set[str] = set()


class StatusOfJob(SystemExit):
    """Exit with another program's status, whatever became of our own output."""


def set_for_us_alone(variable: str, value: str) -> None:
    """Set a variable that is not set, and keep it from the programs that we run for the user."""
    if variable not in os.environ:
        os.environ[variable] = value
        _own_variables.add(variable)


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _own_variables}


def pause_for_imports() -> None:
    """Turn off garbage collection, since imports make many objects and no garbage."""
    global _is_paused
    _is_paused = True
    gc.disable()


def resume() -> None:
    """Turn garbage collection back on, for new objects only. Call this before loading."""
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.freeze()
        gc.set_threshold(20_000)  # decoding makes many objects, and no cycles
        gc.enable()


def on_a_roomy_stack(run: Callable[[], int]) -> int:
    """Return what `run` gives, with one block of memory for the frames of all its calls.

    CPython keeps frames in blocks of 16 KiB. Each call that crosses the end of one maps a new
    block and unmaps it, thousands of times in a short run. A large frame gets a block of twice its
    size, and the calls below it use the rest.
    """

    def call() -> int:
        return run()

    call.__code__ = call.__code__.replace(co_stacksize=_STACK_SLOTS)
    return call()


def end_if_tidy(status: int) -> None:
    """End the process without freeing each object, unless a thread runs or a file is still open."""
    if sys.platform != "linux" or threading.active_count() > 1 or _has_open_files():
        return
    atexit._run_exitfuncs()  # noqa: SLF001
    with suppress(OSError, ValueError, _OutputLost):  # Python's own exit then reports it
        for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
            stream.flush()
        os._exit(status)


def _has_open_files() -> bool:
    try:
        # The standard streams have the first three numbers, and the listing itself has one.
        return sum(int(one.name) > 2 for one in Path("/proc/self/fd").iterdir()) > 1
    except OSError:
        return True


class _Interrupter:
    """A signal handler that raises KeyboardInterrupt repeatedly, as some code swallows it."""

    def __init__(self) -> None:
        self.received = 0
        self.is_over = False

    def __call__(self, number: int, frame: object) -> None:
        if self.is_over:
            return
        if not self.received:
            self.received = number
            sys.unraisablehook = lambda _: None
            sys.excepthook = lambda *_: None
            if hasattr(signal, "setitimer"):
                signal.signal(signal.SIGALRM, self)
                signal.setitimer(signal.ITIMER_REAL, _REPEAT_S, _REPEAT_S)
        if not _is_interrupt(sys.exception()):  # a second one would cut the cleaning up short
            raise KeyboardInterrupt


def run_interruptibly(run: Callable[[], int]) -> int:
    """Return the exit status of `run`, or 128 plus the number of the signal that stopped it."""
    interrupter, status = _Interrupter(), 0
    # A signal that is ignored, as under nohup, stays ignored.
    handled = [one for one in _SIGNALS if signal.getsignal(one) != signal.SIG_IGN]
    try:
        for number in handled:
            signal.signal(number, interrupter)
        status = run()
        interrupter.is_over = True
    except BaseException:
        interrupter.is_over = True
        if not interrupter.received:  # else it is the interrupt, whatever a library made of it
            raise
    finally:
        if interrupter.received and hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number in handled:
            signal.signal(number, signal.SIG_IGN if interrupter.received else signal.SIG_DFL)
    if not interrupter.received:
        return status
    # CPython remembers an interrupt that passed through any exec(), and then ends by the signal
    # and not with our status. The next exec() clears that.
    exec("")
    return 128 + interrupter.received


def _is_interrupt(error: BaseException | None) -> bool:
    """Whether the error is a KeyboardInterrupt, or was raised while one was handled."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


class _OutputLost(BaseException):
    """Standard output cannot be written. It is no Exception, so that no handler catches it."""


class _Guard(io.RawIOBase):
    """Wraps a stream: it notes the first write error, and drops all output from then on."""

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
    """Run a command with guarded streams, and return its exit status. Losing stdout ends it."""
    # If only stderr is lost the command goes on, so that its result is kept.
    sys.stdout, out = _guarded(sys.stdout, is_vital=True)
    sys.stderr, err = _guarded(sys.stderr, is_vital=False)
    status = 0
    with suppress(_OutputLost):
        try:
            command()
        except SystemExit as stop:
            status = int(stop.code or 0)
            if isinstance(stop, StatusOfJob):
                return status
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
