"""The timeline's data: its steps and ranks, what each event is part of, and how it is thinned."""

import pytest

import stepscope
from forks import watch_forks
from made_up_plugins import plugin
from places import RECORDINGS
from report_page import report_of, with_steps
from simulated_job import CALL_NS, MS, SimulatedJob, with_a_slow_rank
from stepscope.reporting import focus, gathering
from stepscope.reporting.timeline import layout
from stepscope.session import computing
from stepscope.support import processes
from trace_file import rows


def spans(bars):
    return [(bar.name, bar.start, bar.length) for bar in bars]


def test_it_opens_on_the_median_step_and_has_the_slowest(file, tmp_path):
    page = report_of(with_steps(file, 100, 900, 300, *[200] * 8).load(), tmp_path)

    assert [one["title"] for one in page.timeline["views"][:2]] == [
        "Step 7, the median: 200 ns",
        "Step 1, the slowest: 900 ns",
    ]
    assert spans(page.bars("stream 7", view=1)) == [("gemm", 40, 860)]
    assert sum(bar.length for bar in page.bars("Critical path", view=1)) == 900


def test_the_step_of_the_longest_gap_is_among_many(file, tmp_path):
    for step, start in enumerate(range(0, 20_000, 1000)):
        late = 600 if step == 15 else 40
        file.step(step, start, start + 1000)
        file.run("aten::mm", start + 10, start + late - 10, "gemm", start + late, start + 1000)

    page = report_of(file.load(), tmp_path)

    view = [one["step"] for one in page.timeline["views"]].index(15)
    assert page.rows("gaps-table", "gap", "step", "duration_ns", "cause")[0] == (
        "Gap 1",
        15,
        600,
        "launch",
    )
    assert spans(page.bars("Longest gaps", view=view)) == [("Gap 1", 0, 600)]


def test_it_begins_where_a_host_that_runs_ahead_began_the_step(file, tmp_path):
    for step, start in enumerate((1000, 1100)):
        file.step(step, start, start + 100)
        file.run("aten::mm", start + 10, start + 30, "gemm", 1040 + 500 * step, 1540 + 500 * step)

    page = report_of(file.load(), tmp_path, steps=range(1, 2))

    (view,) = page.timeline["views"]
    assert "trace.json, step 1" in page.sections["overview"]
    assert (view["begun"], view["end"]) == (-440, 500)
    assert spans(page.bars("stream 7")) == [("gemm", -500, 500), ("gemm", 0, 500)]


def test_thinned_it_says_so_keeps_the_longest_and_counts_the_rest(file, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "BUDGET", 16_000)
    file.step(0, 0, 100_000)
    for number in range(100):
        file.kernel(f"k{number}", 1000 * number, 1000 * number + 800 + number)

    page = report_of(file.load(steps_only=True), tmp_path)

    bars = page.bars("stream 7")
    kept = [bar.name for bar in bars if not bar.merged]
    assert page.timeline["views"][0]["pieces"][0]["thinning"].startswith("Thinned: ")
    assert kept == [f"k{number}" for number in range(100 - len(kept), 100)] != []
    assert sum(bar.merged or 0 for bar in bars) == 100 - len(kept) > 0


def test_thinned_it_keeps_one_event_of_a_short_kernel(file, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "BUDGET", 20_000)
    file.step(0, 0, 1_000_000)
    for start in range(0, 1_000_000, 1000):
        file.kernel("long", start, start + 990)
        file.kernel("short", start + 990, start + 992 + (start == 5000))

    bars = report_of(file.load(steps_only=True), tmp_path).bars("stream 7")

    assert [one for one in spans(bars) if one[0] == "short"] == [("short", 5990, 3)]


def test_among_many_streams_the_busiest_is_drawn_first(file, tmp_path):
    for stream in range(30):
        file.kernel("gemm", 0, 900 if stream == 25 else 10, stream=stream)

    (view,) = report_of(file.load(), tmp_path).timeline["views"]

    assert [one["name"] for one in view["pieces"][0]["tracks"][1:3]] == ["stream 25", "stream 0"]


def test_a_late_rank_opens_beside_one_that_waits_on_one_clock(tmp_path):
    job = SimulatedJob(tmp_path / "job", 3, clocks={0: 700 * MS, 1: -40 * MS})
    for number in range(3):
        with job.step(number):
            job.compute(10 * MS, {0: MS, 2: 5 * MS})
            job.collective(transfer_ns=MS)

    page = report_of(job.load(), tmp_path)

    lanes = [(one["title"], one["open"]) for one in page.timeline["lanes"]]
    assert lanes == [("Rank 2 (late)", True), ("Rank 1 (waits)", True), ("Rank 0", False)]
    calls = [call for rank in (2, 1, 0) for call in page.bars("Collectives", rank)]
    assert [call.start + call.length for call in calls] == [16 * MS + 2 * CALL_NS] * 3
    assert [call.wait for call in calls] == [0, 5 * MS, 4 * MS]
    assert len({call.collective for call in calls}) == 1
    assert ["One rank holds up the others" in call.within for call in calls] == [False, True, True]


def test_a_rank_whose_clock_is_not_known_starts_with_its_own_step_and_says_so(tmp_path):
    job = SimulatedJob(tmp_path / "job", 2, clocks={1: 900 * MS})
    with job.step(0):
        job.compute(10 * MS, {0: MS})

    page = report_of(job.load(), tmp_path)

    assert [page.bars("stream 7", rank)[0].start for rank in (0, 1)] == [CALL_NS] * 2
    assert "is not known" in page.timeline["lanes"][1]["doubt"]
    assert "clocks are aligned" not in page.sections["timeline"]


def test_the_report_of_one_rank_sets_it_beside_the_late_one(tmp_path):
    page = report_of(with_a_slow_rank(tmp_path / "job", 2).load(), tmp_path, rank=0)

    assert [one["title"] for one in page.timeline["lanes"]] == ["Rank 0", "Rank 1 (late)"]
    assert ("One rank holds up the others", 1) in page.rows("findings", "finding", "seen_on")
    assert "One rank holds up the others" in page.bars("Collectives", 0)[0].within
    assert "One rank holds up the others" not in page.bars("stream 7", 1)[0].within


def test_ranks_that_are_late_only_once_are_held_with_those_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(focus, "_MOST_RANKS", 3)
    monkeypatch.setattr(focus, "_MOST_STEPS", 4)
    job = SimulatedJob(tmp_path / "job", 5)
    for number in range(9):
        with job.step(number):
            job.compute(10 * MS, {7: {3: 30 * MS}, 5: {4: 20 * MS}}.get(number))
            job.collective()

    page = report_of(job.load(), tmp_path)

    steps = [one["step"] for one in page.timeline["views"]]
    assert [one["rank"] for one in page.timeline["lanes"]] == [3, 0, 4]
    assert steps[0] == 7
    assert 5 in steps


def test_a_pipeline_has_its_schedule_on_the_clock_of_its_messages(tmp_path):
    page = report_of(
        stepscope.TraceCollection(dict(stepscope.load(RECORDINGS / "gloo/1f1b"))), tmp_path
    )

    last = sorted(page.bars("Stage 2, rank 2"), key=lambda bar: bar.start)
    passes = [bar for bar in last if bar.name.startswith(("forward", "backward"))]
    receive = min(page.bars("Collectives", 2), key=lambda bar: bar.start)
    assert [bar.name for bar in passes] == [
        f"{action} {microbatch}" for microbatch in range(4) for action in ("forward", "backward")
    ]
    assert passes[0].start == pytest.approx(receive.start + receive.length, abs=2 * MS)
    assert page.rows("pipeline-table", "rank", "stages") == [(0, "0"), (1, "1"), (2, "2")]
    assert [bar.within for bar in passes] == [["One pipeline stage has more work"]] * 8


def test_a_plugins_finding_may_have_the_code_of_the_imbalance_without_its_facts(tmp_path):
    def findings(self, trace):
        chosen = (trace.events["role"] == "operator").to_numpy()
        return [stepscope.Finding("pipeline_imbalance", "Slow.", "Mend.", events=chosen, factor=0)]

    registry = stepscope.Registry([plugin(findings=findings)])

    page = report_of(stepscope.load(RECORDINGS / "gloo/1f1b", registry=registry), tmp_path)

    assert page.bars("Stage 0, rank 0")


@pytest.mark.parametrize("has_frames", [False, True])
def test_the_critical_path_is_that_of_its_table(file, tmp_path, has_frames):
    file.step(0, 0, 10 * MS)
    file.run("aten::mm", 8 * MS, 8 * MS + 100, "gemm", 9 * MS, 10 * MS)
    if has_frames:
        file.event("python_function", "train.py(3): prepare", MS, 7 * MS)
    traces = file.load()

    page = report_of(traces, tmp_path)

    chain = stepscope.table("critical-path", traces, by="event")
    bars = page.bars("Critical path")
    assert [(bar.start, bar.length) for bar in bars] == rows(chain, "start_ns", "duration_ns")
    assert (("train.py(3): prepare", MS, 6 * MS) in spans(bars)) == has_frames


@pytest.mark.slow
def test_two_processes_write_the_page_of_one(tmp_path, monkeypatch):
    monkeypatch.setattr(computing, "MANY_EVENTS", 0)
    monkeypatch.setattr(processes, "_owns_the_process", True)  # as in the command, which forks
    answered = watch_forks(monkeypatch, gathering)
    path = RECORDINGS / "h100" / "item_before.json.gz"

    for jobs in (1, 2):
        stepscope.report(stepscope.load(path, jobs=jobs), tmp_path / f"{jobs}.html")

    assert answered == [True] * processes.can_fork()
    assert (tmp_path / "1.html").read_bytes() == (tmp_path / "2.html").read_bytes()
