"""What the terminal shows of a table: a mean step, chosen rows, and text that fits."""

import io
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

import stepscope
from made_up_plugins import install, plugin
from places import RECORDINGS
from simulated_job import MS, with_a_slow_rank
from stepscope.output.short_names import told_apart
from stepscope.output.table_views import requests_for, view_of
from stepscope.output.terminal import print_table
from stepscope.querying.views import views
from stepscope.session.request import Selection
from stepscope.session.runner import Results, run

US = 1000
EPOCH_NS = 1_700_000 * 10**9
FAMILY = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::{}<float>, "
    "std::array<char*, 3ul> >(int, float)"
)
SHAPES = [[32, 16, 512, 64]] * 12


@pytest.fixture
def path(file):
    """Two steps in which `gemm` takes 100 and 300 us, and one more run of it before them."""
    for step in (0, 1):
        at = EPOCH_NS + (step + 1) * MS
        file.step(step, at, at + MS)
        gemm_ns = (100 + 200 * step) * US
        args = {"Input Dims": SHAPES}
        file.run(
            "aten::mm", at, at + 10 * US, "gemm", at + 20 * US, at + 20 * US + gemm_ns, args=args
        )
        for number, functor in enumerate(("AddFunctor", "GeluFunctor")):
            start = at + (500 + 100 * number) * US
            end = start + (20 + 10 * number) * US
            file.run("aten::op", start - 9 * US, start - US, FAMILY.format(functor), start, end)
    file.run(
        "aten::mm", EPOCH_NS, EPOCH_NS + 10 * US, "gemm", EPOCH_NS + 20 * US, EPOCH_NS + 620 * US
    )
    return file.write()


def line_of(result, start):
    (line,) = (one for one in result.out.splitlines() if one.lstrip().startswith(start))
    return " ".join(line.split())


@pytest.mark.parametrize(
    ("table", "row", "mean", "total"),
    [
        ("kernels", "gemm", " 1 200 us ", " 3 1.00 ms "),
        ("operators", "aten::mm", " 1 10.0 us", " 3 30.0 us"),
        ("devices", "0 ", " 3 250 us ", " 7 1.10 ms "),
        ("roofline", "aten::mm", " 1 200 us", " 2 400 us"),
    ],
)
def test_a_table_shows_the_mean_step_and_says_when_it_sums(command, path, table, row, mean, total):
    by_default, summed = command(table, path), command(table, path, "--sum")

    assert "for a mean step (of 2)" in by_default.out
    assert mean in line_of(by_default, row)
    assert "sums over the whole trace" in summed.out
    assert total in " ".join(summed.out.split())


def test_other_formats_keep_their_sums(command, path):
    row = command("kernels", path, "--format", "json").json[0]

    assert (row["calls"], row["total_ns"]) == (3, MS)
    assert command("work", path, "--format", "json").json[0]["start_ns"] == EPOCH_NS + 20 * US


def test_the_summary_and_the_pies_rank_the_mean_step(command, path):
    assert "200 us 80.0% 1 call" in line_of(command("summary", path), "gemm")
    assert "(all 2; 250 us in a mean step)" in command("pies", path).out
    assert "(all 2; 1.10 ms summed over the trace)" in command("pies", path, "--sum").out


def test_a_chosen_step_is_its_own_mean(command, path):
    assert " 1 300 us " in line_of(command("kernels", path, "--steps", 1), "gemm")


def test_each_rank_is_divided_by_the_steps_that_its_sums_cover(command, tmp_path):
    job = with_a_slow_rank(tmp_path / "job", steps=4)

    def shown(*words):
        return command(*words, job.write(), "--jobs", 1)

    assert "6.00 ms" in line_of(shown("collectives", "--by", "name"), "0 ")
    assert "yes 5.00 ms" in line_of(shown("stragglers"), "1 ")
    assert "device_compute 6.00 ms" in " ".join(
        shown("critical-path", "--by", "category").out.split()
    )


def test_starts_count_from_the_trace(command, path):
    result = command("work", path, "--name", "gemm")

    assert re.findall(r"([\d.]+) ms", result.out) == ["0.020", "1.020", "2.020"]


def test_long_names_keep_what_tells_them_apart_and_can_be_had_whole(command, path):
    narrow = command("kernels", path, columns=80)

    shortened = [one.split("  ")[0] for one in narrow.out.splitlines() if "…" in one]
    assert ["GeluFunctor" in shortened[0], "AddFunctor" in shortened[1]] == [True, True]
    assert "--wide" in narrow.out
    assert FAMILY.format("AddFunctor") in command("kernels", path, "--wide", columns=80).out
    found = command("kernels", path, "--name", shortened[0], "--format", "json").json
    assert [one["name"] for one in found] == [FAMILY.format("GeluFunctor")]


@given(st.sets(st.text("ab_<A1 語", max_size=80), max_size=12), st.integers(20, 60))
def test_shortened_names_fit_and_stay_distinct(names, width):
    labels = told_apart(sorted(names), (), width, "…")

    assert len(set(labels.values())) == len(names)
    assert max(map(cell_len, labels.values()), default=0) <= width


@pytest.mark.parametrize("table", [("operators", "--by-shape"), ("roofline",)])
def test_a_shape_is_wrapped_and_never_cut(command, path, table):
    assert str(SHAPES) in " ".join(command(*table, path, columns=80).out.split())


def test_a_fix_is_never_cut_and_a_caveat_is_said_once(command):
    path = RECORDINGS / "h100" / "train_stack_memory.json.gz"
    findings = command("findings", path, "--format", "json").json

    summary, full = (command(one, path, columns=80).out for one in ("summary", "findings"))

    assert [one["fix"] in " ".join(summary.split()) for one in findings] == [True] * 3
    assert [one["caveat"].count("inflates") for one in findings] == [1] * 3
    assert (summary.count("inflate"), full.count("inflates")) == (1, 1)
    assert max(map(cell_len, (summary + full).splitlines())) <= 80


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--name", "GEMM"], [1000]),
        (["--name", "add|gelu"], [60, 40]),
        (["--name", "Functor<float>, std::array<char*"], [60, 40]),
        (["--sort", "total:asc", "--top", 2], [40, 60]),
        (["--name", "functor", "--sort", "name", "--top", 1], [40]),
    ],
)
def test_rows_are_filtered_then_sorted_then_limited(command, path, flags, expected):
    found = command("kernels", path, *flags, "--format", "json").json

    assert [one["total_ns"] // US for one in found] == expected


def test_a_column_that_tells_two_rows_apart_is_not_left_out(command, file):
    for at, call in ((0, "cudaLaunchKernel"), (100, "cudaGraphLaunch")):
        file.kernel(FAMILY.format("AddFunctor"), at + 20, at + 30, file.call(at, at + 10, call))

    shown = command("launches", file.write(), "--by", "name", columns=80).out

    assert ("cudaLaunchKernel" in shown, "cudaGraphLaunch" in shown) == (True, True)


def test_a_filtered_row_keeps_its_share_and_a_mistake_is_named(command, path):
    assert "12.0%" in command("kernels", path, "--name", "gelu").out
    assert "None of 3 rows matches" in command("kernels", path, "--name", "conv").out
    refused = command("kernels", path, "--sort", "tme")
    assert (refused.status, "total_ns" in refused.err) == (2, True)


def test_a_plugins_own_option_wins_over_a_shared_flag(command, path, monkeypatch):
    table = stepscope.Analysis(
        "mine",
        "",
        lambda trace, name: pd.DataFrame({"name": ["b", "a"], "given": name}),
        options=(stepscope.Option("name", "", "none"),),
    )
    install(monkeypatch, acme=lambda: plugin(analyses=lambda self: [table]))

    found = command("mine", path, "--name", "x", "--sort", "name", "--format", "csv")

    assert found.out == "rank,name,given\n0,a,x\n0,b,x\n"


def test_a_cpu_job_hears_of_no_device_only_where_it_matters(command):
    def said(*words):
        result = command(*words, RECORDINGS / "pairs" / "slow_rank", "--jobs", 1)
        return result.out + result.err

    told = {one: said(one) for one in ("summary", "steps", "operators", "kernels", "diagnostics")}

    assert [text.count("no_device_events") for text in told.values()] == [1, 0, 0, 1, 1]
    assert "device" not in told["steps"]
    assert "\n  collectives " in told["summary"]
    assert said("whatif", "--scale", "collectives=0") == said(
        "whatif", "--scale", "device_collectives=0"
    )


def test_failed_device_tracing_is_always_told(command, file):
    file.operator("aten::mm", 0, 10)
    file.call(2, 4)

    assert "device tracing failed" in command("operators", file.write()).err


@pytest.mark.parametrize("name", ["h100/train_stack_memory.json.gz", "gloo/1f1b"])
def test_every_table_fits_80_columns(name):
    session = stepscope.load(RECORDINGS / name).session
    forms = {name: one for name, one in views(session.hooks).items() if name != "events"}
    asked = {name: requests_for(one, session.hooks) for name, one in forms.items()}
    together = {f"{name}/{key}": one for name, own in asked.items() for key, one in own.items()}
    results, widest = run(session, together, Selection()), {}

    for name, requests in asked.items():
        tables = {key: results.tables[f"{name}/{key}"] for key in requests}
        own = Results(requests, tables, results.diagnostics)
        view = view_of(own, own.outcome("table"), Selection())
        print_table(Console(file=(text := io.StringIO()), width=80), tables["table"], view=view)
        widest[name] = max(map(cell_len, text.getvalue().splitlines()))

    assert len(widest) > 50
    assert {name: width for name, width in widest.items() if width > 80} == {}
