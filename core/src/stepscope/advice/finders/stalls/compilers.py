"""The finding `compile`: a compiler is at work, for the first time or again."""

from collections.abc import Sequence

import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.stalls.set_up import by_meaning, launched_in, set_up_of
from stepscope.advice.finders.stalls.warm_up import spread, steady_steps
from stepscope.advice.finders.subject import Proposal, Subject, brief
from stepscope.analysis.compiled_frames import UNKNOWN_NAME, shows_frames
from stepscope.analysis.tables.compiled import compiled
from stepscope.model.columns import codes, has_role, ints, narrow_ints
from stepscope.model.compiling import compile_phases
from stepscope.model.links import final_launches
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import Role
from stepscope.replay.changes import Change
from stepscope.spans.nesting import enclosing_among, follow, nest_among
from stepscope.spans.sets import NO_LINK, Ints
from stepscope.support.frozen import frozen
from stepscope.support.wording import duration, joined, percent

_NAMED = 3
# A smaller part of the time is not worth a name.
_MINOR_SHARE = 0.1
_FIRST = "It may be warm-up, which a longer run pays only once."


@frozen
class _Compiled:
    """What was compiled, in a sentence, and whether steady shapes would have spared that."""

    evidence: Evidence
    is_again: bool
    command: str = "critical-path"


def compiling(subject: Subject) -> Proposal | None:
    """Propose to take out the compilers' time, with the kernels that they try."""
    rows = set_up_of(subject).compiles
    if not len(rows) or not subject.is_much(time_ns := subject.time_of(rows), in_turn=True):
        return None
    change = Change(np.r_[rows, launched_in(subject, rows)], 0, unblocks=True)
    rows = rows[subject.windows.covered_within(subject.spans[rows]) > 0]
    compiler, second, second_ns = _compilers(subject, rows, time_ns)
    inner = f", and {percent(second_ns, time_ns)} of that is in {second}" if second else ""
    found = _of_frames(subject, rows) or _of_kernels(subject, rows) or _by_steps(subject, rows)
    by = f" with {compiler}" if compiler else ""
    took, when = subject.in_words(time_ns), spread(subject, rows)
    evidence = Evidence.of(
        f"Compiling{by} takes {took}{when}{inner}. ",
        *(took, when),
        compiler=compiler or None,
        inner_compiler=second or None,
        inner_share=second_ns / time_ns if second else None,
    )
    term = Term.COMPILER_STEADY_FIX if found.is_again else Term.COMPILER_CACHE_FIX
    fixes = (subject.trace.terms.meaning(term, name) for name in (compiler, second))
    return Proposal(
        "compile",
        evidence + found.evidence + (Evidence() if found.is_again else steady_steps(subject)),
        change,
        caveat="" if found.is_again else _FIRST,
        fix=next(filter(None, fixes), ""),
        remedies=[Remedy.STEADY_SHAPES if found.is_again else Remedy.RECORD_WARM],
        command=found.command,
    )


def _compilers(subject: Subject, rows: Ints, time_ns: float) -> tuple[str, str, float]:
    """Return the compiler that takes most of the time, and the next with its time, if any do."""
    named = by_meaning(subject.trace, Term.COMPILER, rows)
    times = {name: subject.time_of(own) for name, own in named.items()}
    first, second, *_ = *sorted(times, key=lambda name: -times[name]), "", ""
    if 2 * times.get(first, 0) < time_ns:
        first, second = "", first
    if times.get(second, 0) < _MINOR_SHARE * time_ns:
        return first, "", 0
    return first, second, times[second]


def _is_late(subject: Subject, rows: Ints) -> bool:
    """Tell whether these events take much time after the trace's first step."""
    steps, own = subject.trace.shared_steps, subject.spans[rows]
    late = rows[own.start >= ints(steps, "end_ns")[0]]
    late_ns = subject.time_of(late)
    return late_ns > 0 and (subject.is_much(late_ns) or 2 * late_ns >= subject.time_of(rows))


def _of_frames(subject: Subject, rows: Ints) -> _Compiled | None:
    """Name the frames that compile. Their versions tell a recompile from a first compile."""
    trace, events = subject.trace, subject.events
    if not (compile_phases(events)[rows].any() and shows_frames(events, trace.terms)):
        return None
    table, _ = compiled(trace, subject.scope)
    table = table[(table["frame"] != UNKNOWN_NAME) & (table["compile_ns"] > 0)]
    table = table.sort_values("compile_ns", ascending=False, kind="stable")
    whole_ns, again_ns = int(table["compile_ns"].sum()), int(table["recompile_ns"].sum())
    if 2 * subject.a_step(whole_ns) < subject.time_of(rows):
        return None
    again = table[table["recompile_ns"].fillna(0) > 0]
    if again_ns and (subject.is_much(subject.a_step(again_ns)) or 2 * again_ns >= whole_ns):
        steps = {int(one) for own in again["recompiled_steps"].dropna() for one in own.split(",")}
        late = sorted(steps) if steps and len(trace.shared_steps) > 1 else None
        when, frames = f", in {_some('step', late)}" if late else "", again["frame"].tolist()
        part = "It" if again_ns == whole_ns else f"{percent(again_ns, whole_ns)} of it"
        evidence = Evidence.of(
            f"{part} is a recompile of {_some('frame', frames)}{when}.",
            cause="recompile",
            frames=frames,
            recompile_share=again_ns / whole_ns,
            recompiled_steps=late,
        )
        return _Compiled(evidence, True, "compiled")
    named = _some("frame", frames := table["frame"].tolist())
    if table["failed_compiles"].sum() and _is_late(subject, rows):
        words = f"It compiles {named} and may get no code, as at the limit of recompiles."
        return _Compiled(Evidence.of(words, cause="failed", frames=frames), True, "compiled")
    words = f"It is the first compile of {named}."
    return _Compiled(Evidence.of(words, cause="first", frames=frames), False, "compiled")


def _of_kernels(subject: Subject, rows: Ints) -> _Compiled | None:
    """Name the kernels of a compiler that builds each one just before its launch."""
    events, spans = subject.events, subject.spans
    line, name = narrow_ints(events, "line"), codes(events, "name")
    outer = rows[nest_among(rows, spans, line) == NO_LINK]
    caller = narrow_ints(events, "parent")[outer]
    outer, caller = outer[caller != NO_LINK], caller[caller != NO_LINK]
    launch = final_launches(events)
    kernels = np.flatnonzero(has_role(events, Role.KERNEL) & (launch != NO_LINK))
    calls = launch[kernels]
    around = enclosing_among(np.unique(caller), spans, line, spans[calls], line[calls])
    # A caller that launches several kernels does not tell which one was compiled.
    known, first, count = np.unique(around, return_index=True, return_counts=True)
    kernel_in = np.full(len(events) + 1, NO_LINK)
    kernel_in[known[count == 1]] = kernels[first[count == 1]]
    kernel = follow(kernel_in, caller)
    outer, kernel = outer[kernel != NO_LINK], kernel[kernel != NO_LINK]
    if 2 * subject.time_of(outer) < subject.time_of(rows):
        return None
    time_ns = np.bincount(name[kernel], (spans.end - spans.start)[outer])
    order = np.argsort(-time_ns, kind="stable")
    order = order[time_ns[order] >= min(_MINOR_SHARE * time_ns.sum(), time_ns.max())]
    names = events["name"].cat.categories[order].tolist()
    named = "the " + _some("kernel", [brief(one) for one in names])
    first_ns = np.full(int(name.max()) + 1, np.iinfo(np.int64).max)
    np.minimum.at(first_ns, name[kernels], spans.end[calls])
    again = outer[first_ns[name[kernel]] <= spans.start[outer]]
    if 2 * subject.time_of(again) < subject.time_of(outer):
        words = f"It comes before the first launch of {named}."
        return _Compiled(Evidence.of(words, cause="first", compiled_kernels=names), False)
    longest_ns = float((spans.end - spans.start)[outer].max())
    evidence = Evidence.of(
        f"It builds new versions of {named}, which had run before. "
        f"The longest takes {duration(longest_ns)}.",
        cause="recompile",
        compiled_kernels=names,
        longest_ns=longest_ns,
    )
    # New versions that all come at the start are still warm-up.
    return _Compiled(evidence, _is_late(subject, again))


def _by_steps(subject: Subject, rows: Ints) -> _Compiled:
    """Judge by when it compiles, as the trace does not say what."""
    culprit = subject.culprit(rows)
    most = Evidence.of(f"Most is in {culprit}.", culprit)
    if _is_late(subject, rows):
        doubt = "it is a recompile, or of code that had not run yet"
        late = Evidence.of(f" It comes after the first step, so {doubt}.", cause="late")
        return _Compiled(most + late, True)
    return _Compiled(most, False)


def _some(noun: str, names: Sequence[object]) -> str:
    """Return words such as "frames 0 and 1", or "steps 3, 5, 6 and 4 more"."""
    more = [f"{len(names) - _NAMED:,} more"] * (len(names) > _NAMED)
    return f"{noun}{'s' * (len(names) > 1)} {joined([*map(str, names[:_NAMED]), *more])}"
