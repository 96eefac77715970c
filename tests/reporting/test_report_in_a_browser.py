"""Drives the report in Chromium, as a reader would."""

import re
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
from plotly.graph_objects import Bar, Figure, Pie

import stepscope
import stepscope_xpu
from hostile import HOSTILE, hostile_plugin, hostile_trace
from made_up_plugins import plugin
from places import RECORDINGS, SHARED_TRACES
from stepscope import table
from stepscope.model.vocabulary import CATEGORIES
from stepscope.support.wording import duration

pytest.importorskip("playwright")
from browser import READY
from browsing import all_rows, shown, started, time_range, watched

INPUTS = {
    "cuda": SHARED_TRACES / "cuda/h100_memory_stack.json.gz",
    "xpu": Path(stepscope_xpu.__file__).with_name("simulated.json.gz"),
    "rocm": SHARED_TRACES / "rocm/mi250_no_version_keys.json.gz",
    "xplane": RECORDINGS / "tensorflow_explicit",
    "cpu": RECORDINGS / "pairs/slow_loader.json.gz",
    "job": RECORDINGS / "gloo/slow_loader",
}


@pytest.fixture(scope="module")
def browser():
    yield from started("chromium")


@contextmanager
def opened(browser, traces, folder, **options):
    stepscope.report(traces, file := folder / "report.html", **options)
    with watched(browser, file) as page:
        page.wait_for_selector(READY)
        yield page


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[pytest.mark.shared] if SHARED_TRACES in path.parents else [])
        for name, path in INPUTS.items()
    ],
)
def report(request, browser, tmp_path_factory):
    traces = stepscope.TraceCollection(dict(stepscope.load(INPUTS[request.param])))
    with opened(browser, traces, tmp_path_factory.mktemp("report")) as page:
        yield page, traces


def label(category, traces):
    has_device = traces[min(traces)].devices
    return category if has_device else category.replace("device_collectives", "collectives")


def plotted(page, key):
    return page.eval_on_selector(f"#{key}", "chart => chart.data")


def picture(page):
    """Return what the timeline's first track shows, once it is drawn."""
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.eval_on_selector(".tracks canvas", "canvas => canvas.toDataURL()")


def test_the_first_screen_has_the_step_its_breakdown_and_the_findings(report):
    page, traces = report
    steps, findings = table("steps", traces).query("complete"), table("findings", traces).head(3)
    parts = {one: steps[f"{one}_ns"].mean() for one in CATEGORIES if steps[f"{one}_ns"].any()}

    rows = page.locator("#overview .breakdown tr").all_inner_texts()

    assert page.inner_text(".figure") == duration(steps["duration_ns"].mean())
    assert {row.split()[0]: row.split("\t")[1] for row in rows} == {
        label(name, traces): duration(time_ns) for name, time_ns in parts.items()
    }
    assert page.locator(".gain b:visible").all_inner_texts() == [
        *map(duration, findings["gain_ns"])
    ]
    answer = page.eval_on_selector("#overview", "one => one.offsetTop + one.offsetHeight")
    assert answer <= 720


def test_the_tables_and_charts_have_the_numbers_of_the_tables(report):
    page, traces = report
    columns = ["calls", "host_self_ns", "host_total_ns"]
    columns += ["device_self_ns", "device_total_ns"] if traces[min(traces)].devices else []
    operators = table("operators", traces).groupby(["name", "kind"])[columns].sum()
    kernels = table("kernels", traces).groupby("name")["total_ns"].sum()
    steps = table("steps", traces).groupby("step").mean()
    unit = page.text_content("#steps-chart .ytitle").removeprefix("Time (").removesuffix(")")
    unit_ns = {"s": 1e9, "ms": 1e6, "us": 1e3}[unit]

    found = all_rows(page, "operators-table")
    bars = {one["name"]: one["y"] for one in plotted(page, "steps-chart")}

    assert {
        (row["name"], row["kind"]): {one: row[one] for one in columns} for row in found
    } == operators.to_dict("index")
    assert {row["name"]: row["total_ns"] for row in all_rows(page, "kernels-table")} == dict(
        kernels
    )
    assert bars == {
        label(one, traces): pytest.approx((steps[f"{one}_ns"] / unit_ns).tolist())
        for one in CATEGORIES
        if steps[f"{one}_ns"].any()
    }
    own = operators.drop(["step", "runtime"], level="kind", errors="ignore")["host_self_ns"]
    (pie,) = plotted(page, "operators-host_self")
    assert (pie["values"][0], sum(pie["values"])) == (own.max(), own.sum())
    assert page.locator(".chart:visible:not(:has(.main-svg))").count() == 0


def test_a_table_sorts_and_filters(report):
    page, traces = report
    operators = table("operators", traces).groupby(["name", "kind"], as_index=False)["calls"].sum()
    header = page.locator("#operators-table [data-column=calls] button")
    word = max(re.findall(r"[A-Za-z]+", operators["name"].iloc[len(operators) // 2]), key=len)

    header.click()
    falling = [row["calls"] for row in all_rows(page, "operators-table")]
    header.press("Enter")
    rising = [row["calls"] for row in shown(page, "operators-table")]
    page.fill("#operators-table input", word.upper())
    filtered = [row["name"] for row in shown(page, "operators-table")]
    page.fill("#operators-table input", "")

    assert rising == falling[::-1] == sorted(operators["calls"])
    assert sorted(filtered) == sorted(
        one for one in operators["name"] if word.lower() in one.lower()
    )
    assert 0 < len(filtered) < len(operators)


def test_the_timeline_zooms_by_mouse_and_keyboard(report):
    page, traces = report
    steps = table("steps", traces)
    lengths = steps.loc[steps["step"] == int(page.input_value(".timeline select")), "duration_ns"]
    page.locator(".viewport").scroll_into_view_if_needed()
    (start, end), whole, box = (
        time_range(page),
        picture(page),
        page.locator(".ruler canvas").bounding_box(),
    )
    quarter = (end - start) / 4

    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 3 / 4, box["y"] + 10)
    page.mouse.up()
    dragged, zoomed = time_range(page), picture(page)
    page.press(".viewport", "+")
    page.press(".viewport", "d")
    by_keys = time_range(page)
    page.press(".viewport", "0")

    assert end in lengths.tolist() if len(traces) == 1 else end >= lengths.min()
    assert dragged == pytest.approx([start + quarter, end - quarter], abs=quarter / 50)
    assert by_keys == pytest.approx(
        [start + 1.75 * quarter, end - 1.25 * quarter], abs=quarter / 50
    )
    assert zoomed != whole == picture(page)
    assert page.locator(".tracks .label").first.inner_text() == "Critical path"


def test_a_job_shows_its_straggler_and_a_chart_zooms_and_follows_the_theme(browser, tmp_path):
    traces = stepscope.TraceCollection(dict(stepscope.load(INPUTS["job"])))
    delays = table("stragglers", traces, by="step").pivot(index="rank", columns="step")
    axis = "chart => chart.layout.xaxis.range"
    ink = "chart => chart.layout.font.color"

    with opened(browser, traces, tmp_path) as page:
        (heat,) = plotted(page, "rank_delays-chart")
        chart = page.locator("#steps-chart")
        whole, light = chart.evaluate(axis), chart.evaluate(ink)
        chart.hover()
        chart.get_by_role("button", name="Zoom in").press("Enter")
        zoomed = chart.evaluate(axis)
        page.press("#theme", "Enter")
        page.wait_for_function(
            "light => document.querySelector('.chart').layout.font.color != light", arg=light
        )
        page.press("input[name=measure]:checked", "ArrowRight")
        page.wait_for_selector("#rank_steps-chart .hm")
        page.set_viewport_size({"width": 375, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 375")

        assert "Straggler: rank 1 delays the others" in page.inner_text("#ranks")
        assert "those of rank 1, the straggler" in page.inner_text("#timeline")
    assert heat["z"] == [
        pytest.approx(row, abs=1e-3)
        for row in (delays["delay_caused_ns"] / 1e6).to_numpy().tolist()
    ]
    assert zoomed[1] - zoomed[0] == pytest.approx((whole[1] - whole[0]) / 2)


def test_names_stay_text_and_are_whole_on_demand(browser, file, tmp_path):
    traces = stepscope.load(hostile_trace(file), registry=stepscope.Registry([hostile_plugin()]))

    with opened(browser, traces, tmp_path) as page:
        page.fill("#kernels-table input", f"{HOSTILE}()")
        name = page.locator("#kernels-table .name").first
        short = name.inner_text()
        name.press("Enter")
        whole, in_details, address = (
            page.inner_text("#details h2"),
            page.inner_text("#details"),
            page.url,
        )
        page.keyboard.press("Escape")
        page.press(".viewport", "ArrowDown")
        page.press(".viewport", "ArrowDown")
        page.locator("#roofline-chart .point").first.hover(force=True)
        label = page.locator("#roofline-chart .hovertext").text_content()
        page.get_by_role("button", name=f"Inside {HOSTILE}").click()

        assert (short, whole) == (f"{HOSTILE}()", f"void at::native::{HOSTILE}()")
        assert page.inner_text(".selection b") == f"void at::native::{HOSTILE}()"
        assert "".join(HOSTILE.split()) in "".join(label.split())
        assert [row["name"] for row in shown(page, "modules-table")] == [HOSTILE]
        for section in ("overview", "operators", "timeline", "plugins"):
            assert HOSTILE in page.text_content(f"#{section}")
        assert f"{HOSTILE}/Inner" in in_details
        assert re.fullmatch(r"[\w?=&.%+-]+", address.partition("#")[2])
        page.evaluate(
            "to => { location.hash = to }", f"timeline?search={quote(HOSTILE)}&details={HOSTILE}"
        )
        page.get_by_text("This page does not have what the link points at.").wait_for()
        assert page.inner_text(".sought") == f"“{HOSTILE}”"
        assert page.locator("body img, body b b, main script, a:not([href^='#'])").count() == 0


def test_the_diff_has_the_numbers_of_its_table(browser, tmp_path):
    base, new = (
        stepscope.load(RECORDINGS / f"pairs/{one}_loader.json.gz") for one in ("slow", "fast")
    )
    expected = stepscope.diff(base, new).set_index(["kind", "name"])["change_ns"]

    with opened(browser, new, tmp_path, base=base) as page:
        assert page.inner_text(".figure") == duration(expected["step", "step"])
        for kind in ("category", "operator_host"):
            found = {row["name"]: row["change_ns"] for row in all_rows(page, f"{kind}-table")}
            assert found == dict(expected[kind])
        assert page.locator(".chart .main-svg").first.is_visible()


def test_a_plugins_figures_are_drawn_with_their_names_as_text(browser, file, tmp_path):
    name = '<a href="https://example.invalid">gemm<b></a>'
    file.run("aten::mm", 0, 10, name, 20, 50)

    def sections(self, table):
        kernels = table("kernels")
        names, times = kernels["name"].tolist(), kernels["total_ns"].to_numpy()
        figures = [Figure(Bar(x=names, y=times)), Figure(Pie(labels=names, values=times))]
        return [stepscope.ReportSection("Mine", figures)]

    trace = file.load(registry=stepscope.Registry([plugin(report_sections=sections)]))
    with opened(browser, trace, tmp_path) as page:
        assert page.locator("#section-0-0 .xtick text").text_content() == name
        assert page.locator("#section-0-0 .bars .point").count() == 1
        assert page.locator("#section-0-1 .slice").count() == 1
        assert page.locator("#section-0 svg a").count() == 0
