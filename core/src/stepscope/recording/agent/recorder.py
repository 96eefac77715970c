"""Records one process: warm-up, a light capture, a detailed one, and steps with no profiler."""

from __future__ import annotations

import os
import socket
import sys
import threading
import time
from typing import Any, Dict, Generator, List

from . import DETAIL_SUFFIX, LIGHT_SUFFIX, messages
from .capture import Capture, place_in_job, wait_for_devices
from .endings import TerminationGuard
from .messages import Report, Settings
from .plan import Plan
from .steps import StepEnd

DETAILED_STEPS, TIMED_STEPS = 2, 3
_MOST_TIMED = 16
_REPORT_EVERY_S = 0.5
# A capture grows until it is stopped, so it must not outlast the loop by long.
_LEAST_PATIENCE_S, _STEPS_OF_PATIENCE = 60, 20

# A `yield` waits for the end of a step.
_Schedule = Generator[None, None, None]
_StepTimes = Dict[str, List[float]]


class Recorder:
    """All its methods are for the thread that runs the steps, as a profiler belongs to one."""

    def __init__(self, settings: Settings, torch: Any, guard: TerminationGuard) -> None:
        self._settings, self._torch, self._guard = settings, torch, guard
        self.plan = Plan(settings, torch)
        self.report = Report(f"{socket.gethostname()}_{os.getpid()}.0")
        self.thread: int | None = None
        self.fastest_step_s = float("inf")
        self._schedule = self._run()
        self._capture: Capture | None = None
        self._last_end_s = self._reported_s = self._step_s = 0.0
        self._compiled = 0

    @property
    def is_profiling(self) -> bool:
        return self._capture is not None

    @property
    def has_steps(self) -> bool:
        return bool(self.report.recorded or (self._capture and self._capture.steps))

    @property
    def is_overdue(self) -> bool:
        patience_s = max(_LEAST_PATIENCE_S, _STEPS_OF_PATIENCE * self._step_s)
        is_known = self.is_profiling and self._step_s > 0
        return is_known and time.monotonic() - self._last_end_s > patience_s

    def begin(self) -> None:
        """The program's first step starts now."""
        self._advance()

    def step_ended(self, end: StepEnd) -> None:
        report, source = self.report, end.source
        if end.is_new and (report.phase != messages.DONE or source.kind > report.source):
            self._start_over()
        elif report.phase == messages.DONE:
            return
        report.source, report.source_name, report.finished = source.kind, source.name, source.turns
        self._advance()

    def end(self, problem: str = "") -> None:
        """Stop for good, and keep the steps that are finished."""
        capture, report = self._capture, self.report
        self._capture = None
        report.problem = problem if report.phase < messages.TIMING else ""
        try:
            if capture and self.thread != threading.get_ident():
                report.problem = "its steps ran on a thread that was still busy as it ended"
            elif capture and capture.steps:
                self._save(capture)
            elif capture:
                capture.stop()
        except Exception as error:
            report.problem = f"saving the recording failed: {error}"
        if self.thread is not None or problem:
            self._enter(messages.DONE)

    def _start_over(self) -> None:
        self._discard()
        self._schedule, self._last_end_s, self._step_s = self._run(), 0, 0
        self.fastest_step_s = float("inf")
        self._enter(messages.WARMING_UP)

    def _discard(self) -> None:
        capture, self._capture = self._capture, None
        if capture:
            capture.stop()

    def _advance(self) -> None:
        self.thread = threading.get_ident()
        if self._last_end_s:
            self._step_s = time.monotonic() - self._last_end_s
            self.fastest_step_s = min(self.fastest_step_s, self._step_s)
        next(self._schedule, None)
        is_due = time.monotonic() - self._reported_s > _REPORT_EVERY_S
        if is_due and self.report.phase == messages.WARMING_UP:
            self.send()
        self._last_end_s = time.monotonic()

    def _run(self) -> _Schedule:
        report = self.report
        step_ns: _StepTimes = {}
        while not (yield from self._light_capture(step_ns)):
            self._discard()
            self._enter(messages.WARMING_UP)
        report.step_ns = step_ns
        self._save(self._running())

        self._enter(messages.DETAILED)
        self._capture = Capture(self._torch, is_detailed=True)
        yield  # the ranks come back into step
        yield from self._marked_steps(DETAILED_STEPS, step_ns, "detailed")
        self._save(self._running())

        self._enter(messages.TIMING)
        for _ in range(1 + self.plan.queued):
            yield
        # Warm-up may slow the earlier steps, and what the profiler leaves behind the later ones.
        count = self.plan.steps if self.plan.queued else TIMED_STEPS
        yield from self._unprofiled_steps(min(count, _MOST_TIMED), step_ns)
        self._enter(messages.DONE)

    def _light_capture(self, step_ns: _StepTimes) -> Generator[None, None, bool]:
        """Warm up and record. Return False if another rank turns out to want a later start."""
        report, plan = self.report, self.plan
        self._replan()
        while report.finished < plan.prepare_at:
            left = plan.prepare_at - report.finished
            if report.finished and left <= TIMED_STEPS:
                yield from self._unprofiled_steps(left, step_ns)
            else:
                yield
            self._replan()
        self._capture = Capture(self._torch, is_detailed=False)
        if report.finished > plan.start:  # setting up has put the ranks out of step
            yield
        while report.finished < plan.start:
            yield
            self._replan()

        if plan.queued:  # those steps lived on batches that had piled up
            step_ns.pop("unprofiled", None)
        start, report.first_step = plan.start, report.finished
        self._enter(messages.LIGHT)
        steps = self._marked_steps(plan.steps, step_ns, "light")
        next(steps)
        yield
        # Another rank may have compiled in the step before the first, and said so only since.
        plan.agree()
        if plan.start > start:
            return False
        yield from steps
        return True

    def _marked_steps(self, count: int, step_ns: _StepTimes, stretch: str) -> _Schedule:
        capture = self._running()
        capture.start()
        ends_ns = [time.perf_counter_ns()]
        for _ in range(count):
            capture.begin_step(self.report.finished)
            yield
            capture.end_step()
            ends_ns.append(time.perf_counter_ns())
        step_ns[stretch] = self._mean_and_fastest(ends_ns)

    def _unprofiled_steps(self, count: int, step_ns: _StepTimes) -> _Schedule:
        wait_for_devices(self._torch)
        ends_ns = [time.perf_counter_ns()]
        for _ in range(count):
            yield
            self._note_compiling()
            ends_ns.append(time.perf_counter_ns())
        timed = self._mean_and_fastest(ends_ns)
        step_ns["unprofiled"] = list(map(min, timed, step_ns.get("unprofiled", timed)))

    def _mean_and_fastest(self, ends_ns: list[int]) -> list[float]:
        """Only the mean includes the device's time, as a wait after each step would slow it."""
        wait_for_devices(self._torch)
        steps_ns = [end - start for start, end in zip(ends_ns, ends_ns[1:])]
        return [(time.perf_counter_ns() - ends_ns[0]) / len(steps_ns), min(steps_ns)]

    def _running(self) -> Capture:
        assert self._capture is not None
        return self._capture

    def _note_compiling(self) -> None:
        compiler = sys.modules.get("torch._dynamo.utils")
        compiled = compiler.counters["stats"]["unique_graphs"] if compiler else 0
        if compiled != self._compiled:
            self._compiled = compiled
            self.plan.compiled_in(self.report.finished - 1)

    def _replan(self) -> None:
        self._note_compiling()
        self.plan.agree()
        self.report.first_step, self.report.wanted = self.plan.start, self.plan.steps

    def _save(self, capture: Capture) -> None:
        report, self._capture = self.report, None
        detail = self._settings.folder / (report.stem + DETAIL_SUFFIX)
        if report.phase == messages.DETAILED:
            capture.save(detail)
            report.has_detail = True
            return
        capture.stop()
        if report.has_detail:  # it is of the steps that this capture replaces
            detail.unlink()
        capture.save(self._settings.folder / (report.stem + LIGHT_SUFFIX))
        report.recorded, report.has_detail = capture.steps, False

    def _enter(self, phase: int) -> None:
        self.report.phase = phase
        self._guard.lower_guard()
        if phase == messages.LIGHT:
            self._guard.raise_guard()
        self.send()

    def send(self) -> None:
        rank, size = place_in_job(self._torch)
        if rank is not None:  # the program may have left its group by now
            self.report.rank, self.report.world_size = rank, size
        self.report.send(self._settings)
        self._reported_s = time.monotonic()
