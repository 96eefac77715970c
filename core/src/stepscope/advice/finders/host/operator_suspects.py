"""The operators that take much of the step, although they are no layer of the model."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from stepscope.advice.finders.feeding.issuing import LONGEST_DISPATCH_NS
from stepscope.advice.finders.host.threads import Pauses, has_steps, stepping_threads
from stepscope.advice.finders.stalls.set_up import in_set_up
from stepscope.advice.finders.subject import Subject
from stepscope.analysis.call_costs import costs_of
from stepscope.analysis.call_tree import call_tree
from stepscope.analysis.peaks import specs_of
from stepscope.model.columns import among, codes, has_role, ints, ints_at, narrow_ints, present
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import (
    CATEGORIES,
    COLLECTIVE_ROLES,
    KERNEL_LAUNCH_ROLES,
    MATRIX_FAMILIES,
    OPERATOR_ROLES,
    TREE_ROLES,
    Family,
    Role,
)
from stepscope.replay.changes import Change
from stepscope.spans.nesting import climb, furthest_from, holds_at, nearest, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.frozen import frozen

# Work that is slow for its size and seldom the model's, with the remedy for it.
_IRREGULAR = {
    Family.SORT: Remedy.SORT_LESS,
    Family.SCAN: Remedy.SHORTER_SCAN,
    Family.INDEXING: Remedy.INDEX_LESS,
    Family.EMBEDDING: Remedy.SPARSE_GRADIENTS,
    Family.RANDOM: Remedy.DRAW_LESS,
}
_ON_THE_HOST = {**_IRREGULAR, Family.DATA_MOVEMENT: Remedy.MOVE_LESS}
# Work that is quick as a rule. It is a suspect only if one kernel stands out.
_PLAIN = (Family.DATA_MOVEMENT, Family.REDUCTION, Family.POOLING, Family.FFT)
_SELDOM = 10  # runs in a step
# The share of the step that is large for irregular work, and for the work of an ordinary layer.
_LARGE, _LARGE_FOR_A_LAYER = 0.1, 0.25
# The model's products are in sight if they take this share. If not, an unknown operator has them.
_PRODUCTS_SHOW = 0.05
# A shorter call is dispatch on the host, or latency on a device.
_SHORTEST_CALL_NS, _SHORTEST_KERNEL_NS = 200_000, 20_000
# Any one core streams through memory faster than this many bytes a nanosecond.
_STREAMING = 1
# With no steps, an operator that is called less often may be set-up.
_OFTEN = 3
_TRIED = 8


@frozen(eq=False, repr=False)
class Slow:
    """One operator's `calls`, and the `parts` that take the time: operators in them, or kernels."""

    calls: Ints
    parts: Ints
    part_ns: Ints
    time_ns: float
    change: Change
    remedies: list[Remedy]
    on_host: bool


@frozen(eq=False, repr=False, slots=False)
class Suspects:
    """Looks for slow operators in one rank. Each costly test is made only if it is reached."""

    subject: Subject
    explained: Ints  # the operators and kernels of other findings

    def on_host(self) -> Iterator[Slow]:
        """Yield the operators that compute long on the host, the slowest first."""
        subject, events, parent = self.subject, self.subject.events, self._parent
        is_long = has_role(events, Role.OPERATOR) & (self._length_ns >= _SHORTEST_CALL_NS)
        is_long &= subject.in_steps
        if not self._is_large(subject.time_of(is_long & ~self._is_matrix)):
            return
        inner = np.flatnonzero(is_inner := has_role(events, *TREE_ROLES, Role.OVERHEAD))
        inner, rows = inner[holds_at(is_long, parent[inner])], np.flatnonzero(is_long)
        inner_ns = sum_by(rows.searchsorted(parent[inner]), self._length_ns[inner], len(rows))
        own_ns = self._length_ns[rows] - inner_ns
        counts = own_ns >= _SHORTEST_CALL_NS
        counts[counts] = ~self._is_matrix[rows[counts]] | self._in_costly(rows[counts])
        rows, own_ns = rows[counts], own_ns[counts]
        if not self._is_large(subject.a_step(own_ns.sum())):
            return
        # Most long operators of a job with a device only issue its work.
        call = self._call_around(rows)
        launches = self._count_in(call, has_role(events, *KERNEL_LAUNCH_ROLES))
        is_dispatch = self._is_own[call] | (self._length_ns[call] < LONGEST_DISPATCH_NS * launches)
        is_kept = ~((launches > 0) & is_dispatch)
        if not self._is_large(subject.a_step(own_ns[is_kept].sum())):
            return
        is_kept &= self._may_compute(rows)
        rows, own_ns, call = rows[is_kept], own_ns[is_kept], call[is_kept]
        for calls, parts, part_ns in self._by_operator(call, rows, own_ns, True):
            if (remedies := self._host_remedies(calls, parts, part_ns)) and not self._waits(parts):
                # Only what an unknown operator does itself is its fault.
                is_own = self._is_own[calls[0]]
                spared = np.flatnonzero(is_inner & np.isin(parent, calls))
                change = Change(calls, 0, None if is_own else spared)
                time_ns = subject.time_of(calls) if is_own else subject.a_step(part_ns.sum())
                yield Slow(calls, parts, part_ns, time_ns, change, remedies, on_host=True)

    def on_device(self) -> Iterator[Slow]:
        """Yield the operators whose irregular or fallback kernels take long, the slowest first."""
        subject, events, terms = self.subject, self.subject.events, self.subject.trace.terms
        is_long = has_role(events, Role.KERNEL) & (self._length_ns >= _SHORTEST_KERNEL_NS)
        if not (is_long := is_long & subject.in_steps).any():
            return
        is_fallback = terms.rows(events, Term.FALLBACK_KERNEL)
        is_odd = among(events, "family", (*_IRREGULAR, *_PLAIN)) | ~present(events, "family")
        rows, launch = np.flatnonzero(is_long), narrow_ints(events, "launch")
        rows = rows[(is_odd | is_fallback)[rows] | self._in_costly(launch[rows])]
        if not self._is_large(subject.a_step(self._length_ns[rows].sum())):
            return
        operator = subject.operators_of(rows)
        # A library's own kernel is as good as its authors could make it, unless its name says more.
        is_named = among(events, "family", (Family.SORT, Family.SCAN, Family.INDEXING))[rows]
        is_kept = (holds_at(self._is_own, operator) | is_named) & ~self._is_layer[rows]
        is_kept &= ~among(events, "family", _PLAIN)[rows]
        call = self._call_around(operator)
        is_kept |= holds_at(self._is_costly, call) | self._stand_out(rows)
        is_kept &= ~holds_at(self._is_matrix | self._is_layer, call)
        is_kept = (is_kept | is_fallback[rows]) & ~holds_at(self._in_other_work, launch[rows])
        is_kept &= ~self._in_other_work[rows]
        call = np.where(holds_at(self._is_own, call), call, rows)[is_kept]
        rows = rows[is_kept]
        for calls, parts, part_ns in self._by_operator(call, rows, self._length_ns[rows], False):
            time_ns, main = subject.a_step(part_ns.sum()), main_part(subject, parts, part_ns)
            remedies = self._remedies(calls[0], main, _IRREGULAR)
            remedies = [Remedy.TUNED_KERNEL] if is_fallback[main] else remedies
            is_slow = remedies or self._outweighs_the_model(time_ns)
            if is_slow and (self._is_costly[calls[0]] or not self._has_roof(parts)):
                usual = Remedy.CHEAPER_OPERATOR if self._is_own[calls[0]] else Remedy.CUSTOM_KERNEL
                remedies = remedies or [usual]
                yield Slow(calls, parts, part_ns, time_ns, Change(parts, 0), remedies, False)

    def _stand_out(self, kernels: Ints) -> Mask:
        """Return the kernels that outweigh the model, and run too seldom to be its layers."""
        subject, name = self.subject, codes(self.subject.events, "name")[kernels]
        if self._matrix_ns < _PRODUCTS_SHOW * subject.step_ns:
            return np.zeros(len(kernels), bool)
        steps, least_ns = len(subject.windows), _LARGE_FOR_A_LAYER * subject.step_ns
        is_large = np.bincount(name, self._length_ns[kernels]) >= steps * max(
            least_ns, self._matrix_ns
        )
        found: Mask = (is_large & (np.bincount(name) <= steps * _SELDOM))[name]
        return found & ~self._is_layer[kernels]

    def _by_operator(
        self, call: Ints, parts: Ints, part_ns: Ints, on_host: bool
    ) -> Iterator[tuple[Ints, Ints, Ints]]:
        """Yield the calls, parts and times of each operator that is large once it is warm."""
        subject = self.subject
        name = codes(subject.events, "name")[call]
        by_name = np.bincount(name, part_ns)
        for code in np.argsort(-by_name, kind="stable")[:_TRIED]:
            if not self._is_large(subject.a_step(by_name[code])):
                return
            own = name == code
            calls, position = np.unique(call[own], return_inverse=True)
            if self._lasts(calls, sum_by(position, part_ns[own], len(calls)), on_host):
                yield calls, parts[own], part_ns[own]

    def _lasts(self, calls: Ints, call_ns: Ints, on_host: bool) -> bool:
        """Tell whether these calls' time is more than a cost of starting."""
        subject, events = self.subject, self.subject.events
        if not has_steps(subject):
            makes_weights = among(events, "family", [Family.RANDOM])[calls[0]]
            return len(calls) >= _OFTEN and 2 * call_ns.max() < call_ns.sum() and not makes_weights
        if len(subject.windows) > 1:
            is_later = ints_at(events, "step", calls) != ints(subject.steps, "step")[0]
            return self._is_large(call_ns[is_later].sum() / (len(subject.windows) - 1))
        if not on_host:  # a kernel is as fast in its first run as in any other
            return True
        # In a single step, the slowest call counts only as much as the others on the same inputs.
        slowest, name = calls[call_ns.argmax()], codes(events, "name")
        shapes = codes(events, "input_shapes")
        is_alike = has_role(events, Role.OPERATOR) & (name == name[slowest])
        is_alike &= (shapes == shapes[slowest]) & (
            subject.spans.start >= subject.spans.end[slowest]
        )
        again_ns = self._length_ns[is_alike].max() if is_alike.any() else call_ns.max()
        return self._is_large(call_ns.sum() - max(call_ns.max() - again_ns, 0))

    def _may_compute(self, rows: Ints) -> Mask:
        """Return which operators may be the host's own computing, on a thread that matters."""
        subject, events, line = (
            self.subject,
            self.subject.events,
            narrow_ints(self.subject.events, "line"),
        )
        terms, call = subject.trace.terms, self._call_around(rows)
        is_wrapper = terms.rows(events, Term.BACKWARD_WRAPPER)
        is_launch = has_role(events, *KERNEL_LAUNCH_ROLES)
        threads = np.r_[stepping_threads(subject), np.unique(line[is_wrapper | is_launch])]
        found: Mask = np.isin(line[rows], threads) & ~self._in_other_work[rows]
        found &= ~(is_wrapper | terms.rows(events, Term.READS_A_VALUE, Term.ONLY_ALLOCATES))[rows]
        is_model = self._is_matrix | self._is_layer | has_role(events, *COLLECTIVE_ROLES)
        holds_model = self._count_in(call, is_model & has_role(events, *TREE_ROLES)) > 0
        found &= ~holds_model | self._is_costly[call]
        return found

    def _count_in(self, calls: Ints, wanted: Mask) -> Ints:
        """Count the wanted events that start in each call on its thread, the call among them."""
        spans, line = self.subject.spans, narrow_ints(self.subject.events, "line")
        found = np.zeros(len(calls), np.int64)
        for thread in np.unique(line[calls]):
            start_ns = np.sort(spans.start[wanted & (line == thread)])
            own = spans[calls[is_here := line[calls] == thread]]
            found[is_here] = start_ns.searchsorted(own.end) - start_ns.searchsorted(own.start)
        return found

    def _host_remedies(self, calls: Ints, parts: Ints, part_ns: Ints) -> list[Remedy]:
        """Return what to do about an operator on the host, or nothing if its time is explained."""
        subject, time_ns = self.subject, self.subject.a_step(part_ns.sum())
        has_device = bool(subject.trace.devices)
        if not self._is_own[calls[0]]:
            is_beside_model = self._matrix_ns >= _PRODUCTS_SHOW * self.subject.step_ns or has_device
            return [Remedy.OPEN_THE_OPERATOR] if is_beside_model else []
        remedies = self._remedies(calls[0], main_part(subject, parts, part_ns), _ON_THE_HOST)
        if has_device:
            return [Remedy.RUN_ON_DEVICE, *remedies[:1]]
        if remedies or not self._outweighs_the_model(time_ns):
            return remedies
        if among(subject.events, "family", [Family.POOLING])[parts].all():
            return [Remedy.CHANNELS_LAST]  # only in that layout does it work on many at once
        streams = self._bytes(parts).sum() >= _STREAMING * part_ns.sum()
        return [] if streams else [Remedy.CHEAPER_OPERATOR]

    def _remedies(self, call: int, main: int, by_family: dict[Family, Remedy]) -> list[Remedy]:
        """Return the remedies for the call's family, or if it has none, for its main part's."""
        events, terms = self.subject.events, self.subject.trace.terms
        if terms.search(Term.FULL_SORT, events["name"].iloc[call]):
            return [Remedy.SORT_LESS, Remedy.SELECT_THE_TOP]
        if self._is_costly[call]:
            return [Remedy.CHEAPER_OPERATOR]
        family = events["family"].iloc[call if pd.notna(events["family"].iloc[call]) else main]
        return [by_family[family]] if family in by_family else []

    def _in_costly(self, rows: Ints) -> Mask:
        """Return which host events lie in a costly operator, whose products are not the model's."""
        if not self._is_costly.any():
            return np.zeros(len(rows), bool)
        found: Mask = climb(self._parent, self._is_costly, rows) != NO_LINK
        return found

    def _waits(self, parts: Ints) -> bool:
        """Tell whether these operators mostly wait, with no call to show it, or that is unknown."""
        events = self.subject.events
        if not (self.subject.trace.devices or has_role(events, Role.HOST_COLLECTIVE).any()):
            return False
        if (pauses := self._pauses) is None:
            return True
        inside = np.flatnonzero(pauses.graph.nodes.inside(parts))
        return 2 * pauses.own[inside].covered() < self.subject.spans[parts].covered()

    def _has_roof(self, kernels: Ints) -> bool:
        """Tell whether `below_roof` can rate these kernels, by their operators' costs."""
        subject = self.subject
        operators = subject.operators_of(kernels)
        calls = np.unique(np.r_[operators, self._call_around(operators)])
        has_cost = self._bytes(calls[calls != NO_LINK]).any()
        return bool(has_cost) and any(specs_of(subject.trace, "", subject.scope.hooks).values())

    def _bytes(self, calls: Ints) -> Ints:
        """Return the bytes that each of these operators moves, or 0 if that is not known."""
        if not present(self.subject.events, "input_shapes")[calls].any():
            return np.zeros(len(calls), np.int64)
        tree = call_tree(self.subject.trace.with_rows(calls))
        kind, costs = costs_of(tree, self.subject.scope.hooks)
        moved: Ints = np.nan_to_num(costs.bytes).astype(np.int64)[kind]
        return moved

    def _call_around(self, operators: Ints) -> Ints:
        """Return the outermost of the framework's own operators around each, or else itself."""
        outermost = furthest_from(self._parent, self._is_own, operators)
        return np.where(holds_at(self._is_own, operators), outermost, operators)

    def _is_large(self, time_ns: float) -> bool:
        return time_ns > 0 and time_ns >= _LARGE * self.subject.step_ns

    def _outweighs_the_model(self, time_ns: float) -> bool:
        return time_ns >= max(_LARGE_FOR_A_LAYER * self.subject.step_ns, self._matrix_ns)

    @cached_property
    def _pauses(self) -> Pauses | None:
        return Pauses.of(self.subject)

    @cached_property
    def _matrix_ns(self) -> float:
        return self.subject.time_of(self._is_matrix)

    @cached_property
    def _parent(self) -> Ints:
        return narrow_ints(self.subject.events, "parent")

    @cached_property
    def _length_ns(self) -> Ints:
        return self.subject.spans.end - self.subject.spans.start

    @cached_property
    def _is_matrix(self) -> Mask:
        return among(self.subject.events, "family", MATRIX_FAMILIES)

    @cached_property
    def _is_layer(self) -> Mask:
        events = self.subject.events
        found = self.subject.trace.terms.rows(events, Term.MODEL_LAYER, Term.COMPILED_CALL)
        return found & has_role(events, *OPERATOR_ROLES, Role.KERNEL)

    @cached_property
    def _is_costly(self) -> Mask:
        return self.subject.trace.terms.rows(self.subject.events, Term.COSTLY_OPERATOR)

    @cached_property
    def _is_own(self) -> Mask:
        events = self.subject.events
        return self.subject.trace.terms.rows(events, Term.OWN_OPERATOR)

    @cached_property
    def _in_other_work(self) -> Mask:
        """Which events lie in the loader, set-up, a collective, an optimiser or another finding."""
        events = self.subject.events
        is_other = among(events, "type", (*CATEGORIES["input"], *CATEGORIES["compile"]))
        is_other |= has_role(events, Role.COLLECTIVE_OPERATOR, Role.TRACED)
        is_other[self.explained] = True
        is_other |= among(events, "family", [Family.OPTIMISER]) & self._is_own
        found: Mask = nearest(self._parent, is_other) != NO_LINK
        return found | in_set_up(self.subject)


def main_part(subject: Subject, parts: Ints, part_ns: Ints) -> int:
    """Return the longest of the parts whose name has most time."""
    name = codes(subject.events, "name")[parts]
    return int(parts[np.lexsort((part_ns, np.bincount(name, part_ns)[name]))[-1]])
