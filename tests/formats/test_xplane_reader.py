import gzip
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import stepscope
from places import ROOT
from trace_file import column, counts, load_one, recorded
from xplane_file import GPU, HOST, Ref, field

STREAM = "Stream #7(Compute)"


def test_the_compiled_schema_is_that_of_the_proto_file(tmp_path):
    pytest.importorskip("grpc_tools", reason="needs grpcio-tools to compile the schema")
    folder = ROOT / "core" / "src" / "stepscope" / "formats" / "xplane"
    flags = ["-I.", f"--descriptor_set_out={tmp_path / 'fresh'}", "xplane.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], cwd=folder, check=True)

    assert (tmp_path / "fresh").read_bytes() == (folder / "xplane.binpb").read_bytes()


def test_a_start_is_the_lines_timestamp_plus_the_offset(xplane):
    xplane.host("work", 10.4, 20.6)
    xplane.plane(HOST).origins["python"] = 911_061
    xplane.plane("Task Environment").stats["profile_start_time"] = 1_700_000_000 * 10**9

    trace = xplane.load()

    assert recorded(trace)[["start_ns", "end_ns"]].to_numpy().tolist() == [[911_071, 911_082]]
    assert trace.base_time_ns == 1_700_000_000 * 10**9


def test_lines_that_count_from_the_epoch_get_no_second_base(xplane):
    epoch_ns = 1_700_000_000 * 10**9
    xplane.host("work", 1, 3)
    xplane.plane(HOST).origins["python"] = epoch_ns
    xplane.plane("Task Environment").stats["profile_start_time"] = epoch_ns

    assert stepscope.algebra.start_time(xplane.load()) == epoch_ns + 1


def test_args_are_an_events_own_stats_over_those_of_its_kind(xplane):
    own = {"big": 2**63 + 5, "negative": -3, "ratio": 0.5, "text": Ref("shared text"), "zero": 0}
    xplane.host("a/b:Mul", 0, 5, display="Mul", shared={"flops": 7, "zero": 1}, **own)

    trace = xplane.load()

    assert trace.args([0]) == [{"flops": 7, "long_name": "a/b:Mul", **own}]
    assert trace.events.loc[0, ["name", "framework_op"]].tolist() == ["Mul", "a/b:Mul"]


def test_a_long_line_is_read_whole_across_its_blocks(xplane):
    for number in range(6_000):
        xplane.kernel("k", 10 * number, 10 * number + 3, note="x" * (number % 200), n=number)

    trace = xplane.load()

    assert stepscope.table("devices", trace)["busy_ns"].tolist() == [18_000]
    assert [args["n"] for args in trace.args([5_999, 0, 3_000])] == [5_999, 0, 3_000]


@pytest.mark.parametrize(
    "line", ["Steps", "XLA Ops", "XLA Modules - from #7", "TensorFlow Name Scope", "Launch Stats"]
)
def test_derived_lines_in_the_file_are_not_work(xplane, line):
    xplane.kernel("k", 10, 20)
    xplane.event(GPU, line, "stored", 0, 100)

    trace = xplane.load()

    assert stepscope.table("devices", trace)["busy_ns"].tolist() == [10]
    assert counts(trace)["stored_timelines"] == 1
    assert "stored" not in set(trace.events["name"])


def test_a_streams_events_are_kernels_copies_or_fills(xplane):
    xplane.kernel("memcpy32_post", 0, 1)
    xplane.event(GPU, STREAM, "MemcpyH2D", 1, 2, memcpy_details="kind_src:pinned size:64 dest:0")
    xplane.event(GPU, STREAM, "MemcpyD2H", 2, 3, memcpy_details="size:8 dest:0")
    xplane.event(GPU, STREAM, "Memset", 3, 4, Memset_details="kind:device num_bytes:16")
    xplane.event(GPU, STREAM, "cuStreamWaitEvent", 4, 9)
    xplane.event(GPU, "CUPTI overhead", "Buffer flush", 9, 20)

    events = recorded(xplane.load())

    assert events["role"].tolist() == ["kernel", "copy", "copy", "fill", "sync_record", "overhead"]
    assert events["type"].dropna().tolist() == [140, 80, 130, 140]
    assert events["bytes"].dropna().tolist() == [64, 8, 16]


@pytest.mark.parametrize(
    ("stats", "vendor"),
    [({}, "cuda"), ({"device_vendor": "Nvidia"}, "cuda"), ({"device_vendor": "AMD"}, "rocm")],
)
def test_the_planes_vendor_decides_before_the_kernels_details(xplane, stats, vendor):
    xplane.kernel("k", 0, 5)
    xplane.plane(GPU).stats |= stats | {"gpu_device_name": "Model"}

    trace = xplane.load()

    assert (trace.vendor, trace.describe_device(0)) == (vendor, "Model")


def test_a_command_buffer_says_how_to_see_its_ops(xplane):
    call = xplane.call(0, 5, "cuGraphLaunch (CudaGraph:2)")
    xplane.kernel("fusion", 10, 20, call, hlo_op="command_buffer", hlo_module="jit_f")

    messages = column(xplane.table("diagnostics"), "message", by="code")

    assert "--xla_gpu_enable_command_buffer=" in messages["graph_replay"]


def test_work_counts_for_the_op_that_it_names_and_takes_its_family(xplane):
    call = xplane.call(0, 5)
    xplane.kernel("k1", 10, 30, call, hlo_op="fusion.1", hlo_module="m", name="jit(f)/dot_general")
    xplane.kernel("k2", 30, 35, call, hlo_op="loop_fusion.2", hlo_module="m", tf_op="XlaModule:")

    device_ns = column(xplane.table("operators"), "device_self_ns")

    assert device_ns == {"dot_general": 20, "loop_fusion": 5, "cuLaunchKernel": 0}
    assert column(xplane.table("kernels"), "family")["k1"] == "matmul"


def test_tensorflows_shapes_give_the_precision_and_the_rows_by_shape(xplane):
    xplane.host("dense/MatMul:MatMul", 0, 10, shape="(half[8,4];half[4,2])")
    xplane.kernel("k", 10, 30, xplane.call(2, 4))

    row = xplane.table("operators", by_shape=True).iloc[0]

    assert row[["name", "input_shapes", "device_self_ns"]].tolist() == [
        "MatMul",
        "[[8, 4], [4, 2]]",
        20,
    ]
    assert xplane.table("steps")["compute_16_ns"].tolist() == [20]


def test_xpu_queues_are_work_and_its_host_calls_are_not(xplane):
    xplane.event(GPU, "XPU queue/0", "gemm_kernel", 10, 30, kernel_details=" SIMD width:16")
    copy = {"Memory transfered bytes": 64}
    xplane.event(GPU, "XPU queue/0", "zeCommandListAppendMemoryCopy(M2D)", 0, 8, **copy)
    xplane.event(GPU, "Host Runtime Call", "zeEventHostSynchronize", 5, 50)

    trace = xplane.load()

    (step,) = stepscope.table("steps", trace).itertuples()
    assert trace.vendor == "xpu"
    assert stepscope.table("devices", trace)["busy_ns"].tolist() == [28]
    assert (step.device_compute_ns, step.input_ns, step.host_compute_ns) == (20, 8, 22)


def test_what_the_profiler_lost_or_said_is_passed_on(xplane):
    xplane.kernel("k", 0, 5)
    xplane.kernel("backwards", 9, 5)
    xplane.plane(GPU).stats["dropped_traces"] = 12
    xplane.plane(GPU).lines[STREAM].append(field(4, field(1, 1) + field(5, 3) + field(3, 9000)))
    xplane.tail = field(2, "Failed to load libcupti")

    table = xplane.table("diagnostics")

    found = column(table, "count", by="code")
    assert (found["dropped_events"], found["invalid_times"], found["unsupported_events"]) == (
        12,
        1,
        1,
    )
    assert "libcupti" in column(table, "message", by="code")["profiler_messages"]


def test_bytes_that_are_not_utf8_spoil_only_their_name(xplane):
    xplane.host(b"caf\xe9", 0, 5)

    assert recorded(xplane.load())["name"].tolist() == ["caf\ufffd"]


def test_a_cut_off_file_gives_its_whole_planes_and_says_so(xplane, command):
    xplane.kernel("k", 0, 5)
    xplane.host("work", 0, 9)
    xplane.path.write_bytes(xplane.encoded()[:-6])

    result = command("devices", xplane.path, "--format", "json")

    assert (result.status, result.json[0]["busy_ns"]) == (0, 5)
    assert "truncated" in result.err
    assert HOST in result.err


@pytest.mark.parametrize(("lost_bytes", "events"), [(14, ["k"]), (4, ["k", "work"])])
def test_a_cut_off_compressed_file_gives_its_whole_planes(xplane, lost_bytes, events):
    xplane.kernel("k", 0, 5)
    xplane.host("work", 0, 9)
    # At level 0 the bytes are stored as they are, before an ending of eight.
    trace = load_one(gzip.compress(xplane.encoded(), 0)[:-lost_bytes])

    assert sorted(recorded(trace)["name"]) == events
    assert counts(trace)["truncated"] == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "2 GB"),
        (field(1, field(2, "/host:CPU") + field(3, b"\x22\x02\x08\x01" * 9))[:-5], "cut off"),
        (field(1, field(2, "/host:CPU")), "no events"),
        (field(2, "Another profiler is running"), "Another profiler"),
        (field(1, field(1, "node") + field(2, "MatMul")), "not an XPlane"),  # a graph
        (field(1, 8) + field(2, "pytorch"), "not an XPlane"),  # a model
        (field(1, field(2, "/host:CPU") + b"\x1a\x03\xff\xff\xff" + bytes(40)), "damaged"),
    ],
)
def test_a_file_with_nothing_to_read_exits_2_with_the_cause(xplane, command, content, cause):
    xplane.path.write_bytes(content)

    result = command("summary", xplane.path)

    assert result.status == 2
    assert str(xplane.path) in result.err
    assert cause in result.err


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_damage_gives_another_error_than_a_trace_error(xplane, data):
    if not xplane.planes:
        xplane.step(1, 0, 50)
        xplane.kernel("k", 10, 20, xplane.call(1, 5), hlo_op="a", hlo_module="m", program_id=1)
        xplane.program("m(1)", {"a": ("jit(f)/add", "f.py", 3)})
    content = bytearray(xplane.encoded())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    xplane.path.write_bytes(content[: data.draw(st.integers(len(content) // 2, len(content)))])

    try:
        steps = stepscope.table("steps", stepscope.load(xplane.path))
    except stepscope.TraceError as error:
        message = str(error)
    else:
        message = str(xplane.path) if len(steps) else "no steps"

    assert message.startswith(str(xplane.path))


def test_compression_and_the_files_name_do_not_matter(xplane, tmp_path):
    xplane.kernel("k", 0, 5)
    (tmp_path / "profile").write_bytes(gzip.compress(xplane.encoded()))

    assert load_one(tmp_path / "profile").devices == (0,)


def test_converted_json_at_its_cap_points_to_the_binary_file(tmp_path, monkeypatch):
    monkeypatch.setattr("stepscope.formats.xplane.profile._CAPS", (3,))
    naming = {"ph": "M", "pid": 701, "name": "process_name", "args": {"name": "/host:CPU"}}
    events = [{"ph": "X", "pid": 701, "tid": 1, "ts": n, "dur": 1, "name": "f"} for n in range(3)]
    (tmp_path / "t.json").write_text(json.dumps({"traceEvents": [naming, *events, {}]}))

    diagnostics = stepscope.table("diagnostics", stepscope.load(tmp_path / "t.json"))

    assert ".xplane.pb" in column(diagnostics, "message", by="code")["event_cap"]


def test_a_profile_folder_gives_each_host_of_its_latest_capture_once(xplane, tmp_path):
    xplane.kernel("k", 0, 5)
    for capture in ("2026_01_01_10_00_00", "2026_01_02_09_00_00"):
        folder = tmp_path / "logs" / "plugins" / "profile" / capture
        folder.mkdir(parents=True)
        for host in ("a", "b"):
            (folder / f"{host}.xplane.pb").write_bytes(xplane.encoded())
            (folder / f"{host}.trace.json.gz").write_text("never opened")
            (folder / f"{host}.overview_page.pb").write_text("never opened")
    (tmp_path / "logs" / "events.out.tfevents.1.a.profile-empty").write_text("never opened")

    traces = stepscope.load(tmp_path / "logs")

    assert [trace.source for trace in traces.values()] == [
        str(folder / f"{h}.xplane.pb") for h in "ab"
    ]
    assert set(counts(traces)) == {"companion_files", "other_captures", "assumed_ranks"}
