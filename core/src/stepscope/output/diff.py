"""A diff for people: in the terminal, and as Markdown for a pull request."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich.console import Console

from stepscope.advice.diff import APPEARED, CATEGORY, GONE, Diff
from stepscope.advice.sides import FAMILY, KERNEL, ON_DEVICE, ON_HOST, Side
from stepscope.output.basis import category_label
from stepscope.output.layout import WHOLE_NAMES, neighbours_in, plain, print_rows, say
from stepscope.output.markdown import markdown_table, markdown_text, markdown_warnings
from stepscope.output.summary import devices_in_words, files_in_words
from stepscope.output.warnings import warnings_of
from stepscope.support.wording import counted, duration, percent, shortened

TITLES = {
    CATEGORY: "Category",
    FAMILY: "Kernel family",
    KERNEL: "Kernel",
    ON_DEVICE: "Operator, on the device",
    ON_HOST: "Operator, on the host",
}
_ONE_SIDED = {
    (False, APPEARED): "Appeared",
    (False, GONE): "Went away",
    (True, APPEARED): "Kernels that appeared",
    (True, GONE): "Kernels that went away",
}
_DEFAULT_TOP = 5
_OPERATORS_WITH_KERNELS, _KERNELS_A_SIDE = 2, 3
_OPERATOR_WIDTH = 32
_Rows = list[list[str]]


def print_diff(console: Console, diff: Diff, top: int | None) -> None:
    for label, side in (("Base", diff.base), ("New", diff.new)):
        say(console, plain(described(side)), 6, label=plain(label.ljust(6), "bold"))
    change, standing = verdict(diff)
    console.print()
    say(console, plain(change, "bold") + plain(f" {standing}"))
    is_shortened, neighbours = False, neighbours_in(diff.table["name"])
    for title, rows in _sections(diff, top):
        console.print()
        header = [plain(cell, "bold") for cell in (title, "base", "new", "change", "", "")]
        body = [
            [plain(f"  {name}"), *map(plain, rest), plain(note, "dim")]
            for name, *rest, note in rows
        ]
        is_shortened |= print_rows(console, [header, *body], range(1, 5), {0: neighbours})
    if is_shortened:
        say(console, plain(WHOLE_NAMES, "dim"))


def diff_markdown(diff: Diff, top: int | None, gate: str | None, warnings: list[str]) -> bytes:
    change, standing = verdict(diff)
    base, new = (markdown_text(described(side)) for side in (diff.base, diff.new))
    blocks = [f"**{change}** {standing}", *filter(None, [gate]), f"- Base: {base}\n- New: {new}"]
    for title, rows in _sections(diff, top):
        header = [title, "Base", "New", "Change", "%", "Note"]
        blocks.append(markdown_table(header, rows, right=range(1, 5)))
    return ("\n\n".join([*blocks, *markdown_warnings(warnings)]) + "\n").encode()


def warnings_in(diff: Diff) -> list[tuple[str, str]]:
    """Return the label and message of each warning. One that both runs have is there once."""
    base, new = (list(warnings_of(side.diagnostics)) for side in (diff.base, diff.new))
    runs = dict.fromkeys(base, "base") | {
        one: "base and new" if one in base else "new" for one in new
    }
    return [(f"{run}: {label}", message) for (label, message), run in runs.items()]


def verdict(diff: Diff) -> tuple[str, str]:
    """Return the change in words, and how it stands against the spread between steps."""
    step = diff.step
    change_ns, margin_ns = step["change_ns"], step["margin_ns"]
    times = f"{duration(step['base_ns'])} to {duration(step['new_ns'])}"
    size = f"{duration(abs(change_ns))} ({percent(abs(change_ns), step['base_ns'])})"
    change = f"The mean step got {'slower' if change_ns > 0 else 'faster'} by {size}: {times}."
    if not change_ns:
        change = f"The mean step is unchanged, at {duration(step['new_ns'])}."
    if diff.unseen:
        change = f"On the ranks that both runs have, t{change[1:]}"
        change += f" The whole job's change is not known, as {diff.unseen}."
    if pd.isna(margin_ns):
        return change, "With a single step on a side, that cannot be told from noise."
    place = "beyond" if abs(change_ns) > margin_ns else "within"
    return change, f"That is {place} the spread between steps (+/-{duration(margin_ns)} at 95%)."


def described(side: Side) -> str:
    """Return one line on a run: its files, devices and step times."""
    times = side.steps["duration_ns"]
    least, median, most = map(duration, (times.min(), times.median(), times.max()))
    steps, recorded = counted(len(times), "step"), side.files["steps"].max()
    steps += f" (of {recorded:,})" if recorded > len(times) else ""
    steps += f", median {median}, from {least} to {most}" if len(times) > 1 else ""
    devices = devices_in_words(side.devices) or ", ".join(side.files["vendor"].unique())
    return f"{files_in_words(side.files)}; {devices}; {steps}"


def labelled(diff: Diff) -> pd.DataFrame:
    """Return the diff's table with the words that its categories have for a person."""
    table = diff.table
    has_device = bool(table["kind"].isin([FAMILY, ON_DEVICE]).any())
    is_category = table["kind"] == CATEGORY
    labels = table["name"][is_category].map(lambda name: category_label(name, has_device))
    return table.assign(name=table["name"].mask(is_category, labels))


def _sections(diff: Diff, top: int | None) -> Iterator[tuple[str, _Rows]]:
    table, count = labelled(diff), top or _DEFAULT_TOP
    changed = table[(table["change_ns"].fillna(1) != 0) & table["status"].isna()]
    for kind, title in TITLES.items():
        rows = changed[changed["kind"] == kind].iloc[: top if kind == CATEGORY else count]
        if len(rows):
            yield title, [_cells(row, note_on(row)) for row in rows.to_dict("records")]
    # Kernels are listed apart, as a change of library or device replaces most of them.
    for (is_kernel, status), title in _ONE_SIDED.items():
        rows = table[(table["status"] == status) & ((table["kind"] == KERNEL) == is_kernel)]
        rows = rows.sort_values("change_ns", key=abs, ascending=False, kind="stable")
        rows = rows.drop_duplicates("name")
        if len(rows):
            shown = rows.head(count).to_dict("records")
            title += f" (top {count} of {len(rows):,})" if len(rows) > count else ""
            notes = (status if is_kernel else TITLES[row["kind"]].lower() for row in shown)
            yield title, list(map(_cells, shown, notes))
    for operator in diff.with_other_kernels[: top or _OPERATORS_WITH_KERNELS]:
        own = diff.launches[diff.launches["operator"] == operator]
        yield _old_and_new(operator, own, top or _KERNELS_A_SIDE)


def _old_and_new(operator: str, kernels: pd.DataFrame, count: int) -> tuple[str, _Rows]:
    """Return the longest kernels that an operator launched on the base side, then on the new."""
    longest = (kernels.nlargest(count, f"{side}_ns").index for side in ("base", "new"))
    shown = kernels.loc[kernels.index.isin([at for one in longest for at in one])]
    title = f"Kernels of {shortened(operator, _OPERATOR_WIDTH)}"
    title += f" ({len(shown)} of {len(kernels):,})" if len(shown) < len(kernels) else ""
    rows = []
    for row in shown.to_dict("records"):
        change_ns, is_in_both = row["new_ns"] - row["base_ns"], row["base_ns"] and row["new_ns"]
        share = change_ns / row["base_ns"] if is_in_both else None
        note = "" if is_in_both else "before" if row["base_calls"] else "now"
        rows.append(_cells(row | {"change_ns": change_ns, "change_share": share}, note))
    return title, rows


def _cells(row: dict[Any, Any], note: str) -> list[str]:
    base, new, change = (
        "-" if pd.isna(row[one]) else duration(row[one])
        for one in ("base_ns", "new_ns", "change_ns")
    )
    share = "" if pd.isna(row["change_share"]) else f"{row['change_share']:+.1%}"
    sign = "+" if pd.notna(row["change_ns"]) and row["change_ns"] > 0 else ""
    return [row["name"], base, new, sign + change, share, note]


def note_on(row: dict[Any, Any]) -> str:
    """Return the remarks on a row of the diff, such as "within the spread"."""
    notes = []
    if pd.notna(row["margin_ns"]) and abs(row["change_ns"]) <= row["margin_ns"]:
        notes.append("within the spread")
    base, new = (f"{row[one]:,.1f}".removesuffix(".0") for one in ("base_calls", "new_calls"))
    if base != new and pd.notna(row["change_ns"]):
        notes.append(f"{base} to {new} calls")
    if pd.notna(row["includes"]):
        notes.append(f"with {row['includes']}")
    return "; ".join(notes)
