"""Renders HTML templates, escaping every value."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from stepscope.support.wording import counted, duration, percent, printable, shortened

if TYPE_CHECKING:
    import jinja2

_LONGEST_NAME = 16_000


def whole_name(name: str) -> str:
    """Return a name for a page: printable, and cut only if it is extremely long."""
    rest = f"… ({len(name):,} characters)" if len(name) > _LONGEST_NAME else ""
    return printable(name[:_LONGEST_NAME]) + rest


def bytes_in_page(value: object) -> int:
    """Estimate a value's size in the page's JSON, where an escaped "<" takes six bytes."""
    text = repr(value)
    return len(text.encode()) + 5 * text.count("<")


def render(folder: Path, template: str, /, **values: object) -> str:
    """Render a template of the folder's `templates`."""
    return _environment(folder).get_template(template).render(values)


@cache  # it keeps the compiled templates
def _environment(folder: Path) -> "jinja2.Environment":
    import jinja2  # slow to import, and only pages and notebooks need it

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder / "templates"),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for word in (counted, duration, percent, shortened):
        environment.filters[word.__name__] = word
    return environment
