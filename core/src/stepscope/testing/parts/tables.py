"""What a plugin's tables must do: work on any trace, in every format, and in a worker."""

import json
import pickle
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import pandas as pd

from stepscope.hooks.analysis import Analysis
from stepscope.hooks.blame import cause
from stepscope.output.records import EXPORTS
from stepscope.session.collection import TraceCollection
from stepscope.session.request import failures_of, offered
from stepscope.support.errors import PluginError, StepscopeError
from stepscope.testing.parts.base import Part, check
from stepscope.testing.parts.common import check_unchanged
from stepscope.testing.samples import traces_of_no_vendor
from stepscope.testing.subject import explaining


class TablePart(Part):
    @check("analyses")
    def test_its_tables_work_on_any_trace_and_range_of_steps(self) -> None:
        subject = self._subject
        for what, source in subject.every_trace():
            for analysis in self._tables():
                with explaining(what):
                    traces = subject.loaded(source)
                    subject.table(analysis.name, traces)
                if (steps := last_step_of(traces)) is not None:
                    with explaining(f"{what}, with --steps {steps.start}"):
                        subject.table(analysis.name, traces, steps=steps)
                for option in analysis.options:
                    for choice in option.choices:
                        with explaining(f"{what}, with {option.name}={choice!r}"):
                            subject.table(analysis.name, traces, **{option.name: choice})

    @check("analyses")
    def test_its_tables_are_pure(self) -> None:
        subject = self._subject
        for what, source in subject.every_trace():
            with explaining(what):
                # No table has met these traces, so one that changes them only once is seen too.
                trace, *_ = subject.load(source).values()
                for name in (one.name for one in self._tables()):
                    compute = partial(subject.table, name, trace)
                    check_unchanged(f"The table {name!r}", compute, {"trace": trace})

                    assert _as_text(compute()) == _as_text(compute()), (
                        f"The table {name!r} differs a second time on {what}. Keep no state."
                    )

    @check("analyses")
    def test_its_tables_can_be_written_in_every_format(self) -> None:
        subject = self._subject
        for what, source in subject.every_trace():
            for analysis in self._tables():
                with explaining(what):
                    rows = subject.table(analysis.name, subject.loaded(source))
                for format in ("json", "csv", "markdown", "parquet"):
                    try:
                        _write(rows, format)
                    except Exception as error:
                        raise AssertionError(
                            f"The table {analysis.name!r} of {what} cannot be written as {format}: "
                            f"{cause(error)}. Give each column a text of its own as its name, and "
                            "values of one type: finite numbers, texts, truth values or nulls."
                        ) from error

    @check("analyses")
    def test_its_tables_can_be_computed_in_a_worker(self, tmp_path: Path) -> None:
        subject, files = self._subject, [tmp_path / f"rank{rank}.json" for rank in range(2)]
        job: Any = traces_of_no_vendor()["a job of an unknown vendor"]
        for file, content in zip(files, job, strict=True):
            file.write_bytes(content)
        # A worker reads a job's files itself, and a trace in memory is sent to it.
        for traces in (
            subject.load(list(files)),
            *(subject.loaded(one.source) for one in subject.samples),
        ):
            for analysis in self._tables():
                try:
                    cloudpickle.dumps(analysis)
                    subject.table(analysis.name, traces, executor=_Pickling())
                except PluginError:
                    raise
                except (StepscopeError, TypeError, pickle.PicklingError) as error:
                    raise AssertionError(
                        f"The table {analysis.name!r} cannot reach a worker, or its result cannot "
                        f"come back: {cause(error)} Let neither hold a lock, a file or a generator."
                    ) from error

    def _tables(self) -> list[Analysis]:
        subject = self._subject
        requests = offered(subject.hooks)
        for failure in failures_of(requests):
            assert f"plugin {subject.name!r} declares a second" not in failure.message, (
                f"{failure.message} Give the table another name."
            )
            subject.check_not_set_aside([failure.message])
        return [one.analysis for one in requests.values() if one.plugin == subject.name]


def last_step_of(traces: TraceCollection) -> range | None:
    steps = next(iter(traces.values())).steps["step"].tolist()
    return range(steps[-1], steps[-1] + 1) if steps else None


class _Pickling(Executor):
    """Runs a task here, after pickling it and its result as a process pool does."""

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        future: Future[Any] = Future()
        result = task(*pickle.loads(pickle.dumps(arguments)))
        future.set_result(pickle.loads(pickle.dumps(result)))
        return future


def _as_text(rows: pd.DataFrame) -> str:
    """A cell may hold an array, which `equals` cannot compare."""
    return rows.to_csv()


def _write(rows: pd.DataFrame, format: str) -> None:
    if rows.columns.has_duplicates:
        raise ValueError("two columns have one name")
    EXPORTS[format](rows)
    if format == "json":  # the command would write null for an infinity
        json.dumps(
            rows.astype(object).where(rows.notna(), None).to_numpy().tolist(),
            default=str,
            allow_nan=False,
        )
