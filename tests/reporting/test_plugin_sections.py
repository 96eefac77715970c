"""The sections that plugins add to a report."""

import numpy as np
import pandas as pd
import pytest
from plotly.graph_objects import Bar, Figure, Scatter

from made_up_plugins import plugin
from report_page import report_of
from stepscope import Analysis, Registry, ReportSection


@pytest.fixture
def with_sections(file, tmp_path):
    for step in range(3):
        file.step(step, 100 * step, 100 * step + 100)
        file.run("aten::mm", 100 * step, 100 * step + 10, "gemm", 100 * step + 20, 100 * step + 50)

    def report(*hooks, **options):
        plugins = [plugin(f"p{at}", report_sections=hook) for at, hook in enumerate(hooks)]
        return report_of(file.load(registry=Registry(plugins)), tmp_path, **options)

    return report


def test_a_section_has_its_text_figure_and_table_for_the_reports_steps(with_sections):
    def sections(self, trace, traces, table):
        totals = table("kernels").groupby("name")[["total_ns"]].sum()
        text = f"{len(trace.steps)} of {len(traces[0].steps)} steps"
        yield ReportSection("Mine", [text, Figure(Bar(x=["a"], y=[2])), totals])

    page = with_sections(sections, steps=range(1, 3))

    assert page.sections["section-0"].startswith("Mine 2 of 3 steps")
    assert page.data["section-0-1"]["data"] == [{"type": "bar", "x": ["a"], "y": [2]}]
    assert page.rows("section-0-2", "name", "total_ns") == [("gemm", 60)]


@pytest.mark.parametrize(
    ("faulty", "said"),
    [
        (lambda self: 1 / 0, "ZeroDivisionError"),
        (lambda self: ["text"], "ReportSection objects"),
        (lambda self: [ReportSection("Bad", [3])], "a DataFrame or a plotly figure"),
        (lambda self, table: [ReportSection("Bad", table("nothing"))], "no table 'nothing'"),
    ],
)
def test_a_plugin_that_fails_loses_only_its_own_sections(with_sections, faulty, said):
    page = with_sections(faulty, lambda self: [ReportSection("Good", "It stands.")])

    assert page.sections["section-0"].startswith("Good It stands.")
    assert "section-1" not in page.sections
    assert "'p0' failed in stepscope_report_sections" in page.text
    assert said in page.text


def test_text_in_a_section_stays_text(with_sections):
    name = '<a href="https://example.invalid">x</a><script>alert(1)</script>'
    figure = Figure(Bar(x=[name], y=[1], hovertemplate="%{x}<br>%{y}<extra></extra>"))

    page = with_sections(
        lambda self: [ReportSection(name, [name, figure, pd.DataFrame({name: [name]})])]
    )

    (bar,) = page.data["section-0-1"]["data"]
    assert page.sections["section-0"].startswith(f"{name} {name}")
    assert bar["x"] == [name.replace("<", "&lt;")]
    assert bar["hovertemplate"] == "%{x}<br>%{y}<extra></extra>"


def test_a_figure_that_is_too_large_is_left_out_with_a_note(with_sections):
    figure = Figure(Scatter(y=np.random.default_rng(0).random(400_000)))

    page = with_sections(lambda self: [ReportSection("Large", figure)])

    assert "is left out" in page.sections["section-0"]
    assert "section-0-0" not in page.data


def test_a_section_is_lost_with_another_plugins_table_that_it_needs(file, tmp_path):
    file.operator("aten::mm", 0, 10)
    owner = plugin("owner", analyses=lambda self: [Analysis("theirs", "", lambda trace: 1 / 0)])
    user = plugin("user", report_sections=lambda self, table: [ReportSection("A", table("theirs"))])

    page = report_of(file.load(registry=Registry([owner, user])), tmp_path)

    assert "'user' failed in stepscope_report_sections" in page.text
    assert "'owner' failed in the table 'theirs'" in page.text


def test_a_table_keeps_the_labels_of_its_rows_and_of_its_column_levels(file, tmp_path):
    file.kernel("gemm", 0, 10)

    def sections(self):
        table = pd.DataFrame({("time", "sum"): [3], ("time", "most"): [2]}, index=["mine"])
        return [ReportSection("Mine", [table])]

    page = report_of(file.load(registry=Registry([plugin(report_sections=sections)])), tmp_path)

    assert page.rows("section-0-0", "index", "time sum", "time most") == [("mine", 3, 2)]
