"""What Jupyter shows of our objects, and the charts as figures."""

import pickle
import re

import pandas as pd
import pytest

import stepscope
from hostile import HOSTILE, hostile_plugin, hostile_trace
from places import RECORDINGS
from report_page import Markup
from stepscope.reporting.charts.details import memory_chart
from stepscope.reporting.charts.job import step_times_chart


def test_a_trace_a_collection_and_a_summary_show_names_as_text(file):
    traces = stepscope.load(hostile_trace(file).rename(file.path.with_name("<img>.json")))
    shown = [Markup(one._repr_html_()) for one in (traces[0], traces, stepscope.summary(traces))]

    assert all("<img>.json" in one.text and not {"img", "script"} & {*one.tags} for one in shown)
    assert "1 step, of 10.0 us on average" in shown[0].text
    assert f"device 0 {HOSTILE} 1 1 Steps" in shown[0].text
    assert "Mean step 10.0 us device_compute" in shown[2].text
    assert f"{HOSTILE} 7.00 us 100.0%".replace(" ", "") in shown[2].text.replace(" ", "")


def test_a_collection_is_shown_without_loading_a_rank():
    traces = stepscope.TraceCollection(dict.fromkeys(range(100), lambda: 1 / 0))

    assert re.match("100 ranks .* And 84 more ranks", Markup(traces._repr_html_()).text)


def test_a_summary_is_still_plain_text(file):
    summary = stepscope.summary(stepscope.load(hostile_trace(file)))

    assert summary.startswith("Trace")
    assert pickle.loads(pickle.dumps(summary)) == summary


@pytest.mark.slow
def test_each_chart_is_a_figure_with_units_on_its_axes(file):
    size = {"Bytes": 512, "Total Allocated": 512, "Device Type": 1, "Device Id": 0}
    file.event("cpu_instant_event", "[memory]", 500, 500, args=size)
    one = stepscope.load(hostile_trace(file), registry=stepscope.Registry([hostile_plugin()]))
    job = stepscope.load(RECORDINGS / "gloo/slow_loader")

    figures = stepscope.charts(job) | stepscope.charts(one) | stepscope.charts(one, base=one)

    pies = [f"{side}_{part}_time" for side in ("device", "host") for part in ("total", "self")]
    assert figures.keys() == {
        *("breakdown", "steps", "timeline", "idle", "roofline", "memory", "collectives"),
        *("rank_delays", "rank_steps", "change", "base_steps", "new_steps"),
        *pies,
        *(f"{pie}_by_shape" for pie in pies),
    }
    for name, figure in figures.items():
        titles = [axis.title.text for axis in (figure.layout.xaxis, figure.layout.yaxis)]
        assert "_time" in name or re.search(r"\(.+\)$", titles[0])
        assert not titles[1] or re.search(r"\(.+\)$", titles[1])
        assert not re.search(r"<img|</script|\$a", str(figure.to_dict()["data"]))
    by_chart = [figures[name].data for name in ("steps", "timeline", "base_steps")]
    colours = {
        bar.marker.color for bars in by_chart for bar in bars if bar.name == "device_compute"
    }
    assert colours == {figures["breakdown"].data[0].marker.color[0]}
    assert figures["breakdown"].data[0].x[0] == 7


def test_many_steps_share_bars_and_the_figure_says_so(file):
    for number in range(400):
        file.step(number, 1000 * number, 1000 * number + (300 if number % 2 else 100))

    figure = stepscope.charts(file.load())["steps"]

    assert (figure.data[0].x[0], set(figure.data[0].y)) == ("0 to 1", {200})
    assert (
        figure.layout.title.subtitle.text
        == "A bar is a mean step<br>Thinned: each bar is the mean of 2 steps."
    )


def test_thinning_keeps_a_peak_of_memory_and_a_slow_step_of_a_rank():
    levels = pd.Series(range(10_000)) % 2 * 10
    levels[4321] = 900
    pool = {"device": 0, "allocator": "device", "reserved_bytes": float("nan")}
    events = pd.DataFrame({**pool, "start_ns": levels.index, "allocated_bytes": levels})
    cells = pd.DataFrame(
        {"rank": levels.index % 2, "step": levels.index // 2, "duration_ns": levels}
    )

    memory, heat = memory_chart(events, ""), step_times_chart(cells)

    assert max(memory.data[0]["y"]) == max(heat.data[0]["z"][1]) == pytest.approx(900)
    assert max(len(memory.data[0]["y"]), len(heat.data[0]["x"])) < 2000
    assert memory.note.startswith("Thinned")
    assert "Thinned" in heat.note
