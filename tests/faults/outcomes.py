"""A small job whose answers are known, and the three results that a fault can get."""

import copy

from pandas.testing import assert_frame_equal

import stepscope
from faults.layouts import laid_out
from trace_file import TraceFile, counts, load_one, recorded

US = 1000
START = 7_200_000_000 * US
_FACTS = ["name", "category", "start_ns", "end_ns", "role", "step", "parent", "launch"]


def job():
    """Two steps of 1 ms. In each, `aten::mm` launches a kernel of 400 µs."""
    file = TraceFile(None)
    for step in range(2):
        at = START + step * 1000 * US
        ids = {"External id": step + 1}
        file.step(step, at, at + 1000 * US)
        file.frame("train.py(3): step", at + 10 * US, at + 300 * US)
        file.operator("aten::mm", at + 100 * US, at + 200 * US, args=ids)
        call = file.launch(at + 120 * US, at + 150 * US, args=ids)
        file.kernel("gemm", at + 200 * US, at + 600 * US, call, args=ids)
    return file.events


STEP, FRAME, OPERATOR, CALL, KERNEL = range(5)


def changed(row, events=None, args=None, **values):
    events = copy.deepcopy(events or job())
    events[row] |= values
    events[row]["args"] = (args or {}) | events[row]["args"] | (args or {})
    return events


def assert_same(trace, events):
    """Compare with what Python's own encoder writes of these events."""
    clean = TraceFile(None)
    clean.events = events
    expected = load_one(bytes(clean), steps_only=True)
    got, wanted = (recorded(one)[_FACTS].astype(object) for one in (trace, expected))
    assert_frame_equal(got, wanted)
    return expected


def same(content, events=None, name="trace.json", **noted):
    """The file gives the events of the clean one, and these diagnostics beside its own."""

    def check(bench):
        trace = load_one(bench.write(content, name), steps_only=True)
        expected = assert_same(trace, events or job())
        assert counts(trace) == counts(expected) | noted
        return trace

    return check


def partial(content, events, code, count=1, words=(), name="trace.json"):
    """The file gives these events, with a warning beside a result, and fails `--strict`."""

    def check(bench):
        path = bench.write(content, name)
        trace = load_one(path, steps_only=True)
        assert_same(trace, events)
        assert counts(trace)[code] == count
        result = bench.command("devices", path, "--strict", columns=999)
        assert result.status == 1
        assert all(one in result.err for one in (f"! {code}", *words))

    return check


def refused(content, *words, name="trace.json"):
    def check(bench):
        path = bench.write(content() if callable(content) else content, name)
        result = bench.command("summary", path)
        assert (result.status, result.out) == (2, "")
        cause = result.err.partition(f"{name}: ")[2]
        assert [one for one in words if one not in cause] == [], cause

    return check


def table_of(name, events, **options):
    trace = load_one(laid_out(events), steps_only=True)
    return stepscope.table(name, trace, **options), counts(trace)
