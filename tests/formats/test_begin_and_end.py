"""`B` and `E` events, and a second array of events. The files are simulated."""

import json
import random

import pytest

from stepscope import TraceError
from stepscope.formats import source
from stepscope.formats.kineto import columns, decoding, event_array
from trace_file import assert_same_trace, counts, load_one, recorded, rows


def begin(name, time, thread=1, **more):
    return {"ph": "B", "cat": "cpu_op", "name": name, "pid": 9, "tid": thread, "ts": time, **more}


def end(time, thread=1, **more):
    return {"ph": "E", "pid": 9, "tid": thread, "ts": time, **more}


def spans(trace):
    found = rows(recorded(trace), "name", "start_ns", "end_ns")
    return sorted((name, start // 1000, stop // 1000) for name, start, stop in found)


NESTED = [begin("a", 1), begin("b", 2), end(4), begin("c", 4), end(6), end(9)]
OF_NESTED = [("a", 1, 9), ("b", 2, 4), ("c", 4, 6)]


def test_a_pair_is_linked_work_like_any_other(file):
    file.kernel("whole", 100, 500, file.call(10, 20))
    args = {"correlation": file.call(30, 40), "stream": 7}
    file.events += [begin("pair", 0.6, 7, cat="kernel", pid=0, args=args), end(0.9, "7", pid=0)]

    assert file.table("devices")["busy_ns"].tolist() == [700]
    assert not {"unsupported_events", "unlinked_device_events"} & counts(file.load()).keys()


@pytest.mark.parametrize("seed", range(12))
def test_pairs_nest_on_their_own_threads_in_any_order(file, seed):
    file.events += [*NESTED, begin("d", 3, thread=2), end(5, thread=2)]
    random.Random(seed).shuffle(file.events)

    assert spans(file.load()) == [*OF_NESTED, ("d", 3, 5)]


@pytest.mark.parametrize(
    "events",
    [
        [begin("a", 1), begin("b", 1), end(4), begin("c", 4), end(4), end(9)],
        [begin("b", 1), end(4), begin("c", 4), end(4), begin("a", 1), end(9)],
    ],
    ids=["as they happen", "as they finish"],
)
def test_the_order_in_the_file_tells_equal_times_apart(file, events):
    file.events += events

    assert spans(file.load()) == [("a", 1, 9), ("b", 1, 4), ("c", 4, 4)]


def test_halves_are_counted_and_cost_no_other_pair(file):
    file.events += [end(0.5), *NESTED, begin("open", 10)]

    assert spans(trace := file.load()) == OF_NESTED
    assert counts(trace)["unsupported_events"] == 2


def test_a_named_end_closes_its_own_begin(file):
    file.events += [begin("a", 1), begin("lost", 2), end(9, name="a")]

    assert spans(file.load()) == [("a", 1, 9)]


def test_a_pair_has_the_args_of_both_ends(file):
    file.events += [
        begin("a", 1, args={"External id": 5, "note": "early"}),
        end(2, args={"Input Dims": [[3]], "note": "late"}),
        begin("b", 3, args={"note": "own"}),
        end(4),
    ]

    trace = file.load()

    assert rows(recorded(trace), "external_id", "input_shapes") == [(5, "[[3]]"), (None, None)]
    assert trace.args([0, 1]) == [
        {"External id": 5, "Input Dims": [[3]], "note": "late"},
        {"note": "own"},
    ]


@pytest.mark.slow
def test_pairs_may_straddle_blocks_and_segments(file, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_BYTES", 512)
    monkeypatch.setattr(event_array, "_BLOCK_BYTES", 512)
    monkeypatch.setattr(columns, "_CONVERTED_AT_ONCE", 1024)
    monkeypatch.setattr(decoding, "_SEGMENT_BYTES", 8192)
    file.events += [begin(f"op{n}", n) for n in range(1, 1200)]
    file.events += [end(3000 - n, args={"n": n}) for n in range(1199, 0, -1)]

    alone, together = file.load(jobs=1), file.load(jobs=2)

    assert spans(alone) == sorted((f"op{n}", n, 3000 - n) for n in range(1, 1200))
    assert alone.args([0, 1198]) == [{"n": 1}, {"n": 1199}]
    assert_same_trace(alone, together)


EVENTS = json.dumps([begin("a", 1, ph="X", dur=1)])


@pytest.mark.parametrize(
    "text",
    [
        f'"traceEvents": {EVENTS}, "traceEvents": {EVENTS}',
        f'"traceEvents": [], "other": {{"a": 1}}, "traceEvents": {EVENTS}',
        f'"traceEvents": {EVENTS}, "traceEvents": {EVENTS}, "traceEvents": []',
    ],
    ids=["both full", "the first empty", "the last empty"],
)
def test_a_second_array_of_events_is_refused(tmp_path, text):
    (path := tmp_path / "trace.json").write_text(f"{{{text}}}")

    with pytest.raises(TraceError, match='"traceEvents" more than once'):
        load_one(path)


@pytest.mark.parametrize("rest", ['"traceEvents": [ ]', f'"mine": {{"traceEvents": {EVENTS}}}'])
def test_an_empty_second_array_or_a_nested_one_loses_nothing(tmp_path, rest):
    (path := tmp_path / "trace.json").write_text(f'{{"traceEvents": {EVENTS}, {rest}}}')

    assert spans(load_one(path)) == [("a", 1, 2)]
