"""Hosts that disagree. `CASES` is one row of the section on bad times."""

from faults.looking import shown, warned
from simulated_job import MS, SimulatedJob


def _job(bench, steps, clocks=None):
    """In each step rank 1 computes 3 ms longer, and rank 0 waits for it."""
    job = SimulatedJob(bench.folder, 2, clocks=clocks)
    for number in range(steps):
        with job.step(number):
            job.compute((1 + number) * MS, extra={1: 3 * MS})
            job.collective(transfer_ns=MS)
    return job


def _drop(job, rank, numbers):
    """Take these steps out of a rank's file."""
    events = job.files[rank].events
    size = len(events) // sum(one["name"].startswith("ProfilerStep") for one in events)
    events[:] = [one for at, one in enumerate(events) if at // size not in numbers]


def _steps(traces):
    return sorted(shown("steps", traces, "rank", "step", "duration_ns"))


def _step_ns(number):
    return (5 + number) * MS + 20  # two launches of 10 ns


def clock_five_seconds_ahead(bench):
    traces = _job(bench, 2, clocks={1: 5000 * MS}).load()

    waits = sorted(shown("collectives", traces, "rank", "wait_ns", "transfer_ns"))
    assert _steps(traces) == [(rank, step, _step_ns(step)) for rank in (0, 1) for step in (0, 1)]
    assert shown("clocks", traces, "rank", "offset_ns") == [(0, 0), (1, 5000 * MS)]
    assert waits == [(0, 3 * MS, MS)] * 2 + [(1, 0, MS)] * 2


def steps_that_overlap_in_part(bench):
    job = _job(bench, 3, clocks={1: 70 * MS})
    _drop(job, 0, [2])
    _drop(job, 1, [0])

    traces = job.load()

    kept = [(0, 0), (0, 1), (1, 1), (1, 2)]
    waits = {row[:2]: row[2] for row in shown("collectives", traces, "rank", "step", "wait_ns")}
    assert _steps(traces) == [(rank, step, _step_ns(step)) for rank, step in kept]
    assert shown("clocks", traces, "rank", "offset_ns") == [(0, 0), (1, 70 * MS)]
    assert waits == dict(zip(kept, [None, 3 * MS, 0, None], strict=True))
    assert warned(traces)["unmatched_collectives"] == 2


def no_step_in_common(bench):
    job = _job(bench, 2)
    _drop(job, 0, [1])
    _drop(job, 1, [0])

    traces = job.load()

    assert _steps(traces) == [(0, 0, _step_ns(0)), (1, 1, _step_ns(1))]
    assert shown("collectives", traces, "wait_ns") == [(None,)] * 2
    assert shown("stragglers", traces, "is_straggler") == [(None,)] * 2
    assert warned(traces)["steps_differ"] == 2


CASES = {
    "a clock that is five seconds ahead": clock_five_seconds_ahead,
    "ranks that share some steps": steps_that_overlap_in_part,
    "ranks that share no step": no_step_in_common,
}
