"""Asks the readers for a file's raw traces, one per rank, in the form that the stages rely on."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import attrs
import numpy as np
import pandas as pd

from stepscope.formats import export
from stepscope.formats.limits import INVALID_TIMES, LATEST_NS, absurd_durations
from stepscope.formats.look_alikes import look_alike
from stepscope.formats.merged import has_labels, split_by_labels
from stepscope.formats.source import OpenFile, Progress, open_source
from stepscope.hooks.blame import at_fault, blaming
from stepscope.hooks.declarations import EventField, Header, Source
from stepscope.hooks.manager import GIVEN, Hooks
from stepscope.model.collective_columns import COLLECTIVE_COLUMNS, as_column, is_valid
from stepscope.model.columns import codes, ints
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.model.stored import StoredTrace
from stepscope.spans.sets import NO_LINK
from stepscope.support.errors import PluginError, TraceError
from stepscope.support.pandas_versions import TEXT, array_of

_REQUIRED = {
    "start_ns": "int64",
    "end_ns": "int64",
    "name": "category",
    "category": "category",
    "line": "int32",
}


def read(
    given: Path | OpenFile, hooks: Hooks, progress: Progress | None, jobs: int = 1
) -> list[RawTrace]:
    """Return the file's traces: one, or one for each rank that it holds."""
    hooks = hooks.isolating()
    with open_source(given, progress, jobs) as source:
        # A reader that has begun on the content has taken the file for its own, so none follows.
        raws = hooks.surviving(partial(_read, source, hooks), lambda: source.is_untouched)
    return [
        attrs.evolve(one, diagnostics=(*one.diagnostics, *hooks.failures))
        for raw in raws
        for one in split_by_labels(raw)
    ]


def _read(source: Source, hooks: Hooks) -> list[RawTrace]:
    fields = event_fields(hooks)
    if not (traces := hooks.read_trace(source, fields)):
        raise _unknown_format(source, hooks)
    return [_summable(standardise(raw, fields, reader), source.path) for reader, raw in traces]


def read_headers(path: Path, given: Hooks) -> tuple[list[Header], tuple[Diagnostic, ...]]:
    """Return the header of each trace in the file, and the warnings on plugins that failed."""

    def of_the_head() -> list[Header]:
        with open_source(path) as source:
            return [] if has_labels(source.head) else hooks.read_header(source)

    hooks = given.isolating()
    # A plugin that fails to give the header may still be the only one that reads the file.
    headers = hooks.surviving(of_the_head) or list(map(header_of, read(path, given, None)))
    return headers, hooks.failures


def header_of(raw: RawTrace) -> Header:
    if isinstance(raw, StoredTrace):
        return export.header_of(raw.manifest)
    return Header(raw.rank, raw.world_size)


def event_fields(hooks: Hooks) -> list[EventField]:
    return hooks.surviving(partial(_declared_fields, hooks))


def _declared_fields(hooks: Hooks) -> list[EventField]:
    # The generic vendor is asked last, yet its args must come first within a column.
    answers = reversed(hooks.event_fields())
    declared = [(plugin, field) for plugin, answer in answers for field in answer]
    _check_fields(declared, hooks)
    return list(dict.fromkeys(field for _, field in declared))


def standardise(raw: RawTrace, fields: list[EventField], plugin: str) -> RawTrace:
    """Number the valid rows from 0, and add the optional columns that a plugin left out."""
    with blaming(plugin, "making a RawTrace"):
        if missing := [column for column in _REQUIRED if column not in raw.events]:
            raise ValueError(f"its events have no column {', '.join(missing)}")
        events = raw.events.reset_index(drop=True)
        dtypes = {field.column: "Int64" if field.type is int else "category" for field in fields}
        for column, dtype in (dtypes | _REQUIRED).items():
            if column in events and array_of(events, column).dtype.name == dtype:
                continue
            values = events.get(column, pd.Series(dtype="Int64" if dtype == "Int64" else TEXT))
            events[column] = values.reindex(events.index).astype(pd.api.types.pandas_dtype(dtype))
        unusable = 0
        for column in [one for one in events.columns.tolist() if one in COLLECTIVE_COLUMNS]:
            values = events[column]
            wrong = values.isin(
                [one for one in values.dropna().unique() if not is_valid(column, one)]
            )
            unusable += wrong.sum()
            events[column] = as_column(column, values.astype(object).mask(wrong))
        if not (((line := array_of(events, "line")) >= 0) & (line < len(raw.lines))).all():
            raise ValueError("an event's `line` is no position in `lines`")
        for label in ("name", "category"):
            if codes(events, label).min(initial=0) < 0:
                events[label] = events[label].astype(TEXT).fillna("").astype("category")
        if not all(isinstance(one, Diagnostic) for one in raw.diagnostics):
            raise TypeError("its diagnostics must be Diagnostic objects")
        if not isinstance(raw.metadata, Mapping):
            raise TypeError("its metadata must be a dict")
        rank = None if raw.rank is None else int(raw.rank)
        devices = {int(device): known for device, known in raw.device_properties.items()}
    if "record" not in events:
        events["record"] = np.int32(NO_LINK)
    start_ns, end_ns = ints(events, "start_ns"), ints(events, "end_ns")
    broken = (end_ns < start_ns) | (start_ns <= -LATEST_NS) | (end_ns >= LATEST_NS)
    if not isinstance(raw, StoredTrace):
        broken |= absurd_durations(start_ns, end_ns - start_ns, ~broken)
    invalid = Diagnostic("invalid_times", np.count_nonzero(broken), INVALID_TIMES)
    not_facts = Diagnostic(
        "invalid_collective_facts",
        unusable,
        "Values in the columns of collectives are left out, as they are no kind of collective or "
        "no whole number from 0 up. The reader or a plugin put them there.",
    )
    return attrs.evolve(
        raw,
        events=events[~broken].reset_index(drop=True) if invalid.count else events,
        rank=rank,
        device_properties=devices,
        diagnostics=(*raw.diagnostics, invalid, not_facts),
    )


def _check_fields(declared: list[tuple[str, EventField]], hooks: Hooks) -> None:
    first: dict[tuple[str, str], tuple[str, EventField]] = {}
    for plugin, field in declared:
        if field.column in (*_REQUIRED, "record"):
            raise at_fault(plugin, f"cannot fill the column of {field}: it is ours.")
        for key in (("arg", field.arg), ("column", field.column)):
            other, earlier = first.setdefault(key, (plugin, field))
            if earlier.type is not field.type:
                # Between two installed plugins, only the user can tell which to go without.
                is_clear = hooks.origin_of(plugin) == GIVEN or hooks.is_built_in(other)
                raise PluginError(
                    f"the plugins {other!r} and {plugin!r} disagree on the type of {field}.",
                    plugins=[plugin] if is_clear or other == plugin else [],
                )


def _summable(raw: RawTrace, path: Path) -> RawTrace:
    """Return the trace, or raise if the sum of its durations could overflow 64 bits."""
    starts, ends = (ints(raw.events, side).sum(dtype=float) for side in ("start_ns", "end_ns"))
    if ends - starts >= LATEST_NS:
        raise TraceError(
            f"{path}: its events last over a century together, so its times are damaged. "
            "Copy it again, or record again."
        )
    return raw


def _unknown_format(source: Source, hooks: Hooks) -> TraceError:
    if known := look_alike(source.path, source.head):
        return known
    start = source.head[:24].decode(errors="replace")
    if ".riegeli" in source.path.suffixes:
        cause = "stepscope does not read the Riegeli form of XPlane"
    elif ".pb" in source.path.suffixes:
        cause = f"this is not an XPlane profile: it starts with {start!a}, and not with a plane"
    else:
        cause = f"this is not a trace in a format that stepscope reads (it starts with {start!a})"
    if hooks.set_aside:
        return TraceError(
            f"{source.path}: no reader knows it, and {'; '.join(hooks.set_aside.values())}"
        )
    off = ", ".join(status.name for status in hooks.statuses if status.problem)
    return TraceError(
        f"{source.path}: {cause}. Give the UTF-8 JSON file that the PyTorch profiler wrote, or "
        "the .xplane.pb of TensorFlow or JAX, plain or compressed. "
        f"Other formats need their vendor's plugin{f', and these are off: {off}' if off else ''}."
    )
