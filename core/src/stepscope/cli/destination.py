"""Where a result goes and in which format, and the check behind `--strict`."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
import typer
from rich.console import Console

from stepscope.cli.flags import Format, LoadingFlags
from stepscope.model.diagnostics import REPAIRED_OR_LOST
from stepscope.output.files import check_destination, replacing
from stepscope.output.layout import WideConsole, plain
from stepscope.output.picking import EVERY_ROW, Picking
from stepscope.output.records import EXPORTS
from stepscope.output.terminal import PLAIN, WIDTH_OFF_SCREEN, View, as_text, print_table
from stepscope.session.inputs import PathLike, expand
from stepscope.support.errors import StepscopeError

_BY_EXTENSION = {f".{format}": format for format in Format} | {
    ".md": Format.MARKDOWN,
    ".htm": Format.HTML,
}
_ONLY_FOR = {
    Format.FOLDED: "only the table `stacks` has the format folded.",
    Format.HTML: "only `stepscope report` and `stepscope diff` write HTML.",
}


def standard_output(*, wide: bool = False) -> Console:
    return console_for_results(on_stderr=False, wide=wide)


def console_for_results(*, on_stderr: bool, wide: bool = False) -> Console:
    on_screen = (sys.stderr if on_stderr else sys.stdout).isatty() or "COLUMNS" in os.environ
    width = None if on_screen else WIDTH_OFF_SCREEN
    return (WideConsole if wide else Console)(stderr=on_stderr, highlight=False, width=width)


def standard_error() -> Console:
    return Console(stderr=True, highlight=False, soft_wrap=not sys.stderr.isatty())


class Destination:
    """Standard output or a file, and a format. FOLDED and HTML are refused, unless in `also`.

    It checks its arguments when it is made, so that a mistake is reported before a long load.
    """

    def __init__(
        self,
        format: Format | None,
        file: Path | None,
        inputs: Iterable[PathLike] = (),
        *,
        also: Format | None = None,
        wide: bool = False,
    ) -> None:
        implied = _BY_EXTENSION.get(file.suffix.lower() if file else "", Format.TABLE)
        # A .html file is always HTML: in another format, a browser would run names as markup.
        self.format = implied if implied == Format.HTML else format or implied
        if self.format in _ONLY_FOR and self.format != also:
            if format is not None or self.format == Format.HTML:
                raise StepscopeError(_ONLY_FOR[self.format])
            self.format = Format.TABLE
        self._file, self._wide = file, wide
        if file is None:
            if self.format == Format.PARQUET and sys.stdout.isatty():
                raise StepscopeError("Parquet is binary. Give a file with -o.")
        else:
            check_destination(file, expand(inputs) if os.path.exists(file) else ())  # noqa: PTH110

    def table(self, table: pd.DataFrame, picking: Picking = EVERY_ROW, view: View = PLAIN) -> None:
        if self.format == Format.TABLE:
            self.draw(lambda console: print_table(console, table, picking, view))
        else:
            self.write(EXPORTS[self.format](picking.rows(table)))

    def draw(self, view: Callable[[Console], None]) -> None:
        if self._file is None:
            view(standard_output(wide=self._wide))
        else:
            self.write(as_text(view, self._wide).encode())

    def write(self, content: bytes) -> None:
        if self._file is None:
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()
            return
        with replacing(self._file) as file:
            file.write(content)


def check_strictly(how: LoadingFlags, *diagnostics: pd.DataFrame) -> None:
    """Under `--strict`, exit 1 if input was repaired or lost. Call it after the output."""
    found = REPAIRED_OR_LOST & {code for table in diagnostics for code in table["code"]}
    if how.strict and found:
        line = f"Failed --strict, as input was repaired or lost: {', '.join(sorted(found))}."
        standard_error().print(plain(line, "bold red"), soft_wrap=True)
        raise typer.Exit(1)
