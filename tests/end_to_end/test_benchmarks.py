"""The benchmarks' inputs are the work of their seeds again."""

import subprocess
import sys

import pytest

import stages
import stepscope
from inputs import JOB_SEED, TRACE_SEED, XPLANE_SEED, write_rank
from places import SHARED_TRACES
from repeat_trace import repeat
from repeat_xplane import repeat_xplane
from stepscope import table
from stepscope.pipeline.stages import recording_stages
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


def test_repeated_ranks_are_one_job_whose_collectives_all_match(tmp_path):
    for rank in range(4):
        write_rank(JOB_SEED / f"rank{rank % 3}.json.gz", rank, 4, tmp_path / f"{rank}.json.gz")

    collectives = table("collectives", stepscope.load(tmp_path))

    assert collectives["rank"].value_counts().to_dict() == dict.fromkeys(range(4), 5)
    assert collectives["wait_ns"].notna().all()


@pytest.mark.slow
def test_the_stages_that_are_timed_are_those_that_a_summary_runs():
    """The script names functions of the source, so moving one of those breaks it."""
    printed = subprocess.check_output([sys.executable, stages.__file__, TRACE_SEED], text=True)

    assert {line[:38].strip() for line in printed.splitlines()} >= {
        *stages.AROUND_THE_LOAD.values(),
        *(stage.__name__ for stage in recording_stages()),
    }
