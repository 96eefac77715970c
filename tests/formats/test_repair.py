import gzip
import lzma
import zlib
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepscope
from faults.layouts import LAYOUTS, Raw, event_ends, laid_out, pasted
from faults.outcomes import FRAME, changed, job
from stepscope.formats.kineto.document import Document
from trace_file import column, counts, load_one, recorded

ANY_EVENTS = msgspec.json.Decoder(list[dict])
LABEL = 'x.py(1): {"a": "b"}, {"name": "c"}'
DAMAGED = changed(FRAME + 5, changed(FRAME, name=pasted(LABEL)), args={"empty": Raw("")})
PIECES = ['"', '"', "\\", "{", "}", "[", "]", ",", ":", " ", "\n", "a", "é", '", "', "name", "1"]


def read(content, chunk_bytes):
    """Return the events as dictionaries, and the damage, when the file comes in such chunks."""
    chunks = [content[at : at + chunk_bytes] for at in range(0, len(content), chunk_bytes)]
    document = Document(stepscope.Source(Path("trace.json"), content, iter(chunks)))
    events = [event for block in document.blocks(ANY_EVENTS) for event in block]
    return events, document.damage


def test_a_real_label_with_quotes_is_intact(shared):
    path = shared / "cpu" / "label_with_quotes.json.gz"
    written = gzip.decompress(path.read_bytes()).count(b'"name": "load "train" split"')

    trace = load_one(path)

    assert column(stepscope.table("operators", trace), "calls")['load "train" split'] == written
    assert counts(trace)["repaired_events"] == written


@pytest.mark.parametrize("chunk_bytes", [61, 10**6])
def test_a_cut_at_each_byte_keeps_just_the_whole_events(chunk_bytes):
    content = laid_out(DAMAGED, after={"baseTimeNanoseconds": 1234})
    ends, expected = event_ends(content), changed(FRAME, name=LABEL)
    expected = [{key: one[key] for key in one if one[key] != {}} for one in expected]

    for cut in range(content.index(b"[") + 1, len(content), 1 if chunk_bytes > 100 else 7):
        events, damage = read(content[:cut], chunk_bytes)

        assert [one | {"args": one.get("args") or 0} for one in events] == [
            one | {"args": one.get("args") or 0}
            for one in expected[: sum(end <= cut for end in ends)]
        ], cut
        assert (bool(damage.stopped), damage.malformed, damage.lost_metadata) == (True, 0, 0), cut


@pytest.mark.slow
@given(
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from([bytes, gzip.compress, lzma.compress]),
    st.data(),
)
def test_a_file_cut_anywhere_gives_a_prefix_or_a_clear_refusal(layout, compress, data):
    content = compress(laid_out(DAMAGED, layout))
    cut = data.draw(st.sampled_from(range(len(content) - 1, 0, -1)))
    expected = [(one["name"], round(one["ts"] * 1000)) for one in changed(FRAME, name=LABEL)]

    try:
        trace = load_one(content[:cut], steps_only=True)
    except stepscope.TraceError as error:
        refusal = str(error)
    else:
        events = list(zip(recorded(trace)["name"], recorded(trace)["start_ns"], strict=True))
        assert events == expected[: len(events)]
        assert counts(trace)["truncated"] == 1
        return
    assert "cut off" in refusal or cut < 8


def test_a_long_cut_gzip_file_gives_all_that_can_be_decompressed(tmp_path):
    events = [job()[2] | {"ts": at + 1} for at in range(4000)]
    cut = (whole := gzip.compress(laid_out(events)))[: len(whole) * 3 // 4]
    whole_events = len(event_ends(zlib.decompressobj(31).decompress(cut)))
    (tmp_path / "trace.json.gz").write_bytes(cut)

    for given_as in (tmp_path / "trace.json.gz", cut):
        assert len(recorded(load_one(given_as))) == whole_events


@pytest.mark.slow
@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES), max_size=12).map("".join),
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from([50, 333, 10**6]),
)
def test_no_label_changes_a_number(label, layout, chunk_bytes):
    # The first quote makes the event invalid, whatever follows it.
    name = f'say "x{label}'
    content = laid_out(
        changed(FRAME + 5, changed(FRAME, name=pasted(name)), name=pasted(name)), layout
    )

    events, damage = read(content, chunk_bytes)

    numbers = [[one[key] for key in ("ph", "cat", "pid", "tid", "ts", "dur")] for one in events]
    assert numbers == [
        [one[key] for key in ("ph", "cat", "pid", "tid", "ts", "dur")] for one in job()
    ]
    assert [one.get("args", {}) for one in events] == [one["args"] for one in job()]
    assert (damage.repaired, damage.malformed, damage.stopped) == (2, 0, None)
    assert events[FRAME]["name"] == name
