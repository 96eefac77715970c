"""The finding `python`: one of the program's own functions takes long outside all operators."""

import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePath

import numpy as np
import pandas as pd

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.host.loops import element_loop
from stepscope.advice.finders.host.python_gaps import slow_gaps
from stepscope.advice.finders.host.threads import known_work, others_working, stepping_threads
from stepscope.advice.finders.subject import CAUSES_KEPT, Proposal, Subject, brief, worst_first
from stepscope.model.columns import among, codes, has_role, ints_at, named, narrow_ints
from stepscope.model.names import collector_frames, function_of, is_users
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import (
    MATRIX_FAMILIES,
    WORK_ROLES,
    Family,
    Role,
)
from stepscope.replay.changes import Change
from stepscope.replay.scenario import overhead_of
from stepscope.spans.nesting import (
    climb,
    enclosing,
    follow,
    furthest,
    holds_at,
    lie_in,
    nearest,
    subtree_sums,
    sum_by,
    with_ancestors,
)
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.frozen import frozen
from stepscope.support.wording import duration

# A function is all Python if that is this share of its time.
_NEARLY_ALL = 0.9
# A function whose calls are shorter is slow only as the loop around it calls it so often.
_SHORT_CALL_NS = 100_000
# Recording a call takes about this long, and that matters from this share of a function's time.
_TRACING_NS, _INFLATED = 1000, 0.1
# This much of the time around each operator is the cost of calling it, and no slow Python.
_DISPATCH_NS = 10_000
_LONG_CALL_NS = 5_000_000  # in one of the framework's functions
_CALLEES_NAMED = 3
_TOP_LEVEL = "<module>"


def slow_python(subject: Subject) -> list[Proposal]:
    """Propose to take out the Python time of each of the functions or places with most of it."""
    threads, line = stepping_threads(subject), narrow_ints(subject.events, "line")
    has_frames = np.isin(line[has_role(subject.events, Role.PYTHON_FRAME)], threads).any()
    found = (_slow_functions if has_frames else slow_gaps)(subject, threads)
    return worst_first(filter(None, [*found, element_loop(subject, threads)]))


def _slow_functions(subject: Subject, threads: Ints) -> Iterator[tuple[float, Proposal]]:
    frames = _Frames.of(subject, threads)
    of_owner = follow(frames.name, frames.owner)
    by_name = sum_by(of_owner, frames.python_ns, len(subject.events["name"].cat.categories))
    calls = sum_by(of_owner, np.ones(len(of_owner), np.int64), len(by_name))
    tracing_ns = _TRACING_NS * calls * overhead_of(subject.trace).count
    certain_ns = by_name - np.minimum(tracing_ns, by_name // 2)
    if not subject.is_much(subject.a_step(certain_ns.max()), in_turn=True):
        return  # before the operators are counted, which takes long
    certain_ns -= _DISPATCH_NS * sum_by(of_owner, frames.operators, len(by_name))
    ranked = np.argsort(-certain_ns, kind="stable")[:CAUSES_KEPT]
    slow = [one for one in ranked if subject.is_much(subject.a_step(certain_ns[one]), in_turn=True)]
    for position, name in enumerate(slow):
        is_owned = of_owner == name
        is_call = is_owned & (frames.name == name)
        function, callees = frames.chain_from(is_call, is_owned)
        took = subject.in_words(subject.a_step(by_name[name]))
        text = f"{function} takes {took} outside operators{callees}."
        evidence = Evidence.of(text, took, function, callees)
        if caller := frames.caller_elsewhere(is_call):
            evidence += Evidence.of(f" It is called by {caller}.", caller=caller.facts)
        for other in slow[position + 1 :][:1]:
            second, other_ns = frames.described(other), subject.a_step(by_name[other])
            second += Evidence.of(f", with {duration(other_ns)}", time_ns=other_ns)
            evidence += Evidence.of(f" Next is {second}.", next=second.facts)
        proposal = Proposal(
            "python",
            evidence,
            frames.without(is_call, is_owned),
            is_overhead=bool(tracing_ns[name] > _INFLATED * by_name[name]),
            remedies=[Remedy.FASTER_FUNCTION],
            command="stacks --by host",
        )
        yield subject.a_step(certain_ns[name]), proposal


@frozen(eq=False, repr=False, slots=False)
class _Frames:
    """The Python frames of the threads that run the steps. `parent` is a position among them.

    `busy` are the events on those threads whose time is not Python's. `own_ns` is the rest of each
    frame's time in the steps, without that of the frames inside it.
    """

    subject: Subject
    rows: Ints
    parent: Ints
    busy: Ints
    own_ns: Ints
    runs_model: Mask

    @classmethod
    def of(cls, subject: Subject, threads: Ints) -> "_Frames":
        events, spans, line = subject.events, subject.spans, narrow_ints(subject.events, "line")
        is_frame = has_role(events, Role.PYTHON_FRAME)
        is_busy = known_work(subject) | collector_frames(events, subject.trace.terms)
        is_busy[_waits_for_others(subject, threads)] = True
        is_busy &= np.isin(line, threads)
        is_model = among(events, "family", (*MATRIX_FAMILIES, Family.OPTIMISER))
        is_model |= has_role(events, Role.GRAPH_LAUNCH, Role.DATA_LOADER)
        rows = np.flatnonzero(is_frame & np.isin(line, threads))
        free_ns, runs_model = np.zeros(len(rows), np.int64), np.zeros(len(rows), bool)
        for thread in threads:
            own, is_here = np.flatnonzero(line[rows] == thread), line == thread
            free, _ = subject.windows.without(spans[is_busy & is_here])
            free_ns[own] = free.covered_within(spans[rows[own]])
            runs_model[own] = spans[is_model & is_here].covered_within(spans[rows[own]]) > 0
        position = np.full(len(events), NO_LINK)
        position[rows] = np.arange(len(rows))
        parent = follow(position, ints_at(events, "parent", rows))
        own_ns = (free_ns - sum_by(parent, free_ns, len(rows))).clip(min=0)
        return cls(subject, rows, parent, np.flatnonzero(is_busy), own_ns, runs_model)

    @cached_property
    def name(self) -> Ints:
        return codes(self.subject.events, "name")[self.rows].astype(np.int64)

    @cached_property
    def operators(self) -> Ints:
        """How many operators and calls each frame makes itself, in the steps."""
        events, spans, line = self.subject.events, self.subject.spans, self.subject.events["line"]
        is_busy = np.zeros(len(events), bool)
        is_busy[self.busy] = True
        is_outermost = ~holds_at(is_busy, narrow_ints(events, "parent")[self.busy])
        rows = self.busy[is_outermost & self.subject.in_steps[self.busy]]
        own = self.rows[self._is_users]
        frame = enclosing(spans[own], line.to_numpy()[own], spans[rows], line.to_numpy()[rows])
        frame = follow(np.flatnonzero(self._is_users), frame)
        return sum_by(frame, np.ones(len(rows), np.int64), len(self.rows))

    @cached_property
    def _table(self) -> pd.DataFrame:
        return self.subject.events[["name"]].take(self.rows)

    @cached_property
    def _is_users(self) -> Mask:
        """Which frames are not a library's. The script is none, even if it was given with -c."""
        terms = self.subject.trace.terms
        roots = np.unique(self.name[self.parent == NO_LINK])
        scripts = {self._file(one) for one in roots if self._bare(self._text(one)) == _TOP_LEVEL}
        return named(
            self._table,
            lambda name: is_users(name, terms) or function_of(name, terms)[1] in scripts,
        )

    @cached_property
    def _is_for_user(self) -> Mask:
        """Which frames work for a user's function. The framework's dispatch and waits do not."""
        terms = self.subject.trace.terms
        is_frameworks = terms.rows(self._table, Term.FRAMEWORK_FRAME, Term.MODULE_FRAME)
        found = holds_at(~is_frameworks, nearest(self.parent, self._is_users | is_frameworks))
        # A long call with nothing beside it is neither, as when the framework saves a checkpoint.
        long = np.flatnonzero(~found & (self.own_ns >= _LONG_CALL_NS))
        if len(long):
            events, rows = self.subject.events, self.rows[long]
            is_beside = has_role(events, *WORK_ROLES) | (
                known_work(self.subject)
                & ~np.isin(narrow_ints(events, "line"), ints_at(events, "line", rows))
            )
            beside_ns = self.subject.spans[is_beside].covered_within(self.subject.spans[rows])
            is_foreign = terms.rows(self._table, Term.FOREIGN_FRAME)
            is_own = climb(self.parent, is_foreign, long) == NO_LINK
            found[long] = is_own & (2 * beside_ns < self.own_ns[long])
        return found

    @cached_property
    def python_ns(self) -> Ints:
        return self.own_ns * self._is_for_user

    @cached_property
    def _total_ns(self) -> Ints:
        return subtree_sums(self.parent, self.python_ns)

    @cached_property
    def owner(self) -> Ints:
        """Return the frame that answers for each one's Python time, or NO_LINK.

        That is the outermost of the user's frames that is all Python, so that a logging function
        answers for the library that it calls. One in the script's own files comes first, as a
        trainer may call it back. Failing both, it is the innermost of the user's frames.
        """
        length_ns = self.subject.windows.covered_within(self.subject.spans[self.rows])
        is_pure = self._is_users & ~self.runs_model & (self._total_ns >= _NEARLY_ALL * length_ns)
        is_named = self._is_users & named(self._table, lambda name: "<" not in self._bare(name))
        is_pure &= is_named
        pure, in_script = (
            furthest(self.parent, one) for one in (is_pure, is_pure & self._is_scripts)
        )
        pure = np.where(in_script == NO_LINK, pure, in_script)
        # A comprehension's time is its function's, but the script's top level has none around it.
        innermost = nearest(self.parent, is_named | (self._is_users & self.runs_model))
        innermost = np.where(innermost == NO_LINK, nearest(self.parent, self._is_users), innermost)
        owner = np.where(pure == NO_LINK, innermost, pure)
        return np.where(self._is_for_user, owner, NO_LINK)

    @cached_property
    def _is_scripts(self) -> Mask:
        """Which frames lie in the script's folder. Paths count from an entry of `sys.path`."""
        roots = np.unique(self.name[self._is_users & ~lie_in(self.parent, self._is_users)])
        folders = {PurePath(self._file(name)).parent.parts[:1] for name in roots}

        def is_scripts(frame: str) -> bool:
            file = PurePath(function_of(frame, self.subject.trace.terms)[1])
            is_standard = file.parent.parts == () and file.stem in sys.stdlib_module_names
            return file.parent.parts[:1] in folders and not is_standard

        return named(self._table, is_scripts)

    def chain_from(self, is_call: Mask, is_owned: Mask) -> tuple[Evidence, Evidence]:
        """Name the function, and the callees through which most of its time goes."""
        whole_ns, chain = self.python_ns[is_owned].sum(), [self.name[is_call][0]]
        while (is_child := holds_at(is_call, self.parent) & is_owned & ~is_call).any():
            by_name = np.bincount(self.name[is_child], self._total_ns[is_child])
            is_call = is_child & (self.name == (name := int(by_name.argmax())))
            if 2 * by_name[name] <= whole_ns:
                break
            least_ns = max(_NEARLY_ALL * whole_ns, _SHORT_CALL_NS * is_call.sum())
            if len(chain) == 1 and by_name[name] >= least_ns and self._is_beside(chain[0], name):
                chain.pop()  # the caller only passes the work on
            chain.append(name)
        callees = [self._bare(self._text(name)) for name in chain[1:]]
        words = [brief(one) for one in callees]
        if len(words) > _CALLEES_NAMED:
            words[_CALLEES_NAMED - 1 : -1] = ["..."]
        through = Evidence.of(f", most of it in {' > '.join(words)}", callees=callees)
        return self.described(chain[0]), through if callees else Evidence()

    def without(self, is_call: Mask, is_owned: Mask) -> Change:
        """Return the change that takes out the owned frames' own time, and nothing else in them."""
        holds_owned = with_ancestors(self.parent, np.flatnonzero(is_owned))
        is_inside = nearest(self.parent, is_call) != NO_LINK
        is_other = ~holds_owned & holds_at(holds_owned & is_inside, self.parent)
        return Change(self.rows[is_call], 0, np.r_[self.busy, self.rows[is_other]])

    def described(self, name: int) -> Evidence:
        frame, terms = self._text(name), self.subject.trace.terms
        function, file, line = function_of(frame, terms)
        text = f"{brief(function)} at {brief(file)}:{line}"
        if function == _TOP_LEVEL:
            text = f"the top level of {brief(file)}"
        source = terms.without(Term.FRAME_PREFIX, frame) if file else None
        return Evidence.of(text, name=function, source=source)

    def caller_elsewhere(self, is_call: Mask) -> Evidence | None:
        """Name the caller if it is in another file, as the function may be a library's."""
        call = np.flatnonzero(is_call)[[self._total_ns[is_call].argmax()]]
        (caller,) = climb(self.parent, self._is_users, self.parent[call])
        if caller == NO_LINK or self._file(self.name[caller]) == self._file(self.name[call[0]]):
            return None
        return self.described(self.name[caller])

    def _text(self, name: int) -> str:
        return str(self.subject.events["name"].cat.categories[name])

    def _bare(self, frame: str) -> str:
        return function_of(frame, self.subject.trace.terms)[0]

    def _is_beside(self, caller: int, callee: int) -> bool:
        """Whether the callee is a named function in the caller's file."""
        is_named = "<" not in self._bare(self._text(callee))
        return is_named and self._file(caller) == self._file(callee)

    def _file(self, name: int) -> str:
        return function_of(self._text(name), self.subject.trace.terms)[1]


def _waits_for_others(subject: Subject, threads: Ints) -> Ints:
    """Return the frames in which these threads sleep or wait while another does the step's work."""
    events, line = subject.events, narrow_ints(subject.events, "line")
    waits = has_role(events, Role.PYTHON_FRAME) & subject.trace.terms.rows(
        events, Term.WAITING_FRAME
    )
    found = [threads[:0]]
    for thread in threads:
        if len(rows := np.flatnonzero(waits & (line == thread))):
            own = subject.spans[rows]
            beside_ns = others_working(subject, thread).covered_within(own)
            found.append(rows[2 * beside_ns >= own.end - own.start])
    return np.concatenate(found)
