"""The host threads that run the steps."""

import numpy as np

from stepscope.model.columns import has_role, narrow_ints
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import KERNEL_LAUNCH_ROLES, OPERATOR_ROLES
from stepscope.spans.nesting import nearest
from stepscope.spans.sets import NO_LINK, Ints


def step_threads(trace: Trace, markers: Ints) -> Ints:
    """Return the lines of these step markers, or else the one with most launches or operators."""
    events, line = trace.shared_events, narrow_ints(trace.shared_events, "line")
    if len(markers):
        return np.unique(line[markers]).astype(np.int64)
    is_backward = trace.terms.rows(events, Term.BACKWARD_WRAPPER)
    is_forward = nearest(narrow_ints(events, "parent"), is_backward) == NO_LINK
    operators = has_role(events, *OPERATOR_ROLES) & is_forward
    launches = has_role(events, *KERNEL_LAUNCH_ROLES) & is_forward
    if operators.any():  # a thread with none only launches what another hands it
        launches &= np.isin(line, np.unique(line[operators]))
    return np.bincount(line[launches if launches.any() else operators]).argsort(kind="stable")[-1:]
