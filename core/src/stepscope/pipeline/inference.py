"""Infers the roles, families, precisions and types that names did not tell, from the links."""

from functools import cache, partial

import numpy as np
import pandas as pd

from stepscope.model.columns import (
    DTYPES,
    among,
    codes,
    codes_for,
    has_role,
    ints,
    ints_at,
    named,
    picked,
    spans_of,
    texts_at,
    with_codes,
    with_value,
)
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.host_time import closure_ends
from stepscope.model.links import final_launches, hand_offs_of
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import (
    CALL_ROLES,
    COLLECTIVE_ROLES,
    LAUNCH_ROLES,
    NARROW_PRECISIONS,
    OPERATOR_ROLES,
    EventType,
    Family,
    Role,
)
from stepscope.spans.nesting import climb, enclosing_among, follow, holds_at
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.pandas_versions import array_of

_CLOCKS_DIFFER_NS, _LONGEST_LAUNCH_NS = 10_000, 20_000
_TYPE_OF_ROLE = {
    **dict.fromkeys(OPERATOR_ROLES, EventType.HOST_COMPUTE),
    **dict.fromkeys(CALL_ROLES, EventType.HOST_RUNTIME),
    **dict.fromkeys(LAUNCH_ROLES, EventType.HOST_PREPARE),
    Role.DATA_LOADER: EventType.HOST_WAIT_INPUT,
    Role.HOST_COLLECTIVE: EventType.HOST_TO_HOST,
    Role.KERNEL: EventType.DEVICE_COMPUTE_32,
    Role.FILL: EventType.DEVICE_COMPUTE_32,
    Role.COPY: EventType.DEVICE_TO_DEVICE,
}
# Words such as reduce, gather and permute in a kernel's name may as well name a collective.
_LIKE_COLLECTIVES = (Family.REDUCTION, Family.INDEXING, Family.DATA_MOVEMENT)


def infer(events: pd.DataFrame, terms: Terms) -> tuple[pd.DataFrame, list[Diagnostic]]:
    launch = final_launches(events)
    calls = launch[launch != NO_LINK]
    unnamed_launches = calls[has_role(events, Role.RUNTIME_CALL)[calls]]
    events = with_value(events, "role", unnamed_launches, Role.LAUNCH)
    events = with_value(events, "role", _copy_calls_that_do_not_block(events), Role.COPY_LAUNCH)
    events = _with_communication(_inherit_family(events, terms), events, terms)
    events = _inherit_precision(guess_family(_with_renamed_messages(events, terms), terms), terms)

    untyped = codes(events, "type") < 0
    is_local = ~among(events, "family", [Family.COLLECTIVE])
    computes = has_role(events, Role.KERNEL) & is_local
    return _with_collective_copies(_derive_types(events, untyped)), [
        Diagnostic(
            "unknown_copy_direction",
            np.count_nonzero(untyped & has_role(events, Role.COPY) & is_local),
            "Copies have a direction that no rule knows. They count as device to device.",
        ),
        Diagnostic(
            "unknown_precision",
            np.count_nonzero(untyped & computes & (codes(events, "precision") < 0)),
            "Kernels tell their precision neither by name nor by their operator's input types. "
            "They count as 32-bit compute.",
            warning=False,
        ),
    ]


def _copy_calls_that_do_not_block(events: pd.DataFrame) -> Ints:
    """Return the blocking copy calls that did not wait, as is usual from device to device.

    Their times decide, since a runtime may wait anyway, or report pinned memory as the device's.
    """
    launch: Ints = array_of(events, "launch")
    start_ns, end_ns = ints(events, "start_ns"), ints(events, "end_ns")
    copies = np.flatnonzero(among(events, "type", [EventType.DEVICE_TO_DEVICE]))
    copies = copies[holds_at(has_role(events, Role.BLOCKING_COPY), launch[copies])]
    calls = launch[copies]
    left_early = end_ns[calls] < end_ns[copies] - _CLOCKS_DIFFER_NS
    return calls[left_early | (end_ns[calls] - start_ns[calls] <= _LONGEST_LAUNCH_NS)]


def _around_launch(events: pd.DataFrame, kernels: Ints, wanted: Mask) -> Ints:
    """Return the innermost wanted event around each kernel's launch, or NO_LINK."""
    return climb(array_of(events, "parent"), wanted, array_of(events, "launch")[kernels])


def _inherit_family(events: pd.DataFrame, terms: Terms) -> pd.DataFrame:
    family = codes(events, "family").copy()
    kernels = np.flatnonzero(has_role(events, Role.KERNEL) & (family < 0))
    is_optimiser = among(events, "family", [Family.OPTIMISER])
    family[kernels] = follow(family, _around_launch(events, kernels, (family >= 0) & ~is_optimiser))
    # An optimiser's family outranks the innermost operator's: it says what the work is for.
    step = _around_launch(events, kernels, is_optimiser)
    kernels, step = kernels[step != NO_LINK], step[step != NO_LINK]
    launched_ns = ints(events, "start_ns")[ints_at(events, "launch", kernels)]
    updates = launched_ns >= closure_ends(events, step, terms)
    events = with_codes(events, "family", family)
    return with_value(events, "family", kernels[updates], Family.OPTIMISER)


def _with_communication(events: pd.DataFrame, by_name: pd.DataFrame, terms: Terms) -> pd.DataFrame:
    """Give the family `collective` to the work that carries out a collective, whatever its name.

    That is every copy under a collective, and the kernels that it launches directly. Kernels of
    operators inside it compute, unless they only copy or have no family. In a fused operator, only
    copies and signals communicate. `by_name` has the families from the rules alone.
    """
    is_mark = has_role(events, *COLLECTIVE_ROLES)
    if not is_mark.any():
        return events
    is_open = (codes(by_name, "family") < 0) | among(by_name, "family", _LIKE_COLLECTIVES)
    rows = np.flatnonzero(has_role(events, Role.KERNEL, Role.COPY) & is_open)
    mark = _around_launch(events, rows, is_mark)
    rows, mark = rows[mark != NO_LINK], mark[mark != NO_LINK]
    work, marks = (
        picked(events, ["name", "role", "family", "parent"], one) for one in (rows, mark)
    )

    is_direct = _around_launch(events, rows, is_mark | has_role(events, Role.OPERATOR)) == mark
    is_unknown = codes(by_name, "family")[rows] < 0
    only_copies = has_role(work, Role.COPY) | among(work, "family", [Family.DATA_MOVEMENT])
    has_no_purpose = (codes(work, "family") < 0) | among(work, "family", [Family.OPTIMISER])
    is_fused = named(marks, partial(terms.search, Term.FUSED_COLLECTIVE))
    is_signal = named(work, partial(terms.search, Term.SIGNAL_KERNEL))
    communicates = (is_direct | has_no_purpose) & ~is_fused
    communicates |= (is_unknown & only_copies) | (is_direct & is_signal)
    # While the host's own collective is pending, the thread that began it does other work.
    is_pending = named(marks, partial(terms.search, Term.HOST_MESSAGE))
    is_pending |= ~is_direct & (ints(marks, "parent") != NO_LINK)
    communicates &= ~(has_role(marks, Role.HOST_COLLECTIVE) & is_pending)
    return with_value(events, "family", rows[communicates], Family.COLLECTIVE)


def _with_renamed_messages(events: pd.DataFrame, terms: Terms) -> pd.DataFrame:
    """Mark as host collectives the sends and receives that `dist.record_comm` has renamed."""
    operators = np.flatnonzero(terms.rows(events, Term.MESSAGE_OPERATOR))
    if not len(operators):
        return events
    titles = np.flatnonzero(has_role(events, Role.ANNOTATION))
    spans, line = spans_of(events), ints(events, "line")
    starts = Spans(spans.start[titles], spans.start[titles])
    operator = enclosing_among(operators, spans, line, starts, line[titles])
    titles, operator = titles[operator != NO_LINK], operator[operator != NO_LINK]
    # Whatever its title, that annotation begins inside the operator and outlasts it.
    inner, outer = spans[titles], spans[operator]
    crosses = (inner.start > outer.start) & (inner.end > outer.end)
    return with_value(events, "role", titles[crosses], Role.HOST_COLLECTIVE)


def guess_family(events: pd.DataFrame, terms: Terms) -> pd.DataFrame:
    family = codes(events, "family").copy()
    kernels = np.flatnonzero(has_role(events, Role.KERNEL) & (family < 0))
    if not len(kernels):
        return events
    name, distinct = pd.factorize(codes(events, "name")[kernels])
    names = array_of(events, "name").categories[distinct]
    family[kernels] = codes_for("family", terms.meanings(Term.LIKELY_FAMILY, names))[name]
    return with_codes(events, "family", family)


def _inherit_precision(events: pd.DataFrame, terms: Terms) -> pd.DataFrame:
    """Give a kernel with no precision that of its first typed input, or else its operator's."""
    precision = codes(events, "precision").copy()
    kernels = np.flatnonzero(has_role(events, Role.KERNEL) & (precision < 0))
    operator = _around_launch(events, kernels, has_role(events, *OPERATOR_ROLES))
    of_type = cache(partial(terms.meaning, Term.INPUT_PRECISION))
    inputs = (text.split('"')[1:] for text in array_of(events, "input_types").categories.tolist())
    firsts = [next(filter(None, map(of_type, types)), None) for types in inputs]
    by_input_types = codes_for("precision", [*firsts, None])
    own, inherited = (follow(codes(events, "input_types"), rows) for rows in (kernels, operator))
    precision[kernels] = by_input_types[np.where(own < 0, inherited, own)]
    return with_codes(events, "precision", precision)


def _derive_types(events: pd.DataFrame, untyped: Mask) -> pd.DataFrame:
    """Give a type to events that no rule gave one, from their role, family and precision."""
    by_role = codes_for("type", [*map(_TYPE_OF_ROLE.get, Role), None]).astype(np.int8)
    types = np.where(untyped, by_role.take(codes(events, "role")), codes(events, "type"))
    events = with_codes(events, "type", types)
    # Taking up a hand-off is part of a launch.
    takers, _ = hand_offs_of(events)
    events = with_value(events, "type", takers[untyped[takers]], EventType.HOST_PREPARE)
    kernels = untyped & has_role(events, Role.KERNEL)
    narrow = kernels & among(events, "precision", NARROW_PRECISIONS)
    events = with_value(events, "type", narrow, EventType.DEVICE_COMPUTE_16)
    collective = kernels & among(events, "family", [Family.COLLECTIVE])
    return with_value(events, "type", collective, EventType.DEVICE_COLLECTIVES)


def _with_collective_copies(events: pd.DataFrame) -> pd.DataFrame:
    """Type the copies of collectives as such, and keep their direction in `copy_direction`."""
    copies = has_role(events, Role.COPY) & among(events, "family", [Family.COLLECTIVE])
    copies &= ~among(events, "type", [EventType.DEVICE_COLLECTIVES])
    if not copies.any():
        return events
    ways = (EventType(one).name.lower() for one in DTYPES["type"].categories)
    direction = texts_at(np.where(copies, codes(events, "type"), -1), ways)
    return with_value(
        events.assign(copy_direction=direction), "type", copies, EventType.DEVICE_COLLECTIVES
    )
