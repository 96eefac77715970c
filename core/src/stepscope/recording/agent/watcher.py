"""Turns what the wrappers see into ends of steps, and hands those to the recorder."""

from __future__ import annotations

import functools
import sys
import threading
import time
from types import SimpleNamespace
from typing import Any, Callable

from . import messages
from .capture import devices_in_use
from .endings import AtThreadEnd, TerminationGuard
from .messages import Settings
from .recorder import Recorder
from .steps import StepEnd, StepFinder

_Function = Callable[..., Any]
# How long a process that is done waits for the signal of `--stop`, before it runs on.
_WAIT_FOR_STOP_S = 10
_OWN_PROFILER = "the program started a profiler of its own, and PyTorch allows only one"
_LOOP_ENDED = "the program's loop ended"


class _OfThread(threading.local):
    """What a thread is in. A scope is an annotation, an outermost call, a fetch or an update."""

    is_ours = False  # the agent itself is running
    has_called = False
    updating: object = None
    scopes = working = 0  # all that are open, and those that are no annotation
    # The fewest open scopes in this step and the last. The loop itself lies in those.
    fewest = fewest_before = 0
    due: StepEnd | None = None
    due_at = 0
    at_end: AtThreadEnd | None = None


class Watcher:
    """An end waits until the scopes around it close, so that no event crosses a step's marker."""

    def __init__(self, settings: Settings, torch: Any) -> None:
        self._settings, self._torch = settings, torch
        self.thread = _OfThread()
        self.pause_compiler: _Function = lambda _: None
        self._guard = TerminationGuard(self.finish)
        self._reset()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled class of the program takes our wrapper along, which then does nothing."""
        return SimpleNamespace, (), {"is_on": False}

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._main, self._is_main_working = threading.main_thread().ident, False
        self.steps = StepFinder()
        self._recorder = Recorder(self._settings, self._torch, self._guard)
        self.is_on = True
        self._has_waited_for_stop = False
        self._first_fetch: tuple[int, int, float] | None = None

    def after_fork(self) -> None:
        was_profiling = self._recorder.is_profiling
        self._guard.lower_guard()
        # Its profiler must not be freed here, where the threads that it counts on do not exist.
        self._inherited = self._recorder
        self._reset()
        if was_profiling:  # it would collect events for as long as this process lives
            self.is_on = False
            sys.setprofile(None)
            self._torch.autograd._enable_record_function(False)

    def tell(self, handler: _Function, *arguments: object) -> None:
        """Run a handler, unseen by the compiler and the wrappers. A fault only ends recording."""
        thread = self.thread
        if thread.is_ours or not self.is_on:
            return
        thread.is_ours, compiler = True, self.pause_compiler(None)
        try:
            with self._lock:
                handler(*arguments)
        except Exception as error:
            self._end(f"recording failed: {str(error) or type(error).__name__}")
        except BaseException:
            self._end("it was interrupted")
            raise
        finally:
            thread.is_ours = False
            self.pause_compiler(compiler)

    def finish(self) -> None:
        self.tell(self._end)

    def give_way(self) -> None:
        self.tell(self._end, _OWN_PROFILER)

    def _end(self, problem: str = "") -> None:
        self.is_on = False
        self._recorder.report.may_be_replaced = False
        self._recorder.end(problem)

    def is_outermost(self) -> bool:
        return self.is_on and not self.thread.working

    def opened(self, is_work: bool = False) -> None:
        thread = self.thread
        if not thread.is_ours:
            thread.scopes += 1
            thread.working += is_work
            if is_work and threading.get_ident() == self._main:
                self._is_main_working = True

    def closed(self, is_work: bool = False) -> None:
        thread = self.thread
        if thread.is_ours:
            return
        thread.scopes -= 1
        thread.working -= is_work
        if is_work and threading.get_ident() == self._main:
            self._is_main_working = thread.working > 0
        thread.fewest = min(thread.fewest, thread.scopes)
        if thread.due and thread.scopes <= thread.due_at:
            self.tell(self._end_step)

    # What the wrappers call other than through `tell`.
    ENTRANCES = (tell, give_way, is_outermost, opened, closed)

    def call_begins(self) -> None:
        self.thread.has_called = True
        self._work_begins()

    def _work_begins(self) -> None:
        if self._torch.utils.data.get_worker_info() is not None:
            self.is_on = False
        elif self._recorder.thread is None and self._may_act():
            self._drive(self._recorder.begin)
        elif self._recorder.is_overdue and self._may_act():
            self._end(_LOOP_ENDED)

    def _only_fetches_ahead(self) -> bool:
        return not self.thread.has_called and threading.get_ident() != self._main

    def fetch_begins(self, batches: Any) -> None:
        if self._only_fetches_ahead():
            return
        self._work_begins()
        if self.is_on and self._may_act():
            self._note(self.steps.fetching(id(batches._dataset)))

    def fetch_ends(self, batches: Any, took_s: float) -> None:
        if not self._only_fetches_ahead():
            self.steps.fetched(id(batches._dataset))
        workers = batches._num_workers
        if workers and not self._first_fetch:
            self._first_fetch = workers, workers * getattr(batches, "_prefetch_factor", 2), took_s

    def call_ends(self, callee: Any) -> None:
        if not self._may_act():
            return
        is_module = isinstance(callee, self._torch.nn.Module)
        name = type(getattr(callee, "_orig_mod", callee)).__name__  # also if it is compiled
        self._note(
            self.steps.called(
                (id(callee), name),
                name if is_module else getattr(callee, "__name__", name),
                lambda: sum(one.numel() for one in callee.parameters()) if is_module else 0,
                is_module and callee.training and self._torch.is_grad_enabled(),
            )
        )

    def update_ends(self, optimiser: object, is_nested: bool) -> None:
        if is_nested or self._is_in_backward():
            self.steps.optimiser_ignored(optimiser)
        elif self._is_capturing_a_graph():
            self.steps.optimiser_captured(optimiser)
        elif self._may_act():
            self._note(self.steps.optimiser_stepped(optimiser))

    def _is_in_backward(self) -> bool:
        return bool(self._torch._C._current_graph_task_id() != -1)

    def _may_act(self) -> bool:
        """Whether this is the real loop, and not a trace of it, or another thread's work."""
        torch, recorder, thread = self._torch, self._recorder, threading.get_ident()
        if recorder.is_profiling and recorder.thread != thread:
            return False
        if self._is_main_working and thread != self._main:  # it runs a replica for the main thread
            return False
        if torch._C._get_tracing_state() or torch._C._len_torch_dispatch_stack():
            return False
        return not (self._is_capturing_a_graph() or self._is_in_backward())

    def _is_capturing_a_graph(self) -> bool:
        devices = devices_in_use(self._torch).values()
        return any(getattr(one, "is_current_stream_capturing", bool)() for one in devices)

    def _note(self, end: StepEnd | None) -> None:
        if end is None:
            return
        thread, recorder = self.thread, self._recorder
        is_weaker = end.source.kind < recorder.report.source
        if is_weaker and recorder.has_steps and not self.steps.is_graphed:
            self._end(_LOOP_ENDED)
            return
        thread.due = StepEnd(end.source, end.is_new or bool(thread.due and thread.due.is_new))
        thread.due_at = max(thread.fewest, thread.fewest_before)
        thread.fewest_before, thread.fewest = thread.fewest, thread.scopes
        if thread.scopes <= thread.due_at:
            self._end_step()

    def _end_step(self) -> None:
        end, self.thread.due = self.thread.due, None
        recorder, report = self._recorder, self._recorder.report
        if end is None or not self._may_act():
            return
        if self._first_fetch and report.phase == messages.WARMING_UP and not recorder.is_profiling:
            workers, queued, took_s = self._first_fetch
            # The first fetch waits for one worker to make one batch.
            if 2 * took_s / workers > recorder.fastest_step_s:
                recorder.plan.loader_may_lag(workers, queued)
        was_provisional = report.may_be_replaced
        report.may_be_replaced = self.steps.expects_optimiser
        self._drive(functools.partial(recorder.step_ended, end))
        if was_provisional and not report.may_be_replaced:
            recorder.send()
        if report.phase == messages.DONE and not report.may_be_replaced:
            self.is_on = report.source != messages.OPTIMISER
            if self._settings.stop and not self._has_waited_for_stop:
                self._has_waited_for_stop = True
                time.sleep(_WAIT_FOR_STOP_S)

    def _drive(self, act: Callable[[], None]) -> None:
        act()
        if self._recorder.is_profiling and threading.get_ident() != self._main:
            self.thread.at_end = self.thread.at_end or AtThreadEnd(self._thread_ends)

    def _thread_ends(self) -> None:
        if self._recorder.is_profiling and self._recorder.thread == threading.get_ident():
            self.tell(self._end, "the thread that ran its steps ended")
