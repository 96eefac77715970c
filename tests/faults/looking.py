"""Small traces, and ways to look at results, that several sections share."""

import stepscope
from trace_file import rows


def one_step(file, kernel_ns=30, *, rank=None, world_size=None, number=1, start=0):
    """A step of 100 ns, in which aten::mm launches a gemm that starts at 20."""
    if rank is not None:
        file.metadata["distributedInfo"] = {"rank": rank, "world_size": world_size}
    file.step(number, start, start + 100)
    file.run("aten::mm", start + 10, start + 20, "gemm", start + 20, start + 20 + kernel_ns)
    return file


def held(source):
    """Load each rank once, for several tables."""
    traces = stepscope.load(source)
    return stepscope.TraceCollection(dict(traces), traces.diagnostics)


def shown(name, traces, *columns, **options):
    return rows(stepscope.table(name, traces, **options), *columns)


def said(traces):
    """Map each code to its row of the `diagnostics` table."""
    return {row["code"]: row for row in stepscope.table("diagnostics", traces).to_dict("records")}


def warned(traces):
    return {
        code: row["count"] for code, row in said(traces).items() if row["severity"] == "warning"
    }


def device_time(traces):
    """Map each operator that has device time to that time."""
    found = shown("operators", traces, "name", "device_self_ns")
    return {name: time_ns for name, time_ns in found if time_ns}


def words(text):
    """Undo the terminal's wrapping."""
    return " ".join(text.split())
