"""A TraceBuilder with CUDA's calls and a file of its own, and ways to look at a trace."""

import pandas as pd

import stepscope
from stepscope.testing import TraceBuilder


class TraceFile(TraceBuilder):
    def __init__(self, path):
        super().__init__(runtime="cuda_runtime", launch_name="cudaLaunchKernel")
        self.path = path

    def call(self, start, end, name="cudaLaunchKernel", *, category=None, id=None, thread=1):
        """Like `launch`, with a choice of the category and of the correlation id."""
        own = self.launch(start, end, name, thread=thread, args=id and {"correlation": id})
        self.events[-1]["cat"] = category or "cuda_runtime"
        return id or own

    def frame(self, name, start, end, **more):
        self.event("python_function", name, start, end, **more)

    def run(self, operator, start, end, kernel, device_start, device_end, thread=1, args=None):
        """Add an operator that launches one kernel."""
        self.operator(operator, start, end, thread=thread, args=args)
        self.kernel(kernel, device_start, device_end, self.call(start + 1, end - 1, thread=thread))

    def write(self):
        return super().write(self.path)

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


def rows(table, *columns):
    """Return the rows of these columns as tuples, with None for null."""
    chosen = table[list(columns)].astype(object)
    return list(chosen.where(chosen.notna(), None).itertuples(index=False, name=None))


def assert_same_trace(one, other):
    """Compare all that two loads give, with the types of the columns and the args."""
    pd.testing.assert_frame_equal(one.events, other.events, check_exact=True)
    pd.testing.assert_frame_equal(one.steps, other.steps, check_exact=True)
    for name in ("planes", "diagnostics", "metadata", "device_properties", "rank", "vendor"):
        assert getattr(one, name) == getattr(other, name), name
    assert (type(one), one.base_time_ns) == (type(other), other.base_time_ns)
    assert one.args(one.events.index) == other.args(other.events.index)
