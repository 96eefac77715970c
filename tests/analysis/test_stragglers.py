import gzip
import re
import statistics

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepscope
from places import RECORDINGS
from simulated_job import MS, SimulatedJob
from stepscope.analysis.tables.stragglers import median_of_others
from trace_file import column, rows

GLOO = RECORDINGS / "gloo"
PLANTED_NS, STEPS = 80 * MS, 5  # as in examples/record_job.py


def with_clock_ahead(job, rank, milliseconds, folder):
    for path in (GLOO / job).iterdir():
        text = gzip.decompress(path.read_bytes()).decode()
        shift = milliseconds * 1000 * (path.name == f"rank{rank}.json.gz")
        text = re.sub(r'(?<="ts": )\d+', lambda ts, shift=shift: str(int(ts[0]) + shift), text)
        text = text.replace('"host_name": "host"', f'"host_name": "host of {path.stem}"')
        (folder / path.stem).write_text(text)
    return folder


def named(table):
    return table["rank"][table["is_straggler"]].tolist()


def training(folder, ranks, slow_down, steps=3):
    job = SimulatedJob(folder, ranks)
    for step in range(steps):
        with job.step(step):
            job.compute(20 * MS)
            slow_down(job, step)
            job.collective()
    return job


def test_a_recorded_slow_rank_is_named_with_its_delay_and_its_cause():
    table = stepscope.table("stragglers", stepscope.load(GLOO / "slow_loader"))

    assert named(table) == [1]
    assert rows(table.head(1), "late_steps", "latest_steps", "cause") == [(STEPS, STEPS, "input")]
    assert table["delay_caused_ns"][0] == pytest.approx(STEPS * PLANTED_NS, rel=0.1)
    assert table["extra_input_ns"][0] == pytest.approx(PLANTED_NS, rel=0.1)


def test_a_recorded_balanced_job_has_no_straggler():
    assert named(stepscope.table("stragglers", stepscope.load(GLOO / "balanced"))) == []


@pytest.mark.parametrize(("job", "rank"), [("slow_loader", 0), ("slow_loader", 1), ("balanced", 2)])
def test_a_shifted_clock_changes_nothing_and_is_found(tmp_path, job, rank):
    shifted = stepscope.load(with_clock_ahead(job, rank, 400, tmp_path))

    pd.testing.assert_frame_equal(
        stepscope.table("stragglers", shifted),
        stepscope.table("stragglers", stepscope.load(GLOO / job)),
    )
    clocks = stepscope.table("clocks", shifted)
    planted_ns = 400 * MS * ((clocks["rank"] == rank).astype(int) - (rank == 0))
    assert ((clocks["offset_ns"] - planted_ns).abs() <= clocks["uncertainty_ns"]).all()
    assert clocks["uncertainty_ns"].max() < 2 * MS


def test_rank_7_of_dlrm_causes_the_most_delay(shared):
    table = stepscope.table("stragglers", stepscope.load(shared / "cuda" / "dlrm_8_ranks"))

    delays = [(rank, round(ns / MS, 2)) for rank, ns in rows(table, "rank", "delay_caused_ns")]
    assert delays[:2] == [(7, 6.48), (2, 4.69)]
    assert named(table) == [7]


def test_two_ranks_has_no_straggler(shared):
    assert named(stepscope.table("stragglers", stepscope.load(shared / "cuda" / "two_ranks"))) == []


@pytest.mark.parametrize(
    ("slow_down", "cause", "operator"),
    [
        (lambda job, _: job.compute(MS, {2: 5 * MS}, "aten::gelu"), "compute", "aten::gelu"),
        (lambda job, _: job.stall(2, 5 * MS, "aten::nonzero"), "host", "aten::nonzero"),
        (lambda job, _: job.stall(2, 5 * MS, "enumerate(DataLoader)#next"), "input", None),
    ],
)
def test_what_the_straggler_did_meanwhile(tmp_path, slow_down, cause, operator):
    table = training(tmp_path, 3, slow_down).table("stragglers")

    columns = ("rank", "delay_caused_ns", f"extra_{cause}_ns", "cause", "operator")
    assert rows(table.head(1), *columns) == [(2, 15 * MS, 5 * MS, cause, operator)]


def test_ranks_that_take_turns_cause_delay_but_are_no_stragglers(tmp_path):
    traces = training(tmp_path, 3, lambda job, step: job.stall(step, 9 * MS, "aten::sort")).load()

    table = stepscope.table("stragglers", traces)
    by_step = stepscope.table("stragglers", traces, by="step")

    assert set(rows(table, "is_straggler", "delay_caused_ns", "late_steps")) == {(False, 9 * MS, 1)}
    assert rows(by_step[by_step["is_latest"]], "step", "rank") == [(0, 0), (1, 1), (2, 2)]
    assert named(stepscope.table("stragglers", traces, steps=range(1, 2))) == [1]
    assert "no one rank; the largest delay is rank 0" in stepscope.summary(traces)


def test_two_slow_ranks_are_both_named_and_one_rank_is_still_judged_among_all(tmp_path):
    traces = training(tmp_path, 5, lambda job, _: job.compute(MS, {1: 8 * MS, 4: 8 * MS})).load()

    assert named(stepscope.table("stragglers", traces)) == [1, 4]
    assert rows(stepscope.table("stragglers", traces, rank=4), "delay_caused_ns") == [(24 * MS,)]


def test_a_rank_that_holds_up_two_peers_at_once_counts_once(tmp_path):
    job = SimulatedJob(tmp_path, 3)
    for rank, file in enumerate(job.files):
        file.step(0, 0, 100)
        start_ns = 60 if rank == 1 else 10
        for thread, (name, key, peer) in enumerate(
            [("send", "Dst Rank", (rank + 1) % 3), ("recv", "Src Rank", (rank - 1) % 3)]
        ):
            file.annotation(f"gloo:{name}", start_ns, 70, thread=thread + 2, args={key: peer})

    assert column(job.table("stragglers"), "delay_caused_ns", by="rank") == {1: 50, 0: 0, 2: 0}


def test_buckets_that_wait_side_by_side_count_once(tmp_path):
    job = SimulatedJob(tmp_path, 2)
    for file, start_ns in zip(job.files, (10, 60), strict=True):
        file.step(0, 0, 100)
        file.annotation("gloo:all_reduce", start_ns, 70, thread=2)
        file.annotation("gloo:all_reduce", start_ns + 1, 75, thread=3)

    assert column(job.table("stragglers"), "delay_caused_ns", by="rank") == {1: 50, 0: 0}


def test_a_rank_with_no_matched_collective_is_not_judged(tmp_path):
    job = SimulatedJob(tmp_path, 3)
    job.compute(MS)
    job.collective(ranks=(0, 1))

    traces = job.load()

    table = stepscope.table("stragglers", traces, rank=2)
    assert rows(table, "is_straggler", "delay_caused_ns") == [(None, None)]
    assert "not judged, as nothing is matched: rank 2" in stepscope.summary(traces)


def test_one_long_stall_does_not_hide_a_rank_that_is_always_late(tmp_path):
    def slow_down(job, step):
        job.compute(MS, {1: 6 * MS, 2: 500 * MS * (step == 0)})

    said = stepscope.summary(training(tmp_path, 3, slow_down).load())

    assert "no one rank; the largest delay is rank 2" in said
    assert "late in most steps, by less: rank 1" in said


@pytest.mark.parametrize("wider", [[(0, 1, 2, 3)], [(0, 2), (1, 3)]])
def test_a_delay_that_passes_through_two_groups_counts_once(tmp_path, wider):
    job = SimulatedJob(tmp_path, 4)
    with job.step(0):
        job.compute(20 * MS, {1: 8 * MS})
        for ranks in [(0, 1), (2, 3), *wider]:
            job.collective(ranks=ranks)

    delays = column(job.table("stragglers"), "delay_caused_ns", by="rank")

    assert delays == {1: 8 * MS, 0: 0, 2: 0, 3: 0}


@given(st.lists(st.lists(st.integers(0, 9), min_size=2, max_size=6), min_size=1, max_size=4))
def test_lateness_is_against_the_lower_median_of_the_others(groups):
    numbers = np.repeat(np.arange(len(groups)), [len(group) for group in groups])

    found = median_of_others(np.concatenate(groups), numbers)

    assert found.tolist() == [
        statistics.median_low(group[:at] + group[at + 1 :])
        for group in groups
        for at in range(len(group))
    ]


def test_offsets_reach_a_rank_through_others_and_through_messages(tmp_path):
    job = SimulatedJob(tmp_path, 6, clocks={0: 7, 1: 2000 * MS, 2: -300 * MS, 3: 5, 5: 40})
    for _ in range(5):
        job.collective(ranks=(0, 1))
        job.collective("barrier", ranks=(1, 2))
        job.exchange((2, 3))
        job.collective(ranks=(4, 5))

    assert rows(job.table("clocks"), "reference", "offset_ns", "uncertainty_ns") == [
        *((0, offset_ns - 7, 0) for offset_ns in (7, 2000 * MS, -300 * MS, 5)),
        (4, 0, 0),
        (4, 40, 0),
    ]


def last_ends(path):
    return [
        trace.base_time_ns + trace.steps["end_ns"].max() for trace in stepscope.load(path).values()
    ]


@pytest.mark.parametrize("name", ["job.json", "job.parquet", "job.xplane.pb"])
def test_an_export_puts_the_ranks_on_one_clock(tmp_path, name):
    job = SimulatedJob(tmp_path / "job", 3, clocks={1: 400 * MS, 2: -2000 * MS})
    with job.step(0):
        job.compute(MS, extra={1: MS})
        job.collective()

    stepscope.export(job.load(), tmp_path / name)

    assert last_ends(tmp_path / name) == job.now


def test_the_command_says_that_it_aligned_and_can_be_told_not_to(command, tmp_path):
    job = with_clock_ahead("slow_loader", 2, 400, tmp_path)

    said = command("export", job, "--steps", "4", "-o", tmp_path / "aligned.parquet").err
    command("export", job, "--steps", "4", "-o", tmp_path / "raw.parquet", "--no-align-clocks")

    assert "Aligned the clocks of 1 rank, by up to 400 ms (rank 2)" in said
    assert np.ptp(last_ends(tmp_path / "aligned.parquet")) < 10 * MS
    assert np.ptp(last_ends(tmp_path / "raw.parquet")) > 390 * MS


def test_the_summary_of_a_job_names_few_ranks_however_many_stand_out(tmp_path):
    slow = dict.fromkeys(range(7, 12), 8 * MS)
    traces = training(tmp_path, 12, lambda job, _: job.compute(MS, slow), steps=2).load()

    lines = stepscope.summary(traces).splitlines()

    facts = {line[:11].strip(): line[11:] for line in lines}
    assert facts["Outliers"].endswith("rank 9 compute +8.00 ms and 2 more")
    assert facts["Straggler"].startswith("rank 7 delays the others by 8.00 ms a step")
    assert "as late: rank 8, rank 9, rank 10 and 1 more" in "".join(lines)
    assert len(lines) <= 30
