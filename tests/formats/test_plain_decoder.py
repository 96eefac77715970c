"""The fast decoder relies on msgspec's addresses and error texts. A plain one checks it."""

import json
import random
import re
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from stepscope import EventField, Source
from stepscope.formats.kineto import columns, event_array, read_chrome_json
from trace_file import rows

FIELDS = [EventField("external_id", "External id", int), EventField("label", "label", str)]


def decode_plainly(text):
    """Return what `decode_fast` does, for a trace with no damaged or repeated event."""
    exact, usual = json.loads(text, parse_float=Decimal), json.loads(text)
    decoded = []
    for event, with_floats in zip(exact["traceEvents"], usual["traceEvents"], strict=True):
        if event["ph"] == "f":  # the end of a flow is no event
            continue
        start_ns = Decimal(event["ts"]) * 1000
        duration_ns = Decimal(event["dur"]) * 1000 if event["ph"] == "X" else 0
        args = with_floats.get("args") or {}
        decoded.append(
            (
                *(event["name"], event["cat"], start_ns, start_ns + duration_ns),
                *(args.get("External id"), args.get("label")),
                *(int(event["pid"]), int(event["tid"]), args),
            )
        )
    return decoded


def decode_fast(text, block_bytes):
    content = text.encode()
    chunks = (content[at : at + block_bytes] for at in range(0, len(content), block_bytes))
    with (
        patch.object(event_array, "_BLOCK_BYTES", block_bytes),
        patch.object(columns, "_CONVERTED_AT_ONCE", max(3 * block_bytes, 2000)),
    ):
        raw = read_chrome_json(Source(Path("trace.json"), content, chunks), FIELDS)
    assert [one.code for one in raw.diagnostics if one.count] == []
    own = rows(raw.events, "name", "category", "start_ns", "end_ns", "external_id", "label")
    lines = [raw.lines[number] for number in raw.events["line"]]
    return [
        (*values, line.process, line.thread, args)
        for values, line, args in zip(own, lines, raw.args_of(raw.events.index), strict=True)
    ]


# In a template, # stands for any digit, @ for any but zero, and ~ for the template's white space.
# Events of one template differ only in digits, so the fast decoder parses only one of them.
TEXTS = [
    *("op#", "layer#.#", "0#", "#e###", "", " ", "é#😀", ",", ":", "{", "}", "[", "]"),
    *(r"\u004#", r"\u00e#", r"\ud83d\ude0#", r"\"", r"\\", r"\/", r"\n", r"\t"),
    r"}, {\"ph\": \"X\", \"ts\": #",
]
STRINGS = st.lists(st.sampled_from(TEXTS), max_size=3).map(lambda parts: f'"{"".join(parts)}"')
NUMBERS = st.sampled_from(["#", "-@#", "#.0#", "-0.#", "@e-#", "@.#E+0#", "@e1##", "@" + "#" * 17])
STARTS = ["@###", "@###.###", "@.###e3", "@###.#E+2", "@######e-3", '"@###.#"']
STARTS += ["@" + "#" * digits + ".###" for digits in (12, 14)] + ["@" + "#" * 14]
DURATIONS = ["@", "@.0##", "0.##@", "@#e-1", "@E02", '"@"']


def as_object(members):
    return "{~" + "~,~".join(f'"{key}"~:~{value}' for key, value in members) + "~}"


def objects(required, optional):
    members = st.fixed_dictionaries(required, optional=optional)
    return members.flatmap(lambda found: st.permutations([*found.items()])).map(as_object)


NESTED = st.sampled_from(
    [
        *("null", "true", "[]", "{}", "[[@,~#],~[]]"),
        '{"External id":~@,~"args":~{"label":~"#"}}',
        '[{"name":~#},~{"ph":~"X",~"ts":~@}~,{"cat":~"c"}]',
    ]
)
VALUES = STRINGS | NUMBERS | NESTED
ARGS = {"External id": st.sampled_from(["#", "-@#", "@" + "#" * 17]), "label": STRINGS}
EVENTS = objects(
    {
        "ph": st.sampled_from(['"X"', '"X"', '"i"', '"f"', r'"\u0058"']),
        "cat": st.sampled_from(['"cpu_op"', '"kernel#"']),
        "name": STRINGS,
        "pid": st.sampled_from(["@", '"@"']),
        "tid": st.sampled_from(["#", "-@", "@#####"]),
        "ts": st.sampled_from(STARTS),
        "dur": st.sampled_from(DURATIONS),
    },
    {
        "args": objects({}, ARGS | {"key#": VALUES, "ts": VALUES}) | st.just("null"),
        "other": VALUES,
    },
)
SPACES = st.sampled_from(["", " ", "\n    ", "\r\n\t"])
TEMPLATES = st.builds(lambda event, space: event.replace("~", space), EVENTS, SPACES)
SPAN = '{"ph": "X", "cat": "c", "name": "op#", "pid": @, "tid": @, "ts": @###.###, "dur": @}'


def write_trace(templates, size, space, seed):
    chance, digits = random.Random(seed), {"#": "0123456789", "@": "123456789"}
    by_start = {}  # the reader counts equal events once
    for template in [SPAN, *chance.choices(templates, k=size)]:
        event = re.sub("[#@]", lambda mark: chance.choice(digits[mark[0]]), template)
        by_start.setdefault(Decimal(json.loads(event, parse_float=Decimal)["ts"]), event)
    events = chance.sample([*by_start.values()], len(by_start))
    return f'{{"traceEvents":{space}[{space}{f",{space}".join(events)}{space}]{space}}}'


@pytest.mark.slow
@given(
    templates=st.lists(TEMPLATES, min_size=3, max_size=6),
    size=st.sampled_from([40, 5, 100]),
    space=SPACES,
    seed=st.integers(0, 2**32),
    block_bytes=st.sampled_from([64, 333, 2000, 2**19]),
)
@example(templates=[SPAN], size=3000, space="\n", seed=0, block_bytes=2**19)
def test_the_fast_decoder_agrees_with_the_plain_one(templates, size, space, seed, block_bytes):
    text = write_trace(templates, size, space, seed)

    assert decode_fast(text, block_bytes) == decode_plainly(text)
