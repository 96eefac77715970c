"""The summary as JSON and as Markdown."""

import gzip

import pytest

import stepscope
from places import RECORDINGS

MS = 1_000_000


@pytest.fixture
def path(file):
    """Three steps of 10 ms, in which the loader takes 6 ms and a kernel 3 ms."""
    for step in range(3):
        at = 10 * MS * step
        file.step(step, at, at + 10 * MS)
        file.annotation(
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", at, at + 6 * MS
        )
        file.run("aten::mm", at + 6 * MS, at + 7 * MS, "gemm<b>|`", at + 7 * MS, at + 10 * MS)
        file.call(at + 7 * MS, at + 10 * MS, "cudaDeviceSynchronize")
    file.kernel("before all steps", -5 * MS, -4 * MS)
    return file.write()


def test_json_has_the_mean_step_and_findings_with_their_facts(command, path):
    result = command("summary", path, "--format", "json")

    found = result.json
    (finding,) = (one for one in found["findings"] if one["code"] == "input")
    assert found["step_ns"] == sum(found["breakdown"].values()) == 10 * MS
    assert (found["breakdown"]["input"], found["breakdown"]["device_compute"]) == (6 * MS, 3 * MS)
    assert (finding["gain_ns"], finding["facts"]["time_ns"]) == (6 * MS, 6 * MS)
    assert [(one["name"], one["calls"], one["time_ns"]) for one in found["kernels"]] == [
        ("gemm<b>|`", 1, 3 * MS)
    ]
    assert "work_outside_steps" in {one["code"] for one in found["diagnostics"]}
    assert "! work_outside_steps" in result.err
    assert stepscope.summary(stepscope.load(path), format="json") == result.out


def test_markdown_has_each_fix_whole_and_names_as_text(command, path, tmp_path):
    (fix,) = (one["fix"] for one in command("findings", path, "--format", "json").json[:1])

    assert command("summary", path, "-o", tmp_path / "summary.md").out == ""

    text = (tmp_path / "summary.md").read_text()
    assert f"Fix: {fix}" in text.replace("\\", "")
    assert "| input | 6.00 ms | 60.0% |" in text
    assert r"| gemm\<b\>\|\` | 3.00 ms |" in text
    assert "work_outside_steps" in text


def test_with_no_complete_step_the_time_is_null(command, tmp_path):
    text = gzip.decompress((RECORDINGS / "h100" / "item_before.json.gz").read_bytes())
    (cut := tmp_path / "cut.json").write_bytes(text[: len(text) // 20])

    found = command("summary", cut, "--format", "json").json

    assert (found["step_ns"], found["breakdown"], found["findings"]) == (None, {}, [])
    assert (found["rankings_are"], found["steps"]["median_ns"]) == ("sums", None)
    assert "not known" in found["verdict"]


def test_other_formats_are_refused(command, path, tmp_path):
    assert command("summary", path, "-o", tmp_path / "summary.parquet").status == 2
    assert command("summary", path, "--format", "csv").status == 2
    with pytest.raises(stepscope.StepscopeError, match="table, json or markdown"):
        stepscope.summary(stepscope.load(path), format="csv")
