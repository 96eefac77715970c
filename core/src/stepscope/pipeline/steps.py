"""Gives each event its step, and each step its window."""

import re

import numpy as np
import pandas as pd

from stepscope.model.columns import (
    has_role,
    ints,
    ints_at,
    matching,
    narrow_ints,
    nullable,
    picked,
    present,
    spans_of,
)
from stepscope.model.counting import idle_devices
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.links import producers_of
from stepscope.model.serving_steps import BatchOf, are_serving, with_later_launches
from stepscope.model.step_details import MarkerKind
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import HOST_ROLES, WORK_ROLES, Role
from stepscope.pipeline.markers import Markers, number_steps, trailing_numbers, with_marker_roles
from stepscope.spans.nesting import follow
from stepscope.spans.sets import NO_LINK, Ints, Mask, in_parts
from stepscope.support.pandas_versions import TEXT, array_of

_UNREACHED = np.iinfo(np.int32).max

_WHAT_OPENS_A_STEP = {
    MarkerKind.IMPLICIT_HOST: "each run of a graph, or each iteration of its loop,",
    MarkerKind.DEVICE: "each step or program that the device recorded",
}


def group_into_steps(
    events: pd.DataFrame, markers: Markers, batch_of: BatchOf
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the events with `step`, and the steps with their windows.

    Device work belongs to the step in which it was launched. Work with no launch record
    belongs to the window in which it starts, and does not stretch that window. Nor does the work
    of a device that did almost nothing.
    """
    devices = pd.unique(ints_at(events, "device", present(events, "device"))).tolist()
    spans, marks = spans_of(events), spans_of(markers.table)
    is_work = has_role(events, *WORK_ROLES)
    launch = narrow_ints(events, "launch")
    is_explicit = markers.kind == MarkerKind.EXPLICIT_HOST
    is_serving = is_explicit and are_serving(markers.table["name"], batch_of)
    position = (with_later_launches(events, marks) if is_serving else marks).containing(spans.start)
    if (grouped := markers.grouped) is not None:
        position = np.where(grouped == NO_LINK, position, grouped)
    if markers.kind == MarkerKind.DEVICE:
        stretches = is_work
    else:
        stretches = launch != NO_LINK
        position[stretches] = position[launch[stretches]]
    if grouped is not None:
        reached = is_work & (grouped != NO_LINK)
        position[reached] = grouped[reached]
        stretches = stretches | reached
        if markers.kind == MarkerKind.IMPLICIT_HOST:
            # An implicit marker only spans its own events, so it does not own other launches.
            others = stretches & ~reached
            position[others] = _between_reached(events, reached, others, position)
            position[launch[others]] = position[others]

    if markers.kind == MarkerKind.DEVICE:  # a call then belongs to the step of its work
        position[launch[launch != NO_LINK]] = position[launch != NO_LINK]

    counts = stretches
    if idle := idle_devices(events, devices):
        counts = stretches & ~np.isin(ints(events, "device"), idle)
    windows = marks.as_windows(position[counts], spans.end[counts])

    unlinked = is_work & ~stretches
    position[unlinked] = windows.containing(spans.start[unlinked])
    numbers, is_outside = ints(markers.table, "step"), position == NO_LINK
    for part in in_parts(len(position)):  # in place, as fresh memory is slow
        position[part] = numbers.take(position[part])
    step = nullable(position, is_outside)
    return events.assign(step=step), markers.table.assign(
        start_ns=windows.start, end_ns=windows.end
    )


def _between_reached(events: pd.DataFrame, reached: Mask, others: Mask, position: Ints) -> Ints:
    """Return the step of each of `others`: the one whose work on that device is under way."""
    own = events.loc[reached, ["device", "start_ns", "end_ns"]].assign(position=position[reached])
    device, start_ns = ints(events, "device")[others], ints(events, "start_ns")[others]
    found = np.full(len(device), NO_LINK)
    for number, work in own.groupby("device"):
        steps = work.groupby("position").agg(start_ns=("start_ns", "min"), end_ns=("end_ns", "max"))
        inside = spans_of(steps).containing(start_ns[device == number])
        found[device == number] = follow(steps.index.to_numpy(), inside)
    return found


def group_by_roots(
    events: pd.DataFrame, pattern: re.Pattern[str] | None, terms: Terms
) -> tuple[pd.DataFrame, Markers] | None:
    """Find the steps from root events, such as the runs of a graph. Without roots, return None.

    An event belongs to the first root that reaches it through parent, launch and producer links.
    """
    if "root" not in events:
        return None
    is_root, kind = _choose_roots(events, pattern, terms)
    if not is_root.any():
        return None
    roots = np.flatnonzero(is_root)
    roots = roots[np.lexsort((ints(events, "start_ns")[roots], -ints_at(events, "root", roots)))]
    group, stated = _seeds(events, roots, use_keys=pattern is None)
    own_group = group[roots]
    source, target = _edges(events)
    if stated.any():
        source, target = source[~stated[target]], target[~stated[target]]
    group = _spread(group, source, target)
    # A group whose first root was reached from an earlier one becomes part of that.
    group = follow(group[roots], group)
    roots = roots[group[roots] == own_group]
    if kind == MarkerKind.DEVICE:
        group = _with_work_inside(events, roots, group)
    if kind == MarkerKind.IMPLICIT_HOST:
        group = _with_waits_before(events, roots, group)

    on_host = ~present(events, "device")
    spanned = np.flatnonzero(on_host) if kind == MarkerKind.IMPLICIT_HOST else roots
    table = _marker_table(events, group, roots, spanned[group[spanned] != NO_LINK], kind)
    position = np.full(group.max() + 1, NO_LINK)
    position[table.index] = np.arange(len(table))
    is_explicit = kind == MarkerKind.EXPLICIT_HOST
    numbered, diagnostics = number_steps(
        table, _numbers(table, kind), expected=is_explicit, may_overlap=not is_explicit
    )
    if kind == MarkerKind.IMPLICIT_HOST:
        numbered["name"] = numbered["step"].astype(TEXT)
    unmarked = Diagnostic(
        "implicit_steps",
        len(table) if kind in _WHAT_OPENS_A_STEP else 0,
        f"The trace has no step markers, so {_WHAT_OPENS_A_STEP.get(kind)} counts as a step.",
    )
    explicit = roots if is_explicit else roots[:0]
    markers = Markers(kind, numbered, (*diagnostics, unmarked), follow(position, group))
    return with_marker_roles(events, explicit, terms), markers


def _choose_roots(
    events: pd.DataFrame, pattern: re.Pattern[str] | None, terms: Terms
) -> tuple[Mask, MarkerKind]:
    on_host = has_role(events, *HOST_ROLES)
    if pattern is not None:
        return on_host & matching(events, "name", pattern), MarkerKind.EXPLICIT_HOST
    is_root = present(events, "root")
    if (marks := has_role(events, Role.STEP_MARKER)).any():
        by_name = terms.rows(events, Term.NUMBERED_STEP).any()
        return marks & is_root & (not by_name), MarkerKind.EXPLICIT_HOST
    if (is_root & on_host).any():
        return is_root & on_host, MarkerKind.IMPLICIT_HOST
    return is_root & present(events, "device"), MarkerKind.DEVICE


def _seeds(events: pd.DataFrame, roots: Ints, use_keys: bool) -> tuple[Ints, Mask]:
    """Return each root's group number, and which other events join a group by their `step_key`."""
    group = np.full(len(events), NO_LINK, np.int32)
    group[roots] = np.arange(len(roots))
    keyed = present(events, "step_key") & use_keys
    if not keyed[roots].any():
        return group, np.zeros(len(events), bool)
    keyed_roots = roots[keyed[roots]]
    keys, first = np.unique(ints_at(events, "step_key", keyed_roots), return_index=True)
    position = pd.Index(keys).get_indexer(pd.Index(ints_at(events, "step_key", keyed)))
    group[keyed] = follow(group[keyed_roots[first]], position)
    stated = keyed & (group != NO_LINK)
    stated[roots] = False
    return group, stated


def _edges(events: pd.DataFrame) -> tuple[Ints, Ints]:
    links = (array_of(events, "parent"), array_of(events, "launch"), producers_of(events))
    targets = [np.flatnonzero(link != NO_LINK) for link in links]
    sources = [link[rows] for link, rows in zip(links, targets, strict=True)]
    return np.concatenate(sources), np.concatenate(targets)


def _spread(label: Ints, source: Ints, target: Ints) -> Ints:
    """Give each node the lowest label that reaches it along the edges, or else NO_LINK."""
    label = np.where(label == NO_LINK, _UNREACHED, label)
    order = np.argsort(source, kind="stable")
    target, edges_from = target.take(order), np.bincount(source, minlength=len(label))
    del order
    past_edge, has_edges = np.cumsum(edges_from), edges_from > 0
    last_met = np.empty(len(label), np.int64)
    changed = np.flatnonzero(label != _UNREACHED)
    while len(changed):
        count = edges_from.take(changed)
        edges = np.repeat(past_edge.take(changed) - np.cumsum(count), count)
        edges += np.arange(len(edges))
        offered, reached = np.repeat(label.take(changed), count), target.take(edges)
        lower = np.flatnonzero(offered < label.take(reached))
        reached = reached.take(lower)
        np.minimum.at(label, reached, offered.take(lower))
        # Most nodes are leaves, which pass nothing on.
        goes_on = np.flatnonzero(has_edges.take(reached))
        reached, lower = reached.take(goes_on), lower.take(goes_on)
        # Keep each node once. This is many times faster than np.unique.
        last_met[reached] = lower
        changed = reached[last_met.take(reached) == lower]
    return np.where(label == _UNREACHED, NO_LINK, label)


def _with_work_inside(events: pd.DataFrame, roots: Ints, group: Ints) -> Ints:
    spans, device = spans_of(events), ints(events, "device")
    work = np.flatnonzero(has_role(events, *WORK_ROLES))
    for number in np.unique(device[roots]):
        own_roots, own_work = roots[device[roots] == number], work[device[work] == number]
        group[own_work] = follow(
            group[own_roots], spans[own_roots].containing(spans.start[own_work])
        )
    return group


def _with_waits_before(events: pd.DataFrame, roots: Ints, group: Ints) -> Ints:
    """Put each unlinked wait for input, as in Keras's loop, into the group of the next root."""
    spans = spans_of(events)
    waits = np.flatnonzero(has_role(events, Role.DATA_LOADER) & (group == NO_LINK))
    roots = roots[np.argsort(spans.start[roots], kind="stable")]
    following = np.r_[roots, NO_LINK][np.searchsorted(spans.start[roots], spans.end[waits])]
    group[waits] = follow(group, following)
    return group


def _numbers(table: pd.DataFrame, kind: MarkerKind) -> list[int]:
    if kind == MarkerKind.EXPLICIT_HOST and table["number"].isna().all():
        return trailing_numbers(table["name"])
    return [int(number) for number in table["number"].dropna()]


def _marker_table(
    events: pd.DataFrame, group: Ints, roots: Ints, spanned: Ints, kind: MarkerKind
) -> pd.DataFrame:
    """Return each group's span, name and stated number, in time order."""
    times = picked(events, ["start_ns", "end_ns"], spanned).groupby(group[spanned])
    table = times.agg(start_ns=("start_ns", "min"), end_ns=("end_ns", "max"))
    of_roots = picked(events, events.columns.intersection(["name", "step_number"]), roots)
    first = of_roots.groupby(group[roots]).first()
    number = first.get("step_number", pd.Series(index=first.index, dtype="Int64"))
    name = first["name"].astype(TEXT)
    if kind == MarkerKind.EXPLICIT_HOST:
        name = (name + " " + number.astype(TEXT)).where(number.notna(), name)
    return table.assign(name=name, number=number).sort_values(["start_ns", "end_ns"])
