"""Words for the `utilization` table: a line for the mean step, or for each phase of a server's."""

from collections.abc import Iterator

import pandas as pd
from rich.console import Console

from stepscope.analysis.step_costs import NO_SHAPES
from stepscope.analysis.tables.utilization import NO_PRODUCTS, WHOLE
from stepscope.output.basis import Basis
from stepscope.output.terminal import View
from stepscope.support.wording import flops, percent, size

_NOT_KNOWN = "not known"
_LOWER_BOUNDS = {"mfu": "mfu_at_least", "bandwidth_share": "bandwidth_at_least"}
_SOURCES = {"shapes": "from the recorded shapes", "given": "as given"}
_HIDDEN = [*_LOWER_BOUNDS.values(), "basis", "reason", "device_spec", "counts"]


def usage_facts(table: pd.DataFrame) -> list[tuple[str, str]]:
    """Return the summary's labelled lines, and last what to give for figures that are missing."""
    facts, flags = [], dict[str, None]()
    for label, phase, rows in _phases(table):
        if (rows["reason"].fillna("") != NO_PRODUCTS).any():
            why, flag = _lack(rows)
            facts.append((label, _figures(rows, phase, _waits_for_memory(rows)) + why))
            flags[flag] = None
    if given := " ".join(filter(None, flags)):
        label, words = facts[-1]
        facts[-1] = label, f"{words}. Run `stepscope utilization {given}`."
    return facts


def usage_records(table: pd.DataFrame) -> Iterator[dict[str, object]]:
    """Yield the figures behind `usage_facts`, for each phase. One that is not known is None."""
    for _, phase, rows in _phases(table):
        record: dict[str, object] = {"phase": phase or None}
        for column in ("mfu", "hfu", "tflops", "bandwidth_share"):
            known = rows.dropna(subset=column) if column in rows else rows.head(0)
            record[column] = _mean(known, column) if len(known) else None
            if flag := _LOWER_BOUNDS.get(column):
                record[flag] = bool(len(known) and _at_least(known, column))
        yield record | {"reason": _lack(rows)[0].removeprefix(": ") or None}


def _phases(table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield a label, the phase and the rows of the steps that count, the longest phase first."""
    if table.empty:
        return
    table = table[table["counts"] & (table["phase"].fillna("") != "idle")]
    phases = table.groupby(table["phase"].fillna(""))
    for phase, rows in sorted(phases, key=lambda group: -group[1]["duration_ns"].sum()):
        yield str(phase).replace("_", " ").capitalize() or "MFU", str(phase), rows


def _waits_for_memory(rows: pd.DataFrame) -> bool:
    time_ns = rows["duration_ns"]
    return bool(time_ns[rows["bound"].fillna("") == "memory"].sum() > time_ns.sum() / 2)


def _figures(rows: pd.DataFrame, phase: str, with_bandwidth: bool) -> str:
    compute = f"{'MFU ' if phase else ''}{_compute(rows)}"
    bandwidth = _bandwidth(rows) if with_bandwidth or phase == "decode" else ""
    if phase == "decode" and not bandwidth and compute.endswith(_NOT_KNOWN):
        return f"memory bandwidth and {compute}"
    if phase == "decode":
        return f"{bandwidth or f'memory bandwidth {_NOT_KNOWN}'}; {compute}"
    return f"{compute}; {bandwidth}" if bandwidth else compute


def _compute(rows: pd.DataFrame) -> str:
    if (known := rows.dropna(subset="tflops")).empty:
        return _NOT_KNOWN
    rate = f"{flops(_mean(known, 'tflops') * 1e12)}/s"
    if known["mfu"].hasnans:
        return f"{_NOT_KNOWN} ({_at_least(known, 'mfu')}{rate}{_part(known, rows)})"
    mfu, hfu = (percent(_mean(known, column)) for column in ("mfu", "hfu"))
    again = "" if hfu == mfu or known["hfu"].hasnans else f", HFU {hfu}"
    return f"{_at_least(known, 'mfu')}{mfu} ({rate}{again}){_part(known, rows)}"


def _bandwidth(rows: pd.DataFrame) -> str:
    if (known := rows.dropna(subset="bandwidth_share")).empty:
        return ""
    share = _at_least(known, "bandwidth_share") + percent(_mean(known, "bandwidth_share"))
    if share.startswith("at least <"):
        return ""
    rate = size(_mean(known, "bandwidth_gbps") * 1e9)
    return f"{share} of memory bandwidth ({rate}/s){_part(known, rows)}"


def _mean(rows: pd.DataFrame, column: str) -> float:
    return float((rows[column] * rows["duration_ns"]).sum() / rows["duration_ns"].sum())


def _at_least(rows: pd.DataFrame, column: str) -> str:
    return "at least " if _mean(rows, _LOWER_BOUNDS[column]) > 1 - WHOLE else ""


def _part(known: pd.DataFrame, rows: pd.DataFrame) -> str:
    return f" in {percent(len(known), len(rows))} of the steps" if len(known) < len(rows) else ""


def _lack(rows: pd.DataFrame) -> tuple[str, str]:
    """Return why MFU is not fully known, and the flag that mends it. Both are empty if it is."""
    if (rows[list(_LOWER_BOUNDS)] > 1).to_numpy(bool).any():
        return ": over 100% in a step, so a cost or a peak is wrong", ""
    if (rows["tflops"].notna() & rows["mfu"].isna()).any():
        return ": the device's peaks are not known", "--device-spec NAME"
    reasons = rows["reason"].dropna()
    if reasons.empty or not (rows["mfu"].hasnans or _at_least(rows, "mfu")):
        return "", ""
    reason = reasons.mode().iloc[0]
    # A server's markers have the tokens, and its parameters also bound the bytes.
    flag = "--parameters N" if rows["phase"].notna().any() else "--flops-per-step N"
    return f": {'no shapes' if reason == NO_SHAPES else reason}", flag


def _headline(console: Console, table: pd.DataFrame, basis: Basis) -> Iterator[str]:
    return usage_in_words(table)


def usage_in_words(table: pd.DataFrame) -> Iterator[str]:
    for label, phase, rows in _phases(table):
        yield f"{label}: {_figures(rows, phase, with_bandwidth=True)}."
    for source in table.loc[table["flops"].notna(), "basis"].head(1):
        names = ", ".join(table["device_spec"].dropna().unique())
        peaks = "dense peaks" if source == "shapes" else "dense 16-bit peak"
        whose = "given" if names == "given" else f"of {names}"
        against = f", against the {peaks} {whose}" if names else ""
        yield f"FLOPs: {_SOURCES.get(source, source)}{against}."


def _brief(table: pd.DataFrame) -> pd.DataFrame:
    needless = ["device"] if table["device"].nunique() == 1 else []
    needless += ["hfu"] if table["hfu"].equals(table["mfu"]) else []
    needless += ["complete"] if table["complete"].all() else []
    return with_lower_bounds(table).drop(columns=[*_HIDDEN, *needless])


def with_lower_bounds(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with text such as ">= 40.0%" in each column that has a lower bound."""
    marked = {
        column: table[flag].map({True: ">= ", False: ""})
        + table[column].map(percent, na_action="ignore")
        for column, flag in _LOWER_BOUNDS.items()
        if (table[flag] & table[column].notna()).any()
    }
    return table.assign(**marked)


UTILIZATION_VIEW = View(_headline, _brief, ("bandwidth_gbps", "bytes_coverage", "bound", "bytes"))
