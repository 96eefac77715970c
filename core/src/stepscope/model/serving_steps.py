"""The steps of a serving engine: each marker's batch, and the work that belongs to it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from stepscope.model.columns import among, has_role, ints, spans_of
from stepscope.model.vocabulary import CATEGORIES, Role
from stepscope.spans.sets import NO_LINK, Ints, Spans

# A server that computes nothing for this long may be waiting for a request.
_PAUSE_NS = 5_000_000
# Shorter operators are no sign of work: a server that polls runs them all the time.
_LONG_OPERATOR_NS = 1_000_000
_LITTLE = 0.1


class Lengths(NamedTuple):
    """Sums over some requests of a step, each with q new tokens and k tokens in all."""

    queries: int  # of q
    keys: int  # of k
    squares: int  # of q * q
    products: int  # of q * k

    @property
    def causal_pairs(self) -> int:
        """How many (query, key) pairs there are if no token sees a later one."""
        return self.products - (self.squares - self.queries) // 2


class Batch(NamedTuple):
    """What a serving engine's step marker says. A count that it does not state is None.

    `lengths` has an entry for the prefill requests and one for the decode requests, if there are
    any and the marker states their lengths.
    """

    phase: str
    batch_size: int | None
    tokens: int | None
    lengths: tuple[Lengths, ...] = ()


BatchOf = Callable[[str], Batch | None]


def are_serving(names: "pd.Series[str]", batch_of: BatchOf) -> bool:
    return len(names) > 0 and all(map(batch_of, dict.fromkeys(names.tolist())))


def targets_of(names: "pd.Series[str]", batch_of: BatchOf) -> Ints:
    """Return for each marker, in time order, the position of its step's main marker.

    In speculative decoding, a draft model's passes belong to a step of the target model. A
    recording begins between steps, so if it opens with n drafts, the n drafts before each target
    pass belong to it. Other drafts belong to the target pass before them.
    """
    phases = {name: batch.phase for name in names.unique() if (batch := batch_of(name))}
    is_draft = np.array([phases.get(name, "").startswith("draft") for name in names], bool)
    position, targets = np.arange(len(names)), np.flatnonzero(~is_draft)
    if not len(targets):
        return position
    following = np.searchsorted(targets, position).clip(max=len(targets) - 1)
    leads = targets[following] - position <= targets[0]
    found: Ints = targets[np.where(leads, following, following - 1)]
    return found


def with_later_launches(events: pd.DataFrame, marks: Spans) -> Spans:
    """Stretch each marker over the launches between it and the next, such as those of sampling.

    What is launched after a pause prepares the next request, and is left out.
    """
    spans, launch = spans_of(events), ints(events, "launch")
    work = np.flatnonzero(launch != NO_LINK)
    calls = spans[launch[work]]
    pauses = _pauses(events, marks, work[has_role(events, Role.KERNEL)[work]])

    owner = np.searchsorted(marks.start, calls.start, side="right") - 1
    follows = (owner != NO_LINK) & (calls.start >= marks.end[owner])
    follows &= pauses.searchsorted(calls.start) == pauses.searchsorted(marks.end[owner])
    end = marks.end.copy()
    np.maximum.at(end, owner[follows], calls.start[follows] + 1)
    return Spans(marks.start, end)


def _pauses(events: pd.DataFrame, marks: Spans, kernels: Ints) -> Ints:
    """Return when the server began each wait for a request.

    A gap is no such wait if kernels lasting a tenth of its length follow before the next marker.
    """
    spans, launch = spans_of(events), ints(events, "launch")
    kernels = kernels[np.argsort(spans.start[launch[kernels]], kind="stable")]
    issued_ns, own = spans.start[launch[kernels]], spans[kernels]
    is_long = has_role(events, Role.OPERATOR) & (spans.end - spans.start >= _LONG_OPERATOR_NS)
    on_host = spans[is_long | among(events, "type", CATEGORIES["compile"])].joined(marks)
    active = Spans(issued_ns, own.end).joined(on_host).union()
    gaps = Spans(active.end, np.r_[active.start[1:], spans.end.max() + _PAUSE_NS + 1])
    gaps = gaps[gaps.end - gaps.start > _PAUSE_NS]
    next_ns = np.r_[marks.start, np.iinfo(np.int64).max][marks.start.searchsorted(gaps.end)]
    total_ns = np.r_[0, np.cumsum(own.end - own.start)]
    after_ns = (
        total_ns[issued_ns.searchsorted(next_ns)] - total_ns[issued_ns.searchsorted(gaps.end)]
    )
    # What is launched as the pause begins, such as the copy of the tokens, is still the step's.
    found: Ints = gaps.start[after_ns < _LITTLE * (gaps.end - gaps.start)] + _LONG_OPERATOR_NS
    return found
