"""Prints findings and the plan in the terminal: in full, or their first lines for the summary."""

import re
from itertools import accumulate
from typing import Any

import pandas as pd
from rich.console import Console
from rich.text import Text

from stepscope.advice.plan import IN_A_SUMMARY
from stepscope.advice.proposals import INFLATED
from stepscope.advice.verdict import VERDICTS
from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK
from stepscope.output.layout import plain, print_rows
from stepscope.support.wording import duration, percent

# What to say in place of findings when a diagnostic with this code is present.
_NOT_KNOWN = {
    "aggregated": "Findings need a timeline.",
    "no_complete_step": "Findings are not known, as no step is complete.",
    UNKNOWN_DEVICE_WORK: "Findings are not known, as the device's time is not.",
}
# Their fixes mean little without the name that the evidence has.
_NAMING = ("python", "slow_operator", "pipeline_imbalance", "compile")
_OPENING_WIDTH = 170
_NARROW = 0.05  # a range within this share of the gain says nothing
_INDENT = "   "
_INFLATED = "(Inflated by stacks.) "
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
    console: Console, table: pd.DataFrame, top: int | None, diagnostics: pd.DataFrame
) -> None:
    if table.empty:
        console.print(plain(without_findings(diagnostics)))
        return
    for number, row in enumerate(table.iloc[:top].to_dict("records"), 1):
        _print_fix(console, number, row)
    _print_ending(
        console,
        diagnostics,
        "Each gain is an estimate for that fix alone, so gains do not add up. `stepscope plan` "
        "puts the fixes in order, and `stepscope whatif` tries a change of your own.",
    )


def print_plan(
    console: Console, table: pd.DataFrame, top: int | None, diagnostics: pd.DataFrame
) -> None:
    if table.empty:
        console.print(plain(without_findings(diagnostics)))
        return
    rows = table.iloc[:top].to_dict("records")
    before_ns = rows[0]["step_ns"] + rows[0]["gain_ns"]
    lines = [
        [plain(one, "bold") for one in ("", "fix", "gain", "step after", "gain alone")],
        [plain(one) for one in ("", "now", "", duration(before_ns), "")],
    ]
    for number, row in enumerate(rows, 1):
        times = (duration(row[one]) for one in ("gain_ns", "step_ns", "alone_ns"))
        lines.append([plain(one) for one in (f"{number}.", row["code"], *times)])
    print_rows(console, lines, right=(0, 2, 3, 4), flexible=())
    console.print()
    for number, row in enumerate(rows, 1):
        _print_fix(console, number, row)
    _print_ending(
        console,
        diagnostics,
        "Each gain is on top of the fixes before it, and the evidence is of the step as recorded. "
        "Errors add up, so record again after each fix.",
    )


def print_top_findings(
    console: Console, table: pd.DataFrame, plan: pd.DataFrame, diagnostics: pd.DataFrame
) -> None:
    if table.empty:
        console.print(plain(without_findings(diagnostics)))
    else:
        _print_rows(console, table)
        if verdict := verdict_in(diagnostics):
            console.print(plain(verdict))
    if len(plan):
        console.print(plain("Plan: ", "bold") + plain(plan_in_words(plan)))


def _print_rows(console: Console, table: pd.DataFrame) -> None:
    extent = f"top {IN_A_SUMMARY} of {len(table)}; " if len(table) > IN_A_SUMMARY else ""
    hint = f" ({extent}gains do not add up; see `stepscope findings`)"
    console.print(plain("Findings, by estimated gain in a step", "bold") + plain(hint, "dim"))
    first = table.head(IN_A_SUMMARY).to_dict("records")
    rows = [
        [
            plain(f"  {row['code']}"),
            *_gain_cells(row),
            plain(_INFLATED * (INFLATED in str(row["caveat"])) + row["fix"], "dim"),
        ]
        for row in first
    ]
    print_rows(console, rows, right=(2, 3), flexible=(4,))
    for row in first:
        if row["code"] in _NAMING:
            console.print(plain(f"{row['code']}: ", "bold") + plain(_opening(row["evidence"])))


def _opening(evidence: str) -> str:
    """Return the first sentence, and those after it that fit in about two lines."""
    first, *others = re.split(r"(?<=\.) (?=[A-Z`])", evidence)
    lengths = accumulate(map(len, others), initial=len(first))
    return " ".join([first, *others][: max(sum(one <= _OPENING_WIDTH for one in lengths), 1)])


def _print_fix(console: Console, number: int, row: _Row) -> None:
    console.print(plain(f"{number}. {row['code']}", "bold") + plain(f": {_gain(row)}"))
    _indented(console, plain(row["evidence"]))
    _indented(console, plain(f"Fix: {row['fix']}", "green"))
    if pd.notna(row["caveat"]):
        _indented(console, plain(row["caveat"], "yellow"))
    console.print()


def _print_ending(console: Console, diagnostics: pd.DataFrame, hint: str) -> None:
    if verdict := verdict_in(diagnostics):
        console.print(plain(verdict), end="\n\n")
    console.print(plain(hint, "dim"))


def _gain_cells(row: _Row) -> list[Text]:
    if pd.isna(row["gain_ns"]):
        return [plain("gain", "dim"), plain("not known", "dim"), plain("")]
    return [
        plain("about", "dim"),
        *map(plain, (duration(row["gain_ns"]), percent(row["gain_share"]))),
    ]


def _gain(row: _Row) -> str:
    if pd.isna(row["gain_ns"]):
        return "its gain is not known"
    about = f"gains about {duration(row['gain_ns'])} a step ({percent(row['gain_share'])})"
    return ", ".join(filter(None, [about, range_in_words(row)]))


def _indented(console: Console, text: Text) -> None:
    for line in text.wrap(console, max(console.width - len(_INDENT), 20)):
        line.rstrip()
        console.print(plain(_INDENT) + line, soft_wrap=True)
