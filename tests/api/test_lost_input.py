"""How Python and exports tell that input was lost."""

import json
import re
import warnings
from concurrent.futures import ProcessPoolExecutor

import pytest

import stepscope
from faults.looking import one_step, said, words
from trace_file import TraceFile, counts

COLUMNS = ["rank", "code", "severity", "count", "message"]


def write_job(folder, ranks=3):
    folder.mkdir()
    for rank in range(ranks):
        one_step(TraceFile(folder / f"rank{rank}.json"), rank=rank, world_size=ranks).write()
    return folder


@pytest.fixture
def whole(tmp_path):
    return write_job(tmp_path / "whole")


@pytest.fixture
def damaged(tmp_path):
    return damage(write_job(tmp_path / "damaged"), "unreadable_rank")


def damage(folder, code):
    path = folder / "rank1.json"
    text = path.read_text()
    if code == "missing_ranks":
        path.unlink()
    else:
        path.write_text(text[: text.index('"ph"') if code == "unreadable_rank" else -20])
    return folder


@pytest.mark.parametrize(
    "call",
    [
        lambda traces, _: stepscope.table("stragglers", traces),
        lambda traces, _: stepscope.table("kernels", traces),
        lambda traces, _: stepscope.summary(traces),
        lambda traces, _: stepscope.diff(traces, traces),
        lambda traces, _: stepscope.charts(traces),
        lambda traces, _: stepscope.charts(traces, base=traces),
        lambda traces, folder: stepscope.report(traces, folder / "page.html"),
        lambda traces, folder: stepscope.export(traces, folder / "export.json"),
    ],
)
def test_each_function_warns_once_and_at_its_callers_line(damaged, tmp_path, call):
    traces = stepscope.load(damaged)

    with pytest.warns(stepscope.StepscopeWarning, match="unreadable_rank.*rank1.json") as caught:
        call(traces, tmp_path)

    assert [(one.filename, one.lineno) for one in caught] == [
        (__file__, call.__code__.co_firstlineno)
    ]


@pytest.mark.parametrize(
    ("code", "given"), [("missing_ranks", ""), ("truncated", "rank1.json")], ids=str
)
def test_load_warns_of_what_it_already_knows(whole, code, given):
    with pytest.warns(stepscope.StepscopeWarning, match=code) as caught:
        stepscope.load(damage(whole, code) / given)

    assert [one.filename for one in caught] == [__file__]


def test_the_warning_comes_from_the_cache_and_from_workers_too(whole):
    damage(whole, "truncated")

    with ProcessPoolExecutor(1) as pool:
        for options in ({"cache": True}, {"cache": True}, {"executor": pool}):
            with pytest.warns(stepscope.StepscopeWarning, match="truncated on rank 1"):
                stepscope.summary(stepscope.load(whole, **options))


def test_whole_input_and_the_command_raise_no_warning(whole, damaged, command, tmp_path):
    (whole / "train.log").write_text("loss 0.1")
    (damaged / "rank2.json").unlink()

    with warnings.catch_warnings(action="error"):
        stepscope.summary(stepscope.load(whole))
        result = command("export", damaged, "-o", tmp_path / "export.json")

    assert re.findall(r"(?m)^! (\w+)", result.err) == ["missing_ranks", "unreadable_rank"]


@pytest.mark.parametrize(
    ("name", "flags", "options"),
    [
        ("steps", [], {}),
        ("stragglers", [], {}),
        ("modules", [], {}),
        ("memory", [], {}),
        ("operators", ["--by-shape"], {"by_shape": True}),
    ],
)
def test_a_table_holds_what_the_command_shows_beside_it(damaged, command, name, flags, options):
    found = stepscope.table(name, stepscope.load(damaged), **options).attrs["diagnostics"]

    printed = re.findall(r"(?m)^! (\w+)", command(name, damaged, *flags, "--jobs", 1).err)
    assert list(dict.fromkeys(row["code"] for row in found)) == printed
    assert [list(row) for row in found] == [COLUMNS] * len(found)
    assert [row["rank"] for row in found if row["code"] == "unreadable_rank"] == [1]
    assert json.loads(json.dumps(found)) == found


def test_a_diff_says_which_side_each_diagnostic_is_of(whole, damaged):
    found = stepscope.diff(stepscope.load(whole), stepscope.load(damaged)).attrs["diagnostics"]

    assert list(found[0]) == COLUMNS
    assert found[0]["message"].startswith("new: Rank 1 is left out")
    assert stepscope.table("steps", stepscope.load(whole)).attrs == {"diagnostics": []}


@pytest.mark.parametrize("ending", ["json.gz", "xplane.pb", "parquet"])
@pytest.mark.parametrize("code", ["missing_ranks", "unreadable_rank", "truncated"])
def test_an_export_and_its_export_still_say_what_was_lost(whole, command, tmp_path, code, ending):
    first, second = tmp_path / f"first.{ending}", tmp_path / "second.json"
    command("export", damage(whole, code), "-o", first)
    stepscope.export(stepscope.load(first), second)

    assert f"! {code}" in words(command("summary", first).out)
    assert code in said(stepscope.load(second))


def test_an_export_of_one_rank_lacks_others_only_if_its_job_did(whole, command, tmp_path):
    command("export", whole, "--rank", 0, "-o", chosen := tmp_path / "chosen.json")
    for rank in (1, 2):
        (whole / f"rank{rank}.json").unlink()
    stepscope.export(traces := stepscope.load(whole), left := tmp_path / "left.json")

    assert counts(stepscope.load(chosen)) == {}
    assert counts(stepscope.load(left)) == {"missing_ranks": 2}
    assert stepscope.load(left)[0].metadata == traces[0].metadata


def test_a_file_beside_an_export_fills_its_gap(whole, tmp_path):
    lost = (whole / "rank1.json").rename(tmp_path / "rank1.json")
    stepscope.export(stepscope.load(whole), export := tmp_path / "export.parquet")

    assert counts(stepscope.load([export, lost])) == {}
