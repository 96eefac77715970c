"""Writes small Kineto files whose answers can be checked by hand. Times are in nanoseconds."""

import json
from itertools import count

import stepscope

HOST = 100


class TraceFile:
    def __init__(self, path):
        self.path = path
        self.events = []
        self.metadata = {}
        self._correlations = count(1)

    def event(self, category, name, start, end, *, pid=HOST, tid=1, args=None):
        place = {"pid": pid, "tid": tid, "ts": start / 1000, "dur": (end - start) / 1000}
        self.events.append({"ph": "X", "cat": category, "name": name, **place, "args": args or {}})

    def step(self, number, start, end):
        self.annotation(f"ProfilerStep#{number}", start, end)

    def annotation(self, name, start, end, **place):
        self.event("user_annotation", name, start, end, **place)

    def operator(self, name, start, end, **place):
        self.event("cpu_op", name, start, end, **place)

    def call(self, start, end, name="cudaLaunchKernel", *, category="cuda_runtime", id=None, tid=1):
        """Add a runtime call, and return its correlation id."""
        id = id or next(self._correlations)
        self.event(category, name, start, end, tid=tid, args={"correlation": id})
        return id

    def kernel(self, name, start, end, call=None, *, device=0, stream=7, category="kernel", **args):
        args |= {"stream": stream} | ({} if call is None else {"correlation": call})
        self.event(category, name, start, end, pid=device, tid=stream, args=args)

    def copy(self, way, start, end, call=None, **more):
        self.kernel(f"Memcpy {way}", start, end, call, category="gpu_memcpy", **more)

    def fill(self, start, end, call=None, **more):
        self.kernel("Memset (Device)", start, end, call, category="gpu_memset", **more)

    def write(self):
        trace = {"schemaVersion": 1, **self.metadata, "traceEvents": self.events}
        self.path.write_text(json.dumps(trace))
        return self.path

    def load(self, **options):
        return load_one(self.write(), **options)

    def table(self, name, **options):
        return stepscope.table(name, self.load(), **options)


def load_one(path, **options):
    (trace,) = stepscope.load(path, **options).values()
    return trace


def recorded(trace):
    return trace.events[trace.events["role"] != "derived"]


def counts(trace):
    """Map the code of each of a trace's diagnostics to its count."""
    return {diagnostic.code: diagnostic.count for diagnostic in trace.diagnostics}


def column(table, name, by="name"):
    return dict(zip(table[by], table[name], strict=True))
