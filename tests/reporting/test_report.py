"""What the report holds. The tests in a browser have what a reader does with it."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import stepscope
from made_up_plugins import plugin
from places import RECORDINGS
from report_page import Markup, report_of, with_steps
from simulated_job import MS, SimulatedJob
from stepscope import Analysis, Registry, algebra
from stepscope.model.vocabulary import CATEGORIES
from stepscope.reporting import grids
from stepscope.reporting.charts.chart import CATEGORY_COLOURS
from trace_file import TraceFile


def test_a_section_without_data_names_the_option_that_records_it(file, tmp_path):
    file.step(0, 0, 100)
    file.operator("aten::mm", 10, 20)

    sections = report_of(file.load(), tmp_path).sections

    assert "record_shapes=True" in sections["operators"]
    assert "record_shapes=True" in sections["roofline"]
    assert "profile_memory=True" in sections["memory"]
    assert "with_stack=True" in sections["modules"]
    assert "profiler's activities" in sections["kernels"]
    assert "profiler's activities" in sections["idle"]


def test_the_option_is_that_of_the_profiler_that_wrote_the_trace(tmp_path):
    sections = report_of(stepscope.load(RECORDINGS / "jax"), tmp_path).sections

    assert "device_tracer_level" in sections["kernels"]


def test_totals_have_their_tables_and_no_timeline(file, tmp_path):
    page = report_of(algebra.aggregate(with_steps(file, 100, 300).load()), tmp_path)

    assert page.rows("kernels-table", "name", "calls", "total_ns") == [("gemm", 2, 320)]
    assert "only totals" in page.sections["timeline"]
    assert "Steps" not in page.sections["overview"].partition("warning")[0]
    assert "Mean step" not in page.text


def test_a_long_table_keeps_its_largest_rows_and_says_so(file, tmp_path, monkeypatch):
    monkeypatch.setattr(grids, "MOST_ROWS", 2)
    for number in range(5):
        file.kernel(f"k{number}", 100 * number, 100 * number + 10 + number)

    page = report_of(file.load(), tmp_path)

    assert page.rows("kernels-table", "name") == [("k4",), ("k3",)]
    assert "holds the first 2 of 5 rows" in page.sections["kernels"]


def test_a_cut_table_keeps_what_is_large_on_the_host_and_the_largest_modules(
    file, tmp_path, monkeypatch
):
    monkeypatch.setattr(grids, "MOST_ROWS", 2)
    for number, start in enumerate(range(100, 500, 100)):
        file.frame(f"nn.Module: M{number}", start, start + 30)
        file.run(f"op{number}", start + 1, start + 20, "k", start + 30, start + 40 + number)
    file.operator("slow_host", 1000, 9000)

    page = report_of(file.load(), tmp_path)

    assert page.rows("operators-table", "name") == [("op3",), ("slow_host",)]
    assert page.rows("modules-table", "name") == [("M2",), ("M3",)]


def test_among_ranks_without_a_device_the_page_shows_one_that_has_one(file, tmp_path):
    on_host = TraceFile(None)
    on_host.metadata["distributedInfo"] = {"rank": 1}
    on_host.step(0, 0, 900)
    file.metadata["distributedInfo"] = {"rank": 0}

    page = report_of(stepscope.load([bytes(with_steps(file, 100)), bytes(on_host)]), tmp_path)

    assert "idle 40 ns (40.0% of the 100 ns step on ranks that have one)" in page.text
    assert "those of rank 0" in page.sections["timeline"]


def test_many_long_names_leave_the_file_small(file, tmp_path):
    file.step(0, 0, 400_000)
    for number in range(400):
        name, start = f"{number}{'<' * 8000}", 100 * number
        file.run(name, start + 1, start + 20, name, start + 30, start + 90)

    stepscope.report(file.load(), tmp_path / "report.html")

    assert (tmp_path / "report.html").stat().st_size < 12_000_000


def test_a_job_is_summed_over_its_ranks_unless_one_is_picked(tmp_path):
    job = SimulatedJob(tmp_path / "job", 3)
    for number in range(2):
        with job.step(number):
            job.compute(10 * MS, {2: 5 * MS})
            job.collective(transfer_ns=MS)
    traces = job.load()

    whole, one = report_of(traces, tmp_path), report_of(traces, tmp_path, rank=0)

    assert whole.rows("collectives-table", "calls", "wait_ns", "transfer_ns") == [
        (6, 20 * MS, 6 * MS)
    ]
    assert one.rows("collectives-table", "calls", "wait_ns", "transfer_ns") == [
        (2, 10 * MS, 2 * MS)
    ]
    assert whole.rows("ranks-table", "rank", "is_straggler")[0] == (2, "yes")
    assert "rank 2, the straggler" in whole.sections["timeline"]
    assert "rank 2: gemm" in [bar.name for bar in one.bars("Critical path")]


@pytest.mark.parametrize("place", ["compute", "combine"])
def test_a_plugins_tables_are_shown_and_one_that_fails_costs_only_itself(file, tmp_path, place):
    def odd(trace):
        return pd.DataFrame({"wait_ns": ["long"], 7: [[1, 2]], "ratio": [np.inf], "none": [None]})

    broken = Analysis("broken", "", **{"compute": odd, place: lambda _: 1 / 0})
    tables = plugin(analyses=lambda self: [broken, Analysis("memory", "Our own.", odd)])

    page = report_of(with_steps(file, 100).load(), tmp_path, registry=Registry([tables]))

    assert page.rows("plugin-1", "wait_ns", "7", "none") == [("long", "[1, 2]", None)]
    assert "It failed" in page.sections["plugins"]
    assert "the plugin 'acme' failed" in page.sections["overview"]
    assert "profile_memory" in page.sections["memory"]


def test_the_command_writes_the_page_and_refuses_what_is_none(command, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = with_steps(file, 100).write()

    result = command("report", path)

    assert (result.status, result.out) == (0, "")
    assert "MB to stepscope-report.html" in result.err
    assert "100 ns" in Markup((tmp_path / "stepscope-report.html").read_text("utf-8")).text
    assert "ends in .html" in command("report", path, "-o", "report.pdf").err
    assert "is a folder" in command("report", path, "-o", tmp_path).err
    assert "no device is named" in command("report", path, "--device-spec", "nonesuch").err
    assert "write HTML" in command("summary", path, "-o", "summary.html").err
    assert "write HTML" in command("kernels", path, "--format", "csv", "-o", "k.html").err


def test_the_page_of_a_diff_is_written_even_if_its_gate_fails(command, file, tmp_path):
    base = with_steps(file, 100, 100).write().rename(tmp_path / "base.json")
    file.events.clear()
    new = with_steps(file, 150, 150).write()

    result = command("diff", base, new, "--fail-above", 10, "-o", tmp_path / "diff.html")

    page = Markup((tmp_path / "diff.html").read_text("utf-8"))
    assert result.status == 1
    assert "Failed: the step got slower by more than 10%. Mean step +50 ns" in page.text
    assert page.rows("family-table", "name", "change_ns") == [("matmul", 50)]


# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
SIGHTS = {
    "all cones": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def as_lab(colour, sight):
    encoded = np.array(list(bytes.fromhex(colour[1:]))) / 255
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    x, y, z = np.cbrt(TO_XYZ @ (sight @ linear).clip(0, 1) / TO_XYZ.sum(axis=1))
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("sight", SIGHTS)
def test_any_two_categories_differ_in_colour_for_colour_blind_readers_too(sight):
    seen = [as_lab(CATEGORY_COLOURS[one], np.array(SIGHTS[sight])) for one in CATEGORIES]

    assert min(np.linalg.norm(one - other) for one, other in combinations(seen, 2)) > 15
