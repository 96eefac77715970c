"""What a rank computes between its sends and receives, as tables small enough to send back.

A burst is the compute of one pass that the program issues between two sends or receives. The order
of issue is used and not that of running, since a message may travel while the rank computes.

| Column of a burst | Holds |
|---|---|
| step, start_ns, end_ns, busy_ns | its step, when it ran, and how much of that time it computed |
| issued_ns, last_issued_ns | when the host issued its first and its last piece |
| cut | how many sends and receives the rank had issued before it |
| is_backward | whether it is part of a backward pass |
| label | a number for the schedule's annotation around it, or NO_LINK |
| action, stage, microbatch | what that annotation says, with NO_LINK for a number that it lacks |
"""

from enum import StrEnum, auto

import numpy as np
import pandas as pd

from stepscope.analysis.passes import is_backward_operator
from stepscope.model.columns import among, codes, has_role, ints, on_device, spans_of
from stepscope.model.host_time import computing_time
from stepscope.model.terms import Term
from stepscope.model.trace import Trace, complete
from stepscope.model.vocabulary import CATEGORIES, WORK_ROLES, Role
from stepscope.spans.nesting import follow, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import TEXT, with_dtypes


class Action(StrEnum):
    """What a stage does for a stretch of time."""

    FORWARD = auto()
    BACKWARD = auto()
    WEIGHTS = auto()  # the gradients of the weights, in schedules that put them off
    OTHER = auto()
    BUBBLE = auto()


# A smaller burst, against a usual one of its step, only prepares a message or a pass.
_SLIGHT = 0.05
_USUAL = 0.75
_NUMBERS = ("stage", "microbatch", "backward_stage", "backward_microbatch")
# How the columns of several bursts combine into one.
MERGED = {
    **{"start_ns": "min", "end_ns": "max", "issued_ns": "min", "last_issued_ns": "max"},
    "busy_ns": "sum",
}


@frozen(eq=False, repr=False)
class Compute:
    """A rank's compute in the order of issue: its busiest device's kernels, or its operators."""

    spans: Spans
    issued_ns: Ints
    step: Ints

    @classmethod
    def of(cls, trace: Trace) -> "Compute":
        events = trace.shared_events
        computes = has_role(events, *WORK_ROLES) & ~on_device(events, None)
        rows = np.flatnonzero(computes & among(events, "type", CATEGORIES["device_compute"]))
        if not trace.devices:
            spans = computing_time(events)
            window = spans_of(trace.shared_steps).containing(spans.start)
            return cls(spans, spans.start, follow(ints(trace.shared_steps, "step"), window))
        spans, device = spans_of(events), ints(events, "device")[rows]
        if len(rows):
            busy_ns = pd.Series(spans.end[rows] - spans.start[rows]).groupby(device).sum()
            rows = rows[device == busy_ns.idxmax()]
        launch = ints(events, "launch")[rows]
        issued_ns = spans.start[np.where(launch == NO_LINK, rows, launch)]
        order = np.argsort(issued_ns, kind="stable")
        return cls(spans[rows[order]], issued_ns[order], ints(events, "step")[rows[order]])

    def idle_from(self, spans: Spans) -> Ints:
        """Return the instant in each span after which nothing computes. It may be the end."""
        busy = self.spans.union()
        last_ns = np.r_[np.iinfo(np.int64).min, busy.end][np.searchsorted(busy.start, spans.end)]
        found: Ints = last_ns.clip(spans.start, spans.end)
        return found


def has_labels(trace: Trace) -> bool:
    """Tell whether a schedule has annotated its actions."""
    return not trace.is_aggregated and bool(_is_label(trace).any())


def _is_label(trace: Trace) -> Mask:
    found = trace.terms.rows(trace.shared_events, Term.STAGE_ACTION)
    return (
        found & has_role(trace.shared_events, Role.ANNOTATION, Role.OPERATOR)
        if found.any()
        else found
    )


def busy_steps(trace: Trace, compute: Compute) -> pd.DataFrame:
    """Return the rank's steps, with the time in each in which it computes."""
    return trace.shared_steps[["step", "start_ns", "end_ns"]].assign(
        busy_ns=compute.spans.covered_within(spans_of(trace.shared_steps)),
        complete=complete(trace),
        base_ns=np.int64(trace.base_time_ns),
    )


def bursts_of(trace: Trace, compute: Compute, messages_ns: Ints) -> pd.DataFrame:
    """Return the rank's bursts. It issued its sends and receives at `messages_ns`, in order."""
    events, issued_ns = trace.shared_events, compute.issued_ns
    spans, labels = spans_of(events), np.flatnonzero(_is_label(trace))
    backward = spans[is_backward_operator(events, trace.terms)].union()
    in_turn = np.argsort(compute.spans.start, kind="stable")
    own = compute.spans[in_turn].in_turn()  # so that two streams' time counts once
    pieces = pd.DataFrame(
        {
            "step": compute.step,
            "cut": np.searchsorted(messages_ns, issued_ns),
            "label": follow(labels, spans[labels].containing(issued_ns)),
            "is_backward": backward.containing(issued_ns) != NO_LINK,
            "start_ns": compute.spans.start,
            "end_ns": compute.spans.end,
            "issued_ns": issued_ns,
            "last_issued_ns": issued_ns,
            "busy_ns": sum_by(in_turn, own.end - own.start, len(in_turn)),
        }
    )
    bursts = merged(pieces[compute.step != NO_LINK], ["step", "cut", "label"])
    return _with_labels(trace, bursts)


def merged(bursts: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Merge each run of equal `keys` into at most three: before, in and after its backward pass."""
    run = _runs(bursts[keys])
    is_backward = bursts["is_backward"].astype(np.int8)
    has_begun = is_backward.groupby(run).cummax()
    goes_on = is_backward[::-1].groupby(run[::-1]).cummax()[::-1]
    bursts = bursts.assign(is_backward=(has_begun & goes_on).astype(bool))
    how = {name: MERGED.get(name, "first") for name in map(str, bursts)}
    return bursts.groupby(_runs(bursts[[*keys, "is_backward"]])).agg(how).reset_index(drop=True)


def _runs(keys: pd.DataFrame) -> Ints:
    values = keys.to_numpy(np.int64)
    return np.cumsum((np.diff(values, axis=0, prepend=values[:1]) != 0).any(axis=1))


def _with_labels(trace: Trace, bursts: pd.DataFrame) -> pd.DataFrame:
    names = trace.shared_events["name"].cat.categories
    code = follow(codes(trace.shared_events, "name"), ints(bursts, "label"))
    said = {}
    for one in np.unique(code[code != NO_LINK]).tolist():
        if found := trace.terms.search(Term.STAGE_ACTION, names[one]):
            numbers = (found.groupdict().get(group) or "" for group in _NUMBERS)
            said[one] = [
                trace.terms[Term.STAGE_ACTION][found.re.pattern],
                *(int(text[:9]) if text.isdecimal() else NO_LINK for text in numbers),
            ]
    table = pd.DataFrame(list(said.values()), list(said), ["action", *_NUMBERS], object)
    table = table.reindex(code).set_axis(bursts.index)
    stage, microbatch, other_stage, other_microbatch = (
        ints(with_dtypes(table, {group: "Int64"}), group) for group in _NUMBERS
    )
    # One annotation may hold a forward pass and another microbatch's backward pass.
    is_second = (other_stage != NO_LINK) & bursts["is_backward"].to_numpy()
    return bursts.assign(
        action=table["action"].astype(TEXT).mask(is_second, Action.BACKWARD.value),
        stage=np.where(is_second, other_stage, stage),
        microbatch=np.where(is_second, other_microbatch, microbatch),
    )


def substantial(bursts: pd.DataFrame) -> pd.DataFrame:
    """Return those of several ranks' bursts that are large enough to be a pass.

    The measure is the step's usual backward burst, or if there is none, its usual burst.
    """
    busy_ns, steps = bursts["busy_ns"].astype("float64"), [bursts["rank"], bursts["step"]]
    usual_ns = busy_ns.where(bursts["is_backward"]).groupby(steps).transform("median")
    usual_ns = usual_ns.fillna(busy_ns.groupby(steps).transform("quantile", _USUAL))
    return bursts[bursts["is_backward"] | (busy_ns >= _SLIGHT * usual_ns)]
