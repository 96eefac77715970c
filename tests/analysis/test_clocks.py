"""Shared clocks, and offsets that could be something else. The jobs are simulated."""

import random

import pytest

import stepscope
from simulated_job import MS, SimulatedJob
from trace_file import column, rows

US = 1000


def offsets(traces):
    return stepscope.table("clocks", traces)["offset_ns"].tolist()


def codes(traces):
    return set(stepscope.table("diagnostics", traces)["code"])


def stragglers(traces):
    return column(stepscope.table("stragglers", traces).sort_values("rank"), "is_straggler", "rank")


def called(job, ends_of, duration_ns):
    """Add bare all-reduces with these ends on each rank's own clock."""
    for rank, file in enumerate(job.files):
        for end_ns in ends_of(rank):
            start_ns = end_ns - duration_ns(rank)
            file.kernel("ncclKernel_AllReduce", start_ns, end_ns, file.launch(start_ns, start_ns))


@pytest.mark.parametrize("skew_ns", [0, 300 * US])
def test_an_order_that_fits_is_not_given_up_for_a_closer_fit_one_call_on(tmp_path, skew_ns):
    job = SimulatedJob(tmp_path, 2)

    def ends_of(rank):
        """Rank 1's jitter happens to be that of rank 0's next call."""
        jitter_ns = [(at + rank) ** 2 % 11 * US for at in range(21)]
        return [(1 + at) * 10 * MS + rank * skew_ns + jitter_ns[at] for at in range(21)]

    called(job, ends_of, lambda _: 200 * US)
    traces = job.load()

    assert abs(offsets(traces)[1] - skew_ns) <= 10 * US
    assert stepscope.table("collectives", traces)["collective"].notna().all()


def test_ranks_of_one_host_have_one_offset(tmp_path):
    job = SimulatedJob(tmp_path, 4)
    job.on_hosts("a", "a", "b", "b")
    job.files[0].metadata["distributedInfo"]["pg_config"] = [{"pg_name": "0", "pg_size": 4}]
    ahead_ns = [0, 40 * US, 700 * MS - 20 * US, 700 * MS + 20 * US]
    called(
        job, lambda rank: [at * at * 9 * MS + ahead_ns[rank] for at in range(1, 7)], lambda _: MS
    )

    assert offsets(job.load()) == [0, 0, 700 * MS, 700 * MS]


def test_on_one_host_calls_that_order_has_out_of_step_are_placed_by_time(tmp_path):
    job = SimulatedJob(tmp_path, 2)
    job.on_hosts("a", "a")
    called(job, lambda rank: [(1 + rank + at) * 2 * MS for at in range(8)], lambda _: MS)
    traces = job.load()

    table = stepscope.table("collectives", traces)
    assert offsets(traces) == [0, 0]
    assert table.groupby("collective")["start_ns"].nunique().tolist() == [1] * 7


def test_an_export_is_not_taken_for_one_clock(tmp_path):
    job = SimulatedJob(tmp_path / "job", 2, clocks={1: 400 * MS})
    job.collective()
    stepscope.export(job.load(), tmp_path / "raw.json", align_clocks=False)

    assert offsets(stepscope.load(tmp_path / "raw.json")) == [0, 400 * MS]
    assert offsets(stepscope.load([bytes(file) for file in job.files])) == [0, 400 * MS]


def in_two_sets(folder, ranks, begun_ns, steps=4):
    """Nobody waits. The upper half of the ranks has its calls later, and they take longer."""
    job = SimulatedJob(folder, ranks)
    starts = [at * 100 * MS for at in range(steps)]
    is_upper = [2 * rank >= ranks for rank in range(ranks)]
    for file, upper in zip(job.files, is_upper, strict=True):
        for step, start_ns in enumerate(starts):
            file.step(step, start_ns + upper * begun_ns, start_ns + upper * begun_ns + 100 * MS)
    called(
        job,
        lambda rank: [start_ns + (60 if is_upper[rank] else 15) * MS for start_ns in starts],
        lambda rank: (20 if is_upper[rank] else 5) * MS,
    )
    return job


@pytest.mark.parametrize(("ranks", "steps"), [(4, 6), (6, 1)])
def test_two_groups_whose_steps_begin_together_are_no_offset(tmp_path, ranks, steps):
    traces = in_two_sets(tmp_path / "job", ranks, 0, steps).load()

    stepscope.export(traces, tmp_path / "job.json")

    assert stragglers(traces) == dict.fromkeys(range(ranks), False)
    assert offsets(traces) == [0] * ranks
    assert {one.base_time_ns for one in stepscope.load(tmp_path / "job.json").values()} == {0}


def test_what_may_be_groups_or_clocks_gives_no_offset_and_no_straggler(tmp_path):
    traces = in_two_sets(tmp_path, 4, 22 * MS).load()

    assert offsets(traces) == [0] * 4
    assert "groups_or_clocks" in codes(traces)
    assert "not known, as process groups cannot be told" in stepscope.summary(traces)


def test_on_one_host_it_is_groups(tmp_path):
    job = in_two_sets(tmp_path, 4, 38 * MS)
    job.on_hosts(*"aaaa")

    assert stragglers(job.load()) == dict.fromkeys(range(4), False)


@pytest.mark.parametrize("skew_ns", [2 * MS, 45 * MS, -3000 * MS])
def test_real_skew_between_hosts_is_found_where_no_group_is_recorded(tmp_path, skew_ns):
    job = SimulatedJob(tmp_path, 4, clocks={2: skew_ns, 3: skew_ns})
    for step, time_ms in enumerate(random.Random(0).sample(range(60, 90), 4)):
        with job.step(step):
            job.compute(time_ms * MS, {1: 20 * MS})
            job.collective(bare=True)
    traces = job.load()

    assert offsets(traces) == [0, 0, skew_ns, skew_ns]
    assert stragglers(traces) == {0: False, 1: True, 2: False, 3: False}


def test_a_recorded_group_settles_the_clocks_for_the_others(tmp_path):
    job = SimulatedJob(tmp_path, 4, clocks={2: 900 * MS, 3: 900 * MS})
    for step in range(3):
        with job.step(step):
            job.compute(20 * MS)
            job.collective("allgather", ranks=(0, 1), bare=True)
            job.collective("allgather", 6 * MS, ranks=(2, 3), bare=True)
            job.collective()

    table = job.table("collectives")

    assert set(rows(table[table["name"] == "all_gather"], "ranks", "wait_ns")) == {(2, 0)}


def test_two_gpus_of_one_recording_share_its_clock(shared):
    traces = stepscope.load(shared.parent / "workloads" / "fsdp_two_gpus.sqlite")

    assert offsets(traces) == [0, 0]
    assert stepscope.table("collectives", traces)["collective"].count() == 62


def test_on_one_host_calls_that_never_overlap_are_two_groups_however_they_vary(tmp_path):
    job = SimulatedJob(tmp_path, 4)
    job.on_hosts(*["one"] * 4)
    for step, apart_ms in enumerate([12, 20, 28]):
        with job.step(step):
            job.compute(50 * MS, dict.fromkeys((0, 1), apart_ms * MS))
            for pair in ((0, 1), (2, 3)):
                job.collective(ranks=pair, bare=True)
            job.compute(10 * MS, dict.fromkeys((2, 3), apart_ms * MS))

    table = stepscope.table("stragglers", job.load())

    assert table["is_straggler"].tolist() == [False] * 4
