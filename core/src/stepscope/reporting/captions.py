"""Says whether the figures of a table or a chart are sums or means, and over what."""

from stepscope.advice.summary import Summary
from stepscope.reporting.charts.steps import means_over
from stepscope.reporting.gathering import Report
from stepscope.support.wording import counted


def selected_steps(report: Report) -> str | None:
    if report.selection.steps is None or report.steps.empty:
        return None
    first, last = report.steps["step"].agg(["min", "max"])
    return f"step {first}" if first == last else f"steps {first} to {last}"


def summed_steps(report: Report) -> str:
    steps = 0 if report.summary.is_aggregated else report.steps["step"].nunique()
    whole = f"the whole trace ({counted(steps, 'step')})" if steps else "the whole trace"
    return f"Sums over {selected_steps(report) or whole}"


def sums(report: Report) -> str:
    ranks = len(report.summary.files)
    return summed_steps(report) + (f" and {counted(ranks, 'rank')}" if ranks > 1 else "")


def of_collectives(report: Report, by_rank: bool = False) -> str:
    ranks, steps = len(report.summary.files), report.steps
    over = summed_steps(report)
    if (steps[steps["complete"]].groupby("step")["rank"].nunique() < ranks).any():
        over = "Sums over the steps that no rank lacks"
    return over + (f", on {counted(ranks, 'rank')}" if ranks > 1 and not by_rank else "")


def on_its_rank(report: Report, rank: int | None = None) -> str:
    """Return the words to append that name a rank, by default the one in focus, if need be."""
    is_one_of_many = len(report.summary.files) > 1 or len(report.explored) > 1
    return f", on rank {report.details.rank if rank is None else rank}" * is_one_of_many


def sums_of_one_rank(report: Report, rank: int | None = None) -> str:
    return summed_steps(report) + on_its_rank(report, rank)


def complete_steps(summary: Summary) -> str:
    return counted(summary.windows["step"].nunique(), "complete step")


def mean_step(summary: Summary) -> str:
    if summary.is_aggregated:
        return "Sums over the whole trace"
    others = means_over(summary.steps)
    return f"Means over {complete_steps(summary)}" + (f", on {others}" if others else "")
