"""Writes a session's traces into one file, for `stepscope export` and `stepscope.export`."""

from functools import partial
from pathlib import Path

import pandas as pd

from stepscope.analysis.collectives.calls import collective_calls
from stepscope.analysis.tables.clocks import shifted, shifts_of
from stepscope.formats.export import with_losses
from stepscope.formats.export.files import writer_for
from stepscope.model import algebra
from stepscope.model.diagnostics import Diagnostic, as_table
from stepscope.model.trace import Trace
from stepscope.output.files import replacing
from stepscope.replay.critical_path import CRITICAL_PATH, marked
from stepscope.session.collection import Session
from stepscope.session.request import Request, Selection
from stepscope.session.runner import run_one
from stepscope.support.frozen import frozen


@frozen(eq=False)
class Exported:
    """The traces that were written, and the nanoseconds added to each shifted rank's clock.

    `diagnostics` are of the ranks written. `of_all_read` also covers the ranks that were read only
    to find the critical path.
    """

    traces: list[Trace]
    shifts: dict[int, int]
    diagnostics: pd.DataFrame
    of_all_read: pd.DataFrame


@frozen
class _Prepared:
    """The part of a rank to write, and the steps, diagnostics and collectives of all of it."""

    trace: Trace
    steps: list[int]
    diagnostics: tuple[Diagnostic, ...]
    calls: pd.DataFrame | None


def write_export(
    session: Session,
    file: Path,
    selection: Selection,
    *,
    align_clocks: bool,
    critical_path: bool,
    aggregate: bool = False,
) -> Exported:
    ranks = selection.ranks_among(session.ranks)
    aligns = align_clocks and len(ranks) > 1 and not aggregate
    by_event = Request(CRITICAL_PATH, {"by": "event"})
    path = run_one(session, by_event, selection) if critical_path else None
    prepare = partial(_prepared, selection.steps, aggregate, aligns, path.table if path else None)
    prepared, unreadable = session.apply(dict.fromkeys(ranks, prepare), here=True)
    selection.check_steps({step for one in prepared.values() for step in one.steps})
    shifts = shifts_of({rank: one.calls for rank, one in prepared.items() if one.calls is not None})
    traces = shifted((one.trace for one in prepared.values()), shifts)
    with replacing(file) as stream:
        writer_for(file)(with_losses(traces, [*session.diagnostics, *unreadable.values()]), stream)
    diagnostics = as_table(
        session.diagnostics,
        {rank: [one] for rank, one in unreadable.items()},
        {rank: one.diagnostics for rank, one in prepared.items()},
    )
    return Exported(traces, shifts, diagnostics, path.diagnostics if path else diagnostics)


def _prepared(
    steps: slice | range | None,
    aggregate: bool,
    aligns: bool,
    chains: pd.DataFrame | None,
    whole: Trace,
) -> _Prepared:
    trace = whole if steps is None else whole.select_steps(steps.start, steps.stop)
    trace = trace if chains is None else marked(trace, chains)
    return _Prepared(
        algebra.aggregate(trace) if aggregate else trace,
        whole.steps["step"].tolist(),
        whole.diagnostics,
        collective_calls(whole) if aligns else None,
    )
