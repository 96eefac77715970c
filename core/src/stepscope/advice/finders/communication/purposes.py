"""What each of a rank's collectives is for, and who issues it. The advice on it follows from that.

The names around a call tell first. Failing those, its place among the layers' work does.
"""

from enum import StrEnum, auto
from functools import partial

import numpy as np
import numpy.typing as npt

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.stalls.set_up import by_meaning
from stepscope.advice.finders.subject import Subject, brief, placed
from stepscope.analysis.call_tree import source_of
from stepscope.analysis.collectives.calls import shared_calls
from stepscope.analysis.collectives.facts import operation_in
from stepscope.analysis.collectives.messages import is_message
from stepscope.analysis.groups import group_totals
from stepscope.analysis.passes import is_backward_operator
from stepscope.model.columns import among, codes, has_role, ints, ints_at, narrow_ints, spans_of
from stepscope.model.host_time import computing_operators
from stepscope.model.names import is_compiled, module_frames
from stepscope.model.terms import Term
from stepscope.model.vocabulary import (
    CATEGORIES,
    COLLECTIVE_ROLES,
    HOST_ROLES,
    MATRIX_FAMILIES,
    CollectiveKind,
    Family,
    Role,
)
from stepscope.spans.nesting import climb, enclosing_among, follow, furthest_from, holds_at
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, Spans
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of


class Purpose(StrEnum):
    """What a collective is for. The first six are meanings of `Term.COLLECTIVE_PURPOSE`."""

    SHARDS = auto()  # gathers sharded weights, or reduces their gradients
    STATISTICS = auto()  # of a normalisation layer
    EMBEDDINGS = auto()
    EXPERTS = auto()
    ACTIVATIONS = auto()  # of a layer that is split over ranks, as in tensor parallelism
    GRADIENTS = auto()
    BUCKETS = auto()  # gradients that a data-parallel wrapper reduces
    LAYERS = auto()  # recurs between layers, and so is likely to be of activations
    VALUES = auto()  # a few numbers, such as a metric
    SERIES = auto()  # not known, but no layer runs between it and the next
    BARRIER = auto()
    MESSAGES = auto()
    UNKNOWN = auto()


_KINDS = {
    CollectiveKind.ALL_REDUCE: "all-reduces",
    CollectiveKind.ALL_GATHER: "all-gathers",
    CollectiveKind.REDUCE_SCATTER: "reduce-scatters",
    CollectiveKind.ALL_TO_ALL: "all-to-alls",
    CollectiveKind.BROADCAST: "broadcasts",
    CollectiveKind.BARRIER: "barriers",
}
_SUMS = (CollectiveKind.ALL_REDUCE, CollectiveKind.REDUCE_SCATTER)
_OF_A_LAYER = (*_SUMS, CollectiveKind.ALL_GATHER)
# What a loop does to each tensor that it sends. Any other work is a layer's.
_AROUND_A_CALL = (Family.ELEMENTWISE, Family.DATA_MOVEMENT, Family.REDUCTION)
# Even one token's activations are larger.
_FEW_BYTES = 256
# A split model sums twice in each layer, and a layer has no more kernels than this.
_FEWEST_SUMS, _MOST_IN_A_LAYER = 4, 32


@frozen(eq=False, repr=False)
class Calls:
    """A rank's collective calls in its counted steps, in the order of issue."""

    row: Ints  # the first event that carries it out
    issuer: Ints  # the outermost host event of the call, or NO_LINK
    kind: npt.NDArray[np.str_]
    purpose: npt.NDArray[np.object_]
    spans: Spans
    step: Ints
    device: Ints
    size: Floats  # in bytes, or NaN
    follows: Mask  # no layer's work lies between it and the call before
    is_backward: Mask  # the work before it is part of a backward pass

    def noun(self, chosen: Mask) -> Evidence:
        """State what to call these calls: their kind, if they have just one."""
        kinds = np.unique(self.kind[chosen])
        if len(kinds) == 1 and kinds[0] in _KINDS:
            return Evidence.of(_KINDS[kinds[0]], collective=kinds[0])
        return Evidence("collectives")

    def a_step(self, subject: Subject, chosen: Mask) -> float:
        """Count these calls in the mean step of a device."""
        return subject.a_step(chosen.sum()) / max(len(np.unique(self.device[chosen])), 1)


def calls_of(subject: Subject) -> Calls:
    table = shared_calls(subject.trace)
    row, spans = ints(table, "row"), spans_of(table)
    counts = subject.in_steps[row] | (subject.windows.containing(spans.start) != NO_LINK)
    table, row, spans = table if counts.all() else table[counts], row[counts], spans[counts]
    kind, step = np.asarray(array_of(table, "name")).astype(str), ints(table, "step")
    issuer = _issuers(subject, row, kind)
    work, is_backward = _work_before(subject, row, issuer)
    follows = (np.diff(work, prepend=NO_LINK) == 0) & (np.diff(step, prepend=step[:1]) == 0)
    calls = Calls(
        *(row, issuer, kind, np.full(len(row), Purpose.UNKNOWN, object), spans, step),
        *(ints(table, "device"), array_of(table, "bytes").to_numpy(np.float64, na_value=np.nan)),
        *(follows, is_backward),
    )
    _find_purposes(subject, calls, is_message(table), work)
    return calls


def _issuers(subject: Subject, row: Ints, kind: npt.NDArray[np.str_]) -> Ints:
    events, start_ns = subject.events, subject.spans.start
    launch = ints_at(events, "launch", row)
    outermost = partial(
        furthest_from, narrow_ints(events, "parent"), has_role(events, *COLLECTIVE_ROLES)
    )
    on_host = has_role(events, *HOST_ROLES)[row]
    own = np.where(on_host, row, launch)
    own[holds_at(has_role(events, Role.GRAPH_LAUNCH), own)] = NO_LINK
    found = np.where((around := outermost(own)) == NO_LINK, own, around)
    # A worker thread carries out the calls of one kind in the order in which it was handed them.
    is_handed = on_host & (ints_at(events, "parent", row) == NO_LINK)
    if is_handed.any():
        operators = np.flatnonzero(has_role(events, Role.COLLECTIVE_OPERATOR))
        operators = np.setdiff1d(outermost(operators), found)
        operators = operators[subject.in_steps[operators]]
        operators = operators[np.argsort(start_ns[operators], kind="stable")]
        names = array_of(events, "name").take(operators)
        kinds = np.array([str(operation_in(name, subject.trace.terms)) for name in names], str)
        for one in np.unique(kind[is_handed]):
            at, offered = np.flatnonzero(is_handed & (kind == one)), operators[kinds == one]
            offered = offered if len(offered) else operators  # one kind may be made of another
            latest = np.searchsorted(start_ns[offered], start_ns[row[at]], side="right") - 1
            issuer = offered if len(offered) == len(at) else follow(offered, latest)
            found[at] = np.where(issuer == NO_LINK, found[at], issuer)
    return found


def _work_before(subject: Subject, row: Ints, issuer: Ints) -> tuple[Ints, Mask]:
    """Count the pieces of layers' work before each call, and tell if the last is a backward one."""
    events, start_ns, terms = subject.events, subject.spans.start, subject.trace.terms
    if subject.trace.devices:
        is_work = has_role(events, Role.KERNEL) & among(
            events, "type", CATEGORIES["device_compute"]
        )
        work = np.flatnonzero(is_work & ~among(events, "family", _AROUND_A_CALL))
        launch = ints_at(events, "launch", work)
        issued_ns = np.sort(start_ns[np.where(launch == NO_LINK, work, launch)])
    else:
        is_work = among(events, "family", MATRIX_FAMILIES) | ~terms.rows(events, Term.OWN_OPERATOR)
        work = np.flatnonzero(is_work & computing_operators(events))
        issued_ns = np.sort(start_ns[work])
    # In a graph or a compiled program, only the device shows the order.
    is_issued = (issuer != NO_LINK) & (not is_compiled(events))
    at_ns = start_ns[np.where(is_issued, issuer, row)]
    count = np.where(
        is_issued, issued_ns.searchsorted(at_ns), np.sort(start_ns[work]).searchsorted(at_ns)
    )
    last_ns = follow(issued_ns, count - 1)
    backward = subject.spans[is_backward_operator(events, terms)].union()
    updates = subject.spans[terms.rows(events, Term.OPTIMISER_STEP) & has_role(events, *HOST_ROLES)]
    updated_ns = np.sort(updates.end)
    goes_on = updated_ns.searchsorted(last_ns) == updated_ns.searchsorted(at_ns)
    is_backward = (backward.containing(last_ns) != NO_LINK) & (count > 0) & goes_on
    return count, is_issued & (is_backward | (backward.containing(at_ns) != NO_LINK))


def _find_purposes(subject: Subject, calls: Calls, sends: Mask, work: Ints) -> None:
    """Fill in `calls.purpose`. The first rule that fits a call counts."""
    events, terms, kind = subject.events, subject.trace.terms, calls.kind
    is_open = np.ones(len(kind), bool)

    def give(purpose: Purpose, chosen: Mask) -> None:
        calls.purpose[chosen & is_open] = purpose
        is_open[chosen] = False

    marks = np.flatnonzero(terms.rows(events, Term.COLLECTIVE_PURPOSE))
    of_purpose = by_meaning(subject.trace, Term.COLLECTIVE_PURPOSE, marks)

    def marked(purpose: Purpose) -> Mask:
        if (own := of_purpose.get(purpose)) is None:
            return np.zeros(len(kind), bool)
        found: Mask = np.isin(calls.row, own) | (innermost(subject, own, calls.issuer) != NO_LINK)
        return found

    of_a_layer, is_sum = np.isin(kind, _OF_A_LAYER), np.isin(kind, _SUMS)
    give(Purpose.BARRIER, kind == CollectiveKind.BARRIER)
    give(Purpose.SHARDS, marked(Purpose.SHARDS))
    give(Purpose.STATISTICS, marked(Purpose.STATISTICS))
    give(Purpose.EMBEDDINGS, marked(Purpose.EMBEDDINGS))
    give(Purpose.MESSAGES, sends)
    exchanges = (kind == CollectiveKind.ALL_TO_ALL) | ~np.isin(kind, list(CollectiveKind))
    give(Purpose.EXPERTS, marked(Purpose.EXPERTS) & exchanges)
    give(Purpose.ACTIVATIONS, marked(Purpose.ACTIVATIONS))

    is_wrapped = terms.rows(events, Term.DATA_PARALLEL).any()
    wrapped = (kind == CollectiveKind.ALL_REDUCE) & is_wrapped
    in_hook = marked(Purpose.GRADIENTS) & is_sum
    give(Purpose.BUCKETS, in_hook & wrapped)
    give(Purpose.GRADIENTS, in_hook)

    # A bias's gradient has few bytes too, but not those next to it.
    series = np.cumsum(~calls.follows, dtype=np.int64)
    is_few = group_totals((~(calls.size <= _FEW_BYTES)).astype(np.int64), series) == 0
    give(Purpose.VALUES, is_few & ~(calls.is_backward & ~is_few[calls.is_backward].all()))

    in_series = calls.follows | np.r_[calls.follows[1:], False][: len(kind)]
    forward = is_open & is_sum & ~calls.is_backward & ~calls.follows
    if _splits_layers(subject, calls, forward, work):
        is_long = np.bincount(series)[series] > _FEWEST_SUMS
        # Only a model's own collectives are captured in a graph with it.
        give(Purpose.ACTIVATIONS, of_a_layer & ~is_long & (calls.issuer == NO_LINK))
        give(Purpose.LAYERS, of_a_layer & ~is_long)
    if not in_hook.any():
        give(Purpose.BUCKETS, wrapped & ~in_series)
    give(Purpose.GRADIENTS, is_sum & calls.is_backward)
    give(Purpose.SERIES, in_series)


def _splits_layers(subject: Subject, calls: Calls, sums: Mask, work: Ints) -> bool:
    """Tell whether sums recur all through a forward pass. Copies of a model have none there."""
    if calls.a_step(subject, sums) < _FEWEST_SUMS or sums.sum() < 2:
        return False
    # If the job may train and no call shows its pass, they could be gradients.
    events, terms = subject.events, subject.trace.terms
    trains = terms.rows(events, Term.TRAINING_SIGN, Term.DATA_PARALLEL).any()
    if is_compiled(events) or (trains and not calls.is_backward.any()):
        return False
    return bool(np.median(np.diff(work[sums])) <= _MOST_IN_A_LAYER)


def innermost(subject: Subject, outer: Ints, rows: Ints) -> Ints:
    """Return the innermost of the events `outer` around each host event, or NO_LINK."""
    if not len(outer):
        return np.full(len(rows), NO_LINK)
    spans, line = subject.spans, narrow_ints(subject.events, "line")
    # Frames and operators are timed apart, and may disagree at the edges.
    middle = (spans.start[rows] + (spans.end[rows] - spans.start[rows]) // 2).astype(np.int64)
    found = enclosing_among(outer, spans, line, Spans(middle, middle), line[rows])
    return np.where(rows == NO_LINK, NO_LINK, found)


def whose(subject: Subject, calls: Calls, chosen: Mask, weight: Ints, named_by: Ints) -> Evidence:
    """Name the calls with most `weight` by their events `named_by`, and say who issues them."""
    events, name, terms = subject.events, array_of(subject.events, "name"), subject.trace.terms
    issuer, parent = calls.issuer[chosen], narrow_ints(events, "parent")
    is_caller = has_role(events, Role.OPERATOR, Role.ANNOTATION)
    caller = climb(parent, is_caller, follow(parent, issuer))
    own, above = (follow(codes(events, "name"), one) for one in (named_by[chosen], caller))
    _, group = np.unique((own.astype(np.int64) << 32) + above, return_inverse=True)
    members = np.flatnonzero(group == np.bincount(group, weight[chosen]).argmax())
    at = members[[len(members) // 2]]
    source = source_of(subject.trace, issuer[at[0]])
    frames = np.flatnonzero(module_frames(events, terms))
    (module,), (around,) = innermost(subject, frames, issuer[at]), caller[at]
    operator = around != NO_LINK and terms.without(Term.BACKWARD_WRAPPER, str(name[around]))
    words = placed(name[named_by[chosen][at[0]]], operator, source)
    if module == NO_LINK:
        return words
    title = terms.without(Term.MODULE_FRAME, str(name[module]))
    return words + Evidence.of(f", in the module {brief(title)}", module=title)
