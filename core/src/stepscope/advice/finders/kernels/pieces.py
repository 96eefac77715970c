"""The device's kernels in the order in which they ran, as the findings on kernels see them."""

from functools import cached_property
from string import digits

import numpy as np
import pandas as pd

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.subject import Proposal, Subject, brief
from stepscope.analysis.call_tree import source_of
from stepscope.analysis.groups import group_totals, last_highest
from stepscope.model.columns import (
    among,
    codes,
    first_present,
    has_role,
    ints,
    ints_at,
    listed_at,
    narrow_ints,
    present,
    texts_at,
    texts_of,
)
from stepscope.model.host_time import closure_ends, stalls
from stepscope.model.names import module_frames, op_types
from stepscope.model.terms import Term
from stepscope.model.vocabulary import (
    CATEGORIES,
    MATRIX_FAMILIES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    Family,
    Role,
)
from stepscope.replay.changes import Change
from stepscope.spans.nesting import climb, enclosing_among, follow, holds_at, lie_in, with_ancestors
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask, Spans
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import array_of, table_of

# A call that takes longer does more than dispatch a kernel, and may not go with it.
_LONGEST_CALL_NS = 1_000_000
# Factors are rounded, as the replay keeps a record for each distinct one.
_DECIMALS = 3
_OF_OPERATORS = ("name", "family")


@frozen(eq=False, repr=False)
class Pieces:
    """Pieces of work, line by line in the order of time. `rows` are their rows in the trace.

    They are a device's kernels and copies or, with no device, the host's operators. Every mask and
    array here has an entry for each piece.
    """

    subject: Subject
    rows: Ints

    @classmethod
    def of_device(cls, subject: Subject) -> "Pieces":
        return cls._ordered(subject, has_role(subject.events, Role.KERNEL, Role.COPY))

    @classmethod
    def of_host(cls, subject: Subject) -> "Pieces":
        """Take the framework's outermost operators, but look into any with a product or softmax."""
        events, parent = subject.events, narrow_ints(subject.events, "parent")
        is_own = has_role(events, Role.OPERATOR) & subject.trace.terms.rows(
            events, Term.OWN_OPERATOR
        )
        is_main = is_own & among(events, "family", [Family.MATMUL, Family.SOFTMAX])
        is_whole = is_own & ~with_ancestors(parent, parent[is_main])
        return cls._ordered(subject, is_whole & ~lie_in(parent, is_whole))

    @classmethod
    def _ordered(cls, subject: Subject, chosen: Mask) -> "Pieces":
        rows = np.flatnonzero(chosen)
        line = narrow_ints(subject.events, "line")[rows]
        return cls(subject, rows[np.lexsort((subject.spans.start[rows], line))])

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def table(self) -> pd.DataFrame:
        events = self.subject.events
        wanted = ["name", "role", "type", "family", "precision", "device", "line", "step", "launch"]
        wanted += filter(events.__contains__, ("xla_op", "framework_op"))
        return table_of({one: array_of(events, one).take(self.rows) for one in wanted})

    @cached_property
    def time_ns(self) -> Ints:
        return self.subject.spans.end[self.rows] - self.subject.spans.start[self.rows]

    @cached_property
    def follows(self) -> Mask:
        """Which pieces are on the line, and in the step, of the one before them."""
        line, step = ints(self.table, "line"), ints(self.table, "step")
        found: Mask = (np.diff(line, prepend=NO_LINK) == 0) & (np.diff(step, prepend=step[:1]) == 0)
        return found

    @cached_property
    def operator(self) -> Ints:
        """The row of the innermost operator around each launch, or NO_LINK."""
        return self.subject.operators_of(self.rows)

    @cached_property
    def operators(self) -> pd.DataFrame:
        """The `name` and `family` of each piece's operator. A compiled op may name itself."""
        events = self.subject.events
        found = table_of({one: texts_of(events, one, self.operator) for one in _OF_OPERATORS})
        if "xla_op" in self.table and "framework_op" in self.table:
            found["name"] = first_present(found["name"], op_types(self.table))
        return found

    @cached_property
    def begins_a_call(self) -> Mask:
        """Which pieces are the first of their operator's call. Without one, all are."""
        is_same = np.diff(self.operator, prepend=NO_LINK) == 0
        found: Mask = ~(is_same & self.follows & self.has_own_operator)
        return found

    @cached_property
    def has_own_operator(self) -> Mask:
        """Which operators are the framework's. Any other may hold a whole layer."""
        return self.subject.trace.terms.rows(self.operators, Term.OWN_OPERATOR)

    def are(self, *families: Family) -> Mask:
        return among(self.table, "family", families)

    @cached_property
    def multiplies(self) -> Mask:
        return self.are(*MATRIX_FAMILIES)

    def meanings(self, term: Term, table: pd.DataFrame) -> "pd.Series[str]":
        """Return what a term says of each name in `table`. Only the names in use are tried."""
        names, terms = array_of(table, "name"), self.subject.trace.terms
        is_used = np.zeros(len(names.categories) + 1, bool)
        is_used[names.codes] = True
        used = np.flatnonzero(is_used[:-1])
        place = np.full(len(is_used), NO_LINK, np.int32)
        place[used] = np.arange(len(used))
        meant = (terms.meaning(term, name) for name in listed_at(names.categories, used))
        return texts_at(place[names.codes], meant)

    @cached_property
    def fused_by(self) -> "pd.Series[str]":
        return self.meanings(Term.FUSED_KERNEL, self.table)

    @cached_property
    def is_compiled(self) -> Mask:
        return (self.fused_by == "compiler").to_numpy(bool) | present(self.table, "xla_op")

    @cached_property
    def updates(self) -> Mask:
        """Which pieces are an optimiser's, or gather gradients for it."""
        subject, terms = self.subject, self.subject.trace.terms
        events, spans, launch = subject.events, subject.spans, ints(self.table, "launch")
        is_host = has_role(events, Role.ANNOTATION, *OPERATOR_ROLES)
        calls = np.flatnonzero(is_host & terms.rows(events, Term.OPTIMISER_CALL))
        # A closure runs the passes inside the optimiser's step.
        own = Spans(closure_ends(events, calls, terms), spans.end[calls]).union()
        found: Mask = (own.containing(follow(spans.start, launch)) != NO_LINK) & (launch != NO_LINK)
        if (keeps := is_host & terms.rows(events, Term.KEEPS_GRADIENTS)).any():
            found |= climb(narrow_ints(events, "parent"), keeps, launch) != NO_LINK
        found |= self.are(Family.OPTIMISER)
        return found

    @cached_property
    def conversion(self) -> "pd.Series[str]":
        """How a piece rearranges a tensor: `channels`, `transpose`, `copy`, `cast`, or null."""
        events, terms = self.subject.events, self.subject.trace.terms
        by_name = self.meanings(Term.CONVERTING_KERNEL, self.table)
        # The framework has one operator for all copies, so the call around it tells their purpose.
        may_convert = self.has_own_operator & ~self.multiplies
        copies = may_convert & among(self.operators, "family", [Family.DATA_MOVEMENT])
        copies &= has_role(self.table, Role.KERNEL) | among(
            self.table, "type", CATEGORIES["device_to_device"]
        )
        caller = follow(narrow_ints(events, "parent"), np.where(copies, self.operator, NO_LINK))
        callers = table_of({"name": texts_of(events, "name", caller)})
        by_name = by_name.where(~copies & has_role(self.table, Role.KERNEL))
        found = first_present(self.meanings(Term.CONVERTING_OPERATOR, callers), by_name)
        moves = self.are(Family.DATA_MOVEMENT, Family.ELEMENTWISE) | copies
        return found.where(moves & ~terms.rows(self.table, Term.PEER_COPY))

    def time_of(self, chosen: Mask) -> float:
        return self.subject.time_of(self.rows[chosen])

    def count_of(self, chosen: Mask | Ints, key: str = "count") -> Evidence:
        return self.subject.count_of(self.rows[chosen], key)

    def how_often(self, chosen: Ints, key: str = "count") -> Evidence:
        count = self.count_of(chosen, key)
        return Evidence.of("once" if count.text == "1" else f"{count} times", count)

    def is_much(self, chosen: Mask) -> bool:
        return bool(chosen.any()) and self.subject.is_much(self.time_of(chosen))

    def scaled(self, chosen: Mask | Ints, factor: Floats) -> Change:
        """Return the change that gives each chosen piece a factor of its own."""
        return Change(self.rows[chosen], factor.round(_DECIMALS))

    def without_calls(self, gone: Mask) -> list[Change]:
        """Return the change that takes out the host's calls that launch nothing but these."""
        events, spans = self.subject.events, self.subject.spans
        parent, launch = narrow_ints(events, "parent"), ints(self.table, "launch")
        stays = with_ancestors(parent, launch[~gone])
        calls = launch[gone & holds_at(has_role(events, Role.LAUNCH, Role.COPY_LAUNCH), launch)]
        calls = calls[~stays[calls]]
        if not len(calls):
            return []
        goes = has_role(events, Role.OPERATOR) & ~stays
        goes &= self.subject.trace.terms.rows(events, Term.LIBRARY_OPERATOR)
        goes = np.append(goes, False)
        while (rises := goes[parent[calls]]).any():
            calls[rises] = parent[calls[rises]]
        calls = calls[spans.end[calls] - spans.start[calls] <= _LONGEST_CALL_NS]
        spared = has_role(events, *SYNC_ROLES, Role.ALLOCATION, Role.FREE) | stalls(events)
        spared |= among(events, "type", CATEGORIES["compile"])
        return [Change(np.unique(calls), 0, np.flatnonzero(spared))]

    def place_of(self, piece: int) -> Evidence:
        """State " in MODULE at LINE" for the call that made a piece, as far as that is known."""
        subject, terms = self.subject, self.subject.trace.terms
        events, spans, row = subject.events, subject.spans, self.rows[[piece]]
        launch = ints_at(events, "launch", row)
        call = np.where(launch == NO_LINK, row, launch)
        source = source_of(subject.trace, call[0])
        if present(events, "source")[row[0]]:
            source = events["source"].iloc[row[0]]
        place = Evidence()
        if isinstance(source, str):
            place = Evidence.of(f" at {brief(source)}", source=source)
        if len(frames := np.flatnonzero(module_frames(events, terms))):
            line, middle = narrow_ints(events, "line"), (spans.start[call] + spans.end[call]) // 2
            (frame,) = enclosing_among(frames, spans, line, Spans(middle, middle), line[call])
            if frame != NO_LINK:
                module = terms.without(Term.MODULE_FRAME, events["name"].iloc[frame])
                # The instances of a class are numbered, and what is found recurs in them all.
                module = module.rstrip(digits).rstrip("_") or module
                place = Evidence.of(f" in {brief(module)}", module=module) + place
        return place

    def costliest(self, chosen: Mask) -> int:
        """Return the last piece of the kernel and operator that take most of the chosen time."""
        at = np.flatnonzero(chosen)
        keys = [codes(self.table, "name")[at], codes(self.operators, "name")[at]]
        total_ns = group_totals(self.time_ns[at], *keys)
        return int(at[last_highest(total_ns)])


@frozen(eq=False, repr=False)
class Explained:
    """A finder's proposal, and the pieces whose time it accounts for."""

    proposal: Proposal
    pieces: Mask
