"""The summary: one screen that says where the time went."""

from collections import Counter
from pathlib import Path

import pandas as pd
from rich.console import Console

from stepscope.advice.summary import Summary
from stepscope.output.findings import print_top_findings
from stepscope.output.job_summary import job_facts
from stepscope.output.layout import bar, print_rows
from stepscope.output.ranking import print_ranking
from stepscope.output.text import plain
from stepscope.output.warnings import print_warnings
from stepscope.wording import counted, duration, percent

_DEFAULT_TOP, _DEFAULT_TOP_OF_A_JOB = 5, 3
_BAR_WIDTH = 16
_IDLE_CAUSES = 3

_MEANINGS = {
    "device_to_device": "copies on the device",
    "device_collectives": "exposed communication",
    "host_compute": "operators, runtime calls",
    "host_prepare": "launching device work",
    "input": "loader, copies to device",
    "output": "copies to the host",
    "compile": "compiling",
    "other": "Python, or not recorded",
}


def print_summary(console: Console, summary: Summary, top: int | None) -> None:
    _print_facts(console, summary)
    console.print()
    _print_breakdown(console, summary)
    _print_idle(console, summary)
    side = "host" if summary.devices.empty else "device"
    rankings = {f"Operators by {side} self time": summary.operators, "Kernels": summary.kernels}
    top = top or (_DEFAULT_TOP if len(summary.files) == 1 else _DEFAULT_TOP_OF_A_JOB)
    for title, ranking in rankings.items():
        if not ranking.empty:
            console.print()
            print_ranking(console, title, ranking, top)
    if (summary.diagnostics["severity"] == "warning").any():
        console.print()
        print_warnings(console, summary.diagnostics)
    if len(summary.steps) and not (summary.diagnostics["code"] == "aggregated").any():
        console.print()
        print_top_findings(console, summary.findings)


def _print_facts(console: Console, summary: Summary) -> None:
    facts = [
        ("Trace", files_in_words(summary.files)),
        ("Device", _hardware(summary)),
        ("Steps", _spread(summary.windows)),
    ]
    if len(shares := summary.compute_shares.sort_values()) > 1:
        (least_rank, least), (most_rank, most) = shares.index[0], shares.index[-1]
        lowest = f"{percent(shares.iloc[0])} (rank {least_rank}, device {least})"
        highest = f"{percent(shares.iloc[-1])} (rank {most_rank}, device {most})"
        facts.append(("Compute", f"from {lowest} to {highest}"))
    facts += job_facts(summary)
    width = max(len(label) for label, _ in facts) + 2
    for label, fact in facts:
        console.print(plain(label.ljust(max(width, 9)), "bold") + plain(fact), soft_wrap=True)


def files_in_words(files: pd.DataFrame) -> str:
    if len(files) == 1:
        rank = files["rank"].iloc[0]
        return str(files["source"].iloc[0]) + (f" (rank {rank})" if rank else "")
    if files["source"].nunique() == 1:
        return f"{counted(len(files), 'rank')} in {files['source'].iloc[0]}"
    folders = {str(Path(source).parent) for source in files["source"]}
    place = folders.pop() if len(folders) == 1 else counted(len(folders), "folder")
    return f"{counted(len(files), 'rank')} in {place}"


def _hardware(summary: Summary) -> str:
    if summary.devices.empty:
        return f"none recorded (vendor {', '.join(summary.files['vendor'].unique())})"
    names = summary.devices["name"].fillna("model not recorded")
    models = Counter(zip(summary.devices["vendor"], names, strict=True))
    return "; ".join(
        f"{vendor}: {f'{count} x ' if count > 1 else ''}{name}"
        for (vendor, name), count in models.items()
    )


def _spread(windows: pd.DataFrame) -> str:
    times, count = windows["duration_ns"], windows["step"].nunique()
    if len(times) == 1:
        return f"1 of {duration(times.iloc[0])}"
    slowest = windows.sort_values("duration_ns").to_dict("records")[-1]
    places = [f"step {slowest['step']}"] if count > 1 else []
    places += [f"rank {slowest['rank']}"] if windows["rank"].nunique() > 1 else []
    return (
        f"{count:,}; median {duration(times.median())}, from {duration(times.min())} "
        f"to {duration(times.max())} ({', '.join(places)})"
    )


def _print_breakdown(console: Console, summary: Summary) -> None:
    breakdown = summary.breakdown.sort_values(ascending=False, kind="stable")
    total_ns = breakdown.sum()
    console.print(plain(f"Where the mean step's {duration(total_ns)} went", "bold"))
    rows = [
        [
            plain(f"  {category}"),
            bar(console, time_ns / total_ns, _BAR_WIDTH),
            plain(duration(time_ns)),
            plain(percent(time_ns, total_ns)),
            plain(_meaning(str(category), summary.steps), "dim"),
        ]
        for category, time_ns in breakdown[breakdown > 0].items()
    ]
    print_rows(console, rows, right=(2, 3), flexible=(4,))


def _print_idle(console: Console, summary: Summary) -> None:
    causes = summary.idle_causes
    if causes.empty:
        return
    step_ns = summary.steps.dropna(subset="device")["duration_ns"].mean()
    heading = f"Device idle {duration(causes.sum())} ({percent(causes.sum(), step_ns)}): "
    main = causes[causes >= causes.sum() / 100].head(_IDLE_CAUSES).items()
    listed = ", ".join(f"{cause} {duration(time_ns)}" for cause, time_ns in main)
    console.print(plain(heading, "bold") + plain(listed), soft_wrap=True)


def _meaning(category: str, steps: pd.DataFrame) -> str:
    if category == "device_compute":
        narrow = percent(steps["compute_16_ns"].sum(), steps["device_compute_ns"].sum())
        return f"kernels; {narrow} is 16-bit"
    return _MEANINGS[category]
