"""A small profiler that embeds stepscope, with a plugin of its own and no discovery.

python examples/embedded_profiler.py

It times a program that hands work to a background thread, which stands in for an accelerator.
"""

import hashlib
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pandas as pd

import stepscope as ss


class WorkerPlugin:
    STEPSCOPE_NAME = "worker"
    STEPSCOPE_API = 1
    RULES = (
        ss.Rule(r"^submit$", ss.Role.LAUNCH, category="worker_runtime"),
        ss.Rule(r"^wait$", ss.Role.DEVICE_SYNC, category="worker_runtime"),
        ss.Rule(r"^read batch$", ss.Role.DATA_LOADER, category="section"),
        ss.Rule(r"^step \d+$", ss.Role.STEP_MARKER, category="section"),
        ss.Rule(r"", ss.Role.OPERATOR, category="section"),
        ss.Rule(r"", ss.Role.KERNEL, category="task"),
        ss.Rule(r"^checksum$", ss.Family.REDUCTION, category="task"),
    )

    @ss.hookimpl
    def stepscope_detect_vendor(self, kinds: pd.DataFrame) -> ss.Claim | None:
        is_own = (kinds["category"] == "worker_runtime").any()
        return ss.Claim(90, "it has worker_runtime events") if is_own else None

    @ss.hookimpl
    def stepscope_classify_events(self, kinds: pd.DataFrame) -> pd.DataFrame:
        return ss.apply_rules(self.RULES, kinds)


class Profiler:
    def __init__(self, worker: ThreadPoolExecutor) -> None:
        self._worker = worker
        self._events: list[dict[str, object]] = []
        self._ids = count()
        self._registry = ss.Registry([WorkerPlugin()], discover=False)

    @contextmanager
    def section(self, name: str, category: str = "section", **more: int) -> Iterator[None]:
        start_ns = time.perf_counter_ns()
        yield
        times = {"start_ns": start_ns, "end_ns": time.perf_counter_ns()}
        self._events.append({"name": name, "category": category, **times, **more})

    def submit(self, name: str, task: Callable[[], object]) -> Future[None]:
        # The shared id links the task to its call, and so to the section around that.
        correlation = next(self._ids)

        def run() -> None:
            with self.section(name, "task", device=0, correlation=correlation):
                task()

        with self.section("submit", "worker_runtime", correlation=correlation):
            return self._worker.submit(run)

    def wait(self, future: Future[None]) -> None:
        with self.section("wait", "worker_runtime"):
            future.result()

    def traces(self) -> ss.TraceCollection:
        return ss.load(pd.DataFrame(self._events), registry=self._registry)


def profile_a_job(steps: int = 4) -> ss.TraceCollection:
    batch = bytes(range(256)) * 16_384
    with ThreadPoolExecutor(1) as worker:
        profiler = Profiler(worker)
        for step in range(steps):
            with profiler.section(f"step {step}"):
                with profiler.section("read batch"):
                    time.sleep(0.02)
                with profiler.section("archive"):
                    profiler.submit("compress", lambda: zlib.compress(batch))
                    last = profiler.submit("checksum", lambda: hashlib.sha256(batch))
                profiler.wait(last)
    return profiler.traces()


if __name__ == "__main__":
    print(ss.summary(profile_a_job()))
