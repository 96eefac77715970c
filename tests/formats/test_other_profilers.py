"""Traces that no plugin claims. They are simulated after each profiler's source."""

import json
import re

import pytest

import stepscope
from stepscope import TraceError
from stepscope.testing import TraceBuilder
from trace_file import counts, load_one, rows

OF_PYTORCH = re.compile(
    r"torch\.profiler|prof\.step|schedule|activities|record_shapes|with_stack|profile_memory|"
    r"profiler_metrics|record_function|export_chrome_trace"
)


def span(category, name, start, duration, process, thread=1, **args):
    what = {"ph": "X", "name": name, "pid": process, "tid": thread, "args": args}
    return what | {"ts": start, "dur": duration} | ({"cat": category} if category else {})


def named(what, name, process, thread=0):
    return {
        "ph": "M",
        "name": f"{what}_name",
        "pid": process,
        "tid": thread,
        "args": {"name": name},
    }


ONNX_RUNTIME = [
    span("Session", "model_run", 10, 500, 70),
    span("Node", "/fc/Gemm_kernel_time", 20, 300, 70, op_name="Gemm"),
]
WRITTEN_BY = {
    "rocprof": {
        "traceEvents": [
            {},
            named("process", "CPU HIP API", 2),
            named("process", "GPU0", 6),
            span(None, "hipLaunchKernel", "100", "10", 2, BeginNs="100000"),
            span(None, "saxpy(float*)", "120", "300", 6, BeginNs="120000"),
        ]
    },
    "onnx runtime": ONNX_RUNTIME,
    "onnx runtime on a gpu": [*ONNX_RUNTIME, span("Kernel", "sgemm", 40, 90, -1, -1, stream="7")],
    "mtia on demand": {
        "schemaVersion": 1,
        "traceEvents": [
            span("cpu_op", "aten::cat", 10, 50, 865),
            span("mtia_ccp_events", "pe_exe", 30, 400, 17, stream=112),
        ],
        "traceName": "/tmp/libkineto_activities_865.json",
    },
}


def written(tmp_path, content):
    (path := tmp_path / "trace.json").write_text(json.dumps(content))
    return path


@pytest.mark.parametrize("profiler", WRITTEN_BY)
def test_a_file_gets_no_advice_on_a_profiler_that_did_not_write_it(command, tmp_path, profiler):
    path = written(tmp_path, WRITTEN_BY[profiler])

    said = [one.message for one in load_one(path).diagnostics]
    said += [command(name, path).err for name in ("modules", "annotations", "syncs", "memory")]

    assert OF_PYTORCH.findall(" ".join(said)) == []


def test_the_advice_for_onnx_runtime_works(tmp_path):
    path = written(tmp_path, ONNX_RUNTIME)
    said = {one.code: one.message for one in load_one(path).diagnostics}
    (rules := tmp_path / "rules.toml").write_text(
        "version = 1\n[[rule]]\nname = 'model_run'\nrole = 'step_marker'\n"
        "[[rule]]\ncategory = 'node'\nrole = 'operator'"
    )

    steps = stepscope.table("steps", load_one(path, rules=rules))

    assert "'model_run'" in said["no_steps"]
    assert "'node'" in said["no_operators"]
    assert rows(steps, "duration_ns", "host_compute_ns") == [(500_000, 300_000)]


def test_nor_does_the_refusal_of_an_empty_file_give_such_advice(tmp_path):
    with pytest.raises(TraceError) as refusal:
        load_one(written(tmp_path, {"traceEvents": [{}]}))

    assert not OF_PYTORCH.search(str(refusal.value))


@pytest.mark.parametrize("category", ["mtia_ccp_events", None])
def test_work_that_no_rule_knows_makes_device_time_not_known(command, tmp_path, category):
    loader = span("cpu_op", "enumerate(DataLoader)#next", 10, 400, 865)
    path = written(tmp_path, [loader, span(category, "conv", 30, 400, 17)])

    trace = load_one(path)

    assert counts(trace)["unknown_device_work"] == 1
    assert "no_device_events" not in counts(trace)
    assert stepscope.table("findings", trace).empty
    assert re.search(r"Device +not known", command("summary", path).out)


def test_unknown_events_on_a_thread_of_the_program_are_no_device(tmp_path):
    path = written(tmp_path, [span("cpu_op", "aten::mm", 1, 9, 8), span("mine", "x", 2, 3, 8)])

    assert "no_device_events" in counts(load_one(path))


def two_kernels():
    builder = TraceBuilder()
    builder.kernel("a", 1000, 2000)
    builder.kernel("b", 5000, 6000)
    return builder


def busy_ns(trace):
    return stepscope.table("devices", trace)["busy_ns"].tolist()


@pytest.mark.parametrize(
    "label", [named("process", "Overlap Analysis", 44), named("thread", "XLA Modules", 44, 1)]
)
def test_a_line_that_is_named_as_derived_is_no_work(label):
    builder = two_kernels()
    builder.event("kernel", "all", 900, 6100, process=44)
    builder.events.append(label)

    assert busy_ns(trace := builder.build()) == [2000]
    assert counts(trace)["stored_timelines"] == 1


@pytest.mark.parametrize(
    ("start", "end", "expected"), [(1000, 6000, 2000), (2001, 5000, 2000), (2000, 4000, 4000)]
)
def test_nor_is_a_line_that_only_retraces_the_work(start, end, expected):
    builder = two_kernels()
    builder.event("kernel", "other", start, end, process=0, thread=99)

    assert busy_ns(builder.build()) == [expected]


@pytest.mark.parametrize("line", ["Steps", "XLA Modules", "XLA Ops"])
def test_the_derived_lines_of_an_unknown_xplane_device_are_no_work(xplane, line):
    plane = "/device:NPU:0"
    xplane.kernel("a", 1000, 2000, plane=plane)
    xplane.kernel("b", 5000, 6000, plane=plane)
    xplane.event(plane, line, "all", 900, 6100, kernel_details="grid:1,1,1")

    assert busy_ns(xplane.load()) == [2000]
