"""Takes the trace out of a PyTorch profiler, without importing PyTorch."""

import inspect
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from stepscope.errors import TraceError


@runtime_checkable
class Profiler(Protocol):
    def export_chrome_trace(self, path: str, /) -> Any: ...


def save_profile(profiler: Profiler, path: Path) -> None:
    recorder = getattr(profiler, "profiler", profiler)
    if recorder is None or getattr(recorder, "kineto_results", True) is None:
        raise TraceError(
            "the profiler has no finished recording. Load it after its `with` block, or in "
            "on_trace_ready, and check that its schedule reached the active steps."
        )
    export: Any = profiler.export_chrome_trace
    # The default exporter works only once, which would take the trace from the user.
    repeatable = "use_python_export" in inspect.signature(export).parameters
    try:
        export(str(path), **({"use_python_export": True} if repeatable else {}))
    except (RuntimeError, OSError) as error:
        raise TraceError(
            f"the profiler cannot export its trace: {str(error).rstrip('.')}. "
            "If it has written a file already, load that."
        ) from error
