"""Events that differ only in digits are parsed once. Python's `json` tells what each one holds."""

import json
import random
import re
from decimal import Decimal

import pytest

from stepscope.formats.kineto import layouts
from stepscope.formats.kineto.decoding import BlockDecoder
from stepscope.formats.kineto.layouts import Locator
from stepscope.hooks.declarations import EventField
from trace_file import load_one, recorded, rows

# Each # stands for any digit, and each @ for any but zero.
MEMBERS = [
    ['"ph": "X"'],
    ['"cat": "cpu_op"'],
    ['"name": "op#"', '"name":"layer#.#"', r'"name": "\u004#"', r'"name": "a\"#\\"'],
    ['"pid": @', '"pid": "@"'],
    ['"tid": @', '"tid" : @#'],
    ['"ts": @###.###', '"ts": @###', '"ts": @.###e3', '"ts": @##############.###'],
    ['"dur": @', '"dur": @.0##', '"dur": @#e-1'],
    [
        '"args": {"External id": @#}',
        '"args": {"a": [{"name": #}, {"ph": "X", "ts": @}], "External id": @}',
        '"args": {"key#": {"External id": @}, "b": "{\\"ts\\": #}"}',
        '"args": null',
    ],
]


def with_digits(template, chance):
    options = {"#": "0123456789", "@": "123456789"}
    return re.sub("[#@]", lambda mark: chance.choice(options[mark[0]]), template)


def any_template(chance):
    members = [chance.choice(spellings) for spellings in MEMBERS]
    chance.shuffle(members)
    return "{" + chance.choice([",", ", ", ",\n  "]).join(members) + "}"


@pytest.mark.parametrize("seed", range(4))
def test_events_of_one_layout_keep_their_own_values(tmp_path, seed):
    chance = random.Random(seed)
    templates = [any_template(chance) for _ in range(30)]
    texts = [with_digits(chance.choice(templates), chance) for _ in range(2000)]
    (path := tmp_path / "trace.json").write_text('{"traceEvents": [' + ",\n".join(texts) + "]}")
    written = [json.loads(text, parse_float=Decimal) for text in texts]
    args = [one["args"] or {} for one in written]

    trace = load_one(path)

    events = recorded(trace)
    assert rows(events, "name", "start_ns", "end_ns", "external_id") == [
        (one["name"], one["ts"] * 1000, (one["ts"] + one["dur"]) * 1000, own.get("External id"))
        for one, own in zip(written, args, strict=True)
    ]
    assert trace.args(events.index) == args
    places = [(int(one["pid"]), one["tid"]) for one in written]
    assert len({*zip(places, events["line"], strict=True)}) == len({*places})
    assert events["line"].nunique() == len({*places})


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
        return layouts.blanked(padding + number + b" ").tobytes()

    assert codes(b"01") != codes(b"11") == codes(b"10")
    assert codes(b"100") == codes(b"111")
    assert codes(b"0.01") == codes(b"1.11")


def test_keys_that_differ_in_a_digit_are_told_apart():
    fields = [EventField("cache_hits", "L2 hits", int)]
    args = [{f"L{level} hits": hits} for level, hits in [(1, 5), (2, 6), (3, 7), (2, 8)]]
    columns = BlockDecoder(fields, flows=False)

    text = json.dumps([{"ph": "X", "args": one} for one in args]).encode()
    columns.append(Locator(fields, flows=False).decode(text))

    ((_, hits),) = columns.gathered.finish_fields(slice(None))
    assert hits.fillna(0).tolist() == [0, 6, 0, 8]
