"""Ends the process quietly on Ctrl-C or `kill`, once it has cleaned up."""

import signal
import sys
from collections.abc import Callable

_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_REPEAT_S = 0.1


class _Interrupter:
    """Raises KeyboardInterrupt until it gets through: finalisers and some imports swallow it."""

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
    """Return its exit status, or a shell's for the signal that stopped it."""
    interrupter, status = _Interrupter(), 0
    # One that is ignored, as under nohup, stays so.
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
    """Whether it is one, or was raised while one was handled."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
