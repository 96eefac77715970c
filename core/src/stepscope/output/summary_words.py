"""What a summary says in words, in the terminal as in the page."""

from collections import Counter
from pathlib import Path

import pandas as pd

from stepscope.advice.summary import Summary
from stepscope.output.job_summary import job_facts
from stepscope.wording import counted, duration, percent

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


def facts_of(summary: Summary) -> list[tuple[str, str]]:
    facts = [
        ("Trace", files_in_words(summary.files)),
        ("Device", _hardware(summary)),
    ]
    if not summary.has_timeline:
        return facts
    facts.append(("Steps", _spread(summary.windows)))
    if len(shares := summary.compute_shares.sort_values()) > 1:
        (least_rank, least), (most_rank, most) = shares.index[0], shares.index[-1]
        lowest = f"{percent(shares.iloc[0])} (rank {least_rank}, device {least})"
        highest = f"{percent(shares.iloc[-1])} (rank {most_rank}, device {most})"
        facts.append(("Compute", f"from {lowest} to {highest}"))
    return [*facts, *job_facts(summary)]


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


def idle_in_words(summary: Summary) -> tuple[str, str] | None:
    """Return how long a device is idle in the mean step, and the main causes."""
    causes = summary.idle_causes
    if causes.empty:
        return None
    step_ns = summary.steps.dropna(subset="device")["duration_ns"].mean()
    main = causes[causes >= causes.sum() / 100].head(_IDLE_CAUSES).items()
    mixed = f" of the {duration(step_ns)} step on ranks that have one"
    whole = mixed if summary.steps["device"].hasnans else ""
    return (
        f"Device idle {duration(causes.sum())} ({percent(causes.sum(), step_ns)}{whole})",
        ", ".join(f"{cause} {duration(time_ns)}" for cause, time_ns in main),
    )


def meaning_of(category: str, steps: pd.DataFrame) -> str:
    if category == "device_compute":
        narrow = percent(steps["compute_16_ns"].sum(), steps["device_compute_ns"].sum())
        return f"kernels; {narrow} is 16-bit"
    return _MEANINGS[category]
