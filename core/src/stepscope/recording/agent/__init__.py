"""The part of `stepscope record` that runs inside the program.

It runs on the program's Python, from 3.8 on, and imports only the standard library and PyTorch.
Every Python process of the job loads this file, so the rest waits until PyTorch is imported.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow the start of every process
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

FOLDER_VARIABLE = "STEPSCOPE_RECORD_FOLDER"
# In the recording's folder, and hidden, so that loading passes over it.
PROGRESS = ".progress"
SAW_PYTHON, SAW_PYTORCH = "python", "pytorch"
LIGHT_SUFFIX, DETAIL_SUFFIX = ".pt.trace.json.gz", ".pt.detail.json.gz"
# In a light capture's metadata: each call's start and end from the first marker, and its name.
SAMPLED_CALLS_KEY, SAMPLE_INTERVAL_NS = "stepscopeSampledCalls", 4_000_000


def start() -> None:
    if FOLDER_VARIABLE in os.environ:
        leave_mark(SAW_PYTHON)
        after_import("torch", _attach)


def leave_mark(name: str) -> None:
    """Leave an empty file for the command to find."""
    try:
        open(os.path.join(os.environ[FOLDER_VARIABLE], PROGRESS, name), "a").close()
    except (OSError, KeyError):
        return


def _attach(torch: Any) -> None:
    leave_mark(SAW_PYTORCH)
    try:
        from .wrappers import install

        install(torch)
    except Exception as error:  # no fault of ours is worth the job
        print(f"stepscope: cannot record this process, which goes on: {error!r}", file=sys.stderr)


def after_import(name: str, then: Callable[[Any], None]) -> None:
    """Call `then` with a module as soon as the program has imported it."""
    if name in sys.modules:
        then(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportWatcher(name, then))


class _ImportWatcher:
    def __init__(self, name: str, then: Callable[[Any], None]) -> None:
        self._name, self._then, self._is_searching = name, then, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        from importlib.util import find_spec

        self._is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        # A library may only ask whether the module exists, so stay until it has run.
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_tell(module: Any) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._then(module)

            loader.exec_module = execute_and_tell
        return spec
