import gzip
import shlex
import sqlite3
import threading
from contextlib import closing
from functools import partial

import pytest
from pandas.testing import assert_frame_equal

import stepscope
from nsight_file import PID, NsightFile, global_id
from simulation.dialects import KERNELS, as_cuda
from simulation.run import Run
from stepscope import TraceError, table
from trace_file import column, counts, load_one, recorded

REAL = "nsys/h100_two_gpus.sqlite"


@pytest.fixture
def nsight(tmp_path):
    return NsightFile(tmp_path / "report.sqlite")


@pytest.fixture
def launched(nsight):
    nsight.call("cudaLaunchKernel_v7000", 0, 5, 1)
    nsight.kernel("gemm", 10, 30, 1)
    return nsight


def test_a_real_export_has_its_known_kernels_and_all_its_events(shared):
    traces = stepscope.load(shared / REAL)

    kernels = table("kernels", traces).groupby("rank")[["calls", "total_ns"]].sum()
    assert kernels.to_numpy().tolist() == [[1721, 22_385_163], [1721, 22_444_359]]
    assert [(trace.vendor, trace.devices) for trace in traces.values()] == [
        ("cuda", (0,)),
        ("cuda", (1,)),
    ]
    # The rows of the file's tables, which its two processes share equally.
    for trace in traces.values():
        roles = recorded(trace)["category"].value_counts() * 2
        assert roles[["gpu_memcpy", "gpu_memset", "cuda_runtime", "cuda_sync"]].tolist() == [
            904,
            22,
            5796,
            244,
        ]
        assert roles["cpu_op"] + roles["user_annotation"] == 16_782
        assert set(trace.events.query("role == 'sync_record'")["device"]) == set(trace.devices)
    assert sum(counts(trace)["unlinked_device_events"] for trace in traces.values()) == 2276
    assert "DeviceEnvironment" not in repr(traces[0].metadata)


def test_a_simulated_run_gives_the_tables_of_its_pytorch_trace(nsight):
    run = Run()
    for scope in run.scopes:
        sizes = [shape for shape, _ in scope.inputs]
        text = f"{scope.name}, op_id = {scope.id}, sizes = {sizes}, input_op_ids = [(1,0)]"
        nsight.range(text, scope.start_ns, scope.end_ns, tid=scope.thread)
    for work in run.work:
        where = (*work.device_ns, work.id)
        if work.kind in KERNELS:
            call = "cudaLaunchKernel"
            nsight.kernel(KERNELS[work.kind].cuda, *where, stream=work.queue)
        elif work.kind == "fill":
            call = "cudaMemsetAsync"
            nsight.on_device("MEMSET", *where, bytes=work.size, memKind=2)
        else:
            call = "cudaMemcpyAsync"
            nsight.on_device(
                "MEMCPY", *where, bytes=work.size, copyKind=1 + (work.kind == "download")
            )
        nsight.call(f"{call}_v3020", *work.call_ns, work.id, tid=work.scope.thread)

    ours, theirs = load_one(nsight.write()), load_one(as_cuda(run).encode())

    # NVTX ranges have no input types, which the precision of some kernels comes from.
    unknown = ["compute_16_ns", "compute_32_ns", "precision"]
    for name in ("steps", "kernels", "operators"):
        assert_frame_equal(
            *(table(name, one).drop(columns=unknown, errors="ignore") for one in (ours, theirs))
        )
    assert ours.events["bytes"].sum() == theirs.events["bytes"].sum()
    assert "[[8192, 2048]]" in set(ours.events["input_shapes"])


def test_each_process_is_a_rank_with_ids_and_steps_of_its_own(nsight):
    for pid, device, length in ((300, 1, 20), (400, 0, 50)):
        nsight.range("step 7", 0, 40, pid=pid)
        nsight.call("cuLaunchKernel", 0, 5, 1, pid=pid)
        nsight.kernel("gemm", 10, 10 + length, 1, pid=pid, device=device)
    nsight.range("decode a picture", 0, 90, pid=500)

    traces = stepscope.load(nsight.write(), step_marker="^step")

    assert table("steps", traces)[
        ["rank", "step", "device", "duration_ns"]
    ].to_numpy().tolist() == [
        [0, 7, 0, 60],
        [1, 7, 1, 40],
    ]
    assert [trace.metadata["pid"] for trace in traces.values()] == [400, 300]
    assert counts(traces[0])["other_processes"] == 1
    assert counts(traces) == {"assumed_ranks": 2}


@pytest.mark.slow
def test_the_exports_of_two_hosts_make_one_job_and_mpi_states_ranks(tmp_path):
    for host, first in (("a", None), ("b", None), ("c", 10)):
        nsight = NsightFile(tmp_path / f"{host}.sqlite")
        for device in (0, 1):
            nsight.kernel(f"{host}{device}", 0, 5, pid=PID + device, device=device)
            if first:
                nsight.add("MPI_RANKS", globalTid=global_id(PID + device, 5), rank=first - device)
        nsight.write()

    kernels = table("kernels", stepscope.load(tmp_path))

    assert column(kernels, "rank") == {"a0": 0, "a1": 1, "b0": 2, "b1": 3, "c0": 10, "c1": 9}


def test_a_graph_that_was_recorded_whole_is_work_and_says_how_to_see_inside(nsight):
    nsight.call("cudaGraphLaunch_v10000", 0, 5, 1)
    nsight.on_device("GRAPH_TRACE", 10, 90, 1, graphId=3)

    trace = load_one(nsight.write())

    assert column(table("kernels", trace), "total_ns") == {"CUDA graph 3": 80}
    assert any("--cuda-graph-trace=node" in one.message for one in trace.diagnostics if one.warning)


def test_the_kinds_of_nvtx_event(launched):
    launched.range(None, 0, 8, textId=launched.string("registered"))
    launched.range("never closed", 20, None)
    launched.range("mark", 3, None, kind=34)
    launched.range("handed over", 1, 9, kind=60, endGlobalTid=global_id(PID, 2))
    launched.range("a domain's name", 0, None, kind=75)
    launched.range("MyFunction, seq = 4, op_id = 9", 9, 10)
    launched.range("FSDP::pre_forward (a, b), op_id = 10", 11, 12)
    launched.range("ncclAllReduce", 13, 14)

    events = recorded(load_one(launched.write())).query("device.isna()")

    assert column(events.astype({"role": object}).fillna({"role": "none"}), "role") == {
        "cudaLaunchKernel": "launch",
        "registered": "annotation",
        "never closed": "annotation",
        "mark": "none",
        "handed over": "async_span",
        "MyFunction": "operator",
        "FSDP::pre_forward (a, b)": "annotation",
        "ncclAllReduce": "collective_annotation",
    }
    assert column(events, "end_ns")["never closed"] == 30


def test_what_is_left_out_or_lost_is_counted(launched):
    launched.kernel("backwards", 50, 40)
    launched.call("cudaLaunchKernel_v7000", 0, 5, 1, eventClass=67)
    launched.add("OSRT_API", start=0, end=1)
    for severity, text in (
        (2, "Scheduling information is absent."),
        (2, "Not all CUDA events might have been collected."),
    ):
        launched.add("DIAGNOSTIC_EVENT", severity=severity, text=text, globalPid=global_id(PID))

    found = counts(load_one(launched.write()))

    assert [found[code] for code in ("invalid_times", "unread_tables", "profiler_messages")] == [
        1,
        1,
        1,
    ]
    assert "ambiguous_links" not in found


def test_the_model_is_that_of_the_gpu_which_the_process_calls_0(launched):
    launched.add("TARGET_INFO_GPU", id=0, name="NVIDIA T400", smCount=6)
    launched.add("TARGET_INFO_GPU", id=1, name="NVIDIA H100", smCount=132)
    launched.add("TARGET_INFO_CUDA_DEVICE", gpuId=1, cudaId=0, pid=PID)
    launched.add("TARGET_INFO_SESSION_START_TIME", utcEpochNs=1_779_630_014_975_716_426)

    trace = load_one(launched.write())

    assert trace.describe_device(0) == "NVIDIA H100 (132 SMs)"
    assert trace.base_time_ns == 1_779_630_014_975_716_426


def test_the_file_is_only_read_whatever_its_name_or_journal(launched, tmp_path):
    with closing(sqlite3.connect(launched.write())) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    (folder := tmp_path / "a?b #1%20").mkdir()
    path = launched.path.rename(folder / "run?mode=rw.db")
    before = path.read_bytes(), path.stat().st_mtime_ns, folder.stat().st_mtime_ns

    assert table("devices", load_one(path))["busy_ns"].tolist() == [20]
    assert (path.read_bytes(), path.stat().st_mtime_ns, folder.stat().st_mtime_ns) == before


def test_changes_that_are_still_in_a_journal_are_not_read(launched, tmp_path):
    path = launched.write()
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = 90")
        assert any(tmp_path.glob("*-wal"))

        assert table("devices", load_one(path))["busy_ns"].tolist() == [20]


def test_a_file_that_a_writer_has_locked_is_read(launched):
    path = launched.write()
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("BEGIN EXCLUSIVE")

        assert table("devices", load_one(path))["busy_ns"].tolist() == [20]


def test_a_view_in_the_place_of_a_table_is_not_read(launched):
    with closing(sqlite3.connect(launched.write())) as connection:
        connection.execute(
            "CREATE VIEW CUPTI_ACTIVITY_KIND_MEMSET AS SELECT * FROM CUPTI_ACTIVITY_KIND_KERNEL"
        )

    assert table("devices", load_one(launched.path))["events"].tolist() == [1]


def test_it_may_be_compressed_or_in_memory(launched, tmp_path):
    content = launched.write().read_bytes()
    (packed := tmp_path / "report.sqlite.gz").write_bytes(gzip.compress(content))

    for source in (packed, content):
        assert table("devices", load_one(source))["busy_ns"].tolist() == [20]


@pytest.mark.parametrize("pack", [bytes, partial(gzip.compress, compresslevel=0)])
def test_reading_reports_its_progress(launched, tmp_path, pack):
    launched.add("UNREAD", padding=bytes(3 * 10**6))
    (path := tmp_path / "large").write_bytes(pack(launched.write().read_bytes()))
    shares = []

    stepscope.load(path, progress=lambda _, done, size: shares.append(done / size))

    assert shares == sorted(shares)
    assert shares[0] < shares[-1] == 1


@pytest.mark.parametrize("most", [0, 1])
def test_it_is_read_if_too_few_threads_can_start(launched, monkeypatch, most):
    path, start, started = launched.write(), threading.Thread.start, []

    def start_a_few(thread):
        if len(started) == most:
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    monkeypatch.setattr(threading.Thread, "start", start_a_few)

    assert table("devices", load_one(path, jobs=4))["busy_ns"].tolist() == [20]


def test_a_report_gives_the_command_that_exports_it(tmp_path, command):
    (report := tmp_path / "my run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 1.\n")

    result = command("summary", report)

    assert result.status == 2
    assert shlex.split(result.err.splitlines()[-1]) == [
        *("nsys", "export", "--type", "sqlite"),
        *("--output", str(tmp_path / "my run.sqlite"), str(report)),
    ]


def test_other_databases_and_damaged_ones_are_refused_with_the_cause(shared, nsight, tmp_path):
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE people (name)")
    (cut := tmp_path / "cut.sqlite").write_bytes((shared / REAL).read_bytes()[:1_000_000])
    causes = {other: "not a trace", cut: "cut off or damaged", nsight.write(): "--trace=cuda,nvtx"}

    for path, cause in causes.items():
        for source in (path, gzip.compress(path.read_bytes())):
            with pytest.raises(TraceError, match=cause):
                stepscope.load(source)


def test_text_where_a_number_belongs_is_damage(launched):
    launched.kernel("k", "soon", 50)

    with pytest.raises(TraceError, match="damaged"):
        stepscope.load(launched.write())


def test_work_that_names_no_process_is_that_of_the_only_one(launched):
    del launched.tables["CUPTI_ACTIVITY_KIND_KERNEL"][0]["globalPid"]

    assert column(recorded(load_one(launched.write())), "launch")["gemm"] != stepscope.NO_LINK


@pytest.mark.parametrize(("key", "cause"), [("end", "no column end"), ("globalPid", "2 processes")])
def test_a_table_without_a_column_that_is_needed_is_refused(launched, key, cause):
    launched.call("cudaLaunchKernel", 0, 5, 1, pid=PID + 1)
    del launched.tables["CUPTI_ACTIVITY_KIND_KERNEL"][0][key]

    with pytest.raises(TraceError, match=cause):
        stepscope.load(launched.write())
