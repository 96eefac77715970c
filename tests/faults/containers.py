import codecs
import gzip
import io
import json
import pickle
import tarfile
import tracemalloc
import zipfile

import stepscope
from faults.layouts import Raw, event_ends, laid_out, pasted
from faults.outcomes import FRAME, changed, job, partial, refused, same
from stepscope.formats.kineto import columns, event_array
from stepscope.formats.xplane import profile
from trace_file import counts, load_one

SECTION = "Bytes and containers"

CLEAN = laid_out(job(), after={"distributedInfo": {"rank": 3}, "baseTimeNanoseconds": 1234})
ENDS = event_ends(CLEAN)
OTHER_RANK = laid_out([one | {"pid": 200} for one in job()] * 2)


def zipped():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("trace.json", CLEAN)
    return archive.getvalue()


def tarred(mode):
    archive, entry = io.BytesIO(), tarfile.TarInfo("[a].json")
    entry.size = len(CLEAN)
    with tarfile.open(fileobj=archive, mode=mode, format=tarfile.GNU_FORMAT) as writer:
        writer.addfile(entry, io.BytesIO(CLEAN))
    return archive.getvalue()


def stored(content):
    """Gzip with no compression, so that a cut in the file is a known cut in the content."""
    return gzip.compress(content, 0)


def cut_in_the_base_time(bench):
    trace = load_one(CLEAN[: CLEAN.index(b"1234") + 2])
    (message,) = [one.message for one in trace.diagnostics if one.code == "truncated"]

    assert (trace.rank, trace.base_time_ns) == (3, 0)
    assert "All events were read. The base time is lost" in message


def bare_array(bench):
    path = bench.write(json.dumps(job()))
    same(path.read_bytes(), no_metadata=1)(bench)

    assert "no rank, base time or device" in bench.command("steps", path, columns=999).err


def capped(bench):
    named = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/host:CPU"}}
    ops = [{"ph": "X", "name": "op", "pid": 1, "tid": 1, "ts": at, "dur": 1} for at in range(1, 6)]
    path = bench.write(json.dumps({"traceEvents": [named, *ops, {}]}))
    assert "event_cap" not in counts(load_one(path))
    bench.patch.setattr(profile, "_CAPS", (5,))

    result = bench.command("steps", path, "--strict", columns=999)

    assert result.status == 1
    assert "Give the .xplane.pb" in result.err


def large(bench):
    """benchmarks/ has the real sizes. Here the file is many blocks long, and never in memory."""
    bench.patch.setattr(columns, "_CONVERTED_AT_ONCE", 2**17)
    bench.patch.setattr(event_array, "_BLOCK_BYTES", 2**17)
    padding = {"note": "x" * 10_000}
    events = [job()[2] | {"ts": at + 1, "dur": 1, "args": padding} for at in range(2000)]
    path, read = bench.write(laid_out(events)), []

    tracemalloc.start()
    traces = stepscope.load(path, progress=lambda _, done, size: read.append(done / size))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert stepscope.table("operators", traces)["calls"].tolist() == [2000]
    assert peak < path.stat().st_size / 4
    assert read == sorted(read)
    assert read[0] < 0.5 < read[-1] == 1


def hole(size):
    content = CLEAN[: ENDS[4] + 30] + bytes(size) + CLEAN[ENDS[7] + 30 :]
    return partial(content, job()[:5] + job()[9:], "malformed_events", words=["ranks"])


_LOST = ["If it stated a rank, that is lost", "The base time is lost"]
_BAD_BYTE = laid_out(changed(FRAME, name=pasted("caf\udce9")))

ROWS = [
    {
        "a byte that is not UTF-8": same(_BAD_BYTE, changed(FRAME, name="caf�"), invalid_utf8=1),
        "a byte order mark": same(codecs.BOM_UTF8 + CLEAN),
    },
    {
        name: refused(CLEAN.decode().encode(name), "UTF-16", "save it as UTF-8")
        for name in ("utf-16", "utf-16-le", "utf-16-be")
    },
    {
        "gzip": same(gzip.compress(CLEAN), name="trace.json.gz"),
        "gzip under a plain name": same(gzip.compress(CLEAN)),
    },
    {"plain under a gzip name": refused(CLEAN, "Not a gzipped file", name="trace.json.gz")},
    {
        "zip": refused(zipped, "zip archive", "unpack", name="trace.zip"),
        "tar": refused(tarred("w"), "tar archive", "unpack", name="trace.tar"),
        "gzipped tar": refused(tarred("w:gz"), "tar archive", "unpack", name="trace.tar.gz"),
    },
    {
        "cut in an event": partial(CLEAN[: ENDS[6] + 40], job()[:7], "truncated", words=_LOST),
        "cut gzip": partial(stored(CLEAN)[: ENDS[6] + 55], job()[:7], "truncated", name="t.gz"),
        "gzip with no checksum": partial(stored(CLEAN)[:-3], job(), "truncated", name="t.gz"),
        "cut in the base time": cut_in_the_base_time,
        "cut in the first event": refused(CLEAN[: ENDS[0] - 9], "cut off"),
        "cut in the opening": refused(CLEAN[:25], "cut off"),
    },
    {
        "over a longer file": partial(
            CLEAN + OTHER_RANK[ENDS[-1] :],
            job(),
            "malformed_events",
            OTHER_RANK[ENDS[-1] :].count(b'"ph"'),
        ),
        "one after the other": partial(CLEAN + OTHER_RANK, job(), "malformed_events", 20),
        **{f"a hole of {size} bytes": hole(size) for size in (64, 4096, 2_000_000)},
        "gzip over a longer one": partial(
            stored(CLEAN) + b"rest of another", job(), "truncated", words=["damaged"], name="t.gz"
        ),
        "nothing left": refused(CLEAN.replace(b'"ts"', b'ts"'), "no event is readable", "ranks"),
    },
    {
        "no bytes": refused(b"", "is empty"),
        "gzip of no bytes": refused(gzip.compress(b""), "is empty", name="trace.json.gz"),
        "an empty XPlane file": refused(b"", "is empty", "2 GB", name="host.xplane.pb"),
    },
    {"no events": refused(laid_out([]), "nothing was recorded")},
    {"a bare array": bare_array},
    {"the converter's cap": capped},
    {"a large file": large},
]


class _Trap:
    def __reduce__(self):
        return exec, ("raise SystemExit('unpickled')",)


def _nested(depth):
    return Raw("[" * depth + "]" * depth)


_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
_EXECUTION = {"schema": "1.1.1-chakra.0.0.4", "pid": 1, "nodes": [{"id": 2, "name": "aten::mm"}]}
_SNAPSHOT = {"segments": [_Trap()], "device_traces": []}
_DEEP_BUT_ALLOWED = changed(FRAME, args={"deep": _nested(300)})

# Look-alikes and limits.
MORE = {
    "a memory snapshot": refused(pickle.dumps(_SNAPSHOT), "memory snapshot", "profile_memory"),
    "another pickle": refused(pickle.dumps([_Trap()], 2), "pickle", "never unpickled"),
    "an execution trace": refused(json.dumps(_EXECUTION), "execution trace", "export_chrome"),
    "Perfetto's format": refused(b"\n\x04\x40\x01\x50\x01" * 9, "Perfetto", ".json", name="t.pb"),
    "an LFS pointer": refused(_POINTER, "Git LFS", "git lfs pull"),
    "an LFS pointer named as gzip": refused(_POINTER, "Git LFS", name="trace.json.gz"),
    "a page": refused("\n<!DOCTYPE html>\n<html>", "HTML page", "raw file", name="trace.json.gz"),
    "other JSON": refused('{"lr": 0.1, "old": {"traceEvents": []}}', "other JSON", "export_chrome"),
    "deep args": same(laid_out(_DEEP_BUT_ALLOWED)),
    "args past the depth": refused(
        laid_out(changed(FRAME, args={"deep": _nested(10**5)})), "nested too deeply"
    ),
    "metadata past the depth": refused(
        laid_out(job(), before={"deep": _nested(10**5)}), "nested too deeply"
    ),
    "an event past the size": refused(
        lambda: CLEAN[: ENDS[0]] + b',{"name": "' + b"x" * 65 * 2**20, "limit of 64 MiB"
    ),
    "a file past the expansion": refused(
        lambda: gzip.compress(b'{"traceEvents": [') + gzip.compress(b" " * 2**20) * 10_000,
        "over 500 times",
        name="trace.json.gz",
    ),
}
