"""The gate behind `--strict`."""

import pandas as pd
import typer

from stepscope.cli.destination import standard_error
from stepscope.cli.loading_flags import LoadingFlags
from stepscope.model.diagnostics import REPAIRED_OR_LOST
from stepscope.output.text import plain


def check_strictly(how: LoadingFlags, *diagnostics: pd.DataFrame) -> None:
    """Call it last, as the output is given either way."""
    found = REPAIRED_OR_LOST & {code for table in diagnostics for code in table["code"]}
    if how.strict and found:
        line = f"Failed --strict, as input was repaired or lost: {', '.join(sorted(found))}."
        standard_error().print(plain(line, "bold red"), soft_wrap=True)
        raise typer.Exit(1)
