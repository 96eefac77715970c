"""rocprofv3's two formats. Every file is simulated, except in the tests that use `shared`."""

import gzip
import json

import pandas as pd
import pytest

from rocprof_file import CPU, RocprofProcess, as_json, as_rocpd, training
from stepscope import Registry, Role, TraceError, load, table

WRITERS = {"json": as_json, "db": as_rocpd}


@pytest.fixture(params=WRITERS)
def written(request, tmp_path):
    def write(*processes, stem="908"):
        path = tmp_path / f"{stem}_results.{request.param}"
        path.write_bytes(WRITERS[request.param](*processes))
        return path

    return write


@pytest.fixture
def process():
    return RocprofProcess()


def recorded(traces, *columns, role=None):
    (trace,) = traces.values()
    events = trace.events[trace.events["role"] != Role.DERIVED]
    events = events if role is None else events[events["role"] == role]
    return events.sort_values("start_ns")[list(columns)].astype(object).to_numpy().tolist()


def said(traces):
    return table("diagnostics", traces).set_index("code")


def test_calls_and_work_get_their_roles_and_links(written):
    (trace,) = load(written(training())).values()

    events = trace.events[(trace.events["step"] == 0) & (trace.events["launch"] >= 0)]
    calls = trace.events.loc[events.sort_values("start_ns")["launch"]]
    assert trace.vendor == "rocm"
    assert list(zip(events.sort_values("start_ns")["role"], calls["role"], strict=True)) == [
        ("copy", "copy_launch"),
        ("kernel", "launch"),
        ("kernel", "launch"),
        ("fill", "fill_launch"),
        ("kernel", "graph_launch"),
        ("kernel", "graph_launch"),
        ("copy", "copy_launch"),
    ]


def test_the_tables_of_a_training_run(written):
    traces = load(written(training(gpu=1)))

    columns = ["device", "name", "events", "busy_ns", "communication_ns"]
    assert table("devices", traces)[columns].to_numpy().tolist() == [
        [1, "AMD Instinct MI300X (304 CUs)", 14, 1300, 400]
    ]
    assert table("steps", traces)["duration_ns"].tolist() == [1000, 1000]
    copies = table("copies", traces).set_index("direction")["bytes"]
    assert copies.to_dict() == {"host_to_device": 8192, "device_to_host": 8}
    assert table("operators", traces).set_index("name")["device_self_ns"]["aten::mm"] == 600
    assert recorded(traces, "name", role=Role.STREAM_SYNC) == [["hipStreamSynchronize"]] * 2


def test_both_formats_give_the_same_tables():
    from_json, from_rocpd = (load(write(training())) for write in WRITERS.values())

    for name in Registry().analyses:
        pd.testing.assert_frame_equal(table(name, from_json), table(name, from_rocpd), obj=name)


@pytest.mark.parametrize(
    "content",
    [
        as_json(training(), indent=2),
        as_json(training(), sort_keys=True, separators=(",", ":")),
        b"\xef\xbb\xbf" + as_json(training()),
        gzip.compress(as_json(training())),
        gzip.compress(as_rocpd(training())),
        json.dumps({"note": [1], "rocprofiler-sdk-tool": training().as_json()}).encode(),
    ],
    ids=["indented", "records first", "byte order mark", "gzip", "gzip of rocpd", "no array"],
)
def test_the_layout_of_a_file_changes_nothing(content):
    columns = ["name", "role", "start_ns", "end_ns", "device", "stream", "bytes", "launch", "step"]

    found, plain = (load(one)[0].events[columns] for one in (content, as_json(training())))

    pd.testing.assert_frame_equal(found, plain)


@pytest.mark.parametrize(
    ("operation", "end", "expected"),
    [
        ("roctxThreadRangeA", 90, ["user_annotation", 90]),
        ("roctxProcessRangeA", 90, ["user_annotation", 90]),
        ("roctxRangePushA", 90, ["user_annotation", 90]),
        ("roctxRangeStartA", 90, ["user_annotation", 90]),
        ("roctxMarkA", 10, ["instant", 10]),
        ("roctxMarkA", 12, ["instant", 10]),
    ],
)
def test_a_marker_is_named_by_its_message(written, process, operation, end, expected):
    process.marker('épée, "a" = b', 10, end, operation)

    assert recorded(load(written(process)), "name", "category", "end_ns") == [
        ['épée, "a" = b', *expected]
    ]


def test_a_range_can_mark_the_steps(written, process):
    for at in (100, 300):
        process.marker("iteration", at, at + 150, "roctxProcessRangeA")
        process.kernel("k", at + 20, at + 50, process.call("hipLaunchKernel", at + 5, at + 10))

    traces = load(written(process), step_marker="^iteration$")

    assert recorded(traces, "step", role=Role.KERNEL) == [[0], [1]]


def test_the_ranges_of_pytorch_are_operators_with_shapes(written):
    traces = load(written(training()))

    assert recorded(traces, "name", "input_shapes", role=Role.OPERATOR)[0] == [
        "aten::mm",
        "[[8, 4], [4, 2]]",
    ]
    assert table("roofline", traces)["device_spec"].dropna().unique().tolist() == ["MI300X"]


def test_a_grid_counts_workgroups(written, process):
    process.kernel("k", 10, 20, grid=(1025, 3, 1))

    (row,) = table("kernels", load(written(process))).to_dict("records")

    assert (row["grid"], row["block"]) == ("[5, 3, 1]", "[256, 1, 1]")
    assert (row["registers"], row["shared_memory_bytes"]) == (128, 4096)


def test_a_kernel_has_its_whole_name_though_the_user_asked_for_short_ones(written, process):
    process.kernel("void scale<float>(float*)", 10, 20)
    process.symbols["void scale<float>(float*)"]["formatted_kernel_name"] = "scale"

    assert recorded(load(written(process)), "name") == [["void scale<float>(float*)"]]


@pytest.mark.parametrize(("streams", "expected"), [((5, 0), [5, 0]), ((0, 0), [1, 2])])
def test_queues_stand_in_for_streams_that_are_not_told_apart(written, process, streams, expected):
    process.kernel("a", 10, 30, stream=streams[0], queue=1)
    process.kernel("b", 20, 40, stream=streams[1], queue=2)

    assert recorded(load(written(process)), "stream") == [[one] for one in expected]


def test_json_from_before_streams_and_gpu_numbers_is_read(process):
    process.kernel("k", 10, 30, gpu=1, queue=3)
    process.copy(CPU, 1, 8, 40, 50)
    for section in ("kernel_dispatch", "memory_copy"):
        del process.records[section][0]["stream_id"]
    for agent in process.agents:
        del agent["logical_node_type_id"]

    kernel, copy = recorded(load(as_json(process)), "device", "stream")

    assert kernel == [1, 3]
    assert copy[0] == 1
    assert copy[1] is pd.NA


def test_a_copy_lies_on_the_gpu_that_the_process_uses(written, process):
    process.kernel("k", 1, 5, gpu=1)
    for at, (source, target) in enumerate([(CPU, 0), (1, CPU), (1, 1), (0, 1), (1, 0), (CPU, CPU)]):
        process.copy(source, target, 8, 10 + 10 * at, 15 + 10 * at)

    assert recorded(load(written(process)), "name", "device", role=Role.COPY) == [
        ["Memcpy HtoD", 0],
        ["Memcpy DtoH", 1],
        ["Memcpy DtoD", 1],
        ["Memcpy PtoP", 1],
        ["Memcpy PtoP", 1],
        ["Memcpy HtoH", 1],
    ]


def test_a_blit_takes_its_direction_from_the_name_of_its_call(written, process):
    id = process.call("hipMemcpyDtoHAsync", 1, 5, sizeBytes=64)
    process.kernel("__amd_rocclr_copyBuffer", 10, 20, id)

    copies = table("copies", load(written(process)))

    assert copies[["direction", "bytes"]].to_numpy().tolist() == [["device_to_host", 64]]


def test_work_is_linked_through_the_hsa_call_that_submitted_it(written, process):
    process.call("hipLaunchKernel", 10, 30)
    process.call("hipLaunchKernel", 12, 32, thread=2)
    process.kernel("inside", 50, 60, process.call("hsa_signal_store_screlease", 15, 20))
    process.kernel("after", 60, 70, process.call("hsa_signal_store_screlease", 40, 45))

    traces = load(written(process))

    (inside,), (after,) = recorded(traces, "launch", role=Role.KERNEL)
    assert traces[0].events.loc[inside, "start_ns"] == 10
    assert after == -1


def test_records_that_are_not_read_are_counted_by_kind(written):
    process = training()
    process.call("hsa_signal_store_screlease", 1011, 1012)

    unread = said(load(written(process))).loc["unread_records"]

    assert unread["count"] == 4
    assert "hsa_api (1), rccl_api (2), scratch_memory (1)" in unread["message"]


def test_a_run_with_only_counters_still_has_its_kernels(process):
    process.kernel("k", 10, 30)
    dispatch = process.records["kernel_dispatch"].pop()
    values = [{"value": float("nan")}, {"value": float("-inf")}]
    process.counters.append({"dispatch_data": dispatch, "records": values})

    traces = load(as_json(process))

    assert recorded(traces, "name", "end_ns") == [["k", 30]]
    assert "counter_collection (2)" in said(traces)["message"]["unread_records"]


def test_a_pause_in_the_recording_is_reported(written, process):
    process.call("roctxProfilerPause", 1, 2)
    process.kernel("k", 10, 20)
    process.call("roctxProfilerPause", 30, 31)
    process.kernel("k", 100, 120)

    assert said(load(written(process)))["count"]["paused_recording"] == 1


def test_the_advice_names_the_flags_that_record_what_is_missing(written, process):
    process.kernel("k", 10, 20)

    messages = said(load(written(process)))["message"]

    assert "--marker-trace" in messages["no_steps"]
    assert "--hip-runtime-trace" in messages["unlinked_device_events"]
    assert "--runtime-trace" in messages["no_runtime_calls"]
    assert "emit_nvtx" in messages["no_operators"]
    assert "no_runtime_calls" not in said(load(written(training()))).index


def devices_by_rank(traces):
    return table("devices", traces).set_index("rank")["device"].to_dict()


def test_each_process_of_a_file_that_used_a_gpu_is_a_rank(written, process):
    process.call("hipStreamSynchronize", 1, 2)

    traces = load(written(training(11, gpu=1), process, training(12, gpu=0)))

    assert devices_by_rank(traces) == {0: 0, 1: 1}
    assert set(said(traces).loc["other_processes", "count"]) == {1}


def test_the_files_of_a_folder_are_ranks_but_not_the_launchers(written, process):
    process.call("hipStreamSynchronize", 1, 2)
    written(process, stem="10")
    written(training(11, gpu=1), stem="rank0")
    folder = written(training(12, gpu=0), stem="rank1").parent

    traces = load(folder)

    assert devices_by_rank(traces) == {0: 1, 1: 0}
    assert "used no GPU" in said(traces)["message"]["skipped_files"]


def test_a_database_states_its_rank_and_nothing_else_of_its_environment(tmp_path):
    for pid, rank in ((11, 2), (12, 0)):
        environment = {"RANK": str(rank), "WORLD_SIZE": "3", "SLURM_PROCID": "0", "KEY": "secret"}
        content = as_rocpd(training(pid, gpu=pid - 11, environment=environment))
        (tmp_path / f"{pid}_results.db").write_bytes(content)

    traces = load(tmp_path)

    assert devices_by_rank(traces) == {0: 1, 2: 0}
    assert said(traces)["count"]["missing_ranks"] == 1
    assert "secret" not in str(traces[0].metadata)


def test_a_run_in_both_formats_counts_once(tmp_path):
    for suffix, write in WRITERS.items():
        (tmp_path / f"908_results.{suffix}").write_bytes(write(training()))

    traces = load(tmp_path)

    assert list(traces) == [0]
    assert said(traces)["count"]["companion_files"] == 1
    assert len(load(tmp_path / "*.json")) == 1


def test_a_file_with_no_records_says_how_to_record(written, process):
    with pytest.raises(TraceError, match=r"no readable kernels.*--runtime-trace"):
        load(written(process))


def test_events_with_lost_times_are_counted(written, process):
    boot_ns = 63_857_982_592_000
    process.kernel("kept", boot_ns, boot_ns + 10)
    process.kernel("no start", 0, boot_ns + 20)
    process.kernel("backwards", boot_ns + 40, boot_ns + 30)

    traces = load(written(process))

    assert recorded(traces, "name") == [["kept"]]
    assert said(traces)["count"]["invalid_times"] == 2


def test_a_kernel_that_the_file_does_not_name_is_kept(written, process):
    process.kernel("k", 10, 20)
    process.symbols.clear()

    traces = load(written(process))

    assert recorded(traces, "name") == [["kernel 1"]]
    assert said(traces)["count"]["lost_metadata"] == 1


def test_no_step_of_a_file_that_lost_its_copies_is_complete():
    content = as_json(training())

    traces = load(content[: content.index(b'"memory_copy"')])

    assert len(recorded(traces, "name", role=Role.KERNEL)) == 8
    assert "cut off" in said(traces)["message"]["truncated"]
    assert table("steps", traces)["complete"].tolist() == [False, False]


def test_a_file_that_lost_only_its_ending_keeps_its_steps():
    traces = load(as_json(training())[:-2])

    assert "All events were read" in said(traces)["message"]["truncated"]
    assert table("steps", traces)["complete"].tolist() == [True, True]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole, at: whole[:at], "The file is cut off"),
        (lambda whole, at: whole[:at] + b"\0" * 9 + whole[at:], "The JSON is damaged"),
        (lambda whole, at: gzip.compress(whole[:at])[:-8], "The compressed file is cut off"),
        (lambda whole, at: whole[:at] + b'"' + b"x" * 2**24, "A value does not end"),
    ],
)
def test_json_is_read_to_its_last_whole_record(process, damage, cause):
    for at in (10, 20, 30):
        process.kernel("k", at, at + 5)
    content = as_json(process)

    traces = load(damage(content, content.index(b'"end_timestamp": 35')))

    assert recorded(traces, "start_ns") == [[10], [20]]
    assert said(traces)["message"]["truncated"].startswith(cause)


def test_json_that_ends_before_its_records_names_the_cause():
    with pytest.raises(TraceError, match="cut off, before rocprofv3's first record"):
        load(as_json(training())[:300])


@pytest.mark.parametrize("value", [b'"soon"', b"[1]", b"9" * 200_000], ids=["text", "list", "huge"])
def test_a_record_with_a_value_of_the_wrong_form_is_left_out(process, value):
    process.kernel("k", 10, 20)
    process.kernel("k", 30, 777)

    traces = load(as_json(process).replace(b"777", value))

    assert recorded(traces, "start_ns") == [[10]]
    assert said(traces)["count"]["malformed_events"] == 1


def test_a_list_in_place_of_one_kernels_grid_harms_no_other_kernel(process):
    process.kernel("a", 10, 20)
    process.kernel("b", 30, 40)
    process.records["kernel_dispatch"][0]["dispatch_info"]["grid_size"] = []

    kernels = table("kernels", load(as_json(process))).set_index("name")

    assert kernels["grid"]["b"] == "[1, 1, 1]"


def test_a_message_that_is_not_utf8_loses_only_those_bytes(process):
    process.marker("caf?", 10, 20)

    traces = load(as_json(process).replace(b"caf?", b"caf\xe9"))

    assert recorded(traces, "name") == [["caf\ufffd"]]
    assert "repaired_events" in said(traces).index


def test_a_cut_off_database_names_the_cause():
    content = as_rocpd(training())

    with pytest.raises(TraceError, match="rocpd database is cut off or damaged"):
        load(content[: len(content) // 2])


def test_a_database_that_is_still_being_written_has_no_complete_step(tmp_path):
    (path := tmp_path / "908_results.db").write_bytes(as_rocpd(training()))
    (tmp_path / "908_results.db-journal").write_bytes(b"x")

    traces = load(path)

    assert "truncated" in said(traces).index
    assert not table("steps", traces)["complete"].any()


def test_a_real_recording_of_kernels(shared):
    traces = load(shared.parent / "workloads" / "mi350_rocprofv3.json.gz")

    columns = ["device", "name", "events", "busy_ns"]
    assert table("devices", traces)[columns].to_numpy().tolist() == [
        [0, "AMD Instinct MI350X (256 CUs)", 43_915, 4_233_112_334]
    ]
    assert (
        sum(end - start for start, end in recorded(traces, "start_ns", "end_ns")) == 4_441_741_378
    )
    kernels = table("kernels", traces)
    assert kernels["family"].iloc[0] == "collective"
    assert kernels["family"].notna().all()
    assert set(table("idle", traces)["cause"]) == {"unknown"}
