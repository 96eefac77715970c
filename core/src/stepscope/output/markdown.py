"""Pieces of Markdown, in which text from a trace stays text."""

import re
from collections.abc import Collection, Iterable, Sequence

from stepscope.support.wording import counted, printable, shortened

_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$!@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_CODE = re.compile(r"(?<!`)(`[^`]+`)(?!`)")
_NAME_WIDTH = 120


def markdown_text(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", printable(text))


def markdown_prose(text: str) -> str:
    """Escape a paragraph but for its spans of code, in which nothing is syntax."""
    parts = _CODE.split(printable(text))
    return "".join(one if at % 2 else markdown_text(one) for at, one in enumerate(parts))


def markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int]
) -> str:
    """Return a table for people. Each row begins with a name, which may be shortened."""
    lines = [header, ["--:" if at in right else "---" for at in range(len(header))]]
    for name, *rest in rows:
        lines.append(list(map(markdown_text, (shortened(name, _NAME_WIDTH), *rest))))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def folded(title: str, body: str) -> str:
    """Return a section that opens on a click. The `title` is HTML, so it must be our own words."""
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def markdown_warnings(warnings: Collection[str]) -> list[str]:
    """Return the block that lists these warnings, or none."""
    listed = "\n".join(f"- {markdown_text(one)}" for one in warnings)
    return [folded(counted(len(warnings), "warning"), listed)] if warnings else []
