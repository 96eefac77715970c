"""Replicas of different sizes are judged apart, like those of one size."""

import pytest

import stepscope
from simulated_job import MS, SimulatedJob


@pytest.mark.parametrize("sizes", [(2, 4), (4, 2), (3, 2), (2, 3, 4)])
@pytest.mark.parametrize("through_an_export", [False, True])
def test_the_late_rank_of_the_last_replica_is_the_straggler(tmp_path, sizes, through_an_export):
    (tmp_path / "logs").mkdir()
    for number, size in enumerate(sizes):
        job = SimulatedJob(tmp_path / "logs" / f"dp{number}", size)
        late = {size - 1: 10 * MS} if number == len(sizes) - 1 else {}
        for step in range(3):
            with job.step(step):
                job.compute(20 * MS, late)
                job.collective()
        job.write()
    traces = stepscope.load(tmp_path / "logs")
    if through_an_export:
        stepscope.export(traces, tmp_path / "job.parquet")
        traces = stepscope.load(tmp_path / "job.parquet")

    table = stepscope.table("stragglers", traces).set_index("rank").sort_index()

    punctual, waiting = sum(sizes[:-1]), sizes[-1] - 1
    assert table["is_straggler"].tolist() == [False] * (punctual + waiting) + [True]
    assert table["wait_ns"].tolist() == [0] * punctual + [30 * MS] * waiting + [0]
    assert "different_runs" not in [one["code"] for one in table.attrs["diagnostics"]]
