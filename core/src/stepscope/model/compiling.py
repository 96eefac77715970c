"""What runs inside a compiler, and so is no work of the model's.

To compile a function, a compiler runs its operators on tensors that hold no data, and may time
candidate kernels on the device. The profiler records both as it records the model's own.
"""

import numpy as np
import pandas as pd

from stepscope.model.columns import among, has_role, ints, picked, spans_of
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import EventType, Role
from stepscope.spans.nesting import enclosing
from stepscope.spans.sets import NO_LINK, Ints, Mask

FOR_COMPILER = "for_compiler"


def compile_phases(events: pd.DataFrame) -> Mask:
    """Return the annotations of a compiler at work."""
    return has_role(events, Role.ANNOTATION) & among(events, "type", [EventType.HOST_COMPILE])


def compiler_spans(events: pd.DataFrame, terms: Terms) -> Ints:
    """Return the rows of a compiler's annotations and Python frames.

    The capture of a graph is left out. It is set-up too, but its operators are the model's own.
    """
    rows = np.flatnonzero(among(events, "type", [EventType.HOST_COMPILE]))
    if not len(rows):
        return rows
    found = picked(events, ["name", "role"], rows)
    is_capture = terms.rows_meaning(found, Term.COMPILE_PHASE, "capture")
    return rows[has_role(found, Role.ANNOTATION, Role.PYTHON_FRAME) & ~is_capture]


def lie_within(events: pd.DataFrame, rows: Ints, outer: Ints) -> Mask:
    """Return which of the host's `rows` lie inside one of the rows `outer`, on its thread."""
    found = np.zeros(len(rows), bool)
    if len(outer):
        spans, line = spans_of(events), ints(events, "line")
        during = spans[outer].union().containing(spans.start[rows]) != NO_LINK
        near = np.flatnonzero(during & (rows != NO_LINK))
        around = enclosing(spans[outer], line[outer], spans[rows[near]], line[rows[near]])
        found[near] = around != NO_LINK
    return found
