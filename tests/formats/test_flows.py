"""The process names and flows that the JSON reader gives a vendor."""

import json

import pytest

import stepscope
from made_up_plugins import claiming, only, plugin
from stepscope import NO_LINK, Layer, apply_layers, link_by_flows
from stepscope.formats.kineto import decoding
from trace_file import rows


def span(name, tid, ts, dur):
    return {"ph": "X", "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur}


def point(ph, tid, ts, id=1, cat="link", **more):
    return {"ph": ph, "cat": cat, "name": "n", "id": id, "pid": 1, "tid": tid, "ts": ts, **more}


def raw_of(source, **options):
    seen = []
    spy = plugin(detect_vendor=lambda self, raw: seen.append(raw))
    stepscope.load(source, registry=only(spy), **options)
    return seen[0]


def links(*events, indent=None):
    raw = raw_of(json.dumps(events, indent=indent).encode())
    names = {**dict(raw.events["name"].items()), NO_LINK: None}
    found = rows(raw.flows(), "category", "source", "target")
    return [(category, names[source], names[target]) for category, source, target in found]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_flow_joins_the_innermost_events_at_its_ends(indent):
    events = [
        span("outer", 1, 0, 50),
        span("inner", 1, 10, 10),
        span("before", 2, 0, 60),
        span("after", 2, 60, 0),
    ]

    assert links(point("f", 2, 60, bp="e"), *events, point("s", 1, 15), indent=indent) == [
        ("link", "inner", "after")
    ]


def test_an_end_without_a_binding_point_goes_to_the_next_event():
    events = [span("a", 1, 0, 5), span("around", 2, 0, 50), span("next", 2, 20, 5)]

    assert links(*events, point("s", 1, 1), point("f", 2, 10)) == [("link", "a", "next")]


def test_categories_share_ids_and_an_end_may_come_first():
    events = [span("a", 1, 10, 5), span("b", 2, 0, 5), span("c", 2, 20, 5)]
    points = [
        point("s", 1, 11),
        point("s", 1, 12, cat="Other"),
        point("f", 2, 20, cat="Other"),
        point("f", 2, 0, "1"),
    ]

    assert links(*events, *points) == [("link", "a", "b"), ("Other", "a", "c")]


def test_an_id_may_be_used_again_and_a_flow_may_have_steps():
    events = [span(name, 1, 10 * at, 5) for at, name in enumerate("abcde")]
    points = [point(ph, 1, 10 * at) for at, ph in enumerate("stfsf")]

    assert [found[1:] for found in links(*events, *points)] == [("a", "b"), ("b", "c"), ("d", "e")]


def test_half_a_flow_has_no_row_and_an_end_on_nothing_no_event():
    points = [point("s", 1, 1, id=1), point("s", 1, 2, id=2), point("f", 9, 3, id=2), {"ph": "f"}]

    assert links(span("a", 1, 0, 5), *points) == [("link", "a", None)]


def test_times_since_the_epoch_and_long_ids_are_exact():
    ts, id = "1704161511422904.204", 1704161511422904205
    events = [
        span("a", 1, ts, 1),
        point("s", 1, ts, id),
        point("f", 1, ts, id),
        point("f", 1, ts, id + 1),
    ]

    found = raw_of(json.dumps(events).encode()).flows()

    assert rows(found, "id", "start_ns") == [(str(id), 1704161511422904204)]


def test_a_file_without_flows_has_none():
    assert links(span("a", 1, 0, 5)) == []


def test_names_and_flows_come_from_all_of_a_file_that_is_read_in_parallel(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_SEGMENT_BYTES", 20_000)
    events = [
        one
        for at in range(2000)
        for one in (span("a", 1, at, 1), point("s", 1, at, at), point("f", 1, at, at))
    ]
    events += [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": "Twin"}} for pid in (1, 2)
    ]
    (path := tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))

    raw = raw_of(path, jobs=2)

    assert raw.process_names == {1: "Twin", 2: "Twin"}
    assert raw.flows()["target"].tolist() == list(range(2000))


@pytest.mark.parametrize(
    ("written", "time_ns"), [("1.2695", 1270), ("22.5995", 22600), ("0.0025", 2)]
)
def test_half_a_nanosecond_rounds_as_written_and_to_the_even_one(written, time_ns):
    for text in (written, f'"{written}"'):
        content = json.dumps([span("a", 1, 0, 7)]).replace("7", text)

        assert raw_of(content.encode()).events["end_ns"].tolist() == [time_ns]


def test_layers_and_flows_make_a_dialect_of_two_devices_understood():
    def normalize(self, raw):
        layers = [Layer("API", "acme_runtime"), Layer("Chip", "kernel", on_device=True)]
        return apply_layers(layers, link_by_flows(["link"], raw))

    names = {1: "Python", 2: "API", 90: "Chip", 800: "Chip"}
    events = [
        {**span("op", 5, 0, 10), "cat": "cpu_op"},
        *({**one, "pid": 2} for one in (span("run", 5, 2, 5), point("s", 5, 3))),
        *({**one, "pid": 800} for one in (span("linked", 5, 20, 7), point("f", 5, 20))),
        {**span("alone", 5, 20, 3), "pid": 90},
        *(
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": names[pid]}}
            for pid in names
        ),
    ]

    traces = stepscope.load(
        json.dumps(events).encode(), registry=only(claiming(90, normalize_events=normalize))
    )

    assert rows(stepscope.table("devices", traces), "device", "busy_ns") == [(0, 3000), (1, 7000)]
    assert rows(stepscope.table("kernels", traces), "name", "operators")[0] == ("linked", "op")


@pytest.mark.parametrize(
    ("phases", "pair"), [("fsf", ("b", "c")), ("ssf", ("b", "c")), ("sff", ("a", "b"))]
)
def test_where_an_end_of_a_reused_id_is_missing_time_decides(phases, pair):
    events = [span(name, 1, 10 * at, 5) for at, name in enumerate("abc")]

    assert links(*events, *(point(ph, 1, 10 * at) for at, ph in enumerate(phases))) == [
        ("link", *pair)
    ]


def test_a_flow_may_have_its_id_in_id2():
    points = [{**point(ph, 1, ts), "id2": {"global": "0x1"}} for ph, ts in (("s", 0), ("f", 10))]
    for one in points:
        del one["id"]

    assert links(span("a", 1, 0, 5), span("b", 1, 10, 5), *points) == [("link", "a", "b")]


@pytest.fixture
def kinetos(tmp_path):
    events = [span("a", 1, 0, 5), span("b", 2, 10, 5), point("s", 1, 1), point("f", 2, 10)]
    path = tmp_path / "trace.json"
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path


def test_the_flows_of_kinetos_plain_file_are_read_when_asked_for(kinetos):
    for source in (kinetos, kinetos.read_bytes()):
        assert rows(raw_of(source).flows(), "source", "target", "end_ns") == [(0, 1, 10_000)]


def test_flows_never_come_from_a_later_version_of_the_file(kinetos):
    raw = raw_of(kinetos)
    kinetos.chmod(0o600)
    assert len(raw.flows()) == 1
    kinetos.write_text(kinetos.read_text().replace('"ts": 1}', '"ts": 100}'))

    with pytest.raises(stepscope.TraceError, match="has changed since its events were read"):
        raw.flows()
