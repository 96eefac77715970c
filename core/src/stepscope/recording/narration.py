"""What `record` says: how far it has got, what the profiler cost, and why anything is missing."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from stepscope.recording.agent import SAW_PYTHON, SAW_PYTORCH, messages
from stepscope.recording.agent.messages import Report
from stepscope.recording.folder import Progress
from stepscope.support.wording import counted, duration, listed

_NO_PYTHON = (
    "no Python process loaded the recorder. It is found through PYTHONPATH, so the command must "
    "keep that first, as in PYTHONPATH=$PYTHONPATH:src, and must not run Python with -I, -E or -S, "
    "or inside a container"
)
_NO_STEPS = (
    "the program took no steps: it stepped no optimiser, and used no DataLoader, nn.Module or "
    "compiled function twice"
)
_NO_END = "no step came to an end: the program's optimiser never stepped, or it failed before"
# A smaller difference between a few steps is chance.
_NOISE = 0.02
_UNEVEN, _DISTORTING = 0.05, 0.2


def stage_of(progress: Progress) -> tuple[object, str]:
    """Return a key that changes with the stage of the slowest process, and the words for it."""
    if not progress.ranks:
        return None, "waiting for the program's first step"
    last = min(progress.ranks, key=lambda one: (one.phase, one.finished))
    first, stop = last.first_step, last.first_step + last.wanted
    steps = f"steps {first} to {stop - 1}" if last.wanted > 1 else f"step {first}"
    words = {
        messages.WARMING_UP: f"warming up, at step {last.finished}; will record {steps}",
        messages.LIGHT: f"recording {steps}, by {last.source_name or 'what ends a step'}",
        messages.DETAILED: "recording stacks and shapes",
        messages.TIMING: "timing steps with no profiler",
        messages.DONE: "waiting for the optimiser to step",
    }
    return (last.phase, last.source * (last.phase > messages.WARMING_UP)), words[last.phase]


def why_nothing(progress: Progress) -> str:
    """Say why no step was recorded."""
    if problem := next((one.problem for one in progress.ranks if one.problem), None):
        return problem
    furthest = max(progress.ranks, key=lambda one: one.finished, default=None)
    if furthest is None or not furthest.finished:
        if SAW_PYTORCH in progress.marks:
            return _NO_STEPS if furthest is None else _NO_END
        return "the program did not import PyTorch" if SAW_PYTHON in progress.marks else _NO_PYTHON
    if furthest.phase != messages.DONE:
        return "the program was killed before it could save its steps"
    return (
        f"the program ended after {counted(furthest.finished, 'step')}, and recording was to begin "
        f"with step {furthest.first_step}. Give --skip {furthest.finished // 2} to begin earlier"
    )


def shortfalls(progress: Progress) -> Iterator[str]:
    """Yield a sentence for each way in which a recording is less than was asked for."""
    by_cause: defaultdict[str, list[Report]] = defaultdict(list)
    for report in progress.ranks:
        if cause := _shortfall(report):
            by_cause[cause].append(report)
    for cause, reports in by_cause.items():
        if len(reports) == len(progress.ranks):
            yield f"{cause[0].upper()}{cause[1:]}."
        else:
            names = (one.stem if one.rank is None else f"rank {one.rank}" for one in reports)
            yield f"On {listed(names, ', ')}, {cause}."


def _shortfall(report: Report) -> str | None:
    why = report.problem or "the program ended"
    if report.recorded < report.wanted or not report.recorded:
        return f"{report.recorded:,} of {counted(report.wanted, 'step')} were recorded, as {why}"
    return None if report.has_detail else f"stacks and shapes were not recorded, as {why}"


def cost_of_profiling(progress: Progress) -> str:
    """Compare the recorded steps with those that had no profiler, on the ranks that timed both."""
    timed = [one.step_ns for one in progress.recorded if {"light", "unprofiled"} <= {*one.step_ns}]
    if not timed:
        return "cost not known, as too few steps ran to time some without it"
    means, fastest = (
        [fmean(one[key][at] for one in timed) for key in ("unprofiled", "light")] for at in (0, 1)
    )
    detailed = [one["detailed"] for one in timed if "detailed" in one]
    # The profiler slows every step. If only the means differ, some step had more to do.
    is_uneven = fastest[1] / fastest[0] < means[1] / means[0] - _UNEVEN
    free_ns, light_ns = fastest if is_uneven else means
    detailed_ns = fmean(one[is_uneven] for one in detailed) if detailed else None
    share = light_ns / free_ns - 1
    step = "the fastest step" if is_uneven else "a step"
    times = f"{step} took {duration(light_ns)} with it, and {duration(free_ns)} without"
    times += f" ({duration(detailed_ns)} with stacks and shapes)" if detailed_ns else ""
    if share < -_DISTORTING or (detailed_ns or light_ns) < (1 - _DISTORTING) * light_ns:
        return f"cost not known, as the steps differ: {times}. Record more of them with --steps"
    if share < _NOISE:
        return f"no measurable cost: {times}"
    return f"cost {share:.0%}: {times}" + ". So host time above is too long" * (
        share >= _DISTORTING
    )


def steps_in_words(progress: Progress) -> str:
    first = progress.recorded[0]
    return f"{counted(first.recorded, 'step')} from step {first.first_step}, by {first.source_name}"
