"""An output never replaces a recording, and treats what it does replace as a shell would."""

import gzip
import json
import os
import stat
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import stepscope
from made_up_plugins import install, plugin
from permissions import as_an_ordinary_user
from places import RECORDINGS, STORED_EXPORTS
from stepscope.output.files import replacing

JSON = gzip.decompress((RECORDINGS / "h100" / "item_before.json.gz").read_bytes())
XPLANE = next((RECORDINGS / "jax").rglob("*.xplane.pb*")).read_bytes()
EVENT = {"ph": "X", "name": "a", "ts": 1, "dur": 1, "pid": 1, "tid": 1}
RECORDED = {
    "json": JSON,
    "gzip": gzip.compress(JSON),
    "xplane": XPLANE,
    "sqlite": b"SQLite format 3\0" + bytes(4080),
    "a bare array": json.dumps([EVENT]).encode(),
    "events after long metadata": json.dumps({"a": "b" * 10**6, "traceEvents": [EVENT]}).encode(),
    "one that names our manifest": json.dumps([EVENT | {"args": {"stepscopeExport": 1}}]).encode(),
    "json that is cut off": JSON[:2000],
    "json that is cut off at once": JSON[:10],
    "gzip that is cut off at once": gzip.compress(JSON)[:20],
    "gzip with a damaged start": bytes(8) + gzip.compress(JSON)[8:],
    "xplane that is cut off": XPLANE[:300],
    "json after a log line": b"Profiling...\n" + JSON,
    "utf-16": JSON.decode().encode("utf-16"),
}


@pytest.fixture
def path(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file.run("aten::mm", 0, 10, 'gemm {"ph": "X"}', 20, 30)
    return file.write()


def mode_of(file):
    return stat.S_IMODE(file.stat().st_mode)


@pytest.mark.parametrize("content", RECORDED.values(), ids=RECORDED)
def test_a_glob_after_the_flag_costs_no_recording(command, path, tmp_path, content):
    (first := tmp_path / "rank0.json").write_bytes(content)

    result = command("export", "-o", first, path)

    assert (result.status, result.err.count("\n"), first.read_bytes()) == (2, 1, content)
    assert f"{first}: it is not replaced" in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["summary", "trace.json"],
        ["kernels", "trace.json", "--format", "csv"],
        ["pies", "trace.json"],
        ["report", "trace.json"],
        ["diff", "trace.json", "trace.json"],
        ["plugins"],
        ["tables"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_no_command_replaces_a_recording_under_any_name(command, path, tmp_path, arguments):
    (recording := tmp_path / "recording").write_bytes(JSON)
    (tmp_path / "soft").symlink_to(recording)
    (tmp_path / "hard").hardlink_to(recording)

    for name in ("recording", "soft", "hard"):
        assert command(*arguments, "-o", name).status == 2
        assert (tmp_path / name).read_bytes() == JSON


def test_no_function_replaces_a_recording_of_ours_or_of_a_plugin(path, tmp_path):
    def read_trace(self, source):
        if source.head.startswith(b"ACME"):
            raise ValueError("it is damaged")

    traces = stepscope.load(path, registry=stepscope.Registry([plugin(read_trace=read_trace)]))

    for write, name in ((stepscope.export, "old.json"), (stepscope.report, "old")):
        for content in (JSON, b"ACME 1\ngemm,20,30\n"):
            (tmp_path / name).write_bytes(content)
            with pytest.raises(stepscope.StepscopeError, match="not replaced"):
                write(traces, name)
            assert (tmp_path / name).read_bytes() == content


def test_an_installed_plugins_recording_stays_while_it_is_off(command, path, tmp_path, monkeypatch):
    def read_header(self, source):
        return stepscope.Header(0) if source.head == b"ACME" else None

    install(monkeypatch, acme=lambda: plugin(read_header=read_header))
    (tmp_path / "acme.csv").write_text("ACME")

    result = command("kernels", path, "--disable-plugin", "acme", "-o", "acme.csv")

    assert "it is a trace that stepscope did not write" in result.err


def test_a_broken_reader_that_is_off_protects_no_table(command, path, monkeypatch):
    install(monkeypatch, acme=lambda: plugin(read_trace=lambda self: 1 / 0))

    for _ in range(2):
        assert command("kernels", path, "--disable-plugin", "acme", "-o", "out.csv").status == 0


def test_a_recording_that_appears_meanwhile_stays(tmp_path):
    with pytest.raises(stepscope.StepscopeError), replacing(file := tmp_path / "rank0.json"):
        file.write_bytes(JSON)

    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], JSON)


def test_the_handler_replaces_no_recording_after_one_was_removed(path, tmp_path):
    class Profiler:
        def export_chrome_trace(self, to):
            with gzip.open(to, "wb") as file:
                file.write(path.read_bytes())

    handle = stepscope.trace_handler("logs", callback=len)
    handle(Profiler())
    handle(Profiler())
    min(tmp_path.glob("logs/*/*")).unlink()

    handle(Profiler())

    assert len(list(tmp_path.glob("logs/*/*"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "output"),
    [
        *(("export", f"out.{end}") for end in ("json", "json.gz", "xplane.pb", "parquet")),
        *(("kernels", f"out.{end}") for end in ("json", "csv", "md", "parquet", "txt", "txt.gz")),
        ("report", "out.html"),
    ],
)
def test_our_own_output_is_replaced(command, path, tmp_path, name, output):
    assert command(name, path, "-o", output).status == 0
    before = (tmp_path / output).stat().st_ino

    assert command(name, path, "-o", output).status == 0
    assert (tmp_path / output).stat().st_ino != before


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [b"", b"\n", b"[INFO] \x1b[1mstarted", b'{"loss": 1}']
    + [one.read_bytes() for one in sorted(STORED_EXPORTS.glob("version_1.*"))],
    ids=lambda content: str(len(content)),
)
def test_what_is_no_recording_is_replaced(command, path, tmp_path, content):
    (tmp_path / "out.json").write_bytes(content)

    assert command("kernels", path, "-o", "out.json").status == 0


def test_a_file_that_cannot_be_read_may_be_a_recording(command, path, tmp_path):
    (closed := tmp_path / "closed.json").write_bytes(JSON)
    closed.chmod(0o200)

    with as_an_ordinary_user():
        result = command("export", path, "-o", closed)

    assert (result.status, result.err.count("\n"), closed.stat().st_size) == (2, 1, len(JSON))
    assert "Permission denied" in result.err


@pytest.fixture
def umask():
    before = os.umask(0o027)
    yield
    os.umask(before)


@pytest.mark.usefixtures("umask")
@pytest.mark.parametrize(("old", "new"), [(0o600, 0o600), (0o664, 0o664), (None, 0o640)])
def test_a_file_keeps_its_mode_all_the_while_and_a_new_one_follows_the_umask(tmp_path, old, new):
    file = tmp_path / "out.csv"
    if old:
        file.write_text("old")
        file.chmod(old)

    with replacing(file) as stream:
        stream.write(b"new")
        assert set(map(mode_of, tmp_path.iterdir())) == {new}

    assert (file.read_text(), mode_of(file)) == ("new", new)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's access control lists")
def test_a_file_keeps_its_owner_and_its_access_control_list(tmp_path):
    (file := tmp_path / "out.csv").write_text("old")
    if os.geteuid() == 0:
        os.chown(file, 1234, 1234)
    # The owner and one more user may read it, and its group may not.
    rights = [(0x01, 6, -1), (0x02, 4, 4321), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *one) for one in rights)
    os.setxattr(file, "system.posix_acl_access", listed)
    before = file.stat()

    with replacing(file) as stream:
        stream.write(b"new")

    assert (file.stat().st_uid, file.stat().st_gid) == (before.st_uid, before.st_gid)
    assert os.getxattr(file, "system.posix_acl_access") == listed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_an_open_file_is_written_from_where_it_stands(command, path, tmp_path, name, mode):
    table = command("kernels", path, "--format", "csv").stdout

    with (log := tmp_path / "log").open(mode, buffering=0) as opened:
        (tmp_path / "link").symlink_to(f"/dev/fd/{opened.fileno()}")
        opened.write(b"before\0\n")
        command("kernels", path, "--format", "csv", "-o", name.format(opened.fileno()))
        opened.write(b"after\n")

    assert log.read_bytes() == b"before\0\n" + table + b"after\n"


def test_standard_output_adds_to_a_log(command, path, tmp_path):
    (log := tmp_path / "log").write_text("before\n")
    standard = os.dup(1)
    try:
        with log.open("ab") as opened:
            os.dup2(opened.fileno(), 1)
        command("kernels", path, "--format", "csv", "-o", "/dev/stdout")
    finally:
        os.dup2(standard, 1)
        os.close(standard)

    assert log.read_text().startswith("before\nrank,")


def test_a_recording_that_is_open_at_its_start_is_not_written_over(command, path, tmp_path):
    (recording := tmp_path / "recording").write_bytes(JSON)

    with recording.open("r+b") as opened:
        assert command("kernels", path, "-o", f"/dev/fd/{opened.fileno()}").status == 2

    assert recording.read_bytes() == JSON


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.json.gz", "out.xplane.pb", "out.parquet"])
def test_a_pipe_is_written_through(command, path, tmp_path, name):
    os.mkfifo(pipe := tmp_path / name)

    with ThreadPoolExecutor(1) as reader:
        content = reader.submit(pipe.read_bytes)
        assert command("export", path, "-o", pipe).status == 0

    assert pipe.is_fifo()
    assert len(stepscope.table("kernels", stepscope.load(content.result()))) == 1


def test_a_link_stays_a_link(command, path, tmp_path):
    (link := tmp_path / "link.csv").symlink_to("real.csv")

    for _ in ("to nothing", "to a file"):
        assert command("kernels", path, "-o", link).status == 0

    assert (link.is_symlink(), len(pd.read_csv("real.csv"))) == (True, 1)
