import json

from faults.layouts import LAYOUTS, Raw, laid_out, pasted
from faults.outcomes import CALL, FRAME, KERNEL, assert_same, changed, job, partial, same
from trace_file import counts, load_one

SECTION = "Broken JSON"


def in_every_layout(damaged, clean, **noted):
    """Each layout gets its own copy of the job, so that one load checks them all."""

    def check(bench):
        entries, expected = [], []
        for copy, layout in enumerate(LAYOUTS.values()):
            entries += [Raw(layout(_later(one, copy))) for one in damaged]
            expected += [_later(one, copy) for one in clean]
        in_all = {code: count * len(LAYOUTS) for code, count in noted.items()}
        trace = same(laid_out(entries), expected, **in_all)(bench)
        assert trace.args(range(len(expected))) == [one["args"] for one in expected]

    return check


def _later(event, copy):
    return event | {"ts": type(event["ts"])(float(event["ts"]) + copy * 2000)}


def named(name):
    damaged, clean = changed(FRAME, name=pasted(name)), changed(FRAME, name=name)
    return in_every_layout(damaged, clean, repaired_events=1)


def with_arg(written, *value):
    clean = changed(KERNEL, args={"note": value[0]} if value else {})
    return in_every_layout(changed(KERNEL, args={"note": Raw(written)}), clean, repaired_events=1)


def huge_ids(bench):
    ids = (2**63, 2**64 - 1, 2**64 + 1, 1, 2**80)
    events = []
    for at, number in enumerate(ids):
        for one in job()[CALL : KERNEL + 1]:
            events.append(one | {"ts": one["ts"] - at * 1000, "args": {"correlation": number}})
    events[0]["tid"] = 2**64 + 5
    trace = load_one(bench.write(laid_out(events)))

    assert trace.events["launch"][1:10:2].tolist() == [0, 2, 4, 6, 8]
    assert "ambiguous_links" not in counts(trace)
    assert [one["correlation"] for one in trace.args(range(0, 10, 2))] == list(ids)
    assert 2**64 + 5 in [line.thread for line in trace.planes[0].lines]


def past_repair(row, old, new):
    """The event is lost, and those on either side of it are not."""

    def check(bench):
        for name, layout in LAYOUTS.items():
            events = job()
            events[row] = Raw(layout(events[row]).replace(old, new))
            content = laid_out(events, name, after={"distributedInfo": {"rank": 3}})
            trace = load_one(content, steps_only=True)
            assert_same(trace, [one for one in events if not isinstance(one, Raw)])
            assert (counts(trace)["malformed_events"], trace.rank) == (1, 3), name
            assert not counts(trace).keys() & {"truncated", "repaired_events"}, name

    return check


def metadata(code, **values):
    def check(bench):
        known = {"distributedInfo": {"rank": 3}, "baseTimeNanoseconds": 5}
        for side in ("before", "after"):
            trace = same(laid_out(job(), **{side: values | known}), **{code: 1})(bench)
            assert (trace.rank, trace.base_time_ns) == (3, 5)

    return check


_NO_KERNEL = [*job()[:KERNEL], *job()[KERNEL + 1 :]]
_STRING_TIMES = [one | {"ts": str(one["ts"]), "dur": str(one["dur"])} for one in job()]
_PYTHON_WORDS = json.dumps({"traceEvents": changed(KERNEL, args={"rate": float("nan")})})

ROWS = [
    {
        "a quoted word": named('load "train" split'),
        "one quote": named('a 5" disk'),
        "a quote at the end": named('say "hi"'),
        "a dictionary as a file name": named('{"k": "v"}(3): f'),
        "the event's own keys": named('{"name": "a", "pid": 3, "ts": 1, "args": {"b": "c"}}'),
        "what looks like two events": named('[{"name": "a"}, {"name": "b"}]'),
        "a whole event": named('{"ph": "X", "name": "a", "ts": 1}'),
        "a list that is cut short": named('[{"a": "b"}, {"cat": "d'),
        "arguments": named('f("a", "b", key="c")'),
        "quotes in an arg": with_arg('"{"a": "b", "stream": 9}"', '{"a": "b", "stream": 9}'),
        "quotes in a list": with_arg('["", "say "hi"", "c"]', ["", 'say "hi"', "c"]),
        "quotes in the metadata": metadata("repaired_metadata", INFO=Raw('["a "b" c"]')),
    },
    {"line breaks": named("a\nb\r\n  },\n  {\n c"), "control bytes": named("a\0b\x1b\tc")},
    {
        "a Windows path": named(r"lib\nn\util.py(1): f"),
        "a path that is valid by chance": named(r"torch\nn\functional.py(12): relu"),
        "a backslash at the end": named("C:\\new\\"),
        "a path in the metadata": metadata("repaired_metadata", out=pasted(r"C:\users\trace")),
    },
    {
        **{f"the value {word!r}": with_arg(word) for word in ("", "inf", "-nan", "N/A")},
        "a bare word in a list": with_arg("[1, inf, 2,]", [1, None, 2]),
        "Python's NaN": same(_PYTHON_WORDS, repaired_events=1),
        "times as strings": in_every_layout(_STRING_TIMES, job()),
        "empty metadata": metadata("repaired_metadata", note=Raw("")),
        "metadata past repair": metadata("lost_metadata", note=Raw("{'a': [1}")),
    },
    {"ids of any size": huge_ids},
    {"an empty event at the end": same(laid_out([*job(), Raw("{}")]))},
    {
        "a key with no opening quote": past_repair(FRAME, '"tid"', 'tid"'),
        "that in the last event": past_repair(-1, '"tid"', 'tid"'),
        "a lost bracket": past_repair(CALL, "}", ""),
        "the warning of a lost event": partial(
            laid_out(changed(KERNEL, tid=Raw("7 7"))), _NO_KERNEL, "malformed_events"
        ),
    },
]
