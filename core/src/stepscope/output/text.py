"""Makes text from a trace safe to show."""

import re

from rich.text import Text

# Control characters, and those that reorder or break a line.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: object) -> str:
    """Show control characters as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def plain(text: object, style: str = "") -> Text:
    """Return text that rich will not read as markup."""
    return Text(printable(text), style=style)
