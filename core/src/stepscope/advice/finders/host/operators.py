"""The finding `slow_operator`: one operator takes more of the step than its work explains."""

from collections.abc import Iterable
from itertools import islice

import attrs
import numpy as np

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.host.operator_suspects import Slow, Suspects, main_part
from stepscope.advice.finders.subject import (
    CAUSES_KEPT,
    Proposal,
    Subject,
    brief,
    on_shapes,
    placed,
    worst_first,
)
from stepscope.analysis.call_tree import source_of
from stepscope.model.columns import has_role, narrow_ints, present
from stepscope.model.remedies import Remedy
from stepscope.model.vocabulary import (
    Role,
)
from stepscope.replay.gaps import step_markers
from stepscope.spans.nesting import climb
from stepscope.spans.sets import NO_LINK

_FOR_NEEDED_WORK = {Remedy.TUNED_KERNEL, Remedy.CUSTOM_KERNEL, Remedy.CHANNELS_LAST}
_IF_TAKEN_OUT = "It assumes that the operator is taken out. The low end is for one twice as fast."
_IF_TUNED = "It assumes a kernel twice as fast. The high end is for one that takes no time."


def slow_operators(subject: Subject, of_kernels: Iterable[Proposal]) -> list[Proposal]:
    """Propose to take out each operator whose time neither its work nor `of_kernels` explains."""
    explained = [one.change.rows for one in of_kernels if one.code != "precision"]
    operators = Suspects(subject, np.concatenate([np.empty(0, np.int64), *explained]))
    found = (*islice(operators.on_host(), CAUSES_KEPT), *islice(operators.on_device(), CAUSES_KEPT))
    return worst_first((one.time_ns, _proposal(subject, one)) for one in found)


def _proposal(subject: Subject, worst: Slow) -> Proposal:
    halved = attrs.evolve(worst.change, factor=0.5)
    is_needed = not _FOR_NEEDED_WORK.isdisjoint(worst.remedies)
    return Proposal(
        "slow_operator",
        _evidence(subject, worst),
        halved if is_needed else worst.change,
        upper_bound=not is_needed,
        caveat=_IF_TUNED if is_needed else _IF_TAKEN_OUT,
        least=None if is_needed else [halved],
        most=[worst.change] if is_needed else None,
        remedies=worst.remedies,
        command=_command(subject, worst),
    )


def _evidence(subject: Subject, slow: Slow) -> Evidence:
    events, name, parent = (
        subject.events,
        subject.events["name"],
        narrow_ints(subject.events, "parent"),
    )
    main = main_part(subject, slow.parts, slow.part_ns)
    launch = narrow_ints(events, "launch")[main]
    on_host = np.array([main if launch == NO_LINK else launch])
    is_call = np.zeros(len(events), bool)
    is_call[slow.calls] = True
    call = main if is_call[main] else int(climb(parent, is_call, on_host)[0])
    is_context = has_role(events, Role.ANNOTATION, Role.OPERATOR) & ~step_markers(subject.trace)
    (around,) = climb(parent, is_context, on_host if on_host[0] != call == main else parent[[call]])
    source = source_of(subject.trace, on_host[0])
    what = placed(name.iloc[call], None if around == NO_LINK else name.iloc[around], source)
    took, count = subject.in_words(slow.time_ns), subject.count_of(slow.calls)
    said = Evidence.of(
        f"{what} takes {took} on the {'host' if slow.on_host else 'device'}, in {count} "
        f"call{'s' * (count.text != '1')} a step.",
        *(took, count, what),
        on_host=slow.on_host,
    )
    if (part := name.iloc[main]) != name.iloc[call]:
        said += Evidence.of(f" Most is in {brief(part)}.", main_part=part)
    shapes = on_shapes(events["input_shapes"].iloc[call])
    return said + Evidence.of(f" Its slowest call is{shapes}." * bool(shapes.text), shapes)


def _command(subject: Subject, slow: Slow) -> str:
    if has_role(subject.events, Role.KERNEL)[slow.calls[0]]:
        return "kernels"
    has_shapes = present(subject.events, "input_shapes")[slow.calls[0]]
    by_host = slow.on_host and subject.trace.devices  # `operators` sorts by the device's time
    return "critical-path" if by_host else "operators" + " --by-shape" * bool(has_shapes)
