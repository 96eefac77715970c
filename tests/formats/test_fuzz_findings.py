"""What benchmarks/fuzz.py found, and the limits of the binary formats."""

import json
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stepscope
from nsight_file import PID, NsightFile, global_id
from places import STORED_EXPORTS
from stepscope import TraceError, algebra, table
from trace_file import column, counts, load_one, recorded
from xplane_file import GPU, HOST, field, varint

DIGITS = "9" * 5000  # more than Python turns into an int


def test_numbers_of_any_length_in_xplane_text_are_no_numbers(xplane):
    xplane.kernel("a", 0, 5, plane=f"/device:GPU:{DIGITS}")
    xplane.kernel("b", 0, 5, plane="/device:GPU:2147483647")
    xplane.event(GPU, "Stream #7", "c", 0, 5, kernel_details=f"static_shared:{DIGITS}")
    xplane.plane(HOST).stats |= {"process_id": 2**64 - 1, "profile_start_time": DIGITS}

    trace = xplane.load()

    assert (trace.devices, trace.base_time_ns) == ((0, 1, 2), 0)
    assert table("kernels", trace).dropna(subset="shared_memory_bytes")["name"].tolist() == [
        "a",
        "b",
    ]


def test_a_time_near_the_end_of_64_bits_is_left_out(xplane):
    xplane.host("sound", 0, 5)
    xplane.host("lost", 0, 5, "other")
    xplane.plane(HOST).origins["other"] = -(2**63)

    trace = xplane.load()

    assert (recorded(trace)["name"].tolist(), counts(trace)["invalid_times"]) == (["sound"], 1)


def test_a_stat_that_is_declared_as_json_and_is_none_stays_text():
    stat = field(5, field(1, 1) + field(2, field(2, "shape") + field(3, "json")))
    event = field(3, 5000) + field(4, field(1, 1) + field(5, "[1,"))

    trace = load_one(field(1, field(2, HOST) + field(3, field(4, event)) + stat))

    assert trace.args([0]) == [{"shape": "[1,"}]


@pytest.mark.parametrize("tags", [b"\x12", b"\x0a\x32", b"\x0a\x1a\x22"])
def test_an_xplane_field_over_the_limit_ends_the_read_before_it_is_taken(xplane, tags):
    xplane.host("sound", 0, 5)
    sizes = (varint(2**40 - 100 * depth) for depth in range(len(tags)))
    xplane.tail = b"".join(bytes([tag]) + size for tag, size in zip(tags, sizes, strict=True))

    messages = column(table("diagnostics", xplane.load()), "message", by="code")

    assert "one event or field is over 64 MiB" in messages["truncated"]


def test_a_program_over_the_limit_is_passed_over(xplane, monkeypatch):
    monkeypatch.setattr("stepscope.formats.xplane.space.LARGEST_EVENT", 1000)
    monkeypatch.setattr("stepscope.formats.xplane.wire.LARGEST_EVENT", 1000)
    monkeypatch.setattr("stepscope.formats.xplane.wire._BLOCK_BYTES", 1000)
    xplane.program("jit_f", {"op": ("scope/" * 200, "model.py", 7)})
    xplane.kernel("k", 0, 5)

    trace = xplane.load()

    assert (recorded(trace)["name"].tolist(), counts(trace)["malformed_events"]) == (["k"], 1)


@pytest.fixture
def nsight(tmp_path):
    file = NsightFile(tmp_path / "report.sqlite")
    file.kernel("gemm", 10, 30)
    return file


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("CUPTI_ACTIVITY_KIND_MEMSET", {"start": 0, "end": 1, "globalPid": "x"}),
        ("MPI_RANKS", {"globalTid": global_id(PID), "rank": "a("}),
        ("TARGET_INFO_SESSION_START_TIME", {"utcEpochNs": b"\xff"}),
    ],
)
def test_an_nsight_cell_of_the_wrong_type_is_refused(nsight, name, row):
    nsight.add(name, **row)

    with pytest.raises(TraceError, match=f"{name} has a value of the wrong type"):
        stepscope.load(nsight.write())


def test_nsight_facts_without_an_id_are_passed_over(nsight):
    nsight.add("MPI_RANKS", globalTid=None, rank=3)
    nsight.add("TARGET_INFO_GPU", id=None, name="H100")

    trace = load_one(nsight.write())

    assert (trace.rank, trace.device_properties) == (0, {})


@pytest.mark.parametrize(
    ("strings", "cause"),
    [
        (
            "CREATE VIEW StringIds AS WITH RECURSIVE n(id) AS "
            "(SELECT 5 UNION ALL SELECT id FROM n) SELECT id, '' AS value FROM n",
            "no table StringIds",
        ),
        (
            "CREATE TABLE StringIds (id); INSERT INTO StringIds VALUES (1); "
            "ALTER TABLE StringIds ADD value AS (zeroblob(70000000 * id))",
            "too big",
        ),
    ],
)
def test_an_nsight_export_cannot_compute_endless_or_huge_names(nsight, strings, cause):
    with closing(sqlite3.connect(nsight.write())) as connection:
        connection.executescript(f"DROP TABLE StringIds; {strings}")

    with pytest.raises(TraceError, match=cause):
        stepscope.load(nsight.path)


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (["rank"], 1, "one twice"),
        (["base_time_ns"], 2**70, "a time is out of range"),
        (["planes", 0, "lines", 0, "id"], 2**31 - 1, "a line's id is out of range"),
        (["planes", 1, "device"], 2**40, "a device is out of range"),
        (["steps", 0, 3], 10**9, "steps overlap"),
        (["steps", 0, 0], 99, "a step that its manifest does not list"),
        (["columns"], {}, "lacks the column"),
        (["columns", "rank"], "int", "cannot store the column 'rank'"),
        (["columns", "input_shapes"], "int", "'input_shapes' has the wrong type"),
        (["edited"], True, "lacks the column"),
    ],
)
def test_an_export_whose_manifest_cannot_be_true_is_refused(path, value, cause):
    document = json.loads((STORED_EXPORTS / "version_1.json").read_text())
    holder = document["stepscopeExport"]["ranks"][0]
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value

    with pytest.raises(TraceError, match=cause):
        stepscope.load(json.dumps(document).encode())


def read_parquet(path=STORED_EXPORTS / "version_1.parquet"):
    with pq.ParquetFile(path) as file:
        return file.read()


def as_bytes(events):
    pq.write_table(events, sink := pa.BufferOutputStream(), compression="zstd")
    return sink.getvalue().to_pybytes()


def with_column(events, name, values):
    return events.set_column(events.column_names.index(name), name, values)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("start_ns", None, "an event has no time"),
        ("start_ns", "x", "damaged"),
        ("step", 0.5, "damaged"),
        ("level", 2**20, "level is out of range"),
        ("args", "[1]", "damaged"),
    ],
)
def test_a_parquet_column_with_impossible_values_is_refused(name, value, cause):
    events = read_parquet()

    with pytest.raises(TraceError, match=cause):
        stepscope.load(as_bytes(with_column(events, name, pa.array([value] * len(events)))))


def test_a_parquet_column_that_is_there_twice_is_refused():
    events = read_parquet()

    with pytest.raises(TraceError, match="'name' is missing, or is there twice"):
        stepscope.load(as_bytes(events.append_column("name", events["name"])))


def test_a_parquet_footer_that_contradicts_itself_is_refused():
    # In the schema, the column goes from optional to required. Its statistics still count nulls.
    optional, required = b"%\x02\x18\x06end_ns", b"%\x00\x18\x06end_ns"

    with pytest.raises(TraceError, match="cut off or damaged"):
        stepscope.load(as_bytes(read_parquet()).replace(optional, required))


def test_parquet_numbers_may_have_been_saved_again_in_another_type():
    events = read_parquet()
    for name, kind in {"step": pa.float64(), "start_ns": pa.int16()}.items():
        events = with_column(events, name, events[name].cast(kind))

    steps = table("steps", stepscope.load(as_bytes(events)))

    assert steps["duration_ns"].tolist() == [130, 100, 131, 100]


def test_a_small_parquet_file_cannot_stand_for_endless_rows_or_args(monkeypatch):
    monkeypatch.setattr("stepscope.formats.limits._FREE_EXPANSION", 0)
    events = read_parquet()
    some = events.take([0] * 2000)
    long = pa.DictionaryArray.from_arrays([0] * 2000, [json.dumps({"a": "a" * 100_000})])

    for bomb in (events.take([0] * 60_000), with_column(some, "args", long)):
        with pytest.raises(TraceError, match="times its size"):
            stepscope.load(as_bytes(bomb))


def test_an_export_in_which_an_event_is_its_own_parent_is_refused(file, tmp_path):
    file.operator("a", 0, 5)
    stepscope.export(algebra.sort(file.load()), path := tmp_path / "edited.parquet")
    events = read_parquet(path)

    with pytest.raises(TraceError, match="its own ancestor"):
        stepscope.load(as_bytes(with_column(events, "parent", events["row"])))


def test_an_export_that_lost_all_its_events_is_idle_throughout():
    traces = stepscope.load(as_bytes(read_parquet().slice(0, 0)))

    assert table("idle", traces, rank=0)["idle_ns"].sum() == 230


def test_durations_that_no_sum_can_hold_are_refused(file):
    for name in "abcdefgh":
        file.operator(name, 1, 2**61)

    with pytest.raises(TraceError, match=r"trace\.json: its events last over a century"):
        file.load()


def test_a_stream_id_below_64_bits_is_not_known(file):
    file.kernel("k", 0, 5)
    file.events[-1] |= {"tid": -(2**70), "args": {}}

    assert column(file.table("kernels"), "total_ns") == {"k": 5}


def test_an_arg_that_no_float_can_hold_is_no_sample(file):
    file.operator("a", 0, 5)
    file.event("", "power", 1, 1, args={"watts": 7, "lost": 10**400})
    file.events[-1]["ph"] = "C"

    assert column(file.table("counters"), "total", by="counter") == {"watts": 7}


def test_a_group_of_any_stated_size_takes_no_memory(file):
    file.metadata["distributedInfo"] = {"rank": 0, "pg_config": [{"pg_size": 10**17}]}
    file.operator("c10d::allreduce_", 0, 9)
    file.kernel("ncclDevKernel_AllReduce", 5, 20, file.call(1, 2))

    assert len(file.table("collectives")) == 1


@pytest.mark.parametrize("vendor", ["cuda", "rocm", "tpu", "xpu", "generic"])
def test_a_devices_name_may_be_any_value(file, vendor):
    file.metadata["deviceProperties"] = [{"id": 0, "name": {"model": 1}}]
    file.run("aten::mm", 0, 10, "gemm", 20, 30)

    assert file.load(vendor=vendor).describe_device(0) == "{'model': 1}"
