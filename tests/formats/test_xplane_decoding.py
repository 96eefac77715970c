"""The decoding of many events at once, against what the test wrote and against protobuf."""

import gzip
import random

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from stepscope import EventField
from stepscope.formats.source import open_source
from stepscope.formats.xplane import lockstep, profile
from stepscope.formats.xplane.space import XLine, XStat
from stepscope.formats.xplane.wire import Content, field_edges
from xplane_file import GPU, HOST, Ref, field, varint

FIELDS = [EventField("bytes", "bytes"), EventField("number", "x"), EventField("words", "x", str)]
EDGE_NUMBERS = [2**bits + side for bits in range(0, 64, 7) for side in (-1, 0)] + [2**64 - 1]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("stepscope.formats.xplane.wire._BLOCK_BYTES", 5000)
    monkeypatch.setattr("stepscope.formats.xplane.events._BATCH_BYTES", 12_000)


def read(path, jobs=1, progress=None):
    with open_source(path, progress, jobs) as source:
        return profile.read_binary(source, FIELDS)


def listed(column):
    return column.astype(object).where(column.notna(), None).tolist()


def random_event(chance):
    def number():
        return chance.choice([*EDGE_NUMBERS, chance.getrandbits(chance.randrange(1, 64))])

    def stat():
        values = [field(tag, number()) for tag in (3, 4, 7)] + [b"", field(2, 0.5)]
        values += [field(5, "x" * 200), field(6, b"\x22\x04\x08\x01\x10\x01" * 2)]
        return chance.choice([b"", field(1, 1), field(1, 300)]) + chance.choice(values)

    parts = [field(tag, number()) for tag in (1, 2, 3) if chance.random() < 0.9]
    parts += [field(4, stat()) for _ in range(chance.choice([0, 1, 2, 3, 3, 12]))]
    return b"".join(parts) + (field(5, number()) if chance.random() < 0.1 else b"")


def in_lockstep(events):
    fields = [field(4, event) for event in events]
    starts = np.cumsum([0, *map(len, fields[:-1])])
    found = lockstep.decode(Content(*fields), starts, [0, 300])
    stats = found.stats.with_keys([0, 300])
    position, messages = stats.distinct()
    own = [XStat.FromString(messages[at].as_py()) for at in position.tolist()]
    columns = (found.kind, found.offset_ps, found.duration_ps, found.occurrences)
    return np.array(columns).T.tolist(), list(zip(stats.row.tolist(), map(known, own), strict=True))


def by_protobuf(events):
    parsed = XLine.FromString(b"".join(field(4, event) for event in events)).events
    return [[e.metadata_id, e.offset_ps, e.duration_ps, e.num_occurrences] for e in parsed], [
        (row, known(stat))
        for row, event in enumerate(parsed)
        for stat in event.stats
        if stat.metadata_id in (0, 300)
    ]


def known(stat):
    return stat.SerializeToString()


def test_numbers_of_every_length_are_read_with_their_ends():
    written = [varint(number) for number in EDGE_NUMBERS]
    edges, content = np.cumsum([0, *map(len, written)]), Content(*written)

    for read_at in (content.numbers, content.long_numbers):
        numbers, ends = read_at(edges[:-1])
        assert (numbers.view(np.uint64).tolist(), ends.tolist()) == (EDGE_NUMBERS, list(edges[1:]))


@pytest.mark.parametrize(
    ("number", "is_one"),
    [
        *((varint(number), True) for number in EDGE_NUMBERS),
        *((varint(2**bits)[:-1], False) for bits in (0, 7, 49, 56, 63)),
        *((varint(2**bits) + b"\0", False) for bits in (0, 42, 49, 56, 63)),
        (b"\x80" * 9 + b"\2", False),
        (b"\x80" * 10 + b"\0", False),
    ],
)
def test_a_range_is_a_tag_and_one_number_only_if_that_ends_with_it(number, is_one):
    content = Content(b"\x20", number, b"\1")

    tags, fits = content.tags_and_numbers(np.array([0]), np.array([1 + len(number)]))

    assert (tags.tolist(), fits.tolist()) == ([0x20], [is_one])


def test_the_edges_of_fields_are_found_among_text_that_looks_like_events():
    chance = random.Random(0)
    fields = [field(chance.choice([4] * 9 + [2]), random_event(chance)) for _ in range(500)]

    assert field_edges(b"".join(fields)).tolist() == list(np.cumsum([0, *map(len, fields)]))


@pytest.mark.parametrize("size", [1, 20, 500])
def test_regular_events_decode_as_in_protobuf(size):
    chance = random.Random(size)
    events = [random_event(chance) for _ in range(size)]

    assert in_lockstep(events) == by_protobuf(events)


@pytest.mark.parametrize("copies", [1, 3])
def test_a_changed_event_is_refused_or_decodes_as_in_protobuf(monkeypatch, copies):
    monkeypatch.setattr(lockstep, "_FEWEST_IN_STEP", 2)
    chance, refused = random.Random(copies), 0
    for _ in range(300):
        event = bytearray(random_event(chance) + field(4, b""))
        event[chance.randrange(len(event))] = chance.choice(b"\0\2\x08\x11\x20\x22\x2a\x80\xff")
        try:
            found = in_lockstep([bytes(event)] * copies)
        except (lockstep.IrregularError, DecodeError):
            refused += 1
        else:
            assert found == by_protobuf([bytes(event)] * copies)
    assert 50 < refused < 250


def test_events_that_protobuf_would_not_write_are_read_as_it_reads_them(xplane):
    xplane.host("usual", 0, 1, x=1)
    plane = xplane.plane(HOST)
    kind, stat = field(1, plane.kind("odd")), field(4, plane.stat("x", 2))
    times = field(2, 5000) + field(3, 2000)
    long_tag = b"\xa2\0" + field(4, kind + times + stat)[1:]
    plane.lines["python"] += [
        field(4, stat + times + kind),
        field(4, kind + field(2, 1) + times + stat + field(9, "unknown")),
    ]
    plane.lines["other"] = [long_tag]

    raw = read(xplane.write())

    rows = raw.events[["name", "start_ns", "end_ns", "number"]].to_numpy().tolist()
    assert rows == [["usual", 0, 1, 1], *[["odd", 5, 7, 2]] * 3]
    assert raw.args_of([3, 1]) == [{"x": 2}] * 2


def test_any_value_becomes_a_number_or_text(xplane):
    values = [7, -3, 2**64 - 1, -(2**63), 2.0, 2.5, "0x10", Ref("12"), b"\x01\x10", "", "word"]
    for value in values:
        xplane.host("a", 0, 1, x=value)

    events = read(xplane.write()).events

    assert listed(events["number"]) == [7, -3, -1, None, 2, None, 16, 12, None, None, None]
    assert listed(events["words"]) == [*map(str, values[:8]), "0110", "", "word"]


@pytest.mark.parametrize(("jobs", "is_compressed"), [(1, False), (3, False), (3, True)])
def test_a_plane_is_read_whole_across_its_batches(xplane, small_batches, jobs, is_compressed):
    for n in range(2000):
        own = {"x": n if n % 3 else f"word {n % 7}"} if n % 5 else {}
        xplane.host(f"op {n % 200}", n, n + 2, f"thread {n // 900}", shared={"x": -n % 4}, **own)
    xplane.plane(HOST).origins["thread 1"] = 10_000
    content = xplane.encoded()
    xplane.path.write_bytes(gzip.compress(content) if is_compressed else content)
    expected = [(n if n % 3 else f"word {n % 7}") if n % 5 else -n % 4 for n in range(2000)]

    raw = read(xplane.path, jobs)

    assert raw.events["name"].tolist() == [f"op {n % 200}" for n in range(2000)]
    assert raw.events["start_ns"].tolist() == [n + 10_000 * (n // 900 == 1) for n in range(2000)]
    assert raw.events["words"].tolist() == list(map(str, expected))
    records = np.array([1999, 3, *range(500, 1500), 0])
    assert raw.args.get(records) == [{"x": expected[n]} for n in records]
    row, values = raw.args.distinct(records, ["x", "missing"])
    assert values.to_numpy()[row].tolist() == [[expected[n], None] for n in records]
    assert not values.duplicated().any()


@pytest.mark.parametrize("line", ["Stream #7", "Source code"])
@pytest.mark.parametrize("lost_bytes", [0, 3])
def test_the_first_damage_of_a_plane_is_the_one_reported(xplane, line, lost_bytes):
    xplane.host("sound", 0, 1)
    xplane.event(GPU, line, "lost", 0, 1)
    damaged = field(4, field(4, b"\x08\x80") + field(4, field(5, "longer than a header")))
    xplane.plane(GPU).lines[line].append(damaged)
    xplane.event(GPU, "Stream #8", "lost too", 0, 1)
    content = xplane.encoded()
    xplane.path.write_bytes(content[: len(content) - lost_bytes])

    raw = read(xplane.path)

    end = content.index(damaged) + len(damaged)
    assert (raw.events["name"].tolist(), len(raw.lines)) == (["sound"], 1)
    assert f"damaged after byte {end}, in the plane '{GPU}'" in raw.diagnostics[0].message


def test_progress_rises_through_both_passes_to_the_size_of_the_file(xplane, small_batches):
    for n in range(3000):
        xplane.host("op", n, n + 1, x=n)
    told = []

    read(xplane.write(), progress=lambda _, done, size: told.append(done / size))

    assert told == sorted(told)
    assert told[-1] == 1
    assert max(np.diff([0, *told])) < 0.2
