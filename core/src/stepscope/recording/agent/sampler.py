"""Notes which long calls a thread is in during the light capture, at almost no cost to it.

The detailed capture has other steps, and so may miss a function that runs only now and then.
"""

from __future__ import annotations

import gc
import os
import re
import sys
import threading
import time
from types import CodeType, FrameType

from . import SAMPLE_INTERVAL_NS

_MOST_CALLS = 5000


class Sampler:
    """Samples the stack of the thread that makes it. Times count from `start`."""

    def __init__(self) -> None:
        self._thread, self._is_over = threading.get_ident(), threading.Event()
        self._calls: list[tuple[int, int, int, CodeType]] = []
        self._zero_ns = time.perf_counter_ns()
        self._worker = threading.Thread(target=self._run, daemon=True)
        self._worker.start()

    def start(self) -> None:
        self._zero_ns = time.perf_counter_ns()

    def stop(self) -> list[tuple[int, int, str]]:
        """Return the start, the end and the name of each long call, callers first."""
        self._is_over.set()
        self._worker.join()
        longest = sorted(self._calls, key=lambda one: (one[0] - one[1], one[2]))[:_MOST_CALLS]
        return [
            (start - self._zero_ns, end - self._zero_ns, _name_of(code))
            for start, end, _, code in longest
        ]

    def _run(self) -> None:
        # For each open call: what tells it from others, when it began, and in which sample.
        calls: list[tuple[tuple[int, CodeType], int, int]] = []
        last_ns, sample, is_over = time.perf_counter_ns(), 0, False
        while not is_over:
            is_over = self._is_over.wait(SAMPLE_INTERVAL_NS / 1e9)
            stack, now_ns = [] if is_over else self._stack(), time.perf_counter_ns()
            between_ns, last_ns, sample = (last_ns + now_ns) // 2, now_ns, sample + 1
            same = 0
            while same < min(len(calls), len(stack)) and calls[same][0] == stack[same]:
                same += 1
            for depth, ((_, code), start_ns, first) in enumerate(calls[same:], same):
                # One sample counts if it stands for long, as when compiled code held the GIL.
                if sample - first > 1 or between_ns - start_ns > 2 * SAMPLE_INTERVAL_NS:
                    self._calls.append((start_ns, between_ns, depth, code))
            calls[same:] = [(one, between_ns, sample) for one in stack[same:]]

    def _stack(self) -> list[tuple[int, CodeType]]:
        # A collection inside this call can deadlock Python 3.11 before 3.11.9.
        collects = gc.isenabled()
        gc.disable()
        frame: FrameType | None = sys._current_frames().get(self._thread)
        if collects:
            gc.enable()
        stack = []
        while frame:  # only its id is kept, as a frame holds tensors
            stack.append((id(frame), frame.f_code))
            frame = frame.f_back
        return stack[::-1]


def _name_of(code: CodeType) -> str:
    """Name a function as the profiler does, with its path from an entry of `sys.path`."""
    file = code.co_filename
    folders = (os.path.join(os.path.abspath(one), "") for one in map(str, sys.path))  # noqa: PTH100, PTH118
    start = max((len(one) for one in folders if file.startswith(one)), default=0)
    # The profiler writes its metadata without escapes.
    return re.sub(
        r'["\\\0-\x1f\ud800-\udfff]', "/", f"{file[start:]}({code.co_firstlineno}): {code.co_name}"
    )
