import gzip
import re

import pytest

from places import ROOT
from stepscope.model.diagnostics import REPAIRED_OR_LOST
from trace_file import TraceFile

FAILED = "Failed --strict, as input was repaired or lost: "


def written(path, rank=0, world_size=1, *, backwards=False):
    file = TraceFile(path)
    file.metadata["distributedInfo"] = {"rank": rank, "world_size": world_size}
    file.step(0, 0, 100)
    file.run("aten::mm", 10, 20, "gemm", 20, 50)
    file.call(60, 70)  # clean traces have launches with no kernel too
    if backwards:
        file.operator("aten::add", 80, 90)
        file.events[-1]["dur"] = -1
    return file.write()


@pytest.mark.parametrize("name", ["kernels", "summary", "pies", "diff", "report", "export"])
def test_each_command_gives_its_output_and_then_fails(command, tmp_path, name):
    clean, damaged = written(tmp_path / "a.json"), written(tmp_path / "b.json", backwards=True)
    output = tmp_path / ("out.html" if name == "report" else "out.json")
    base = [clean] if name == "diff" else []

    result = command(name, *base, damaged, "-o", output, "--strict")

    assert (result.status, result.err.splitlines()[-1]) == (1, f"{FAILED}invalid_times.")
    assert output.stat().st_size


def test_a_clean_trace_passes_and_damage_fails_only_when_asked(command, tmp_path):
    clean = command("kernels", written(tmp_path / "a.json"), "--strict")
    lenient = command("kernels", written(tmp_path / "b.json", backwards=True))

    assert (clean.status, lenient.status) == (0, 0)
    assert "launches_without_work" in clean.err


def test_a_note_fails_it_and_every_code_is_named(command, tmp_path):
    path = written(tmp_path / "rank0.json", 0, 3)
    path.write_bytes(path.read_bytes().replace(b"gemm", b"gem\xff"))
    written(tmp_path / "rank1.json", 1, 3)

    result = command("diagnostics", tmp_path, "--strict", "--jobs", 1)

    assert (result.status, result.err) == (1, f"{FAILED}invalid_utf8, missing_ranks.\n")


@pytest.mark.parametrize(("table", "status"), [("kernels", 0), ("collectives", 1)])
def test_another_rank_counts_if_the_table_reads_it(command, tmp_path, table, status):
    written(tmp_path / "rank0.json", 0, 2)
    written(tmp_path / "rank1.json", 1, 2, backwards=True)

    assert command(table, tmp_path, "--rank", 0, "--strict", "--jobs", 1).status == status


@pytest.mark.parametrize(
    ("files", "status"),
    [
        (
            {
                "rank0.log": b"loss went down",
                "worker0.jsonl": b"",
                "rank0.pt": b"PK\3\4",
                "metrics_rank0.json": b'{"loss": 0.1}',
            },
            0,
        ),
        ({"rank1.json": b""}, 1),
        ({"host.xplane.pb": b""}, 1),
        ({"1.json.gz": gzip.compress(b'{"traceEvents": [')[:12]}, 1),
        ({"second": b'{"traceEvents": []}'}, 1),
    ],
)
def test_a_skipped_file_fails_it_if_it_looks_like_a_trace(command, tmp_path, files, status):
    written(tmp_path / "rank0.json")
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    result = command("kernels", tmp_path, "--strict", "--jobs", 1)

    assert result.status == status
    assert all(name in result.err for name in files)


def test_the_docs_list_the_codes():
    page = (ROOT / "docs" / "reference" / "diagnostics.md").read_text(encoding="utf-8")

    assert set(re.findall(r"`(\w+)`", page.split("## Strict")[1].split("|")[0])) == REPAIRED_OR_LOST


def test_damage_to_a_graph_capture_counts(command, tmp_path):
    trace, capture = written(tmp_path / "a.json"), written(tmp_path / "b.json", backwards=True)

    result = command("kernels", trace, "--graph-capture", capture, "--strict")

    assert result.status == 1
    assert "invalid_times: In the graph capture" in result.err
