"""Prints findings in the terminal: in full, or the top few for the summary."""

from typing import Any

import pandas as pd
from rich.console import Console
from rich.text import Text

from stepscope.advice.finders.subject import LEAST_SHARE
from stepscope.advice.proposals import INFLATED
from stepscope.model.diagnostics import UNKNOWN_DEVICE_WORK
from stepscope.output.layout import plain, print_rows
from stepscope.support.wording import duration, percent

_NO_FINDINGS = f"No findings: no fix that stepscope knows would gain {LEAST_SHARE:.0%} of the step."
# What to say in place of "no findings" when a diagnostic with this code is present.
_NOT_KNOWN = {
    "aggregated": "Findings need a timeline.",
    "no_complete_step": "Findings are not known, as no step is complete.",
    UNKNOWN_DEVICE_WORK: "Findings are not known, as the device's time is not.",
    "no_runtime_calls": "Findings are not known, as the host was not recorded.",
    "unknown_waits": "No findings. What communication could gain is not known.",
}
_IN_A_SUMMARY = 3
_INDENT = "   "
_INFLATED = "(Inflated by with_stack.) "


def without_findings(diagnostics: pd.DataFrame) -> str:
    """Return the sentence to show when there are no findings."""
    codes = set(diagnostics["code"])
    return next((text for code, text in _NOT_KNOWN.items() if code in codes), _NO_FINDINGS)


def print_findings(
    console: Console, table: pd.DataFrame, top: int | None, diagnostics: pd.DataFrame
) -> None:
    if table.empty:
        console.print(without_findings(diagnostics))
        return
    for number, row in enumerate(table.iloc[:top].to_dict("records"), 1):
        console.print(plain(f"{number}. {row['code']}", "bold") + plain(f": {_gain(row)}"))
        _indented(console, plain(row["evidence"]))
        _indented(console, plain(f"Fix: {row['fix']}", "green"))
        if pd.notna(row["caveat"]):
            _indented(console, plain(row["caveat"], "yellow"))
        console.print()
    console.print(
        plain(
            "Each gain is an estimate for that fix alone, so gains do not add up. Try another "
            "change with `stepscope whatif`.",
            "dim",
        )
    )


def print_top_findings(console: Console, table: pd.DataFrame, diagnostics: pd.DataFrame) -> None:
    if table.empty:
        console.print(without_findings(diagnostics))
        return
    extent = f"top {_IN_A_SUMMARY} of {len(table)}; " if len(table) > _IN_A_SUMMARY else ""
    hint = f" ({extent}gains do not add up; see `stepscope findings`)"
    console.print(plain("Findings, by estimated gain in a step", "bold") + plain(hint, "dim"))
    rows = [
        [
            plain(f"  {row['code']}"),
            *_gain_cells(row),
            plain(_INFLATED * (INFLATED in str(row["caveat"])) + row["fix"], "dim"),
        ]
        for row in table.head(_IN_A_SUMMARY).to_dict("records")
    ]
    print_rows(console, rows, right=(2, 3), flexible=(4,))
    # Its fix means nothing without the function's name.
    for evidence in table.loc[table["code"] == "python", "evidence"]:
        console.print(plain("Slow Python: ", "bold") + plain(evidence))


def _gain_cells(row: dict[Any, Any]) -> list[Text]:
    if pd.isna(row["gain_ns"]):
        return [plain("gain", "dim"), plain("not known", "dim"), plain("")]
    return [
        plain("about", "dim"),
        *map(plain, (duration(row["gain_ns"]), percent(row["gain_share"]))),
    ]


def _gain(row: dict[Any, Any]) -> str:
    if pd.isna(row["gain_ns"]):
        return "its gain is not known"
    return f"gains about {duration(row['gain_ns'])} a step ({percent(row['gain_share'])})"


def _indented(console: Console, text: Text) -> None:
    for line in text.wrap(console, max(console.width - len(_INDENT), 20)):
        line.rstrip()
        console.print(plain(_INDENT) + line, soft_wrap=True)
