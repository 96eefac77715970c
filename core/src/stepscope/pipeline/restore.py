"""Takes from an export what cannot be worked out again from a part of a trace."""

import numpy as np
import pandas as pd

from stepscope.model.columns import (
    CLASSIFICATION,
    codes_for,
    has_role,
    ints,
    nullable,
    with_codes,
    with_value,
)
from stepscope.model.planes import Plane, next_line_id
from stepscope.model.serving_steps import are_serving
from stepscope.model.step_details import MarkerKind
from stepscope.model.stored import StoredTrace
from stepscope.model.vocabulary import ANNOTATION_ROLES, Role
from stepscope.pipeline.markers import with_drafts_joined, with_marker_roles
from stepscope.pipeline.steps import group_into_steps
from stepscope.spans.sets import NO_LINK


def restore_places(
    events: pd.DataFrame, stored: StoredTrace
) -> tuple[pd.DataFrame, tuple[Plane, ...]]:
    planes = stored.manifest.planes
    device = np.full(next_line_id(planes), NO_LINK, np.int32)
    derived = np.zeros(len(device), bool)
    for plane in planes:
        for line in plane.lines:
            device[line.id] = NO_LINK if plane.device is None else plane.device
            derived[line.id] = line.derived
    lines = ints(events, "line")
    events = with_value(events, "role", derived[lines], Role.DERIVED)
    return events.assign(device=nullable(device[lines], device[lines] == NO_LINK)), planes


def restore_classification(events: pd.DataFrame, stored: StoredTrace) -> pd.DataFrame:
    """For a trace that the algebra has changed, as are the links below."""
    for column in CLASSIFICATION:
        events = with_codes(events, column, codes_for(column, stored.events[column]))
    return events


def restore_links(events: pd.DataFrame, stored: StoredTrace) -> pd.DataFrame:
    rows = pd.Series(events.index, ints(stored.events, "row"))
    rows = rows[~rows.index.duplicated()]
    links = {
        link: rows.reindex(ints(stored.events, link), fill_value=NO_LINK).to_numpy(np.int32)
        for link in ("parent", "launch")
    }
    return events.assign(**links).drop(columns="row")


def restore_marker_roles(events: pd.DataFrame, stored: StoredTrace) -> pd.DataFrame:
    times = ["start_ns", "end_ns"]
    found = events.loc[has_role(events, Role.STEP_MARKER, *ANNOTATION_ROLES), ["name", *times]]
    markers = stored.markers.query("kind == 'explicit_host'")
    pairs = found.reset_index().merge(markers, on=times, suffixes=("", "_of_step"))
    # A step's name may be its marker's with a number added.
    names = zip(pairs["name"], pairs["name_of_step"], strict=True)
    same = np.array([step.startswith(name) for name, step in names], bool)
    return with_marker_roles(events, ints(pairs, "index")[same])


def restore_steps(
    events: pd.DataFrame, stored: StoredTrace
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the events, the windows and the host's markers.

    An export that does not list its incomplete steps has serving steps that end with their
    markers. Those are grouped again.
    """
    markers = stored.markers
    if stored.manifest.incomplete_steps is not None or not are_serving(markers["name"]):
        return events, stored.steps, markers
    chosen = with_drafts_joined(MarkerKind.EXPLICIT_HOST, markers.drop(columns="kind"))
    events, steps = group_into_steps(events, chosen)
    steps["start_ns"] = steps["start_ns"].clip(lower=stored.steps["start_ns"].min())
    return events, steps, chosen.on_host
