"""How the terminal shows the `compiled` table."""

from collections.abc import Iterator

import pandas as pd
from rich.console import Console

from stepscope.analysis.tables.compiled import BETWEEN_STEPS
from stepscope.output.basis import Basis
from stepscope.output.terminal import View
from stepscope.support.wording import counted, duration, listed, percent

_SHOWN_IF_ANY = (
    *("earlier_recompiles", "failed_compiles", "recompile_ns"),
    *("device_backward_ns", "device_tuning_ns"),
)
_STEPS_SHOWN = 3


def _headline(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    return compiles_in_words(table)


def compiles_in_words(table: pd.DataFrame) -> Iterator[str]:
    """Speak of the rank that compiled longest. Ranks mostly repeat each other, so none is added."""
    if (by_rank := table.groupby("rank")["compile_ns"].sum()).size > 1:
        table = table[table["rank"] == by_rank.idxmax()]
        yield f"On rank {by_rank.idxmax()}{', which compiled longest' if by_rank.any() else ''}:"
    yield " ".join([*_recompiles(table), *_other_compiling(table)])
    yield from table["fix"].dropna().unique()
    if overview := " ".join(_overview(table)):
        yield overview


def _recompiles(table: pd.DataFrame) -> Iterator[str]:
    recorded = (table["recompiles"] - table["earlier_recompiles"]).fillna(0)
    if recorded.any():
        texts = table["recompiled_steps"].dropna()
        steps = sorted({int(step) for text in texts for step in text.split(BETWEEN_STEPS)})
        when = f" in {_named('step', list(map(str, steps)))}" if steps else ""
        cost = duration(table["recompile_ns"].sum())
        yield f"{_counts(table, recorded, 'recompile')}{when} took {cost}."
    elif not table["compile_ns"].any():
        yield "The trace shows no compile of a frame in these steps."
    if (earlier := table["earlier_recompiles"].fillna(0)).any():
        yield f"{_counts(table, earlier, 'recompile')} came earlier."


def _other_compiling(table: pd.DataFrame) -> Iterator[str]:
    if other_ns := table["compile_ns"].sum() - table["recompile_ns"].sum():
        is_sure = not table.loc[table["recompiles"].isna(), "compile_ns"].any()
        if table["recompile_ns"].any():
            yield f"Other compiling took {duration(other_ns)}."
        else:
            kind = "with no recompile" if is_sure else "and whether it was a recompile is not known"
            yield f"Compiling took {duration(other_ns)}, {kind}."
    if (failed := table["failed_compiles"].fillna(0)).any():
        yield (
            f"{_counts(table, failed, 'compile')} gave no code, as at the limit of recompiles or "
            "with nothing to compile."
        )


def _overview(table: pd.DataFrame) -> Iterator[str]:
    if (breaks := table["graph_breaks"].fillna(0)).any():
        yield f"Nested frames suggest {_counts(table, breaks, 'graph break')}: an estimate."
    if table["device_share"].notna().all():
        yield f"The frames launch {percent(table['device_share'].sum())} of the device's work."


def _counts(table: pd.DataFrame, counts: "pd.Series[int]", noun: str) -> str:
    frames = sorted(table.loc[counts > 0, "frame"], key=lambda name: (len(name), name))
    return f"{counted(counts.sum(), noun)} ({_named('frame', frames)})"


def _named(noun: str, names: list[str]) -> str:
    return f"{noun}{'' if len(names) == 1 else 's'} {listed(names, ', ')}"


def _first_steps(text: str) -> str:
    first, more = (
        text.split(BETWEEN_STEPS)[:_STEPS_SHOWN],
        text.count(BETWEEN_STEPS) >= _STEPS_SHOWN,
    )
    return BETWEEN_STEPS.join([*first, "..."] if more else first)


def brief(table: pd.DataFrame) -> pd.DataFrame:
    needless = [column for column in _SHOWN_IF_ANY if not table[column].any()]
    steps = table["recompiled_steps"].map(_first_steps, na_action="ignore")
    return table.assign(recompiled_steps=steps).drop(columns=["fix", *needless])


COMPILED_VIEW = View(
    _headline,
    brief,
    (
        *("recompile_ns", "device_backward_ns", "device_share", "failed_compiles"),
        *("earlier_recompiles", "device_tuning_ns", "recompiled_steps"),
    ),
)
