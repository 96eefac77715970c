"""A file that cannot be opened gets one line with the cause. Any name that can is simply read."""

import os
import shutil

import pytest

import stepscope
from permissions import as_an_ordinary_user
from places import RECORDINGS
from simulated_job import MS, SimulatedJob

LATIN_1 = os.fsdecode(b"caf\xe9")
CAUSES = {
    "unreadable.json": "Permission denied",
    "closed/inside.json": "Permission denied",
    "loop.json": "Too many levels of symbolic links",
    "loop.json/inside.json": "Too many levels of symbolic links",
    f"{'n' * 295}.json": "File name too long",
}
BAD = pytest.mark.parametrize(("name", "cause"), CAUSES.items(), ids=[one[:21] for one in CAUSES])


@pytest.fixture(autouse=True)
def path(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file.step(1, 0, 50)
    file.run("aten::mm", 0, 10, "gemm", 20, 30)
    return file.write()


@pytest.fixture
def bad_files(path, tmp_path):
    (tmp_path / "loop.json").symlink_to("loop.json")
    (tmp_path / "closed").mkdir()
    for name in ("unreadable.json", "closed/inside.json"):
        shutil.copy(path, name)
    for name in ("unreadable.json", "closed"):
        (tmp_path / name).chmod(0)
    yield
    (tmp_path / "closed").chmod(0o700)


def test_a_job_whose_names_are_not_utf_8_is_matched(tmp_path):
    job = SimulatedJob(tmp_path / LATIN_1, 2)
    with job.step(0):
        job.compute(MS, {1: 3 * MS})
        job.collective()

    assert sorted(job.table("collectives")["wait_ns"]) == [0, 3 * MS]


def test_a_path_in_place_of_traces_is_refused(path):
    with pytest.raises(TypeError, match=r"stepscope\.load"):
        stepscope.export(str(path), "out.json")


def assert_one_line(command, cause, *arguments):
    with as_an_ordinary_user():
        result = command(*arguments)
    assert (result.status, result.err.count("\n"), cause in result.err) == (2, 1, True), arguments


@BAD
@pytest.mark.usefixtures("bad_files")
def test_an_output_or_rules_that_cannot_be_opened_get_one_line(command, path, name, cause):
    for arguments in (["kernels", path], ["export", path], ["tables"], ["diff", path, path]):
        assert_one_line(command, cause, *arguments, "-o", name)
    assert_one_line(command, cause, "kernels", path, "--rules", name)
    if name != "unreadable.json":
        assert_one_line(command, cause, "new-plugin", "acme", "-o", name)
    traces = stepscope.load(path)
    with as_an_ordinary_user():
        with pytest.raises(stepscope.StepscopeError, match=cause):
            stepscope.export(traces, name)
        with pytest.raises(stepscope.StepscopeError, match=cause):
            stepscope.load(path, rules=name)


@BAD
@pytest.mark.usefixtures("bad_files")
def test_an_input_that_cannot_be_opened_gets_one_line(command, path, name, cause):
    assert_one_line(command, cause, "summary", name)
    assert_one_line(command, cause, "export", name, "-o", "out.json")
    assert_one_line(command, cause, "diff", path, name)
    assert_one_line(command, cause, "plugins", "--explain", name)
    assert_one_line(command, cause, "kernels", path, "--graph-capture", name)
    with as_an_ordinary_user(), pytest.raises(stepscope.StepscopeError, match=cause):
        stepscope.load(name)


def test_the_longest_name_that_a_file_can_have_is_written(command, path, tmp_path):
    name = f"{'n' * 251}.csv"

    assert command("kernels", path, "-o", name).status == 0
    assert (tmp_path / name).exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["summary"],
        ["pies"],
        ["report", "-o", f"{LATIN_1}.html"],
        ["diff", "trace.json", "-o", f"{LATIN_1}.html"],
        ["diff", "trace.json", "--format", "markdown"],
        ["plugins", "--format", "parquet", "--explain"],
        *(["export", "-o", f"{LATIN_1}.{end}"] for end in ("json", "xplane.pb", "parquet")),
        *(["diagnostics", "--format", one] for one in ("table", "json", "csv", "parquet")),
    ],
    ids=lambda arguments: ascii(" ".join(arguments)),
)
def test_names_that_are_not_utf8_are_read(command, path, tmp_path, arguments):
    (folder := tmp_path / LATIN_1).mkdir()
    shutil.copy(path, folder / f"{LATIN_1}.json")
    (folder / f"{LATIN_1}.log").write_text("no trace")

    assert command(*arguments, folder).status == 0


def test_such_a_name_changes_no_table_and_is_shown_with_an_escape(command, tmp_path):
    recording = RECORDINGS / "h100" / "item_before.json.gz"
    odd = shutil.copy(recording, f"{LATIN_1}.json.gz")
    (rules := tmp_path / f"{LATIN_1}.toml").write_text('[[rule]]\nname = "zz"\nfamily = "matmul"')
    flags = ["--rules", rules, "--format", "csv"]

    assert command("kernels", odd, *flags).out == command("kernels", recording, *flags).out != ""
    assert r"caf\udce9.json.gz" in command("summary", odd).out
    assert stepscope.load(odd)[0].source == odd
