"""Small traces whose answers can be checked by hand."""

import json
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from stepscope.api.loading import load
from stepscope.model.trace import Trace
from stepscope.session.inputs import PathLike

Args = Mapping[str, Any]
_HOST = 100
# The name of a launch in a trace that was given none. It is no vendor's, so it needs no rule.
ANY_LAUNCH = "launch"


class TraceBuilder:
    """Writes events as the PyTorch profiler would. Times are exact below 2^43 microseconds.

    `runtime` is the category of calls, `launch_name` the default name of a launch, and `metadata`
    holds top-level keys such as `deviceProperties`.
    """

    def __init__(
        self,
        *,
        runtime: str = "runtime",
        launch_name: str = ANY_LAUNCH,
        metadata: Args | None = None,
    ) -> None:
        self.metadata = dict(metadata or {})
        self.events: list[dict[str, Any]] = []
        self._runtime, self._launch_name = runtime, launch_name
        self._correlations = count(1)

    def event(
        self,
        category: str,
        name: str,
        start_ns: int,
        end_ns: int,
        *,
        process: int | str = _HOST,
        thread: int | str = 1,
        args: Args | None = None,
    ) -> None:
        """Add an event of any category. On a device, `process` is the device's number."""
        what = {"ph": "X", "cat": category, "name": name, "pid": process, "tid": thread}
        when = {"ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}
        self.events.append({**what, **when, "args": dict(args or {})})

    def step(self, number: int, start_ns: int, end_ns: int, **more: Any) -> None:
        self.annotation(f"ProfilerStep#{number}", start_ns, end_ns, **more)

    def annotation(self, name: str, start_ns: int, end_ns: int, **more: Any) -> None:
        self.event("user_annotation", name, start_ns, end_ns, **more)

    def operator(self, name: str, start_ns: int, end_ns: int, **more: Any) -> None:
        self.event("cpu_op", name, start_ns, end_ns, **more)

    def launch(
        self,
        start_ns: int,
        end_ns: int,
        name: str | None = None,
        *,
        thread: int | str = 1,
        args: Args | None = None,
    ) -> int:
        """Add a runtime call, and return its correlation id, to pass to `kernel` as `launch`."""
        correlation = next(self._correlations)
        args = {"correlation": correlation, **(args or {})}
        name = name or self._launch_name
        self.event(self._runtime, name, start_ns, end_ns, thread=thread, args=args)
        return correlation

    def kernel(
        self,
        name: str,
        start_ns: int,
        end_ns: int,
        launch: int | None = None,
        *,
        device: int = 0,
        stream: int = 7,
        category: str = "kernel",
        args: Args | None = None,
    ) -> None:
        link = {} if launch is None else {"correlation": launch}
        args = {"stream": stream, **link, **(args or {})}
        self.event(category, name, start_ns, end_ns, process=device, thread=stream, args=args)

    def copy(
        self, way: str, start_ns: int, end_ns: int, launch: int | None = None, **more: Any
    ) -> None:
        """Add a copy whose name is `Memcpy` and then `way`, such as HtoD."""
        self.kernel(f"Memcpy {way}", start_ns, end_ns, launch, category="gpu_memcpy", **more)

    def fill(self, start_ns: int, end_ns: int, launch: int | None = None, **more: Any) -> None:
        self.kernel("Memset (Device)", start_ns, end_ns, launch, category="gpu_memset", **more)

    def __bytes__(self) -> bytes:
        return json.dumps(
            {"schemaVersion": 1, **self.metadata, "traceEvents": self.events}
        ).encode()

    def write(self, path: PathLike) -> Path:
        Path(path).write_bytes(bytes(self))
        return Path(path)

    def build(self, **options: Any) -> Trace:
        """Load the trace, with the options of `stepscope.load`."""
        (trace,) = load(bytes(self), **options).values()
        return trace
