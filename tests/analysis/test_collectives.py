import random

import pytest

import stepscope
from places import RECORDINGS
from simulated_job import DIALECTS, MS, SimulatedJob
from trace_file import column, rows


def of_the_job(traces):
    found = stepscope.table("diagnostics", traces)
    return column(found[found["rank"].isna()], "count", by="code")


@pytest.mark.parametrize("vendor", DIALECTS)
def test_the_transfer_is_the_shortest_duration_and_the_rest_is_waiting(tmp_path, vendor):
    job = SimulatedJob(tmp_path, 3, vendor, clocks={1: 3000 * MS})
    with job.step(0):
        job.compute(MS, extra={1: 2 * MS, 2: 7 * MS})
        job.collective(transfer_ns=4 * MS, counts=(3_000_000, 3_000_000))

    traces = job.load()
    table = stepscope.table("collectives", traces)

    assert traces[0].vendor == vendor
    assert rows(table, "rank", "wait_ns") == [(0, 7 * MS), (1, 5 * MS), (2, 0)]
    assert set(rows(table, "name", "bytes", "group_size", "transfer_ns", "algorithm_gbps")) == {
        ("all_reduce", 12_000_000, 3, 4 * MS, 3.0)
    }
    assert table["bus_gbps"].tolist() == pytest.approx([4.0] * 3)


def test_sizes_and_bus_bandwidths_are_those_of_nccl_tests(tmp_path):
    job = SimulatedJob(tmp_path, 4)
    calls = {
        "_allgather_base": (250, 1000),
        "_reduce_scatter_base": (1000, 250),
        "alltoall_base": (1000, 1000),
        "broadcast": (1000, 1000),
        "reduce": (1000, 1000),
        "allreduce": (1000, 1000),
        "barrier": (1, 1),
    }
    for name, counts in calls.items():
        job.collective(name, transfer_ns=1000, counts=counts)

    assert rows(job.table("collectives", rank=3), "name", "bytes", "bus_gbps") == [
        ("all_gather", 4000, 3.0),
        ("reduce_scatter", 4000, 3.0),
        ("all_to_all", 4000, 3.0),
        ("broadcast", 4000, 4.0),
        ("reduce", 4000, 4.0),
        ("all_reduce", 4000, 6.0),
        ("barrier", None, None),
    ]


def test_groups_that_share_a_name_are_matched_apart(tmp_path):
    job = SimulatedJob(tmp_path, 4)
    job.compute(MS, extra={0: 5 * MS, 3: 2 * MS})
    job.collective(ranks=(0, 1))
    job.collective(ranks=(2, 3), transfer_ns=3 * MS)

    assert rows(job.table("collectives"), "ranks", "wait_ns", "transfer_ns") == [
        (2, 0, MS),
        (2, 5 * MS, MS),
        (2, 2 * MS, 3 * MS),
        (2, 0, 3 * MS),
    ]


def test_sequence_numbers_match_ranks_that_recorded_different_calls(tmp_path):
    job = SimulatedJob(tmp_path, 2)
    for position, lost_on in enumerate([[0], [], [], [1]]):
        job.compute(MS, extra={0: position * MS})
        job.collective(numbered=True, lost_on=lost_on)

    traces = job.load()

    waits = rows(stepscope.table("collectives", traces), "rank", "wait_ns")
    assert waits == [(0, 0), (0, 0), (0, None), (1, None), (1, MS), (1, 2 * MS)]
    assert of_the_job(traces)["unmatched_collectives"] == 2


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_lost_call_does_not_shift_those_after_it(tmp_path, lost):
    job = SimulatedJob(tmp_path, 3, clocks={2: -900 * MS})
    for step in range(2):
        with job.step(step):
            for position in range(3):
                job.compute(MS, extra={0: (position + 1) * MS})
                job.collective(bare=True, lost_on=[2] if (step, position) == (0, lost) else [])

    table = job.table("collectives", steps=range(1))

    kept = [(position + 1) * MS for position in range(3) if position != lost]
    assert table["wait_ns"][table["rank"] == 2].tolist() == kept
    assert table["wait_ns"][table["rank"] == 1].tolist() == [MS, 2 * MS, 3 * MS]


def uneven_calls(job, count, lost_on, seed):
    """Rank 1 is 2 ms late for each."""
    for position, time_ms in enumerate(random.Random(seed).sample(range(3, 40), count)):
        job.compute(time_ms * MS, extra={1: 2 * MS})
        job.collective(lost_on=lost_on(position))


def assert_in_step(traces, clock_ns):
    table = stepscope.table("collectives", traces).dropna(subset="wait_ns")
    assert set(rows(table, "rank", "wait_ns")) == {(0, 2 * MS), (1, 0), (2, 2 * MS)}
    assert stepscope.table("clocks", traces)["offset_ns"].tolist() == [0, 0, clock_ns]


@pytest.mark.parametrize("rank", [0, 2])
def test_a_rank_that_loses_the_first_call_of_every_step_stays_in_step(tmp_path, rank):
    job = SimulatedJob(tmp_path, 3, clocks={2: 700 * MS})
    for step in range(3):
        with job.step(step):
            uneven_calls(job, 4, lambda position: [] if position else [rank], step)

    traces = job.load()

    assert_in_step(traces, 700 * MS)
    assert of_the_job(traces) == {"lost_collectives": 3}


def test_ranks_that_recorded_different_spans_and_no_steps_are_lined_up(tmp_path):
    job = SimulatedJob(tmp_path, 3, clocks={2: -3000 * MS})
    uneven_calls(job, 14, lambda at: [2] if at < 3 else [0, 1] if at > 10 else [], seed=0)

    assert_in_step(job.load(), -3000 * MS)


def in_groups(job, *groups):
    for rank, file in enumerate(job.files):
        file.metadata["distributedInfo"]["pg_config"] = [
            {"pg_name": str(name), "pg_size": len(ranks), "ranks": list(ranks)}
            for name, ranks in enumerate([job.everyone, *groups])
            if rank in ranks
        ]


def test_groups_that_are_not_recorded_are_told_apart_by_their_ends(tmp_path):
    job = SimulatedJob(tmp_path, 4)
    for step in range(4):
        with job.step(step):
            job.compute(20 * MS, extra={1: 80 * MS})
            job.collective(ranks=(0, 1), bare=True)
            job.collective(ranks=(2, 3), bare=True)

    traces = job.load()

    stragglers = stepscope.table("stragglers", traces).head(1)
    assert rows(stragglers, "rank", "is_straggler", "delay_caused_ns") == [(1, True, 320 * MS)]
    clocks = rows(stepscope.table("clocks", traces), "reference", "offset_ns")
    assert clocks == [(0, 0), (0, 0), (2, 0), (2, 0)]


def test_calls_that_may_be_of_any_of_several_groups_get_a_warning(tmp_path):
    job = SimulatedJob(tmp_path, 4)
    in_groups(job, (0, 1), (2, 3))
    job.collective(bare=True)

    assert of_the_job(job.load())["ambiguous_groups"] == 4


def test_a_peer_that_counts_within_an_unknown_group_is_the_one_that_agrees(tmp_path):
    job = SimulatedJob(tmp_path, 4)
    in_groups(job, (0, 1), (2, 3))
    for rank, file in enumerate(job.files):
        operator, name = ("recv_", "recv") if rank % 2 else ("send", "send")
        inputs = ["", "", str(1 - rank % 2), "0"]
        file.operator(f"c10d::{operator}", 10, 20, args={"Concrete Inputs": inputs})
        file.annotation(f"gloo:{name}", 12, 50)

    table = job.table("collectives")

    assert rows(table, "messages", "ranks") == [("0>1", 2), ("0>1", 2), ("2>3", 2), ("2>3", 2)]


def test_a_count_that_is_not_known_gives_no_size(tmp_path):
    job = SimulatedJob(tmp_path, 2)
    job.collective(counts=(-1, -1))

    assert set(rows(job.table("collectives"), "bytes", "bus_gbps")) == {(None, None)}


def test_files_that_may_be_of_different_runs_get_a_warning(tmp_path):
    job = SimulatedJob(tmp_path, 2, clocks={1: 300_000 * MS})
    job.collective()

    assert of_the_job(job.load()) == {"clocks_far_apart": 1}


def test_a_call_that_one_rank_has_in_excess_is_counted(tmp_path):
    job = SimulatedJob(tmp_path, 2, clocks={1: 50 * MS})
    for position in range(3):
        job.compute(MS, extra={0: MS})
        job.collective(lost_on=[0] if position == 2 else [])

    traces = job.load()

    assert rows(stepscope.table("collectives", traces, rank=1), "wait_ns") == [
        (MS,),
        (MS,),
        (None,),
    ]
    assert of_the_job(traces) == {"unmatched_collectives": 1}


def test_sends_and_receives_are_matched_by_their_peers_also_in_batches(tmp_path):
    job = SimulatedJob(tmp_path, 3)
    job.compute(MS, extra={0: 4 * MS})
    job.exchange((0, 1))
    job.exchange((1, 2), (2, 1))

    assert rows(job.table("collectives"), "rank", "name", "messages", "bytes", "wait_ns") == [
        (0, "send", "0>1", 1000, 0),
        (1, "recv", "0>1", 1000, 4 * MS),
        (1, "send_recv", "1>2,2>1", 2000, 0),
        (2, "send_recv", "1>2,2>1", 2000, 5 * MS + 30),
    ]


def test_ranks_that_share_no_step_are_said_to(tmp_path):
    job = SimulatedJob(tmp_path, 2)
    with job.step(3):
        job.collective()
    job.files[1].events[-1]["name"] = "ProfilerStep#13"

    assert of_the_job(job.load()) == {"steps_differ": 2}


def test_gloo_gives_every_kind_its_size_group_and_partners():
    traces = stepscope.load(RECORDINGS / "gloo" / "every_collective")

    table = stepscope.table("collectives", traces)

    last = table[(table["rank"] == 2) & (table["step"] == 5)]
    assert rows(last, "name", "bytes", "group_size", "ranks") == [
        ("barrier", None, 3, 3),
        ("all_reduce", 4000, 3, 3),
        ("broadcast", 1600, 3, 3),
        ("all_gather", 3600, 3, 3),
        ("all_to_all", 2400, 3, 3),
        ("reduce", 1600, 3, 3),
        ("all_reduce", 4000, 2, 2),
        ("recv", 2800, None, 2),
    ]
    assert table["wait_ns"].notna().all()
    assert table["wait_ns"][table["name"] == "recv"].median() == pytest.approx(80 * MS, rel=0.1)


def test_of_two_sampled_ranks_only_the_calls_that_both_kept_are_matched(shared):
    table = stepscope.table("collectives", stepscope.load(shared / "cuda" / "two_ranks"))

    # The two share a host, so one collective ends at one time in both files.
    ends = (table["start_ns"] + table["duration_ns"]).groupby(table["rank"]).agg(list)
    together = sum(abs(first - second) < MS / 2 for first in ends[0] for second in ends[1])
    matched = (table["start_ns"] + table["duration_ns"]).groupby(table["collective"])
    assert (matched.max() - matched.min()).max() < MS / 2
    assert matched.ngroups == together == 5


def test_a_lone_rank_has_sizes_and_overlap_but_no_waits(shared):
    traces = stepscope.load(shared / "cuda" / "a100_ddp_collective_args.json.gz")

    table = stepscope.table("collectives", traces)
    overlap = stepscope.table("overlap", traces)

    assert rows(table.head(2), "name", "bytes") == [("broadcast", 53120 * 4), ("broadcast", 53 * 8)]
    assert table["wait_ns"].isna().all()
    assert round(table["transfer_ns"].sum() / MS, 2) == 46.88
    assert round(overlap["communication_ns"].sum() / MS, 2) == 46.88
    assert round(overlap["exposed_communication_ns"].sum() / MS, 2) == 39.53


def test_totals_leave_calls_of_unknown_size_out_of_the_bandwidth(tmp_path):
    job = SimulatedJob(tmp_path, 2)
    for file in job.files:
        file.metadata["distributedInfo"]["pg_config"] = [
            {"pg_name": "0", "pg_size": 2, "ranks": []}
        ]
    job.collective(transfer_ns=1000)
    job.collective(transfer_ns=9000, bare=True)

    table = job.table("collectives", by="name", rank=0)

    assert rows(table, "calls", "bytes", "total_ns", "bus_gbps") == [(2, 4000, 10_000, 4.0)]


def test_compute_hides_communication_and_copies_do_not(file):
    file.step(0, 0, 100)
    file.kernel("ncclDevKernel_AllReduce", 10, 70, stream=20)
    file.kernel("gemm", 0, 30)
    file.copy("DtoD", 30, 50)
    file.kernel("gemm", 0, 100, device=1)

    table = file.table("overlap")

    assert rows(table, "device", "hidden_communication_ns", "exposed_communication_ns") == [
        (0, 20, 40)
    ]


def test_on_the_host_an_operator_that_waits_for_a_collective_does_not_hide_it(file):
    file.step(0, 0, 200)
    file.annotation("gloo:all_reduce", 10, 110, thread=2)
    file.operator("aten::copy_", 100, 110, thread=2)
    file.operator("aten::mm", 0, 40)
    file.operator("AllReduceFunction", 50, 120)
    file.operator("_c10d_functional::wait_tensor", 55, 115)

    assert rows(file.table("overlap"), "device", "communication_ns", "hidden_share") == [
        (None, 100, 0.3)
    ]
