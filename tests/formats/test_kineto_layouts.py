"""Events that differ only in digits are parsed once, unless those digits matter."""

import json

import numpy as np
import pytest

from stepscope.formats.kineto import layouts
from stepscope.formats.kineto.columns import BlockDecoder
from stepscope.formats.kineto.layouts import Locator
from stepscope.hooks.declarations import EventField
from trace_file import counts, load_one, recorded


@pytest.mark.parametrize(
    ("member", "valid", "invalid"),
    [
        ('"dur": %s', "10", "01"),
        ('"dur": %s', "-10", "-01"),
        ('"dur": %s', "10.5", "00.5"),
        ('"args": {"a": [1,%s]}', "100", "007"),
        ('"dur": %s', "1e100", "1e999"),
        ('"dur": %s', "1.5E+100", "1.5E+999"),
        ('"name": "%s"', r"\ud700", r"\ud800"),
    ],
)
@pytest.mark.parametrize("is_met_earlier", [False, True])
def test_digits_that_break_an_event_are_not_hidden_by_its_sound_twin(
    member, valid, invalid, is_met_earlier
):
    sound, broken = (f'{{"ph": "X", {member % one}, "ts": 1}}' for one in (valid, invalid))
    locator = Locator([], flows=False)
    assert len((locator if is_met_earlier else Locator([], False)).decode(b"[%b]" % sound.encode()))

    with pytest.raises(ValueError, match=r"JSON|range"):
        locator.decode(f"[{sound}, {broken}, {sound}, {sound}]".encode())


@pytest.mark.parametrize("shift", range(-2, 3))
def test_a_leading_zero_is_seen_where_two_strips_meet(shift):
    padding = b" " * (layouts._STRIP_BYTES + shift)

    def codes(number):
        return layouts._blanked(padding + number + b" ").tobytes()

    assert codes(b"01") != codes(b"11") == codes(b"10")
    assert codes(b"100") == codes(b"111")
    assert codes(b"0.01") == codes(b"1.11")


def test_keys_that_differ_in_a_digit_are_told_apart():
    fields = [EventField("cache_hits", "L2 hits", int)]
    args = [{f"L{level} hits": hits} for level, hits in [(1, 5), (2, 6), (3, 7), (2, 8)]]
    columns = BlockDecoder(fields, flows=False)

    text = json.dumps([{"ph": "X", "args": one} for one in args]).encode()
    columns.append(Locator(fields, flows=False).decode(text))

    hits = columns.gathered.finish_fields(np.arange(4))["cache_hits"]
    assert hits.fillna(0).tolist() == [0, 6, 0, 8]


def test_a_layout_from_an_earlier_file_takes_the_later_files_digits():
    def loaded(number):
        event = {"ph": "X", "name": f"op{number}", "ts": number, "dur": 1}
        events = [event | {"args": {"correlation": number}}]
        return recorded(load_one(json.dumps({"traceEvents": events}).encode()))

    assert loaded(1)[["name", "start_ns", "correlation"]].values.tolist() == [["op1", 1000, 1]]
    assert loaded(7)[["name", "start_ns", "correlation"]].values.tolist() == [["op7", 7000, 7]]


def test_events_of_one_name_and_time_are_repeats_only_if_their_ids_and_args_agree():
    args = [{"correlation": 0}, {}, {"correlation": 1}, {"a": 1}, {"correlation": 1}, {"a": 1}]
    events = [{"ph": "X", "name": "op", "ts": 5, "dur": 1, "args": one} for one in args]

    trace = load_one(json.dumps({"traceEvents": events}).encode())

    assert trace.args(recorded(trace).index) == args[:4]
    assert recorded(trace)["correlation"].fillna(-1).tolist() == [0, -1, 1, -1]
    assert counts(trace)["duplicate_events"] == 2
