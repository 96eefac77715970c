import bz2
import codecs
import gzip
import json
import lzma

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from simulation.dialects import as_cuda
from simulation.run import Run
from stepscope import table
from stepscope.formats import source
from stepscope.formats.kineto import columns, event_array
from trace_file import column, counts, load_one, recorded

# Several blocks long.
CLEAN = as_cuda(Run(steps=8))


def load_text(folder, text, name="trace.json"):
    path = folder / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return load_one(path)


def operator_at(ts, dur):
    return f'{{"ph": "X", "cat": "cpu_op", "name": "op", "tid": 1, "ts": {ts}, "dur": {dur}}}'


def redumped(change=dict, **style):
    return json.dumps(change(json.loads(CLEAN)), **style).encode()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load_text(tmp_path_factory.mktemp("clean"), CLEAN)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("trace.json.gz", lambda: gzip.compress(CLEAN.encode())),
        ("gzip_under_this_name.json", lambda: gzip.compress(CLEAN.encode())),
        ("trace.json.bz2", lambda: bz2.compress(CLEAN.encode())),
        ("trace.json.xz", lambda: lzma.compress(CLEAN.encode())),
        ("trace.json.zst", lambda: pa.compress(CLEAN.encode(), "zstd", asbytes=True)),
        ("bom.json", lambda: codecs.BOM_UTF8 + CLEAN.encode()),
        ("crlf.json", lambda: CLEAN.replace("\n", "\r\n")),
        ("one_line.json", lambda: redumped(separators=(",", ":"))),
        ("sorted_keys.json", lambda: redumped(sort_keys=True, indent="\t")),
        ("events_first.json", lambda: redumped(lambda trace: dict(reversed(trace.items())))),
        ("run[a] with no extension", lambda: CLEAN),
    ],
)
def test_a_file_saved_another_way_gives_the_same_trace(tmp_path, clean, name, content):
    trace = load_text(tmp_path, content(), name)

    assert_frame_equal(trace.events, clean.events)
    assert (trace.base_time_ns, trace.diagnostics) == (clean.base_time_ns, clean.diagnostics)


def test_the_order_of_events_does_not_matter(tmp_path, clean):
    backwards = redumped(lambda trace: trace | {"traceEvents": trace["traceEvents"][::-1]})

    trace = load_text(tmp_path, backwards)

    for name in ("steps", "operators", "kernels"):
        assert_frame_equal(table(name, trace), table(name, clean))


def test_a_bare_array_is_read(tmp_path, clean):
    trace = load_text(tmp_path, redumped(lambda trace: trace["traceEvents"]))

    assert_frame_equal(trace.events, clean.events)


def test_all_args_come_back_on_request(clean):
    written = [event["args"] for event in json.loads(CLEAN)["traceEvents"]]

    assert clean.args(reversed(range(len(written)))) == written[::-1]


def test_the_layout_of_pytorch_1_8(tmp_path):
    trace = load_text(
        tmp_path,
        """{"schemaVersion": 1, "traceEvents": [
  {"ph": "X", "cat": "Operator", "name": "ProfilerStep#6", "pid": 9, "tid": "9",
   "ts": 1614000000000000, "dur": 100, "args": {"External id": 1}},
  {"ph": "X", "cat": "Operator", "name": "aten::mm", "pid": 9, "tid": "9",
   "ts": 1614000000000010, "dur": 30, "args": {"Input dims": [[2,3],[3,4]], "External id": 2}},
  {"ph": "X", "cat": "Runtime", "name": "cudaLaunchKernel", "pid": 9, "tid": "9",
   "ts": 1614000000000020, "dur": 5, "args": {"correlation": 40, "external id": 2}},
  {"ph": "s", "id": 40, "pid": 9, "tid": 9, "ts": 1614000000000020,
   "cat": "async", "name": "launch"},
  {"ph": "X", "cat": "Kernel", "name": "volta_sgemm_32x32_nn", "pid": 0, "tid": "stream 7",
   "ts": 1614000000000050, "dur": 20, "args": {"stream": 7, "correlation": 40}},
  {"ph": "X", "cat": "Memcpy", "name": "Memcpy DtoH (Device -> Pageable)", "pid": 0,
   "tid": "stream 7", "ts": 1614000000000080, "dur": 4, "args": {"stream": 7, "bytes": 8}}
]}""",
    )
    (step,) = table("steps", trace).itertuples()
    first = table("operators", trace, by_shape=True).iloc[0]

    assert (step.step, step.device_compute_ns, step.output_ns) == (6, 20_000, 4_000)
    assert (step.host_prepare_ns, step.host_compute_ns, step.other_ns) == (5_000, 25_000, 46_000)
    assert first[["name", "input_shapes", "device_self_ns"]].tolist() == [
        "aten::mm",
        "[[2, 3], [3, 4]]",
        20_000,
    ]


def test_metadata_after_the_events_counts(tmp_path):
    late = '"distributedInfo": {"rank": 3}, "baseTimeNanoseconds": 1711964646000000001'

    trace = load_text(tmp_path, f'{{"traceEvents": [{operator_at(1, 2)}], {late}}}')

    assert (trace.rank, trace.base_time_ns) == (3, 1711964646000000001)


def test_a_nested_key_is_not_taken_for_the_events(tmp_path):
    decoy = f'"user": {{"traceEvents": [{operator_at(7, 7)}]}}'

    trace = load_text(tmp_path, f'{{{decoy}, "traceEvents": [{operator_at(1, 2)}]}}')

    assert recorded(trace)["end_ns"].tolist() == [3000]


starts = st.one_of(*(st.integers(2**bits // 2, 2**bits) for bits in (20, 52, 53, 54, 61)))


@pytest.mark.slow
@given(st.lists(st.tuples(starts, st.integers(1, 10**10)), min_size=1, max_size=8, unique=True))
def test_times_are_exact_to_the_nanosecond(tmp_path_factory, times):
    events = [operator_at(*(f"{ns // 1000}.{ns % 1000:03}" for ns in pair)) for pair in times]

    trace = load_text(tmp_path_factory.getbasetemp(), f'{{"traceEvents": [{",".join(events)}]}}')

    found = recorded(trace)[["start_ns", "end_ns"]].to_numpy().tolist()
    assert found == [[start, start + duration] for start, duration in times]


@pytest.mark.parametrize("chunk_bytes", [97, 1024, 1 << 17])
def test_text_that_looks_like_a_boundary_does_not_cut_an_event(file, monkeypatch, chunk_bytes):
    monkeypatch.setattr(source, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(event_array, "_BLOCK_BYTES", chunk_bytes)
    monkeypatch.setattr(columns, "_CONVERTED_AT_ONCE", 3 * chunk_bytes)
    names = [f'é}}, {{"ph": "X"}}] {number}' for number in range(600)]
    nested = {"list": [{"name": "a"}, {"name": "b"}, {"ph": "X"}]}
    for number, name in enumerate(names):
        file.operator(name, number * 10, number * 10 + 5, args=nested)
    file.operator("large", 0, 1, args={"list": [{"name": "a"}] * 30_000})

    trace = file.load()

    assert recorded(trace)["name"].tolist() == [*names, "large"]
    assert trace.args([599]) == [nested]


def test_whatever_is_left_out_is_counted(file):
    hour = 3600 * 10**9
    file.operator("kept", 2 * hour, 2 * hour + 10)
    file.operator("negative", 2 * hour, 2 * hour - 10)
    file.operator("stray zero", 0, 0)
    file.events += [{"ph": "X", "name": "no time"}, {"ph": "B", "name": "begin", "ts": 1}, 5, {}]

    trace = file.load()

    assert recorded(trace)["name"].tolist() == ["kept"]
    left_out = {"invalid_times": 3, "unsupported_events": 1, "malformed_events": 1}
    assert left_out.items() <= counts(trace).items()


def test_bytes_that_are_not_utf8_are_replaced_and_counted(tmp_path, clean):
    trace = load_text(tmp_path, CLEAN.encode().replace(b"aten::mean", b"aten::m\xe9an"))

    assert column(table("operators", trace), "calls")["aten::m\ufffdan"] == 8
    assert counts(trace)["invalid_utf8"] == 8
    assert_frame_equal(table("steps", trace), table("steps", clean))
