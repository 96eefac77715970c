"""Makes text from a trace safe to show."""

from rich.text import Text

from stepscope.wording import printable


def plain(text: object, style: str = "") -> Text:
    """Return text that rich will not read as markup."""
    return Text(printable(text), style=style)
