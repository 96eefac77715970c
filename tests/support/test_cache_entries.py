"""An entry is data that is checked, comes only from a private folder, and goes when it is stale."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stepscope
from places import RECORDINGS, STORED_EXPORTS
from stepscope import Family, Term
from stepscope.model.terms import Terms
from stepscope.session import opening
from stepscope.support.cache import store
from stepscope.support.cache.entries import decode, encode

OF_THE_FIRST_RELEASE = f"{'a' * 40}.entry"
FRAME = pd.DataFrame(
    {
        "int": np.array([1, 2, 3], np.int16),
        "float": [0.5, np.nan, np.inf],
        "bool": [True, False, True],
        "nullable": pd.array([1, None, 3], "Int32"),
        "maybe": pd.array([True, None, False], "boolean"),
        "share": pd.array([0.5, None, 1], "Float64"),
        "text": pd.array(["a", None, "é"], stepscope.TEXT),
        "string": pd.array(["a", None, ""], "string[pyarrow]"),
        "category": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
        "objects": pd.Series(["all", "are", "text"], dtype=object),
        "lists": [[1], [2], [3]],
        "time": pd.to_timedelta([1, 2, None]),
    }
)


@pytest.fixture
def path(file):
    file.run("aten::mm", 0, 10, "gemm", 20, 30)
    return file.write()


def again(value):
    return decode([memoryview(bytearray(part)) for part in encode(value)])


def test_what_all_ranks_share_is_whole_in_each_entry():
    terms = Terms({Term.LIKELY_FAMILY: {"gemm": Family.MATMUL}})

    for rank in range(2):
        before, found, same, after = again([(rank,), terms, terms, (rank, b"x")])

        assert found.meaning(Term.LIKELY_FAMILY, "sgemm") is Family.MATMUL
        assert (before, same, after) == ((rank,), found, (rank, b"x"))


def names(folder):
    return {one.name for one in folder.iterdir()}


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.iloc[:0],
        FRAME.iloc[::-2],
        FRAME.iloc[[1, 1, 0], [0, 0, 6]],
        FRAME.set_index("category"),
        FRAME.set_index(["text", "int"]),
        FRAME[[]],
        FRAME.iloc[[1] * 30 + [2, 1, 0]],  # mostly null
        pd.DataFrame(np.eye(3)),
        pd.DataFrame(),
    ],
)
def test_a_table_comes_back_as_it_was(frame):
    frame = frame.copy(deep=False)
    frame.attrs["diagnostics"] = [{"code": "a", "rank": pd.NA}]

    back, dtypes = again((frame, list(frame.dtypes)))

    exactly = {"check_exact": True, "check_index_type": True, "check_column_type": True}
    pd.testing.assert_frame_equal(back, frame, **exactly)
    assert (back.attrs, dtypes) == (frame.attrs, list(frame.dtypes))


def test_other_values_come_back_as_they_were_and_shared_ones_once():
    shared = {1: (2, [3]), "tuple": {"same": [0]}, None: float("nan")}
    values = [10**30, -0.0, "\ud83d\ude00", b"", range(3), {1}, np.int8(1), Path("a"), shared]
    values += [stepscope.Role.KERNEL, stepscope.Header(1), store.Stamp("a", 1, 2, 3, 4), shared]

    back = again(values)

    assert ascii(back) == ascii(values)
    assert back[-1] is back[8]


@pytest.mark.parametrize(
    "node",
    [
        {"instance": ["this", "s", []]},
        {"instance": ["subprocess", "Popen", []]},
        {"member": ["stepscope.support.cache.folder", "default_path", "a"]},
        {"array": [{"buffer": [0]}, {"dtype": ["O"]}, [1]]},
        {"eval": ["1"]},
    ],
)
def test_an_entry_can_name_nothing_but_our_classes_of_data(node):
    with pytest.raises((KeyError, TypeError, ValueError, AttributeError)):
        decode([memoryview(json.dumps(node).encode()), memoryview(bytes(8))])

    assert "this" not in sys.modules


def test_nothing_is_unpickled(command, path, reads, monkeypatch):
    first = command("summary", path)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("it was unpickled"))

    assert (command("summary", path), command("kernels", path).status) == (first, 0)
    assert len(reads) == 1


@pytest.mark.slow
def test_a_new_process_finds_every_class_of_an_entry(cache_folder):
    """Some readers are imported only for their own format, and so not on a second run."""
    program = """
import sys, stepscope
from stepscope.advice import summary
from stepscope.session.reader import FileReader
if sys.argv[1] == "second":
    FileReader.read = summary.summarize_with = None
for source in sys.argv[2:]:
    traces = stepscope.load(source, cache=True)
    print(stepscope.summary(traces), [one.args([0]) for one in traces.values()])
"""
    sources = [
        RECORDINGS / "jax",
        RECORDINGS / "gloo" / "balanced",
        STORED_EXPORTS / "version_1.parquet",
    ]

    first, second = (
        subprocess.check_output([sys.executable, "-c", program, run, *sources])
        for run in ("first", "second")
    )

    assert first == second


def test_an_entry_under_the_name_of_another_is_not_taken(command, file, path, cache_folder):
    other = shutil.copy(path, path.with_name("other.json"))
    file.run("aten::mm", 40, 50, "gemm", 60, 70)
    command("kernels", other)
    of_the_other = max(cache_folder.iterdir(), key=lambda one: one.stat().st_size)
    earlier, expected = set(cache_folder.iterdir()), command("kernels", file.write())

    own = max(set(cache_folder.iterdir()) - earlier, key=lambda one: one.stat().st_size)
    own.write_bytes(of_the_other.read_bytes())

    assert command("kernels", path) == expected


@pytest.mark.slow
@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_is_not_used(command, path, cache_folder, reads, mode):
    expected, kept = command("kernels", path), names(cache_folder)
    cache_folder.chmod(mode)

    assert (command("kernels", path), command("summary", path).status) == (expected, 0)
    assert (len(reads), names(cache_folder)) == (3, kept)
    assert "not used, as other users can write to it" in command("cache").out


def test_another_users_folder_is_not_used_or_cleared(command, path, cache_folder, monkeypatch):
    command("kernels", path)
    kept, user = names(cache_folder), os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: user + 1)

    command("summary", path)
    command("cache", "clear")

    assert names(cache_folder) == kept
    assert "not used, as another user owns it" in command("cache").out


@pytest.mark.parametrize(("mode", "times_read"), [(0o755, 1), (0o777, 2)])
def test_a_link_is_as_private_as_its_folder(path, tmp_path, reads, mode, times_read):
    (real := tmp_path / "scratch").mkdir()
    real.chmod(mode)
    (link := tmp_path / "link").symlink_to(real)

    for _ in range(2):
        stepscope.load(path, cache=link)

    assert len(reads) == times_read


def test_a_changed_file_takes_its_entries_with_it(command, file, path, cache_folder):
    command("summary", shutil.copy(path, path.with_name("other.json")))
    of_the_other = names(cache_folder)
    command("summary", path)
    stale = names(cache_folder) - of_the_other
    file.run("aten::mm", 40, 50, "gemm", 60, 70)

    command("kernels", file.write())

    assert of_the_other < names(cache_folder)
    assert not stale & names(cache_folder)


def test_changed_code_takes_its_entries_with_it(command, path, cache_folder, monkeypatch):
    command("summary", shutil.copy(path, path.with_name("other.json")))
    (cache_folder / OF_THE_FIRST_RELEASE).write_bytes(pickle.dumps(1))
    stale = names(cache_folder)
    monkeypatch.setattr(opening, "code_stamp", lambda _: "later")

    command("kernels", path)

    assert not stale & names(cache_folder)


@pytest.mark.slow
def test_other_options_and_installations_keep_their_entries(command, path, reads, monkeypatch):
    other = shutil.copy(path, path.with_name("other.json"))
    for _ in range(2):
        command("kernels", path)
        command("kernels", path, "--disable-plugin", "cuda")
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(sys, "prefix", "elsewhere")
            elsewhere.setattr(opening, "code_stamp", lambda _: "other")
            command("kernels", other)

    assert len(reads) == 3


@pytest.mark.parametrize("arguments", [["summary", "trace.json"], ["cache"]])
def test_a_cap_of_zero_removes_all_that_is_ours(
    command, path, cache_folder, monkeypatch, arguments
):
    monkeypatch.chdir(path.parent)
    command("summary", "trace.json")
    theirs = {"diary.entry", "letter.draft", "notes.txt"}
    for name in (*theirs, OF_THE_FIRST_RELEASE):
        (cache_folder / name).write_text("text")
    monkeypatch.setenv("STEPSCOPE_CACHE_GB", "0")

    assert command(*arguments).status == 0
    assert names(cache_folder) == theirs
