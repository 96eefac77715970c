"""The sections that plugins add to a report: asking for them, and making their figures safe."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
import pandas as pd

from stepscope.hooks.blame import blaming
from stepscope.hooks.declarations import ReportSection
from stepscope.hooks.manager import Hooks
from stepscope.model.trace import Trace
from stepscope.session.collection import Session, TraceCollection
from stepscope.session.request import Selection, request_for
from stepscope.session.runner import run_one
from stepscope.support.errors import PluginError, StepscopeError
from stepscope.support.frozen import frozen
from stepscope.support.wording import size

_LARGEST_FIGURE = 2_000_000
# plotly reads tags in any text, and a name from a trace may be in any of a figure's texts.
_MARKUP = re.compile(r"<(?!br>|/?extra>)(?=[/a-zA-Z])|&(?=#?\w+;)")

Part = str | pd.DataFrame | dict[str, Any]


@frozen(eq=False)
class PluginSection:
    """A plugin's section, with its figures as plotly's JSON."""

    plugin: str
    title: str
    parts: list[Part]


def sections_of(
    session: Session, selection: Selection, trace: Trace, hooks: Hooks
) -> list[PluginSection]:
    """Ask the plugins for sections. `trace` is the rank whose details the report shows."""
    if not hooks.implementers("report_sections"):
        return []
    if (steps := selection.steps) is not None:
        trace = trace.select_steps(steps.start, steps.stop)

    def table(name: str, **options: object) -> pd.DataFrame:
        request = request_for(name, session.hooks).with_options(options, session.hooks)
        try:
            return run_one(session, request, selection).table
        except PluginError as error:  # the section that needs the table is lost with it
            raise StepscopeError(str(error)) from error

    ask = partial(hooks.report_sections, trace=trace, traces=TraceCollection(session), table=table)
    return hooks.surviving(
        lambda: [_converted(plugin, one) for plugin, sections in ask() for one in sections]
    )


def _converted(plugin: str, section: ReportSection) -> PluginSection:
    with blaming(plugin, f"its section {section.title!r}"):
        return PluginSection(plugin, section.title, list(_parts_of(section)))


def _parts_of(section: ReportSection) -> Iterator[Part]:
    for part in section.parts:
        if isinstance(part, str):
            yield part
        elif isinstance(part, pd.DataFrame):
            # A table from `groupby` or `describe` has its keys in the index.
            has_keys = any(part.index.names) or part.index.dtype.kind not in "iu"
            flat = part.reset_index(drop=not has_keys, allow_duplicates=True)
            yield flat.set_axis(list(map(_heading, flat.columns)), axis=1)
        elif len(text := part.to_json()) > _LARGEST_FIGURE:
            yield (
                f"A figure of {size(len(text))} is left out, as a report takes none over "
                f"{size(_LARGEST_FIGURE)}."
            )
        else:
            yield _as_text(msgspec.json.decode(text))


def _heading(name: object) -> str:
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)


def _as_text(value: Any) -> Any:
    if isinstance(value, str):
        return _MARKUP.sub(lambda found: "&lt;" if found[0] == "<" else "&amp;", value)
    if isinstance(value, dict):
        return {key: _as_text(one) for key, one in value.items()}
    return list(map(_as_text, value)) if isinstance(value, list) else value
