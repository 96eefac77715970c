import csv
import io
import re
import threading

import pandas as pd
import pytest

import stepscope
from stepscope.cli import inputs

TABLES = list(stepscope.Registry(discover=False).analyses)
PIE_COLUMNS = [{"type": "string", "name": "name"}, {"type": "number", "name": "value"}]


@pytest.fixture
def path(file):
    file.metadata["deviceProperties"] = [{"id": 0, "name": "NVIDIA L4"}]
    for step, (start, side) in enumerate([(0, 2), (10_000, 4)]):
        file.step(step, start, start + 10_000)
        file.operator("aten::mm", start, start + 2000, args={"Input Dims": [[side, side]]})
        call = file.call(start + 500, start + 1000)
        file.kernel("volta_sgemm_32x32_nn", start + 2000, start + 2000 + side * 1250, call)
    file.operator("aten::view", 19_000, 19_100, args={"Input Dims": [[4]]})
    return file.write()


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_every_format_holds_the_same_table(command, path, tmp_path, name, monkeypatch):
    traces = stepscope.load(path)
    expected = stepscope.table(name, traces)
    records = command(name, path, "--format", "json").json
    monkeypatch.setattr(inputs, "load", lambda *_, **__: traces)  # the other formats need no load
    rows = list(csv.DictReader(io.StringIO(command(name, path, "--format", "csv").out)))
    markdown = command(name, path, "--format", "markdown").out.splitlines()
    command(name, path, "-o", tmp_path / "out.parquet")

    assert records == expected.astype(object).where(expected.notna(), None).to_dict("records")
    assert rows == [{k: "" if v is None else str(v) for k, v in one.items()} for one in records]
    assert markdown[0].strip("| ").split(" | ") == list(expected.columns)
    assert len(markdown) == len(records) + 2
    # pandas 2 reads text in the storage that this option names.
    with pd.option_context("mode.string_storage", stepscope.TEXT.storage):
        stored = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(stored, expected)
    assert command(name, path).status == 0
    times = [value for one in records for key, value in one.items() if key.endswith("_ns")]
    assert all(value is None or type(value) is int for value in times)


def test_steps_and_top_select_rows(command, path):
    def kernel_time(steps):
        return command("kernels", path, "--steps", steps, "--format", "json").json[0]["total_ns"]

    assert [kernel_time(steps) for steps in ("0:1", "1:", ":2", "1")] == [2500, 5000, 7500, 5000]
    assert len(command("operators", path, "--top", 2, "--format", "json").json) == 2
    assert len(command("operators", path, "--top", 2, "--format", "csv").out.splitlines()) == 3


def test_the_pies_as_json(command, path):
    pies = command("pies", path, "--format", "json").json

    assert pies == {
        f"{side}_{part}_time": {
            "title": f"{side.title()} {part.title()} Time (us)",
            "columns": PIE_COLUMNS,
            "rows": rows,
        }
        for side, part, rows in [
            ("device", "total", [["aten::mm", 7.5]]),
            ("device", "self", [["aten::mm", 7.5]]),
            ("host", "total", [["aten::mm", 4.0], ["aten::view", 0.1]]),
            ("host", "self", [["aten::mm", 3.0], ["aten::view", 0.1]]),
        ]
    }


def test_a_name_repeats_in_a_pie_by_shape(command, path):
    pies = command("pies", path, "--by-shape", "--format", "json").json

    assert pies["device_self_time"]["rows"] == [["aten::mm", 5.0], ["aten::mm", 2.5]]
    assert re.search(r"aten::mm +\[\[4, 4\]\] +█+.* 66.7%", command("pies", path, "--by-shape").out)


def test_a_pie_with_no_time_is_null_and_the_warning_is_on_stderr(command, file):
    file.operator("aten::mm", 0, 1000)

    result = command("pies", file.write(), "--format", "json")

    assert [pie is None for pie in result.json.values()] == [True, True, False, False]
    assert "no_device_events" in result.err
    assert "no_steps" in result.err


def test_the_summary_says_where_the_time_went(command, path):
    result = command("summary", path, columns=80)

    assert (result.status, result.err) == (0, "")
    assert "cuda: NVIDIA L4" in result.out
    assert "2; median 10.0 us" in result.out
    assert re.search(r"device_compute +██████ +3.75 us +37.5%", result.out)
    assert re.search(r"aten::mm +█+ +3.75 us +100.0% +1 call", result.out)
    assert re.search(r"volta_sgemm_32x32_nn +matmul", result.out)
    assert "ProfilerStep" not in result.out
    assert "cudaLaunchKernel" not in result.out
    assert max(map(len, result.out.splitlines()[1:])) <= 80


def test_a_long_load_shows_progress_on_stderr(command, file, monkeypatch):
    monkeypatch.setattr(inputs, "_LOG_INTERVAL_S", 0)
    for start in range(3000):
        file.kernel("k", start, start + 1)

    result = command("devices", file.write(), "--format", "json")

    assert re.search(r"Reading trace.json: \d+%", result.err)
    assert result.json[0]["events"] == 3000


def test_work_that_reports_nothing_still_shows_progress(command, file, monkeypatch):
    def load_when_shown(*paths, **options):
        drawn.wait(10)
        return load(*paths, **options)

    def draw_and_tell(display):
        draw(display)
        drawn.set()

    load, draw, drawn = inputs.load, inputs._ProgressDisplay._draw, threading.Event()
    changes = {"_LOG_INTERVAL_S": 0, "_BAR_DELAY_S": 0.01, "_LARGE_BYTES": 0}
    for name, value in (changes | {"load": load_when_shown}).items():
        monkeypatch.setattr(inputs, name, value)
    monkeypatch.setattr(inputs._ProgressDisplay, "_draw", draw_and_tell)
    file.kernel("k", 0, 1)

    assert re.match(r"Working on trace.json: \d+ s", command("devices", file.write()).err)


def test_the_demo_finds_its_slow_loader(command):
    breakdown = command("demo").out.partition(" went\n")[2]

    assert breakdown.split()[0] == "input"
    assert "enumerate(DataLoader)" in breakdown


@pytest.mark.slow
@pytest.mark.parametrize("vendor", ["cuda", "xpu"])
def test_a_plugins_demo_is_read_by_that_plugin(command, vendor):
    assert f"Device   {vendor}: " in command("demo", vendor).out


def test_plugins_and_tables_are_listed(command):
    plugins = {row["name"]: row for row in command("plugins", "--format", "json").json}

    assert plugins["xpu"]["origin"].startswith("stepscope-xpu ")
    assert all(row["loaded"] for row in plugins.values())
    assert [row["name"] for row in command("tables", "--format", "json").json] == TABLES
    assert set(TABLES) <= set(command("--help").out.replace(",", "").split())
