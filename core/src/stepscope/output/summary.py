"""The summary: one screen that says where the time went. The page uses the same words."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from stepscope.advice.summary import Summary
from stepscope.model.vocabulary import BYTE_PRECISIONS, Family
from stepscope.output.basis import category_label
from stepscope.output.findings import print_top_findings
from stepscope.output.layout import bar, plain, print_ranking, print_rows, say
from stepscope.output.utilization import usage_facts
from stepscope.output.warnings import print_warning, warnings_of
from stepscope.support.wording import counted, duration, percent, shortened

_DEFAULT_TOP, _DEFAULT_TOP_OF_A_JOB = 5, 3
_BAR_WIDTH = 16
_NAMED = 3
_NAME_WIDTH = 60
_IDLE_CAUSES = 3
_MUCH_OF_THE_KERNELS = 0.05
_MEANINGS = {
    "device_to_device": "copies on the device",
    "device_collectives": "exposed communication",
    "host_compute": "operators, runtime calls",
    "host_prepare": "launching device work",
    "input": "loader, copies to device",
    "output": "copies to the host",
    "compile": "compiling, loading kernels",
    "other": "Python, or not recorded",
}


def print_summary(console: Console, summary: Summary, top: int | None) -> None:
    _print_facts(console, summary)
    if len(summary.steps):
        console.print()
        _print_breakdown(console, summary)
        if idle := idle_in_words(summary):
            say(console, plain(f"{idle[0]}: ", "bold") + plain(idle[1]))
    top = top or (_DEFAULT_TOP if len(summary.files) == 1 else _DEFAULT_TOP_OF_A_JOB)
    for title, ranking in rankings_of(summary).items():
        console.print()
        over = f"{duration(ranking['time_ns'].sum())} {ranked_over(summary)}"
        print_ranking(console, title, ranking, top, over)
    if warnings := list(warnings_of(summary.diagnostics)):
        console.print()
        for label, message in warnings:
            print_warning(console, label, message)
    if not summary.is_aggregated:
        console.print()
        print_top_findings(console, summary.findings, summary.plan, summary.diagnostics)


def _print_facts(console: Console, summary: Summary) -> None:
    facts = facts_of(summary)
    width = max(9, *(len(label) + 2 for label, _ in facts))
    for label, fact in facts:
        say(console, plain(fact), width, label=plain(label.ljust(width), "bold"))


def _print_breakdown(console: Console, summary: Summary) -> None:
    breakdown = summary.breakdown.sort_values(ascending=False, kind="stable")
    total_ns = breakdown.sum()
    say(console, plain(breakdown_title(summary), "bold"))
    rows = [
        [
            plain(f"  {category_label(str(category), summary.has_device)}"),
            bar(console, time_ns / total_ns, _BAR_WIDTH),
            plain(duration(time_ns)),
            plain(percent(time_ns, total_ns)),
            plain(meaning_of(str(category), summary), "dim"),
        ]
        for category, time_ns in breakdown[breakdown > 0].items()
    ]
    print_rows(console, rows, right=(2, 3))


def breakdown_title(summary: Summary) -> str:
    where = "" if summary.knows_devices else " on the host (device time is not known)"
    return f"Where the mean step's {duration(summary.breakdown.sum())} went{where}"


def rankings_of(summary: Summary) -> dict[str, pd.DataFrame]:
    """Return the rankings that have rows, by their titles."""
    side = "device" if summary.has_device else "host"
    rankings = {f"Operators by {side} self time": summary.operators, "Kernels": summary.kernels}
    return {title: ranking for title, ranking in rankings.items() if len(ranking)}


def ranked_over(summary: Summary) -> str:
    """Say what the rankings' times and calls are of."""
    if not summary.ranks_a_mean_step:
        return "summed over the trace"
    devices = max(Counter(summary.devices["rank"].tolist()).values(), default=1)
    whose = "a rank's" if len(summary.files) > 1 else "a"
    return f"in {whose} mean step" + (f", summed over {devices} devices" if devices > 1 else "")


def facts_of(summary: Summary) -> list[tuple[str, str]]:
    """Return the labelled lines at the top of the summary."""
    facts = [("Trace", files_in_words(summary.files)), ("Device", _hardware(summary))]
    if summary.is_aggregated:
        return facts
    if not summary.has_timeline:
        return [*facts, ("Steps", "time not known, as no step is complete")]
    left_out = summary.incomplete_steps
    without = f"; {counted(left_out, 'incomplete step')} left out" if left_out else ""
    facts.append(("Steps", _spread(summary.windows) + without))
    may_differ = len(summary.files) > 1 or summary.steps["device"].nunique() > 1
    if may_differ and len(shares := summary.compute_shares.sort_values(kind="stable")) > 1:
        (least_rank, least), (most_rank, most) = shares.index[0], shares.index[-1]
        lowest = f"{percent(shares.iloc[0])} (rank {least_rank}, device {least})"
        highest = f"{percent(shares.iloc[-1])} (rank {most_rank}, device {most})"
        facts.append(("Compute", f"from {lowest} to {highest}"))
    return [*facts, *usage_facts(summary.utilization), *_job_facts(summary)]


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
        found = "none recorded" if summary.knows_devices else "not known"
        return f"{found} (vendor {', '.join(summary.files['vendor'].unique())})"
    return devices_in_words(summary.devices)


def devices_in_words(devices: pd.DataFrame) -> str:
    names = devices["name"].fillna("model not recorded")
    models = Counter(zip(devices["vendor"], names, strict=True))
    return "; ".join(
        f"{vendor}: {f'{count} x ' if count > 1 else ''}{name}"
        for (vendor, name), count in models.items()
    )


def _spread(windows: pd.DataFrame) -> str:
    times, count = windows["duration_ns"], windows["step"].nunique()
    if len(times) == 1:
        return f"1 of {duration(times.iloc[0])}"
    slowest = times.reset_index(drop=True).sort_values(kind="stable").index[-1]
    places = [f"step {windows['step'].iloc[slowest]}"] if count > 1 else []
    places += [f"rank {windows['rank'].iloc[slowest]}"] if windows["rank"].nunique() > 1 else []
    return (
        f"{count:,}; median {duration(times.median())}, from {duration(times.min())} "
        f"to {duration(times.max())} ({', '.join(places)})"
    )


def _job_facts(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.stragglers is None or len(summary.files) < 2:
        return
    means = summary.windows.groupby("rank")["duration_ns"].mean()
    if len(means):
        yield (
            "Ranks",
            f"mean step from {duration(means.min())} (rank {means.idxmin()}) "
            f"to {duration(means.max())} (rank {means.idxmax()})",
        )
    if len(outliers := summary.outliers):
        named = [
            f"rank {row['rank']} {row['part']} +{duration(row['extra_ns'])}"
            for row in outliers.head(_NAMED).to_dict("records")
        ]
        yield "Outliers", _listed(named, len(outliers))
    for position, line in enumerate(verdict(summary.stragglers)):
        yield "" if position else "Straggler", line


def verdict(stragglers: pd.DataFrame) -> list[str]:
    """Put the `stragglers` table, largest delay first, into a few lines."""
    judged = stragglers.dropna(subset="is_straggler")
    if judged.empty:
        return [f"not known, as {stragglers['reason'].iloc[0]}"]
    named = judged[judged["is_straggler"]]
    if named.empty:
        return _none_named(stragglers, judged.head(1).to_dict("records")[0])
    worst = named.head(1).to_dict("records")[0]
    lines = [
        f"rank {worst['rank']} delays the others by {_delay(worst)}, "
        f"in {worst['late_steps']:,} of {counted(worst['steps'], 'step')}"
    ]
    details = [_cause(worst)] if pd.notna(worst["cause"]) else []
    if len(named) > 1:
        details.append(f"as late: {_ranks(named.iloc[1:])}")
    return [*lines, *details]


def _none_named(stragglers: pd.DataFrame, worst: dict[Any, Any]) -> list[str]:
    line = "no one rank" if stragglers["late_steps"].any() else "none"
    if worst["delay_caused_ns"]:
        line += f"; the largest delay is rank {worst['rank']}'s, {_delay(worst)}"
    doubts = {
        "late in most steps, by less": stragglers["late_steps"] > stragglers["steps"] / 2,
        "not judged, as nothing is matched": stragglers["is_straggler"].isna(),
    }
    said = [f"{what}: {_ranks(stragglers[of])}" for what, of in doubts.items() if of.any()]
    return [line, *said]


def _ranks(table: pd.DataFrame) -> str:
    return _listed([f"rank {one}" for one in table["rank"][:_NAMED]], len(table))


def _delay(row: dict[Any, Any]) -> str:
    mean_ns = row["delay_caused_ns"] / row["steps"]
    return f"{duration(mean_ns)} a step ({percent(row['delay_share'])})"


def _cause(row: dict[Any, Any]) -> str:
    cause = row["cause"]
    text = f"its {cause} time is {duration(row[f'extra_{cause}_ns'])} a step above theirs"
    if pd.isna(row["operator"]):
        return text
    return f"{text}, most of it in {shortened(row['operator'], _NAME_WIDTH)}"


def _listed(first: list[str], count: int) -> str:
    return ", ".join(first) + (f" and {count - len(first):,} more" if count > len(first) else "")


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


def meaning_of(category: str, summary: Summary) -> str:
    if category == "device_compute":
        return f"kernels; {_precisions(summary)}"
    return _MEANINGS[category]


def _precisions(summary: Summary) -> str:
    """Return the shares of 8-bit and 16-bit compute: "at least", if many kernels are unknown."""
    columns = ["device_compute_ns", "compute_16_ns", "compute_8_ns"]
    whole_ns, narrow_ns, narrowest_ns = summary.steps[columns].sum()
    kernels = summary.kernels[summary.kernels["family"] != Family.COLLECTIVE]
    unknown_ns = kernels.loc[kernels["precision"].isna(), "time_ns"].sum()
    is_floor = unknown_ns > _MUCH_OF_THE_KERNELS * kernels["time_ns"].sum()
    if is_floor and not narrow_ns:
        return "16-bit share not known"
    formats = [one.upper() for one in BYTE_PRECISIONS if (kernels["precision"] == one).any()]
    parts = {" or ".join(formats) or "8-bit": narrowest_ns} if narrowest_ns else {}
    if narrow_ns > narrowest_ns or not parts:
        parts["16-bit"] = narrow_ns - narrowest_ns
    shares = (f"{percent(part_ns, whole_ns)} is {name}" for name, part_ns in parts.items())
    return ("at least " if is_floor and narrow_ns < whole_ns else "") + ", ".join(shares)
