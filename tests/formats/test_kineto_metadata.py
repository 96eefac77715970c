"""The keys around `traceEvents` hold what Python's `json` reads, where ijson would differ."""

import json

import pytest

from stepscope import TraceError
from trace_file import counts, load_one, recorded

EVENTS = b'"traceEvents": [{"ph": "X", "name": "op", "ts": 1, "dur": 2}]'
DECOY = b'"user": [{"traceEvents": [{"ph": "X", "name": "decoy", "ts": 7, "dur": 7}]}]'
on_either_side = pytest.mark.parametrize("order", [list, reversed], ids=["before", "after"])


def load(members):
    return load_one(b"{%b}" % b", ".join(members), steps_only=True)


@on_either_side
@pytest.mark.parametrize(
    "value",
    [
        b"[NaN, Infinity, -Infinity, 1e999, 1.5E+300, 0.1]",
        b"%d" % 2**80,
        rb'["\ud800", "\udce9", "\ud800\u0041", "\ud83d\ude00", "\u0000"]',
        '"NaN, +1 and -.5 in é \\" stay text"'.encode(),
        rb'{"": {"a.b": [true, null]}, "x\"traceEvents": [1]}',
    ],
)
def test_a_value_is_what_python_reads(order, value):
    trace = load(order([b'"value": ' + value, EVENTS]))

    assert repr(trace.metadata["value"]) == repr(json.loads(value))
    assert not counts(trace).keys() & {"repaired_metadata", "lost_metadata"}


def test_a_key_that_only_ends_like_that_of_the_events_does_not_hold_them():
    trace = load([rb'"x\"traceEvents": [{"ph": "X", "name": "decoy", "ts": 7, "dur": 7}]', EVENTS])

    assert recorded(trace)["name"].tolist() == ["op"]


@on_either_side
def test_a_whole_float_is_an_exact_integer(order):
    trace = load(order([b'"baseTimeNanoseconds": 1711964646000000001.0', EVENTS]))

    assert trace.base_time_ns == 1711964646000000001


@on_either_side
@pytest.mark.parametrize(
    "value",
    [b"+1", b"-.5", b"1.e1", b"1NaN", b'"\xff"', b'"a\nb"', pytest.param(b"9" * 5000, id="long")],
)
def test_a_value_that_python_refuses_is_repaired_and_counted(order, value):
    trace = load(order([b'"value": ' + value, b'"distributedInfo": {"rank": 3}', EVENTS]))

    assert (trace.rank, counts(trace)["repaired_metadata"]) == (3, 1)


@on_either_side
def test_no_nested_key_is_taken_for_the_events(order):
    trace = load(order([b'"loss": NaN', *[DECOY] * 40, EVENTS]))

    assert recorded(trace)["name"].tolist() == ["op"]
    assert list(trace.metadata) == list(order(["loss", "user"]))


@pytest.mark.parametrize("value", [b"NaN", b'"\xff"'])
def test_an_odd_value_does_not_hide_a_second_array(value):
    with pytest.raises(TraceError, match="more than once"):
        load([EVENTS, b'"value": ' + value, EVENTS])
