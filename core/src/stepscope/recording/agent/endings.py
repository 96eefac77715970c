"""Saves a running capture however the program ends, short of SIGKILL."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, Callable, NoReturn

from .messages import STOPPING, Settings

# Python runs a handler only between bytecodes. A rank that hangs in a collective has none.
_LONGEST_DELAY_S = 2.0


def at_any_exit(finish: Callable[[], None]) -> None:
    """Call `finish` at the interpreter's end, and at `os._exit`, which ends a forked process."""
    atexit.register(finish)
    exit_at_once = os._exit

    def finish_and_exit(status: int) -> NoReturn:
        try:
            finish()
        finally:
            exit_at_once(status)

    finish_and_exit.__module__, finish_and_exit.__qualname__ = "os", "_exit"  # for pickle
    os._exit = finish_and_exit


def hush_when_stopped(settings: Settings) -> None:
    """Hide the traceback with which a launcher answers the signal of `--stop`."""
    show = sys.excepthook

    def show_unless_stopped(*error: Any) -> None:
        if not (settings.progress / STOPPING).exists():
            show(*error)

    sys.excepthook = show_unless_stopped


class AtThreadEnd:
    """Kept in a thread's local storage, this calls `finish` on that thread as it ends."""

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish, self._owner = finish, (os.getpid(), threading.get_ident())

    def __del__(self) -> None:
        if not sys.is_finalizing() and self._owner == (os.getpid(), threading.get_ident()):
            self._finish()


class TerminationGuard:
    """Calls `finish` before SIGTERM ends the process, unless the program handles that itself."""

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish
        self._wakeup: int | None = None
        self._is_handled = threading.Event()

    def raise_guard(self) -> None:
        is_free = os.name == "posix" and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        if not is_free or threading.current_thread() is not threading.main_thread():
            return
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        programs_own = signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        if programs_own != -1:
            signal.set_wakeup_fd(programs_own)
            os.close(signals)
            os.close(wakeup)
            return
        self._wakeup = wakeup
        signal.signal(signal.SIGTERM, self._handle)
        threading.Thread(target=self._end_if_stuck, args=(signals,), daemon=True).start()

    def lower_guard(self) -> None:
        wakeup, self._wakeup = self._wakeup, None
        if wakeup is None:
            return
        with suppress(ValueError):  # only the main thread may, and another ends the process
            if signal.getsignal(signal.SIGTERM) == self._handle:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            programs_own = signal.set_wakeup_fd(-1)
            if programs_own != wakeup:
                signal.set_wakeup_fd(programs_own)
            os.close(wakeup)

    def _handle(self, number: int, frame: object) -> None:
        self._is_handled.set()
        signal.signal(number, signal.SIG_DFL)
        try:
            self._finish()
        finally:
            os.kill(os.getpid(), number)

    def _end_if_stuck(self, signals: int) -> None:
        for number in iter(lambda: os.read(signals, 1), b""):
            is_ours = signal.getsignal(signal.SIGTERM) == self._handle
            is_due = number[0] == signal.SIGTERM and is_ours
            if is_due and not self._is_handled.wait(_LONGEST_DELAY_S):
                os.kill(os.getpid(), signal.SIGKILL)
        os.close(signals)
