"""The `pipeline` table, on recorded and simulated pipelines and on jobs that only look like one."""

import gzip
import io
import json
from functools import cache

import pytest
from rich.console import Console

import stepscope
from places import RECORDINGS, SHARED_TRACES
from simulated_job import MS
from simulated_pipeline import Batch, SimulatedPipeline, Sum, Work, in_waves, one_f_one_b
from stepscope.output.schedule import schedule_view
from stepscope.output.terminal import print_table
from trace_file import rows

WORKLOADS = SHARED_TRACES.parent / "workloads"
FORWARD = Work("F", 10)
THREE = (0, 1, 2)


@cache
def recording(name):
    return stepscope.TraceCollection(dict(stepscope.load(RECORDINGS / "gloo" / name)))


def pipeline_of(folder, programs, ranks=None, **options):
    job = SimulatedPipeline(programs, steps=1, **options)
    return stepscope.table("pipeline", job.load(folder, ranks))


def in_ms(table, name, within=0.05):
    return pytest.approx((table[name] / MS).tolist(), rel=within)


def codes(table):
    return {one["code"] for one in table.attrs["diagnostics"]}


def test_a_recorded_1f1b_job_has_no_annotations_and_gives_its_stages():
    table = stepscope.table("pipeline", recording("1f1b"))

    assert rows(table, "stage", "replica", "microbatches") == [(0, 0, 4), (1, 0, 4), (2, 0, 4)]
    assert in_ms(table, "backward_ns") == [160, 160, 240]
    assert in_ms(table, "busy_ns") == [240, 240, 360]
    # The last stage waits for the first microbatch to reach it, and for the last to get back.
    assert in_ms(table, "bubble_ns", within=0.1) == [240, 240, 120]


def test_annotations_give_the_stages_that_share_a_rank():
    traces = recording("interleaved")

    actions = stepscope.table("pipeline", traces, by="action", rank=1, steps=range(3, 4))

    passes = actions[actions["action"] != "bubble"].head(4)
    assert rows(passes, "stage", "action", "microbatch") == [
        *((1, "forward", 0), (1, "forward", 1), (3, "forward", 0), (3, "backward", 0))
    ]


def test_the_bubble_is_the_wait_for_another_stage_with_no_peers_and_no_common_clock(tmp_path):
    programs = one_f_one_b((2, 0, 1), [10, 10, 10])
    programs = {rank: [*program, Sum(THREE)] for rank, program in sorted(programs.items())}

    clocks = {0: 45 * MS, 1: -3000 * MS}
    table = pipeline_of(tmp_path, programs, clocks=clocks, peers=False, vendor="rocm")

    assert rows(table, "stage", "microbatches") == [(1, 4), (2, 4), (0, 4)]
    # Four microbatches of 30 ms, and two more to fill and drain the other stages.
    assert table["busy_ns"].tolist() == [120 * MS] * 3
    assert in_ms(table, "bubble_ns") == [60] * 3
    assert "inferred_peers" in codes(table)


def test_results_that_go_round_to_the_first_rank_show_an_interleaved_schedule(tmp_path):
    table = pipeline_of(tmp_path, in_waves((0, 1), [10, 10], microbatches=2, turns=3))

    assert rows(table, "stages", "microbatches") == [("0,2,4", 2), ("1,3,5", 2)]


def test_tensor_parallel_ranks_are_one_replica_and_only_the_slow_one_is_a_straggler(tmp_path):
    programs = one_f_one_b((0, 2), [5, 30], 2) | one_f_one_b((1, 3), [25, 30], 2)
    for rank, program in programs.items():
        shared = Sum((rank & ~1, rank | 1))
        halves = ([one, shared, one] if isinstance(one, Work) else [one] for one in program)
        programs[rank] = [one for some in halves for one in some]
    traces = SimulatedPipeline(programs, steps=1).load(tmp_path)

    table, late = (stepscope.table(name, traces) for name in ("pipeline", "stragglers"))

    assert rows(table, "stage", "replica") == [(0, 0), (0, 0), (1, 0), (1, 0)]
    # The second stage computes most, but rank 1 is the one that is slower than its equal.
    assert rows(late[late["is_straggler"]], "rank", "cause") == [(1, "compute")]


def test_one_file_gives_its_stage_by_its_place_in_the_pipelines_group(tmp_path):
    programs = one_f_one_b((0, 2, 4), [10] * 3) | one_f_one_b((1, 3, 5), [10] * 3)

    table = pipeline_of(tmp_path, programs, [5], groups=[(1, 3, 5)])

    assert rows(table, "stage", "replica", "microbatches") == [(2, None, 4)]
    assert "unpaired_messages" in codes(table)


def test_a_ring_a_halo_a_gather_and_a_server_are_no_pipeline(tmp_path):
    ring = {rank: [FORWARD, Batch(((rank + 1) % 3,), ((rank - 1) % 3,))] * 2 for rank in THREE}
    halo = {
        3: [Batch(to=(4,)), Batch(of=(4,)), FORWARD] * 2,
        4: [Batch(of=(3,)), Batch(to=(3,)), FORWARD] * 2,
    }
    gather = {5: [Batch(of=(6,)), Batch(of=(7,)), FORWARD]}
    gather |= {rank: [FORWARD, Batch(to=(5,))] for rank in (6, 7)}
    server = {8: [FORWARD, Batch(to=(9, 10)), Batch(of=(9, 10))]}
    server |= {rank: [Batch(of=(8,)), FORWARD, Batch(to=(8,))] for rank in (9, 10)}

    table = pipeline_of(tmp_path, ring | halo | gather | server)

    assert table.empty
    assert "no_pipeline" in codes(table)


def test_a_host_that_waits_in_a_receive_transfers_nothing_even_on_another_clock(tmp_path):
    for rank, path in enumerate(sorted((RECORDINGS / "gloo" / "1f1b").iterdir())):
        whole = json.loads(gzip.decompress(path.read_bytes())) | {"host_name": f"host{rank}"}
        whole["baseTimeNanoseconds"] += 45 * MS * rank
        (tmp_path / f"{rank}.json").write_text(json.dumps(whole))

    calls = stepscope.table("collectives", stepscope.load(tmp_path))

    assert calls["transfer_ns"].sum() < 0.05 * calls["wait_ns"].sum()


def test_the_picture_has_a_row_for_each_stage_and_needs_no_colour(tmp_path):
    traces = SimulatedPipeline(one_f_one_b((0, 1), [100, 100], 2), steps=1).load(tmp_path)
    actions = stepscope.table("pipeline", traces, by="action")
    text = io.TextIOWrapper(io.BytesIO(), encoding="ascii")

    # The step is nine forward passes long, and each gets four characters.
    print_table(Console(file=text, width=8 + 36), actions, view=schedule_view(actions))

    text.seek(0)
    assert [line for line in text.read().splitlines() if line.startswith("stage ")] == [
        "stage 0 F0--F1--........B0======....B1======",
        "stage 1 ....F0--B0======F1--B1======",
    ]


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "stages", "microbatches", "busy_ms"),
    [
        ("megatron_uneven_stages", [0, 0, 1, 1, 2, 2, 3, 3], 4, [880] * 6 + [1410] * 2),
        ("cpu/gpipe_uneven", [0, 1, 2], 6, [180, 720, 180]),
    ],
)
def test_the_reference_pipelines_have_their_known_stages(name, stages, microbatches, busy_ms):
    table = stepscope.table("pipeline", stepscope.load(WORKLOADS / name))

    assert rows(table, "stage", "microbatches") == [(one, microbatches) for one in stages]
    assert table["replica"].nunique() == stages.count(0)
    assert in_ms(table, "busy_ns") == busy_ms
