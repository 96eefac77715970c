"""Wraps the few functions of PyTorch that show what a program does.

PyTorch's global hooks will not do. An optimiser's runs inside its annotation, and a module's are
compiled into the model. These wrappers pass straight through while the compiler traces them.
"""

from __future__ import annotations

import functools
import os
import time
from typing import Any, Callable

from . import after_import
from .endings import at_any_exit, hush_when_stopped
from .messages import Settings
from .watcher import Watcher

_Function = Callable[..., Any]


def install(torch: Any) -> None:
    settings = Settings.from_environment()
    watcher = Watcher(settings, torch)
    wrappers = _Wrappers(watcher, torch)
    profilers, optimiser = torch.autograd.profiler, torch.optim.Optimizer

    # This comes first, so that nothing records if a version of PyTorch lacks one of these names.
    starts = [(profilers.profile, "_prepare_trace"), (torch.profiler.profile, "start")]
    starts += [(one, "__enter__") for name, one in vars(profilers).items() if name[:5] == "emit_"]
    for owner, name in (*starts, (torch.autograd.profiler_legacy.profile, "__enter__")):
        wrappers.wrap(owner, name, wrappers.profiler_start)
    at_any_exit(watcher.finish)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=watcher.after_fork)
    if settings.stop:
        hush_when_stopped(settings)

    wrappers.wrap(profilers.record_function, "__enter__", wrappers.annotation_start)
    wrappers.wrap(profilers.record_function, "__exit__", wrappers.annotation_end)
    wrappers.wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", wrappers.fetch)
    wrappers.wrap(torch.nn.Module, "__call__", wrappers.module_call)
    wrappers.wrap(torch, "compile", wrappers.compile)
    wrappers.wrap(optimiser, "_patch_step_function", wrappers.optimiser_set_up)
    for device in torch.profiler.ProfilerActivity.__members__:
        graph = getattr(getattr(torch, device.lower(), None), f"{device}Graph", None)
        if graph:
            wrappers.wrap(graph, "replay", wrappers.graph_replay)
    after_import("torch._dynamo", wrappers.hide_from_compiler)


class _Wrappers:
    """Each public method takes a function of PyTorch, and returns what stands in for it."""

    def __init__(self, watcher: Watcher, torch: Any) -> None:
        self._watcher, self._torch = watcher, torch
        self._is_compiling = getattr(torch.compiler, "is_compiling", None) or (
            torch._utils.is_compiling
        )

    def wrap(self, owner: object, name: str, wrapper: Callable[[_Function], _Function]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(wrapper(original)))

    def hide_from_compiler(self, dynamo: Any) -> None:
        """After a graph break, the compiler would take each of our functions for a new model."""
        watcher = self._watcher
        watcher.pause_compiler = self._torch._C._dynamo.eval_frame.set_eval_frame
        methods = [one for one in vars(_Wrappers).values() if callable(one)]
        inner = [one for method in methods for one in method.__code__.co_consts]
        outer = [one.__code__ for one in (*methods, *Watcher.ENTRANCES)]
        for code in (*outer, *(one for one in inner if hasattr(one, "co_code"))):
            dynamo.eval_frame.skip_code(code)

    def profiler_start(self, original: _Function) -> _Function:
        watcher = self._watcher

        def start(profiler: Any, *args: Any, **kwargs: Any) -> Any:
            if getattr(profiler, "enabled", True):
                watcher.give_way()
            return original(profiler, *args, **kwargs)

        return start

    def annotation_start(self, original: _Function) -> _Function:
        watcher, is_compiling = self._watcher, self._is_compiling

        def enter(annotation: Any) -> Any:
            if not is_compiling():
                watcher.opened()
            return original(annotation)

        return enter

    def annotation_end(self, original: _Function) -> _Function:
        watcher, is_compiling = self._watcher, self._is_compiling

        def leave(annotation: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(annotation, *args, **kwargs)
            if not is_compiling():
                watcher.closed()
            return result

        return leave

    def fetch(self, original: _Function) -> _Function:
        watcher, is_compiling = self._watcher, self._is_compiling

        def fetch(batches: Any) -> Any:
            if is_compiling() or not watcher.is_outermost():
                return original(batches)
            watcher.tell(watcher.fetch_begins, batches)
            start_s = time.monotonic()
            watcher.opened(is_work=True)
            try:
                batch = original(batches)
                watcher.tell(watcher.fetch_ends, batches, time.monotonic() - start_s)
            finally:
                watcher.closed(is_work=True)
            return batch

        return fetch

    def module_call(self, original: _Function) -> _Function:
        watcher, is_compiling, call = self._watcher, self._is_compiling, self._outermost_call

        # The profiler names a module's frame after the variable `self` of this function.
        def module_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not watcher.is_outermost():
                return original(self, *args, **kwargs)
            return call(self, original, (self, *args), kwargs)

        return module_call

    def graph_replay(self, original: _Function) -> _Function:
        def replay(graph: Any) -> Any:
            if self._is_compiling() or not self._watcher.is_outermost():
                return original(graph)
            return self._outermost_call(graph, original, (graph,), {})

        return replay

    def compile(self, original: _Function) -> _Function:
        def compile(*args: Any, **kwargs: Any) -> Any:
            compiled = original(*args, **kwargs)
            is_function = callable(compiled) and hasattr(compiled, "_torchdynamo_orig_callable")
            if self._is_compiling() or not is_function or not hasattr(compiled, "__code__"):
                return compiled
            stand_in: Any = functools.wraps(compiled)(self._compiled_function(compiled))
            # With this, compiling or disabling it again starts from the program's own function.
            stand_in._torchdynamo_wrapper_id = id(stand_in)
            return stand_in

        return compile

    def _compiled_function(self, original: _Function) -> _Function:
        def compiled_call(*args: Any, **kwargs: Any) -> Any:
            if self._is_compiling() or not self._watcher.is_outermost():
                return original(*args, **kwargs)
            return self._outermost_call(original, original, args, kwargs)

        return compiled_call

    def _outermost_call(self, callee: object, original: _Function, args: Any, kwargs: Any) -> Any:
        watcher = self._watcher
        watcher.tell(watcher.call_begins)
        watcher.opened(is_work=True)
        try:
            result = original(*args, **kwargs)
            watcher.tell(watcher.call_ends, callee)
        finally:
            watcher.closed(is_work=True)
        return result

    def optimiser_set_up(self, original: _Function) -> _Function:
        watcher = self._watcher

        def set_up(optimiser: Any) -> None:
            kind = type(optimiser)
            is_hooked = getattr(kind.step, "hooked", False)
            original(optimiser)
            if not is_hooked:
                self.wrap(kind, "step", self._update)
            watcher.tell(watcher.steps.optimiser_made, optimiser)

        return set_up

    def _update(self, original: _Function) -> _Function:
        watcher, is_compiling = self._watcher, self._is_compiling

        def update(optimiser: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not watcher.is_on:
                return original(optimiser, *args, **kwargs)
            thread = watcher.thread
            around, thread.updating = thread.updating, optimiser
            watcher.opened(is_work=True)
            try:
                result = original(optimiser, *args, **kwargs)
                if around is not optimiser:  # else a subclass has called its base's step
                    watcher.tell(watcher.update_ends, optimiser, around is not None)
            finally:
                thread.updating = around
                watcher.closed(is_work=True)
            return result

        return update
