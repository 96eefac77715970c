"""Prints findings and the plan in the terminal: in full, or their first lines for the summary."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import pandas as pd
from rich.console import Console
from rich.text import Text

from stepscope.advice.plan import IN_A_SUMMARY
from stepscope.advice.proposals import INFLATED
from stepscope.advice.verdict import VERDICTS
from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK
from stepscope.output.layout import is_wide, plain, print_rows, say
from stepscope.output.picking import Picking, none_matches
from stepscope.support.wording import duration, joined, percent

# What to say in place of findings when a diagnostic with this code is present.
_NOT_KNOWN = {
    "aggregated": "Findings need a timeline.",
    "no_complete_step": "Findings are not known, as no step is complete.",
    UNKNOWN_DEVICE_WORK: "Findings are not known, as the device's time is not.",
}
# Their fixes mean little without the name that the evidence has.
_NAMING = ("python", "slow_operator", "pipeline_imbalance", "compile")
_OPENING_WIDTH = 170
_ROOM_FOR_FIXES = 100  # on a narrower screen, a fix goes under its row
_NARROW = 0.05  # a range within this share of the gain says nothing
_INDENT = 3
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z`])")
_Row = dict[Any, Any]


def verdict_in(diagnostics: pd.DataFrame) -> str:
    return " ".join(diagnostics.loc[diagnostics["code"].isin(VERDICTS), "message"])


def without_findings(diagnostics: pd.DataFrame) -> str:
    """Return what to say when there are no findings."""
    codes = set(diagnostics["code"])
    not_known = (text for code, text in _NOT_KNOWN.items() if code in codes)
    return next(not_known, f"No findings. {verdict_in(diagnostics)}".strip())


def range_in_words(row: _Row) -> str:
    if pd.isna(row["least_ns"]) or row["most_ns"] - row["least_ns"] < _NARROW * row["gain_ns"]:
        return ""
    return f"from {duration(max(row['least_ns'], 0))} to {duration(row['most_ns'])}"


def plan_in_words(plan: pd.DataFrame) -> str:
    """Return the step before the plan and after each of its fixes, as one sentence."""
    rows = plan.to_dict("records")
    after = ", ".join(f"{duration(row['step_ns'])} after {row['code']}" for row in rows)
    return f"{duration(rows[0]['step_ns'] + rows[0]['gain_ns'])} now, {after}" if rows else ""


def print_findings(
    console: Console, table: pd.DataFrame, picking: Picking, diagnostics: pd.DataFrame
) -> None:
    if rows := _picked(console, table, picking, diagnostics):
        _print_fixes(
            console,
            rows,
            diagnostics,
            "Each gain is an estimate for that fix alone, so gains do not add up. `stepscope plan` "
            "puts the fixes in order, and `stepscope whatif` tries a change of your own.",
        )


def print_plan(
    console: Console, table: pd.DataFrame, picking: Picking, diagnostics: pd.DataFrame
) -> None:
    if not (rows := _picked(console, table, picking, diagnostics)):
        return
    before_ns = table["step_ns"].iloc[0] + table["gain_ns"].iloc[0]
    lines = [
        [plain(one, "bold") for one in ("", "fix", "gain", "step after", "gain alone")],
        [plain(one) for one in ("", "now", "", duration(before_ns), "")],
    ]
    for number, row in rows.items():
        times = (duration(row[one]) for one in ("gain_ns", "step_ns", "alone_ns"))
        lines.append([plain(one) for one in (f"{number}.", row["code"], *times)])
    print_rows(console, lines, right=(0, 2, 3, 4))
    console.print()
    _print_fixes(
        console,
        rows,
        diagnostics,
        "Each gain is on top of the fixes before it, and the evidence is of the step as recorded. "
        "Errors add up, so record again after each fix.",
    )


def _picked(
    console: Console, table: pd.DataFrame, picking: Picking, diagnostics: pd.DataFrame
) -> dict[int, _Row]:
    """Return the rows to show, by their place in the whole table. If there are none, say why."""
    picked = picking.rows(table.reset_index(drop=True))
    if picked.empty:
        say(
            console,
            plain(none_matches(len(table)) if len(table) else without_findings(diagnostics)),
        )
    return dict(zip(picked.index + 1, picked.to_dict("records"), strict=True))


def print_top_findings(
    console: Console, table: pd.DataFrame, plan: pd.DataFrame, diagnostics: pd.DataFrame
) -> None:
    if table.empty:
        say(console, plain(without_findings(diagnostics)))
    else:
        _print_rows(console, table)
        if verdict := verdict_in(diagnostics):
            say(console, plain(verdict))
    if len(plan):
        say(console, plain("Plan: ", "bold") + plain(plan_in_words(plan)))


def _print_rows(console: Console, table: pd.DataFrame) -> None:
    extent = f"top {IN_A_SUMMARY} of {len(table)}; " if len(table) > IN_A_SUMMARY else ""
    hint = f" ({extent}gains do not add up; see `stepscope findings`)"
    say(console, plain("Findings, by estimated gain in a step", "bold") + plain(hint, "dim"))
    first = table.head(IN_A_SUMMARY).to_dict("records")
    rows = [[plain(f"  {row['code']}"), *_gain_cells(row)] for row in first]
    fixes = [plain(row["fix"], "dim") for row in first]
    if console.width >= _ROOM_FOR_FIXES and not is_wide(console):
        print_rows(console, [[*row, fix] for row, fix in zip(rows, fixes, strict=True)], (2, 3))
    else:
        print_rows(console, rows, right=(2, 3), under=[[fix] for fix in fixes])
    for row in first:
        if row["code"] in _NAMING:
            say(console, plain(f"{row['code']}: ", "bold") + plain(_opening(row["evidence"])))
    if inflated := [row["code"] for row in first if INFLATED in str(row["caveat"])]:
        say(console, plain(f"Recorded stacks inflate the gain of {joined(inflated)}.", "yellow"))


def caveats_of(rows: Sequence[_Row]) -> tuple[list[str], list[str]]:
    """Return each row's own caveat, and apart from those, what several rows have in common."""
    sentences: list[list[str]] = [
        _SENTENCE_END.split(row["caveat"]) if pd.notna(row["caveat"]) else [] for row in rows
    ]
    holders, shared = defaultdict(list), defaultdict(list)
    for row, own in zip(rows, sentences, strict=True):
        for sentence in dict.fromkeys(own):
            holders[sentence].append(row["code"])
    for sentence, codes in holders.items():
        if len(codes) > 1:
            shared[joined(dict.fromkeys(codes))].append(sentence)
    return (
        [" ".join(one for one in own if len(holders[one]) == 1) for own in sentences],
        [f"For each of {codes}: {' '.join(said)}" for codes, said in shared.items()],
    )


def _opening(evidence: str) -> str:
    """Return the first sentence, and those after it that fit in about two lines."""
    first, *others = _SENTENCE_END.split(evidence)
    lengths = accumulate(map(len, others), initial=len(first))
    return " ".join([first, *others][: max(sum(one <= _OPENING_WIDTH for one in lengths), 1)])


def _print_fixes(
    console: Console, rows: dict[int, _Row], diagnostics: pd.DataFrame, hint: str
) -> None:
    own, shared = caveats_of(list(rows.values()))
    for (number, row), caveat in zip(rows.items(), own, strict=True):
        say(console, plain(f"{number}. {row['code']}", "bold") + plain(f": {gain_in_words(row)}"))
        say(console, plain(row["evidence"]), _INDENT)
        say(console, plain(f"Fix: {row['fix']}", "green"), _INDENT)
        if caveat:
            say(console, plain(caveat, "yellow"), _INDENT)
        console.print()
    for text in (*(plain(one, "yellow") for one in shared), plain(verdict_in(diagnostics))):
        if text:
            say(console, text)
            console.print()
    say(console, plain(hint, "dim"))


def _gain_cells(row: _Row) -> list[Text]:
    if pd.isna(row["gain_ns"]):
        return [plain("gain", "dim"), plain("not known", "dim"), plain("")]
    return [
        plain("about", "dim"),
        *map(plain, (duration(row["gain_ns"]), percent(row["gain_share"]))),
    ]


def gain_in_words(row: _Row) -> str:
    if pd.isna(row["gain_ns"]):
        return "its gain is not known"
    about = f"gains about {duration(row['gain_ns'])} a step ({percent(row['gain_share'])})"
    return ", ".join(filter(None, [about, range_in_words(row)]))
