import gzip
import io
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import stepscope
import stepscope_cuda
from embedded_profiler import profile_a_job
from places import RECORDINGS
from simulation.dialects import as_cuda, as_new_xpu, as_rocm
from simulation.run import Run
from stepscope import Claim, Family, Registry, Rule, TraceError, apply_rules, hookimpl, table
from trace_file import column, counts, load_one

TEXT = as_cuda(Run(2))
CONTENT = TEXT.encode()


def assert_same_tables(trace, other):
    for name in ("steps", "kernels", "operators"):
        assert_frame_equal(table(name, trace), table(name, other))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("embedding") / "trace.json"
    path.write_bytes(CONTENT)
    path.with_suffix(".json.gz").write_bytes(gzip.compress(CONTENT))
    return path


@pytest.fixture(scope="module")
def from_file(path):
    return load_one(path)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, gzip.compress, io.BytesIO])
def test_bytes_give_what_the_file_gives(from_file, wrap):
    assert_same_tables(load_one(wrap(CONTENT)), from_file)


@pytest.mark.slow
@pytest.mark.parametrize(
    "opener",
    [
        lambda path: path.open("rb"),
        lambda path: path.open("rb", buffering=0),
        lambda path: path.open(encoding="utf-8"),
        lambda path: path.with_suffix(".json.gz").open("rb"),
        lambda path: gzip.open(path.with_suffix(".json.gz")),  # noqa: SIM115
        lambda path: gzip.open(path.with_suffix(".json.gz"), "rt"),  # noqa: SIM115
        lambda path: io.StringIO(TEXT),
    ],
)
def test_an_open_file_is_read_and_left_open(path, from_file, opener):
    with opener(path) as file:
        traces = stepscope.load(file)

        assert not file.closed
        with pytest.raises(TraceError, match="seek to its start"):
            stepscope.load(file)
    assert_same_tables(traces[0], from_file)


def test_a_pipe_is_an_open_file(from_file):
    reading, writing = os.pipe()

    def write():
        with os.fdopen(writing, "wb") as file:
            file.write(gzip.compress(CONTENT))

    with ThreadPoolExecutor() as pool, os.fdopen(reading, "rb") as file:
        pool.submit(write)
        assert_same_tables(load_one(file), from_file)


def test_a_list_of_any_inputs_is_a_job(path):
    with path.open("rb") as file:
        traces = stepscope.load([path, as_rocm(Run(1)).encode(), file])

    assert [trace.vendor for trace in traces.values()] == ["cuda", "rocm", "cuda"]


@pytest.mark.parametrize("source", [5, None, {"traceEvents": 1}.values(), [object()]])
def test_anything_else_is_a_type_error(source):
    with pytest.raises(TypeError, match="takes a path, bytes"):
        stepscope.load(source)


@pytest.mark.slow
def test_a_frame_of_chrome_events_gives_what_the_file_gives(from_file):
    events = json.loads(TEXT)["traceEvents"]
    nested = pd.DataFrame(events)
    dotted = pd.json_normalize(events)
    flat = pd.DataFrame([event.pop("args") | event for event in events]).drop(columns="ph")

    for frame in (nested, dotted, flat):
        assert_same_tables(load_one(frame), from_file)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", [CONTENT, as_new_xpu(Run(2)).encode(), RECORDINGS / "tensorflow_explicit"], ids=type
)
def test_the_events_of_a_trace_load_again(source):
    trace = load_one(source)

    again = load_one(trace.events)

    assert again.vendor == trace.vendor
    assert_same_tables(again, trace)


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "name": ["aten::mm", "cudaLaunchKernel", "gemm"],
            "category": ["cpu_op", "cuda_runtime", "kernel"],
            "start_ns": [0, 10, 40],
            "end_ns": [30, 20, 90],
            "device": [None, None, 3],
            "correlation": [None, 8, 8],
            "grid": [None, None, np.array([4, 1])],
        },
        index=[7, 7, 2],
    )


def test_a_frame_in_our_columns_is_linked_and_keeps_its_other_columns_as_args(frame):
    before = frame.copy()

    trace = load_one(frame)

    assert column(table("operators", trace), "device_self_ns")["aten::mm"] == 50
    assert (trace.vendor, trace.devices) == ("cuda", (3,))
    assert trace.args([2])[0]["grid"] == [4, 1]
    assert_frame_equal(frame, before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.assign(line=[10, 20, 30], score=[1j, 2j, 3j]),
        lambda frame: frame.assign(device=[None, None, "cuda:3"]),
        lambda frame: frame.assign(category=["Operator", "Runtime", "Kernel"]),
        lambda frame: frame.rename(columns={"correlation": "args.correlation"}),
        lambda frame: frame.assign(args=[None, *[{"correlation": 8}] * 2]).drop(
            columns="correlation"
        ),
        lambda frame: frame.astype({"correlation": "Sparse[float]", "grid": "str"}),
    ],
)
def test_a_frame_as_users_have_it_gives_the_same(frame, change):
    trace = load_one(change(frame))

    assert trace.devices == (3,)
    assert_same_tables(trace, load_one(frame))


def test_a_text_file_is_read_from_where_it_stands_in_its_own_encoding(from_file, tmp_path):
    (path := tmp_path / "log.txt").write_text(f"a title\n{TEXT}", "utf-16")

    with path.open(encoding="utf-16") as file:
        file.readline()
        assert_same_tables(load_one(file), from_file)
    with pytest.raises(TypeError, match="as bytes"):
        stepscope.load(TEXT)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.drop(columns="category"), "no column category"),
        (lambda frame: frame.assign(end_ns=[30, 20, 39]), "row 2 .* ends before it starts"),
        (lambda frame: frame.assign(end_ns=[30, 20, None]), "row 2 lacks a time"),
        (lambda frame: frame.astype({"start_ns": str}), "start_ns must hold nanoseconds"),
        (lambda frame: frame.iloc[:0], "no events"),
    ],
)
def test_a_wrong_frame_is_refused_with_the_cause(frame, change, cause):
    with pytest.raises(TraceError, match=cause):
        stepscope.load(change(frame))


class Meeting:
    """A plugin that goes on only when the other thread is inside its plugin too."""

    STEPSCOPE_NAME = "acme"
    STEPSCOPE_API = 1

    def __init__(self, family, barrier):
        self.family, self.barrier = family, barrier

    @hookimpl
    def stepscope_detect_vendor(self):
        return Claim(100, "a test")

    @hookimpl
    def stepscope_classify_events(self, kinds):
        self.barrier.wait(timeout=60)
        return apply_rules([Rule("", self.family, category="kernel")], kinds)


@pytest.mark.slow
def test_two_registries_work_side_by_side_in_threads():
    barrier = threading.Barrier(2)

    def families(family):
        registry = Registry([Meeting(family, barrier), stepscope_cuda.plugin], discover=False)
        tables = [table("kernels", stepscope.load(CONTENT, registry=registry)) for _ in range(3)]
        return set(pd.concat(tables)["family"])

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(families, [Family.SORT, Family.FFT])) == [{"sort"}, {"fft"}]


def test_the_example_profiler_embeds_us_with_no_discovery(monkeypatch):
    monkeypatch.setattr("importlib.metadata.entry_points", lambda **_: pytest.fail("discovery"))

    traces = profile_a_job(steps=2)

    operators = table("operators", traces)
    assert table("steps", traces)["step"].tolist() == [0, 1]
    assert (table("steps", traces)["input_ns"] >= 20_000_000).all()
    assert column(operators, "device_self_ns")["archive"] == table("devices", traces)["busy_ns"][0]
    assert "worker" in stepscope.summary(traces)
    assert "unlinked_device_events" not in counts(traces[0])
