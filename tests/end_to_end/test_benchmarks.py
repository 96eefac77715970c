"""The benchmarks' inputs are the work of their seeds again, and their limits are checked."""

import subprocess
import sys

import pytest

import stages
import stepscope
from inputs import JOB_SEED, TRACE_SEED, XPLANE_SEED, write_rank
from measuring import Cost
from places import SHARED_TRACES
from repeat_nsight import repeat_nsight
from repeat_trace import repeat
from repeat_xplane import repeat_xplane
from simulated_nsight import simulate_nsight
from stepscope import table
from stepscope.pipeline.stages import recording_stages
from targets import Target, memory_ratio, print_targets, time_ratio
from trace_file import counts, load_one


@pytest.mark.parametrize(
    "seed",
    [
        TRACE_SEED,
        pytest.param(SHARED_TRACES / "cuda/v100_ddp_54mb.json.gz", marks=pytest.mark.shared),
    ],
    ids=lambda seed: seed.name,
)
def test_a_repeated_trace_is_the_same_work_again(seed, tmp_path):
    repeat(seed, tmp_path / "twice.json", 2)

    once, twice = (load_one(path, steps_only=True) for path in (seed, tmp_path / "twice.json"))

    assert table("steps", twice)["duration_ns"].tolist() == 2 * list(
        table("steps", once).duration_ns
    )
    assert table("devices", twice)["busy_ns"][0] == 2 * table("devices", once)["busy_ns"][0]
    assert counts(twice).keys() == counts(once).keys()


def test_a_repeated_xplane_file_is_the_same_work_again(tmp_path):
    repeat_xplane(XPLANE_SEED, path := tmp_path / "more.xplane.pb", 50_000)

    once, more = (table("steps", load_one(one, steps_only=True)) for one in (XPLANE_SEED, path))

    copies = len(more) // len(once)
    assert copies > 1
    assert more["device_compute_ns"].tolist() == pytest.approx(
        copies * once["device_compute_ns"].tolist(), rel=0.001
    )


def test_a_repeated_nsight_export_is_the_same_work_again(tmp_path):
    simulate_nsight(seed := tmp_path / "seed.sqlite")
    repeat_nsight(seed, path := tmp_path / "twice.sqlite", seed.stat().st_size + 1)

    twice = stepscope.load(path, steps_only=True)

    # Each of two ranks has 400 kernels of 22 us in a step.
    assert table("steps", twice)["device_compute_ns"].tolist() == [400 * 22_000] * 4
    assert twice[0].events["external_id"].dropna().is_unique
    assert "unlinked_device_events" not in counts(twice[0])


def test_repeated_ranks_are_one_job_whose_collectives_all_match(tmp_path):
    for rank in range(4):
        write_rank(JOB_SEED / f"rank{rank % 3}.json.gz", rank, 4, tmp_path / f"{rank}.json.gz")

    collectives = table("collectives", stepscope.load(tmp_path))

    assert collectives["rank"].value_counts().to_dict() == dict.fromkeys(range(4), 5)
    assert collectives["wait_ns"].notna().all()


def test_a_ratio_is_taken_within_each_round_and_judged_by_its_must_and_its_aim(capsys):
    ours, theirs = [Cost(1, 30), Cost(2, 10), Cost(8, 10)], [Cost(3, 40), Cost(8, 40), Cost(8, 40)]

    print_targets(
        "Row",
        [
            Target("Speed", time_ratio(theirs, ours), 2.5, 5, at_least=True),
            Target("Memory", memory_ratio(ours, theirs), 0.5),
            Target("Peer", time_ratio([], ours), 15, at_least=True),
        ],
    )

    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[2:]] == [
        "Speed 3.00 >= 2.5 >= 5 missed",
        "Memory 0.75 <= 0.5 MISSED",
        "Peer - >= 15",
    ]


@pytest.mark.slow
def test_the_stages_that_are_timed_are_those_that_a_summary_runs():
    """The script names functions of the source, so moving one of those breaks it."""
    printed = subprocess.check_output([sys.executable, stages.__file__, TRACE_SEED], text=True)

    assert {line[:38].strip() for line in printed.splitlines()} >= {
        *stages.AROUND_THE_LOAD.values(),
        *(stage.__name__ for stage in recording_stages()),
    }
