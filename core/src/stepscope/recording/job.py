"""Runs the command as if it had been started directly: same streams, signals and exit status."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import psutil

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
# It does nothing until a signal ends it, or we do.
_WITNESS = "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); sys.stdin.read()"
_WITNESS_DIES_WITHIN_S = 0.2
_POLL_S, _GRACE_S = 0.05, 15


class CannotRunError(Exception):
    """The command did not start. `status` is what a shell would exit with."""

    def __init__(self, program: str, error: OSError) -> None:
        hint = f" To run a script, write: python {program}" if program.endswith(".py") else ""
        super().__init__(f"cannot run {program}: {error.strerror}.{hint}")
        self.status = 127 if isinstance(error, FileNotFoundError) else 126


class Job:
    """The running command. It stays in our process group, so it keeps the terminal.

    A signal to that group, such as Ctrl-C, reaches it directly. Passing that on would deliver it
    twice, and cut the program's clean-up short. A handler cannot tell whom a signal was sent to, so
    an idle witness shares the group: if it survives, the signal was for us alone.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._received: list[int] = []
        self._command, self._environment = command, environment

    @contextmanager
    def running(self) -> Iterator[None]:
        # A signal that is ignored, as under nohup, stays so for the job.
        numbers = [one for one in signal.Signals if one.name in _PASSED_ON]
        before = {one: signal.getsignal(one) for one in numbers}
        before = {one: handler for one, handler in before.items() if handler != signal.SIG_IGN}
        for number in before:
            signal.signal(number, lambda received, _: self._received.append(received))
        self._witness = _new_witness()
        try:
            self._start()
            yield
        finally:
            self._witness.communicate()
            for number, handler in before.items():
                signal.signal(number, handler)

    def _start(self) -> None:
        try:
            self._process = subprocess.Popen(self._command, env=self._environment, close_fds=False)
        except OSError as error:
            raise CannotRunError(self._command[0], error) from None

    def status_within(self, seconds: float) -> int | None:
        """Return the exit status as a shell gives it, or None if the job still runs."""
        deadline_s = time.monotonic() + seconds
        while (status := self._process.poll()) is None and time.monotonic() < deadline_s:
            self._pass_signals_on()
            time.sleep(_POLL_S)
        return status if status is None or status >= 0 else 128 - status

    def _pass_signals_on(self) -> None:
        if not self._received:
            return
        with suppress(subprocess.TimeoutExpired):
            self._witness.wait(_WITNESS_DIES_WITHIN_S)
        received, self._received = self._received, []
        if (status := self._witness.returncode) is not None:
            self._witness.communicate()
            self._witness = _new_witness()
            received = [number for number in received if number != -status]
        for number in received if os.name == "posix" else ():  # a console tells all its processes
            self._process.send_signal(number)

    def stop(self) -> None:
        """End the command and all that it started, by force if SIGTERM is not enough."""
        processes = []
        with suppress(psutil.Error):
            top = psutil.Process(self._process.pid)
            processes = [top, *top.children(recursive=True)]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.Error):
                    end(process)
            deadline_s = time.monotonic() + _GRACE_S
            while (processes := list(filter(_runs, processes))) and time.monotonic() < deadline_s:
                time.sleep(_POLL_S)
        self._process.wait()


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _new_witness() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WITNESS],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
    )
