"""The summary as text, which a notebook shows as the report's first screen."""

from typing import Any, Self

from stepscope.advice.summary import Summary
from stepscope.output.summary import print_summary
from stepscope.output.terminal import as_text


class SummaryText(str):
    """The summary's text, which also renders itself as HTML in a notebook."""

    _summary: Summary

    def __new__(cls, summary: Summary) -> Self:
        text = super().__new__(cls, as_text(lambda console: print_summary(console, summary, None)))
        text._summary = summary
        return text

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from stepscope.reporting.report_page import summary_fragment  # slow to import

        return summary_fragment(self._summary)
