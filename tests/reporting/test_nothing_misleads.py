"""Ways in which a page with right numbers could still mislead."""

import pytest

import stepscope
from places import RECORDINGS
from report_page import report_of
from simulated_job import MS, SimulatedJob, with_a_slow_rank


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    trace = stepscope.load(RECORDINGS / "h100/train_stack_memory.json.gz")[0]
    return report_of(trace, tmp_path_factory.mktemp("report")), trace


def test_the_holders_of_the_peak_add_up_to_it_with_what_was_there_before(training):
    page, trace = training

    holders = dict(page.rows("holders-table-0", "operator", "bytes"))

    peak = stepscope.table("memory", trace, by="peak").query("device == 0")["peak_bytes"].item()
    assert sum(size for (size,) in page.rows("holders-table-0", "bytes")) == peak
    assert round(holders["(before the recording)"] / 1e6) == 572
    assert len(holders) <= 12  # so all are in sight


def test_each_table_and_chart_says_whether_it_has_sums_or_means(training):
    page, _ = training

    silent = [key for key, one in page.data.items() if "columns" in one and not one["over"]]

    assert silent == ["diagnostics-table"]
    assert "Kernels Sums over the whole trace (2 steps)" in page.sections["kernels"]
    assert "Device self time Sums over the whole trace (2 steps)" in page.sections["operators"]
    assert "Why the device was idle Means over 2 complete steps" in page.sections["idle"]


def test_the_roofline_has_a_device_column_and_a_key(training):
    page, _ = training

    assert page.rows("roofline-table", "device")[0] == (0,)
    assert "its area the time" in page.sections["roofline"]
    assert "Roof share The least time" in page.sections["roofline"]


@pytest.mark.filterwarnings("ignore::stepscope.StepscopeWarning")
@pytest.mark.parametrize("loss", ["missing", "cut off"])
def test_a_lost_rank_is_told_on_the_first_screen_and_unfolded(tmp_path, loss):
    job = SimulatedJob(tmp_path / "job", 3)
    for number in range(4):
        with job.step(number):
            job.compute(MS, {1: 5 * MS})
            job.collective()
    lost = job.write() / "1.json"
    if loss == "missing":
        lost.unlink()
    else:
        lost.write_bytes(lost.read_bytes()[: lost.stat().st_size * 6 // 10])

    page = report_of(stepscope.load(job.folder), tmp_path)

    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    unfolded = html.partition('<div class="warnings grave"')[2].partition("</div>")[0]
    assert {"missing": "missing_ranks", "cut off": "truncated"}[loss] in unfolded
    assert "Mean step of what was read" in page.sections["overview"]
    if loss == "missing":
        assert "job, 2 of 3 ranks" in page.sections["overview"]
        assert page.rows("ranks-table", "is_straggler", "wait_ns") == [(None, None)] * 2
        assert page.rows("collectives-table", "transfer_ns", "unknown_ns") == [(None, 48 * MS)]
    else:
        assert "Sums over the steps that no rank lacks" in page.sections["collectives"]


@pytest.mark.parametrize(("extra_ns", "strongest"), [(10_000, 0.01), (5 * MS, 1)])
def test_only_a_real_difference_has_a_strong_colour(tmp_path, extra_ns, strongest):
    job = SimulatedJob(tmp_path / "job", 2)
    for number in range(3):
        with job.step(number):
            job.compute(10 * MS, {1: extra_ns * (number > 0)})
            job.collective()

    charts = stepscope.charts(job.load())

    for name in ("rank_delays", "rank_steps"):
        (heat,) = charts[name].data
        share = (max(map(max, heat.z)) - heat.zmin) / (heat.zmax - heat.zmin)
        assert share == pytest.approx(strongest, abs=0.01)


def test_a_collective_with_no_match_is_drawn_as_not_known(tmp_path):
    page = report_of(with_a_slow_rank(tmp_path / "job", 2).load()[0], tmp_path)

    assert [one["name"] for one in page.data["collectives-chart"]["data"]] == ["not known"]
    assert page.rows("collectives-table", "transfer_ns", "unknown_ns") == [(None, 12 * MS)]
    assert [bar.category[0] for bar in page.bars("Collectives")] == ["wait not known"]


def test_a_wait_that_nothing_explains_is_drawn_as_a_wait(file, tmp_path):
    file.step(0, 0, 6 * MS)
    file.run("aten::mm", 20, 40, "gemm", 50, 100)
    file.kernel("late", 5 * MS, 6 * MS, file.call(60, 70))

    longest = max(
        report_of(file.load(), tmp_path).bars("Critical path"), key=lambda one: one.length
    )

    name, _, is_wait = longest.category
    assert (longest.name, name, is_wait) == ("unexplained wait at late", "unexplained", True)


def test_the_ranks_have_their_extra_time_and_a_cpu_job_no_devices_collectives(tmp_path):
    on_gpus = report_of(with_a_slow_rank(tmp_path / "job", 2).load(), tmp_path)
    on_cpus = report_of(stepscope.load(RECORDINGS / "gloo/slow_loader"), tmp_path)

    assert on_gpus.rows("ranks-table", "rank", "extra_compute_ns", "delay_caused_ns") == [
        (1, 5 * MS, 5 * MS),
        (0, -5 * MS, 0),
    ]
    assert "collectives exposed communication" in on_cpus.text
    assert "device_collectives" not in on_cpus.text
