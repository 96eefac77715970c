"""`idle` and `gaps`. The runs with a planted cause are simulated."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepscope
from simulation.dialects import as_cuda, as_new_xpu, as_old_xpu
from simulation.run import COMPUTE_QUEUE, Run
from trace_file import TraceFile, column, counts, load_one, rows

STALL_NS, STEPS = 40_000_000, 2
DIALECTS = {"cuda": as_cuda, "new_xpu": as_new_xpu, "old_xpu": as_old_xpu}
SCOPES = {
    "input": ("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "user_annotation"),
    "compile": ("_compile.compile_inner (dynamo_timed)", "user_annotation"),
    "gc": ("Python GC", "python_function"),
    "host_collective": ("gloo:all_reduce", "user_annotation"),
    "operator": ("aten::nonzero", "cpu_op"),
    "python": ("train.py(7): log", "python_function"),
}
CALLS = {
    "cuda": {"allocation": "cudaMalloc", "sync": "cudaEventSynchronize"},
    "new_xpu": {"allocation": "urUSMDeviceAlloc", "sync": "zeEventHostSynchronize"},
    "old_xpu": {"allocation": "urUSMDeviceAlloc"},
}
CATEGORIES = {"cu": "cuda_runtime", "ur": "xpu_runtime", "ze": "xpu_driver"}


class Stalled(Run):
    """The simulated training run, with one stall in each step while the device has no work."""

    def __init__(self, cause, dialect):
        self.cause, self.calls = cause, CALLS[dialect]
        super().__init__(STEPS)

    def _load_batch(self):
        if self.cause in SCOPES:
            with self._scope(*SCOPES[self.cause]):
                self._now_ns += STALL_NS
        elif self.cause in ("allocation", "sync"):
            with self._scope("aten::empty" if self.cause == "allocation" else "aten::item"):
                call = self.calls.get(self.cause)
                with self._scope(*(call, CATEGORIES[call[:2]]) if call else ["aten::copy_"]):
                    self._now_ns += STALL_NS
        else:
            with self._scope("aten::gelu"):
                called_ns = self._now_ns
                if self.cause == "launch":
                    self._now_ns += STALL_NS
                else:
                    self._free_ns[COMPUTE_QUEUE] = called_ns + STALL_NS
                self._launch("gelu", 70)
                self.work[-1].call_ns = (called_ns, self.work[-1].call_ns[1])
        super()._load_batch()


def stalled(cause, dialect):
    return load_one(DIALECTS[dialect](Stalled(cause, dialect)).encode())


@pytest.mark.slow
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("cause", [*SCOPES, "allocation", "sync", "launch", "queued"])
def test_a_planted_cause_is_found(cause, dialect):
    trace = stalled(cause, dialect)
    is_recorded = (cause, dialect) != ("sync", "old_xpu")

    main = stepscope.table("idle", trace).drop_duplicates("step")
    gaps = stepscope.table("gaps", trace).head(STEPS)

    assert main["cause"].tolist() == [cause if is_recorded else "operator"] * STEPS
    assert main["idle_ns"].tolist() == pytest.approx([STALL_NS] * STEPS, rel=0.03)
    assert gaps["cause"].tolist() == main["cause"].tolist()
    assert is_recorded or "no_sync_calls" in counts(trace)


def test_a_wait_that_xpu_does_not_record_is_said_to_be_missing(command, tmp_path):
    (path := tmp_path / "xpu.json").write_text(as_old_xpu(Stalled("sync", "old_xpu")))

    for name in ("idle", "gaps", "syncs"):
        assert "no_sync_calls" in command(name, path).err


def test_the_summary_names_the_main_causes_on_one_screen():
    summary = stepscope.summary(stalled("gc", "cuda"))

    assert "): gc 40.0 ms, " in next(line for line in summary.splitlines() if "idle" in line)
    assert len(summary.splitlines()) <= 35


HOST_EVENTS = {
    "input": ("user_annotation", SCOPES["input"][0]),
    "compile": ("user_annotation", SCOPES["compile"][0]),
    "gc": ("python_function", "Python GC"),
    "host_collective": ("user_annotation", "gloo:barrier"),
    "allocation": ("cuda_runtime", "cudaFree"),
    "sync": ("cuda_runtime", "cudaStreamSynchronize"),
    "launch": ("cuda_runtime", "cudaLaunchKernel"),
    "operator": ("cpu_op", "aten::add"),
}
span = st.tuples(st.integers(0, 90), st.integers(1, 25)).map(lambda s: (s[0], s[0] + s[1]))
work = st.tuples(span, st.none() | span, st.integers(0, 1))


@pytest.mark.slow
@given(
    st.lists(st.tuples(st.sampled_from(list(HOST_EVENTS)), span), max_size=8),
    st.lists(work, min_size=1, max_size=6, unique_by=lambda one: one[0][0]),
)
def test_each_instant_has_the_cause_that_the_definition_gives(on_host, on_device):
    file = TraceFile(None)
    file.step(0, 5, 50)
    file.step(1, 55, 100)
    for thread, (cause, times) in enumerate(on_host, 2):
        file.event(*HOST_EVENTS[cause], *times, thread=thread)
    for times, call, device in on_device:
        file.kernel("k", *times, call and file.call(*call), device=device)
    active = [*on_host, *(("launch", call) for _, call, _ in on_device if call)]
    trace = file.build()

    def cause_at(instant, own):
        later = sorted((times, call) for times, call in own if times[0] > instant)
        if later and later[0][1] is None:
            return "unknown"
        if later and later[0][1][1] <= instant:
            return "queued"
        open_now = {cause for cause, (start, end) in active if start <= instant < end}
        return next((cause for cause in HOST_EVENTS if cause in open_now), "python")

    expected = Counter(
        (step.step, device, cause_at(instant, own))
        for device in trace.devices
        for own in [[(times, call) for times, call, place in on_device if place == device]]
        for step in trace.steps.itertuples()
        for instant in range(step.start_ns, step.end_ns)
        if not any(start <= instant < end for (start, end), _ in own)
    )
    found = rows(stepscope.table("idle", trace), "step", "device", "cause", "idle_ns")

    assert {row[:3]: row[3] for row in found} == expected
    assert stepscope.table("gaps", trace)["duration_ns"].sum() == expected.total()


@pytest.fixture
def two_steps(file):
    file.frame("train.py(3): main", 0, 2000)
    file.step(0, 0, 400)
    file.run("aten::mm", 0, 20, "first", 30, 100)
    file.step(1, 410, 2000)
    file.frame("data.py(9): fetch", 415, 1500)
    file.frame("torch/utils/data/dataloader.py(700): __next__", 418, 1490)
    file.annotation(SCOPES["input"][0], 420, 1480)
    file.run("aten::mm", 1500, 1520, "second", 1530, 1990)
    return file


def test_a_gap_has_its_neighbours_and_what_the_host_was_doing(two_steps):
    longest = two_steps.table("gaps").iloc[0]

    # The 10 ns between the windows are nobody's.
    assert (longest.step, longest.start_ns, longest.duration_ns) == (1, 100, 1420)
    assert (longest.cause, longest.cause_ns) == ("input", 1060)
    assert (longest.before, longest.after) == ("first", "second")
    assert (longest.host, longest.source) == (SCOPES["input"][0], "data.py(9): fetch")


def test_selected_steps_keep_what_lies_outside_them(two_steps):
    gaps = two_steps.table("gaps", steps=range(1))

    assert rows(gaps, "duration_ns", "after", "source")[0] == (300, "second", "train.py(3): main")
    assert column(two_steps.table("idle", by="cause", steps=range(1)), "idle_ns", "cause") == {
        "python": 300,
        "launch": 18,
        "queued": 11,
        "operator": 1,
    }


def test_with_no_device_there_is_no_idle_time(command, file):
    file.operator("aten::mm", 0, 10)

    result = command("idle", file.write(), "--format", "json")

    assert json.loads(result.out) == []
    assert "activities" in result.err


def test_with_no_host_every_cause_is_unknown(file):
    file.kernel("a", 0, 10)
    file.kernel("b", 30, 40)
    file.kernel("c", 0, 100, device=1)

    assert rows(file.table("idle"), "device", "cause", "idle_ns") == [(0, "unknown", 80)]
