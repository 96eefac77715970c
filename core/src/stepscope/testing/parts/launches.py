"""How the calls of a sample tie in with its work: links, hand-offs, and the roles of calls."""

import numpy as np
import pandas as pd

from stepscope.hooks.manager import GENERIC, Hooks
from stepscope.model.columns import among, has_role, ints, matching, present
from stepscope.model.links import hand_offs_of, launches_without_work, match_ids
from stepscope.model.vocabulary import (
    ANNOTATION_ROLES,
    CALL_ROLES,
    KERNEL_LAUNCH_ROLES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    WORK_ROLES,
    Role,
)
from stepscope.pipeline.classification import classify
from stepscope.spans.nesting import climb
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.testing.builder import ANY_LAUNCH
from stepscope.testing.parts.base import DoesNotApplyError, Part, check
from stepscope.testing.samples import Known, as_known

_MEMORY_CALLS = (Role.COPY_LAUNCH, Role.BLOCKING_COPY, Role.FILL_LAUNCH)
_LAUNCH, _COPY = r"(?i:launch)", r"(?i:copy|memcpy)"
_SYNC = r"(?i)synchroni[sz]e|(device|stream|event|queue)_?(sync|finish)$"
# With fewer copies and calls than this, the ends of the recording may have parted them all.
_FEWEST_COPIES = 3
_MOST_LOST = 0.25
_SAME_ID = (
    "Give each call and its work the same `correlation`, with an EventField or in "
    "stepscope_normalize_events. If the file has no more links, say so: Known(sample, linked=N)."
)


class LaunchPart(Part):
    @check("detect_vendor", "read_trace")
    def test_work_is_linked_to_its_launches(self, sample: Known) -> None:
        sample = as_known(sample)
        if sample.linked is not None:
            raise DoesNotApplyError("the sample states how much of its work is linked")
        for events in self._with_calls(sample):
            is_linked = ints(events, "launch") != NO_LINK
            by_name = has_role(events, Role.RUNTIME_CALL) & matching(events, "name", _LAUNCH)
            kernels, copies = has_role(events, Role.KERNEL), has_role(events, Role.COPY, Role.FILL)
            for what, work, calls, fewest in (
                ("kernels", kernels, has_role(events, *KERNEL_LAUNCH_ROLES) | by_name, 1),
                ("copies and fills", copies, has_role(events, *_MEMORY_CALLS), _FEWEST_COPIES),
            ):
                assert is_linked[work].any() or min(work.sum(), calls.sum()) < fewest, (
                    f"Its launches link to nothing: the sample has {work.sum()} {what} and "
                    f"{calls.sum()} calls that launch such work, and no link. {_SAME_ID}"
                )
            lost = min(_unlinked_share(events), _fruitless_share(events))

            assert lost <= _MOST_LOST, (
                f"In the midst of the recording, {lost:.0%} or more of the kernels have no launch, "
                f"and of the launches no kernel. {_SAME_ID}"
            )

    @check("detect_vendor", "read_trace")
    def test_work_is_not_linked_to_the_wrong_calls(self, sample: Known) -> None:
        sample = as_known(sample)
        shifted = "Its ids seem shifted or mixed up. Give work the `correlation` of its own call."
        for events in self._with_calls(sample):
            launch = ints(events, "launch")
            kernels = launch[has_role(events, Role.KERNEL) & (launch != NO_LINK)]
            copies = launch[has_role(events, Role.COPY, Role.FILL) & (launch != NO_LINK)]
            # Either alone is common, as a runtime may copy with a kernel.
            is_crossed = has_role(events, *_MEMORY_CALLS)[kernels].any() and (
                _share(has_role(events, Role.LAUNCH)[copies]) > _MOST_LOST
            )

            assert not is_crossed, (
                f"Copies are linked to kernels' launches, and kernels to those of copies. {shifted}"
            )
            if (early := _early_share(events, launch)) > 0.5:
                assert "work_before_launch" in sample.diagnostics or self._clocks_differ(sample), (
                    f"{early:.0%} of the work starts before its launch. {shifted} If the file's "
                    'clocks differ, say so: Known(sample, diagnostics={"work_before_launch": N}).'
                )

    @check("detect_vendor", "read_trace")
    def test_hand_offs_are_taken_up(self, sample: Known) -> None:
        for events in self._with_calls(as_known(sample)):
            untaken = has_role(events, Role.HAND_OFF).copy()
            given = untaken.sum()
            untaken[hand_offs_of(events)[1]] = False

            self._refuse(
                events,
                untaken & (2 * untaken.sum() > given),
                f"Nobody takes up {untaken.sum()} of its {given} hand-offs",
                "Give each the `correlation` of the call that takes it up on the other thread, and "
                "give that call a role, such as RUNTIME_CALL.",
            )

    @check("detect_vendor", "read_trace")
    def test_launches_have_their_roles(self, sample: Known) -> None:
        subject = self._subject
        for trace in subject.loaded(as_known(sample).source).values():
            events, ids = trace.events, trace.events["correlation"]
            launch, order = ints(events, "launch"), list(dict.fromkeys([trace.vendor, GENERIC]))
            lone_ids = ids[has_role(events, *WORK_ROLES) & (launch == NO_LINK)].dropna()
            is_no_call = has_role(events, *OPERATOR_ROLES, *ANNOTATION_ROLES)
            is_no_call &= matching(events, "name", f"{_LAUNCH}|{_COPY}") | _are_calls(
                events, subject.hooks
            )
            by_rules = classify(events, subject.hooks, order)
            is_plain = has_role(by_rules, Role.RUNTIME_CALL)
            # A plugin may leave all calls to the core, which takes one with work for a launch. But
            # the core cannot tell whether a copy blocks.
            knows_calls = (has_role(by_rules, *CALL_ROLES) & ~is_plain).any()
            lacks_rule = is_plain & ~among(events, "name", [ANY_LAUNCH])
            lacks_rule &= (knows_calls & matching(events, "name", _LAUNCH)) | matching(
                events, "name", _COPY
            )
            lacks_rule = _launching_most(events, lacks_rule)

            self._refuse(
                events,
                (lacks_rule & (trace.vendor == subject.name))
                | (is_no_call & ids.isin(lone_ids).to_numpy(bool)),
                "Calls that launch work have no role as launches",
                "Give them LAUNCH, GRAPH_LAUNCH, COPY_LAUNCH, BLOCKING_COPY or FILL_LAUNCH.",
            )

    @check("detect_vendor", "read_trace")
    def test_syncs_have_their_roles(self, sample: Known) -> None:
        for events in self._with_calls(as_known(sample)):
            syncs = has_role(events, Role.RUNTIME_CALL) & matching(events, "name", _SYNC)
            # A driver's call inside a runtime's sync needs no role of its own.
            waiting = has_role(events, *SYNC_ROLES, Role.BLOCKING_COPY, Role.FREE)
            syncs[syncs] = climb(ints(events, "parent"), waiting, np.flatnonzero(syncs)) == NO_LINK

            self._refuse(
                events,
                syncs,
                "Calls with a sync's name have no role as syncs, so the host's waits are not known",
                "Give them DEVICE_SYNC, STREAM_SYNC or EVENT_SYNC.",
            )

    def _with_calls(self, sample: Known) -> list[pd.DataFrame]:
        ranks = (trace.events for trace in self._subject.loaded(sample.source).values())
        if not (found := [events for events in ranks if has_role(events, *CALL_ROLES).any()]):
            raise DoesNotApplyError("the sample has no calls")
        return found

    def _clocks_differ(self, sample: Known) -> bool:
        """Whether the file's own ids also put most work before its launch."""
        subject = self._subject
        for raw in subject.read(sample.source):
            events = classify(raw.events, subject.hooks, [subject.name, GENERIC])
            ids, launch = ints(events, "correlation"), np.full(len(events), NO_LINK)
            work, calls = (
                np.flatnonzero(has_role(events, *roles) & present(events, "correlation"))
                for roles in (WORK_ROLES, CALL_ROLES)
            )
            start_ns = ints(events, "start_ns")
            launch[work], _ = match_ids(work, ids[work], calls, ids[calls], start_ns)
            if _early_share(events, launch) > 0.5:
                return True
        return False


def _are_calls(events: pd.DataFrame, hooks: Hooks) -> Mask:
    """Return the events that their category shows to be calls."""
    return has_role(classify(events[["category", "name"]], hooks, [GENERIC]), *CALL_ROLES)


def _launching_most(events: pd.DataFrame, calls: Mask) -> Mask:
    """Return those of the calls that launch kernels, copies or fills, if they launch most of them.

    Any runtime has rare calls that launch a little work on the side, and those need no rule.
    """
    launch, found = ints(events, "launch"), np.zeros(len(events), bool)
    for role in WORK_ROLES:
        own = launch[has_role(events, role) & (launch != NO_LINK)]
        if _share(calls[own]) > 0.5:
            found[own] = calls[own]
    return found


def _share(rows: Mask) -> float:
    return float(rows.mean()) if len(rows) else 0.0


def _early_share(events: pd.DataFrame, launch: Ints) -> float:
    start_ns, is_linked = ints(events, "start_ns"), launch != NO_LINK
    return _share(start_ns[is_linked] < start_ns[launch[is_linked]])


def _unlinked_share(events: pd.DataFrame) -> float:
    """Leave out each stream's first kernels, whose launches may predate the recording."""
    kernels = events[has_role(events, Role.KERNEL)].sort_values("start_ns", kind="stable")
    is_linked = kernels["launch"] != NO_LINK
    has_begun = is_linked.groupby(kernels["line"]).cummax()
    return _share(~is_linked[has_begun].to_numpy(bool))


def _fruitless_share(events: pd.DataFrame) -> float:
    """Leave out the last launches, whose kernels may have run after the recording."""
    calls, start_ns = has_role(events, Role.LAUNCH, Role.GRAPH_LAUNCH), ints(events, "start_ns")
    is_fruitless = launches_without_work(events) | ~present(events, "correlation")
    if not (fruitful := calls & ~is_fruitless).any():
        return 0.0
    return _share(is_fruitless[calls & (start_ns <= start_ns[fruitful].max())])
