"""Ascend's real trace, and simulated ones for what it lacks: collectives, shapes and jobs."""

import gzip
import json
import random
from collections import Counter

import pandas as pd
import pytest

import stepscope
import stepscope_ascend
from places import SHARED_TRACES
from report_page import report_of
from simulation.ascend import HOST, STREAM, as_ascend, events_of
from simulation.run import TOKENS, WIDTH, Run
from stepscope import NO_LINK, Role, table
from trace_file import column, counts, load_one, rows

REAL = SHARED_TRACES.with_name("workloads") / "ascend_cnn.json.gz"
HARDWARE = HOST << 10 | 8 << 5


@pytest.fixture(scope="module")
def real(shared):
    return load_one(REAL)


def load_events(events):
    return load_one(json.dumps(events).encode())


def task(name, start_us, kind, pid=HARDWARE):
    times = {"ts": str(1_790_857_026_000_000 + start_us), "dur": 10}
    return {
        "ph": "X",
        "name": name,
        "pid": pid,
        "tid": STREAM + 1,
        **times,
        "args": {"Task Type": kind},
    }


def write_rank(folder, rank, name=None):
    own = folder / (name or f"node_{900 - rank}_20260101120000{rank}_ascend_pt")
    raw = own / "PROF_000001_x" / "mindstudio_profiler_output"
    for one in (raw, own / "ASCEND_PROFILER_OUTPUT"):
        one.mkdir(parents=True)
    (own / f"profiler_info_{rank}.json").write_text('{"config": {}}')
    (own / "ASCEND_PROFILER_OUTPUT/kernel_details.csv").write_text("Name,Type\n")
    for path in (own / "ASCEND_PROFILER_OUTPUT/trace_view.json", raw / "msprof_20260101.json"):
        path.write_text(as_ascend(Run(), device=rank))
    return own


def test_it_has_no_reader():
    assert [
        name for name in vars(stepscope_ascend.plugin) if name.startswith("stepscope_read")
    ] == []


def test_the_real_trace_has_its_known_values(real):
    work = real.events[real.events["role"].isin([Role.KERNEL, Role.COPY, Role.FILL])]

    assert rows(table("devices", real), "vendor", "events", "busy_ns") == [
        ("ascend", 276, 1_790_457)
    ]
    assert work.loc[work["launch"] == NO_LINK, "name"].tolist() == ["MEMCPY_ASYNC"] * 2
    assert real.frameworks == ("pytorch",)
    assert not {"unknown_category", "no_metadata", "outlasts_parent"} & counts(real).keys()


def test_each_real_kernel_is_linked_where_the_profilers_own_flow_from_its_operator_starts(real):
    flows = [
        one
        for one in json.loads(gzip.decompress(REAL.read_bytes()))
        if one.get("cat") == "async_npu"
    ]
    theirs = {one["id"]: int(one["ts"].replace(".", "")) for one in flows if one["ph"] == "s"}
    events = real.events
    work = events[events["launch"] != NO_LINK]

    around = events["start_ns"].take(events["parent"].take(work["launch"]))

    assert dict(zip(work["start_ns"], around, strict=True)) == theirs


def test_the_real_device_time_goes_to_pytorchs_operators(real):
    operators = table("operators", real).query("device_self_ns > 0")

    assert operators.loc[~operators["name"].str.startswith("aten::"), "name"].tolist() == [
        "(unattributed)"
    ]
    assert table("kernels", real)["family"].notna().all()


def test_the_real_step_waits_for_the_thread_that_launches(real, tmp_path):
    path = table("critical-path", real)

    assert path["name"].iloc[0] == "AscendCL@aclopCompileAndExecute"
    assert (
        "aclopCompileAndExecute"
        in column(table("findings", real), "evidence", by="code")["launch_bound"]
    )
    assert "aten::convolution_backward" in str(report_of(real, tmp_path).data)


@pytest.mark.parametrize("wrap", [list, lambda events: {"traceEvents": events}])
def test_the_order_of_the_real_events_does_not_matter(real, wrap):
    events = json.loads(gzip.decompress(REAL.read_bytes()))
    random.Random(0).shuffle(events)

    shuffled = load_events(wrap(events))

    for name in ("devices", "steps", "idle", "findings"):
        pd.testing.assert_frame_equal(table(name, shuffled), table(name, real))
    assert column(table("operators", shuffled), "device_self_ns") == column(
        table("operators", real), "device_self_ns"
    )


@pytest.mark.parametrize(
    "lacking", [(), ("HostToDevice",), ("async_npu",), ("HostToDevice", "async_task_queue")]
)
def test_either_kind_of_flow_gives_each_operator_its_work(lacking):
    run, expected = Run(), Counter()
    for work in run.work:
        if work.kind != "download":
            expected[work.scope.name] += work.device_ns[1] - work.device_ns[0]

    trace = load_events([one for one in events_of(run) if one.get("cat") not in lacking])

    assert (
        column(table("operators", trace).query("device_self_ns > 0"), "device_self_ns") == expected
    )


def test_a_collective_counts_once_and_has_its_group_and_size():
    run = Run()
    events = events_of(run)
    parts = [one for one in events if one["name"] == "Notify_Wait"]
    events += [
        {**one, "name": name, "pid": HARDWARE, "tid": 9}
        for one in parts
        for name in ("MEMCPY_ASYNC", "NOTIFY_WAIT")
    ]
    spans = [one.device_ns for one in run.work if one.kind == "all_reduce"]

    trace = load_events(events)

    calls = table("collectives", trace)
    assert rows(calls, "name", "group", "group_size", "bytes") == [
        ("all_reduce", "default_group", 2, TOKENS * WIDTH * 2)
    ] * len(spans)
    assert rows(table("devices", trace), "events", "communication_ns") == [
        (sum(one.kind != "download" for one in run.work), sum(end - start for start, end in spans))
    ]


@pytest.mark.parametrize(
    ("name", "kind", "size"),
    [
        ("hcom_allGather__606_0_1", "all_gather", 800),
        ("hcom_reduceScatter__606_0_1", "reduce_scatter", 800),
        ("hcom_alltoallv__606_0_1", "all_to_all", None),
        ("hcom_send__101_0_1", "send", 200),
        ("hcom_receive__101_0_1", "recv", 200),
        ("hcom_BatchSendRecv__101_0_1", "send_recv", None),
    ],
)
def test_the_kinds_of_collective(name, kind, size):
    call = {**task(name, 0, ""), "args": {"rank_size": 4, "count": 100, "data_type": "FP16"}}
    names = [("process_name", HARDWARE + 1, "Ascend Hardware"), ("process_name", HARDWARE, "HCCL")]
    names.append(("thread_name", HARDWARE, "Group 0 Communication"))
    metadata = [
        {"ph": "M", "name": what, "pid": pid, "tid": call["tid"], "args": {"name": own}}
        for what, pid, own in names
    ]

    calls = table("collectives", load_events([call, *metadata]))

    assert rows(calls, "name", "bytes", "group") == [(kind, size, name.split("_")[3])]


@pytest.mark.parametrize(
    ("name", "kind", "role"),
    [
        ("EVENT_WAIT", "EVENT_WAIT", "sync_record"),
        ("anything", "EVENT_WAIT_SQE", "sync_record"),
        ("PROFILING_ENABLE", "PLACE_HOLDER_SQE", "sync_record"),
        ("anything", "PCIE_DMA_SQE", "copy"),
        ("Conv2D3_MemSet", "AI_CORE", "fill"),
        ("TaskExecute 2", "", "derived"),
        ("MyOp", "MIX_AIC", "kernel"),
    ],
)
def test_the_roles_of_tasks(name, kind, role):
    events = load_events([*events_of(Run(1)), task(name, 0, kind)]).events

    assert events.loc[events["name"] == name, "role"].tolist() == [role]


def test_input_shapes_and_types_are_read():
    trace = load_events(events_of(Run(1)))

    shapes = table("operators", trace, by_shape=True).query("name == 'aten::mm'")["input_shapes"]

    assert shapes.tolist() == [f"[[{TOKENS}, {WIDTH}]]"]
    assert column(table("kernels", trace), "precision")["aclnnMm_MatMulCommon_MatMulV2"] == "bf16"
    assert table("roofline", trace)["flops"].isna().all()


def test_a_jobs_folders_are_its_ranks(tmp_path, command):
    folders = [write_rank(tmp_path, rank) for rank in range(2)]

    result = command("devices", tmp_path, "--format", "json", "--strict")

    assert (result.status, result.err) == (0, "")
    assert [(one["rank"], one["device"]) for one in result.json] == [(0, 0), (1, 1)]
    assert set(table("collectives", stepscope.load(tmp_path))["ranks"]) == {2}
    assert list(stepscope.load(folders[1] / "ASCEND_PROFILER_OUTPUT/trace_view.json")) == [1]


def test_a_folder_that_was_not_analysed_says_how_to(tmp_path, command):
    _, second = (write_rank(tmp_path, rank) for rank in range(2))
    (second / "ASCEND_PROFILER_OUTPUT/trace_view.json").unlink()

    alone, job = (command("devices", one, "--strict", columns=500) for one in (second, tmp_path))

    assert (alone.status, "torch_npu.profiler.profiler.analyse" in alone.err) == (2, True)
    assert (job.status, "it has no ASCEND_PROFILER_OUTPUT/trace_view.json" in job.err) == (1, True)


def test_a_last_rank_that_was_not_analysed_is_missing(tmp_path):
    *_, last = (write_rank(tmp_path, rank) for rank in range(3))
    (last / "ASCEND_PROFILER_OUTPUT/trace_view.json").unlink()

    with pytest.warns(stepscope.StepscopeWarning, match="no readable file: 2"):
        traces = stepscope.load(tmp_path)

    assert list(traces) == [0, 1]


def test_other_traces_in_a_folder_of_that_name_are_read(tmp_path):
    (folder := tmp_path / "saved_ascend_pt").mkdir()
    (folder / "mine.json").write_text(as_ascend(Run(1)))
    (folder / "notes.txt").write_text("a note")

    assert stepscope.load(folder)[0].vendor == "ascend"


def test_a_file_that_is_cut_off_before_its_process_names_has_no_device_time():
    text = as_ascend(Run(2))

    with pytest.warns(stepscope.StepscopeWarning):
        trace = load_one(text[: text.index("process_name")].encode())

    assert "unknown_device_work" in counts(trace)


def test_a_timeline_may_lie_beside_its_info_file(tmp_path):
    for rank in (2, 3):
        (folder := tmp_path / f"node{5 - rank}_ascend_pt").mkdir()
        (folder / f"profiler_info_{rank}.json").write_text("{}")
        (folder / "trace_view.json.gz").write_bytes(gzip.compress(as_ascend(Run(1)).encode()))

    with pytest.warns(stepscope.StepscopeWarning, match="missing_ranks"):
        traces = stepscope.load(tmp_path)

    assert list(traces) == [2, 3]
    assert [one.code for one in traces.diagnostics if one.warning] == ["missing_ranks"]
