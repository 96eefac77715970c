"""Applies a function to each rank of a job, and goes on past those that cannot be read."""

import operator
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import attrs

from stepscope.errors import TraceError
from stepscope.model.collection import TraceCollection, loaders_of
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.trace import Trace
from stepscope.pipeline.job.fan_out import spread
from stepscope.pipeline.job.ranks import LISTED

Result = TypeVar("Result")


@attrs.frozen
class FileLoader:
    """Loads one rank, and tells from which file."""

    path: Path
    load: Callable[[], Trace]

    def __call__(self) -> Trace:
        return self.load()


def each_rank(
    function: Callable[[Trace], Result],
    traces: TraceCollection,
    ranks: Sequence[int],
    executor: Executor | None,
) -> tuple[dict[int, Result], dict[int, Diagnostic]]:
    """Return the results by rank, and why the other ranks have none."""
    return each_its_own(dict.fromkeys(ranks, function), traces, executor)


def each_its_own(
    functions: Mapping[int, Callable[[Trace], Result]],
    traces: TraceCollection,
    executor: Executor | None,
) -> tuple[dict[int, Result], dict[int, Diagnostic]]:
    """A trace that is in memory is analysed here, as sending it would cost more than it saves."""
    loaders = loaders_of(traces) if executor else {}
    sent = {rank: loaders[rank] for rank in functions if rank in loaders}
    files = [one.path if isinstance(one, FileLoader) else None for one in sent.values()]
    attempts = [partial(_attempt, functions[rank], load) for rank, load in sent.items()]
    outcomes = dict(zip(sent, spread(operator.call, attempts, files, executor), strict=True))
    results, errors = {}, {}
    for rank, function in functions.items():
        load = partial(traces.__getitem__, rank)
        outcome = outcomes[rank] if rank in sent else _attempt(function, load)
        if isinstance(outcome, TraceError):
            errors[rank] = outcome
        else:
            results[rank] = outcome
    if not results:
        raise nothing_readable(list(errors.values()), "ranks")
    return results, {
        rank: Diagnostic("unreadable_rank", 1, f"Rank {rank} is left out: {error}")
        for rank, error in errors.items()
    }


def _attempt(function: Callable[[Trace], Result], load: Callable[[], Trace]) -> Result | TraceError:
    try:
        trace = load()
    except TraceError as error:
        return TraceError(*error.args)  # without the frames, which hold what was read
    return function(trace)


def nothing_readable(errors: Sequence[TraceError], what: str) -> TraceError:
    if len(errors) == 1:
        return errors[0]
    causes = "\n".join(map(str, islice(errors, LISTED)))
    return TraceError(f"none of the {len(errors)} {what} is a readable trace.\n{causes}")
