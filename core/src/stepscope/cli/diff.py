"""What the `diff` command does."""

from collections.abc import Sequence

import typer

from stepscope.advice.diff import Diff, diff_of
from stepscope.advice.sides import side_of
from stepscope.cli.destination import Destination, check_strictly, standard_error
from stepscope.cli.flags import Format
from stepscope.cli.inputs import Loading
from stepscope.output.diff import diff_markdown, print_diff, warnings_in
from stepscope.output.layout import plain
from stepscope.output.warnings import print_warning
from stepscope.reporting.diff_page import diff_page
from stepscope.session.request import Selection
from stepscope.support.errors import StepscopeError

_LABELS = ("base", "new")
_CANNOT_JUDGE = 2


def run_diff(
    inputs: Sequence[tuple[Loading, Selection]],
    fail_above: str | None,
    top: int | None,
    to: Destination,
) -> None:
    limit = None if fail_above is None else _percent(fail_above)
    sides = []
    for label, (loading, selected) in zip(_LABELS, inputs, strict=True):
        try:
            with loading.opened() as session:
                sides.append(side_of(session, selected))
        except StepscopeError as error:
            raise type(error)(f"{label.upper()}: {error}") from None
    diff = diff_of(*sides)
    warnings = warnings_in(diff)
    status, gate = (0, None) if limit is None else _gate(diff, limit)
    if to.format == Format.TABLE:
        to.draw(lambda console: print_diff(console, diff, top))
    elif to.format == Format.MARKDOWN:
        to.write(diff_markdown(diff, top, gate, list(map(": ".join, warnings))))
    elif to.format == Format.HTML:
        to.write(diff_page(diff, (status > 0, gate) if gate else None).encode())
    else:
        to.table(diff.top(top))
    console = standard_error()
    for label, message in warnings:
        print_warning(console, label, message)
    if gate:
        console.print(plain(gate, "bold red" if status else ""))
    if status != _CANNOT_JUDGE:
        check_strictly(inputs[0][0].how, *(side.diagnostics for side in sides))
    if status:
        raise typer.Exit(status)


def _percent(text: str) -> float:
    try:
        if 0 <= (limit := float(text.removesuffix("%"))) < float("inf"):
            return limit
    except ValueError:
        pass
    raise StepscopeError(f"--fail-above takes a percentage from 0 up, such as 5, not {text!r}.")


def _gate(diff: Diff, limit: float) -> tuple[int, str]:
    """Return the exit status and verdict. With ranks missing, a run can fail but not pass."""
    change_ns, base_ns = diff.step["change_ns"], diff.step["base_ns"]
    failed = bool(100 * change_ns > limit * base_ns)
    if diff.unseen and not failed:
        return _CANNOT_JUDGE, f"Cannot judge: {diff.unseen}."
    outcome = "Failed: the step got" if failed else "Passed: the step did not get"
    return int(failed), f"{outcome} slower by more than {limit:g}%."
