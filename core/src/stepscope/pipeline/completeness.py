"""Finds the incomplete steps: those with lost events, and a stub after the loop's last step."""

import numpy as np
import pandas as pd

from stepscope.model.columns import among, has_role, ints, ints_at, picked, present, spans_of
from stepscope.model.counting import ALL_EVENTS_READ
from stepscope.model.diagnostics import Diagnostic
from stepscope.model.links import final_launches, launches_without_work
from stepscope.model.raw import RawTrace
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import (
    CALL_ROLES,
    CATEGORIES,
    HOST_ROLES,
    LAUNCH_ROLES,
    MATRIX_FAMILIES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    WORK_ROLES,
    Family,
    Role,
)
from stepscope.pipeline.markers import trailing_numbers
from stepscope.spans.nesting import lie_in, subtree_sums, sum_by
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.pandas_versions import array_of
from stepscope.support.wording import counted

_LIGHT_FAMILIES = (Family.ELEMENTWISE, Family.REDUCTION, Family.DATA_MOVEMENT, Family.INDEXING)
_ISSUED = ("name", "role", "family", "start_ns", "end_ns")
# Leaving the loop and stopping the profiler takes some tens of microseconds.
_LONGEST_STUB_NS = 5_000_000
_FAR_LESS = 10

# How many `events`, matrix `products`, `optimisers` and `unknown` kernels a step has.
_Counts = dict[str, int]


def incomplete_steps(
    events: pd.DataFrame,
    steps: pd.DataFrame,
    markers: pd.DataFrame,
    raw: RawTrace,
    terms: Terms,
    partial: frozenset[int],
) -> tuple[frozenset[int], list[Diagnostic]]:
    """Return the numbers of the incomplete steps, and why they are.

    `markers` are the host's, and `partial` has the inferred steps that are not whole iterations.
    """
    lost = _lost_parts(events, steps, markers, raw, terms) | _ran_too_late(events, steps)
    is_stub = len(markers) > 0 and not lost[-1:].any() and _ends_early(events, markers, raw, terms)
    numbers = ints(steps, "step")
    complete = ~lost & np.array([one not in partial for one in numbers.tolist()], bool)
    last = max(numbers.tolist(), default=None)
    complete[-1:] &= not is_stub
    effect = "no mean, gain or gate" if complete.any() else "no mean, so the step time is not known"
    return frozenset(numbers[~complete].tolist()), [
        Diagnostic(
            "incomplete_step",
            is_stub,
            f"The last step, {last}, is incomplete: the loop ended or the profiler "
            f"stopped during it. It counts in {effect}.",
        ),
        Diagnostic(
            "incomplete_step",
            len(partial),
            f"Step {' and step '.join(map(str, sorted(partial)))} may not be one whole iteration: "
            "the recording began or ended during it, or it cannot be told from the code around "
            f"the loop. Such a step is incomplete, and counts in {effect}.",
        ),
        Diagnostic(
            "cut_off_steps",
            lost.sum(),
            f"The file may have lost part of {lost.sum():,} of its {counted(len(steps), 'step')}. "
            f"Such a step is incomplete, and counts in {effect}.",
        ),
    ]


def _lost_parts(
    events: pd.DataFrame, steps: pd.DataFrame, markers: pd.DataFrame, raw: RawTrace, terms: Terms
) -> Mask:
    """Return the steps that may lack events, if the file was cut short or events were dropped."""
    codes = {one.code for one in raw.diagnostics_of_recording if ALL_EVENTS_READ not in one.message}
    is_xplane, lost = "root" in events, np.zeros(len(steps), bool)
    if "truncated" in codes and not is_xplane and _has_its_ending(events):
        codes.remove("truncated")
    if not codes & {"truncated", "dropped_events", "event_cap"}:
        return lost
    if "event_cap" in codes:  # the converter keeps the events that start first
        lost |= ints(steps, "end_ns") > ints(events, "start_ns").max()
    if "truncated" in codes and is_xplane:  # whole planes are lost
        lost |= not (has_role(events, *WORK_ROLES).any() and has_role(events, *HOST_ROLES).any())
    elif "truncated" in codes:
        lost |= _past_the_cut(events, steps, markers)
    return lost | _lacks_a_counterpart(events, steps, bool(raw.device_properties), terms)


def _has_its_ending(events: pd.DataFrame) -> bool:
    """Whether the file has the span of the whole recording, which PyTorch writes last."""
    record, is_ending = ints(events, "record"), among(events, "category", ["trace"])
    return bool((record[is_ending] > record[_last_written(events)]).any())


def _past_the_cut(events: pd.DataFrame, steps: pd.DataFrame, markers: pd.DataFrame) -> Mask:
    """Return the steps that end after a truncated file's last event, as lines are in time order."""
    last = _last_written(events)
    end_ns = steps["end_ns"]
    if not present(events, "device")[last] and len(markers):
        end_ns = steps["step"].map(markers.groupby("step")["end_ns"].max())
    found: Mask = (end_ns > ints(events, "start_ns")[last]).to_numpy(bool)
    return found


def _last_written(events: pd.DataFrame) -> int:
    timed = has_role(events, *HOST_ROLES, *WORK_ROLES, Role.MEMORY)
    return int(np.where(timed, ints(events, "record"), NO_LINK - 1).argmax())


def _lacks_a_counterpart(
    events: pd.DataFrame, steps: pd.DataFrame, lists_devices: bool, terms: Terms
) -> Mask:
    """Return the steps that lost a thread or stream, as calls or work lack their other half."""
    position = pd.Index(steps["step"]).get_indexer(events["step"].array)

    def count(chosen: Mask) -> Ints:
        return sum_by(position, chosen.astype(np.int8), len(steps))

    is_work = has_role(events, *WORK_ROLES)
    if not (lists_devices or is_work.any() or has_role(events, *LAUNCH_ROLES).any()):
        issues = has_role(events, Role.COLLECTIVE_OPERATOR)
        issues &= terms.rows(events, Term.ISSUES_A_COLLECTIVE)
        return count(has_role(events, Role.HOST_COLLECTIVE)) < count(issues)
    start_ns, is_linked = ints(events, "start_ns"), ints(events, "launch") != NO_LINK
    unlinked = is_work & ~is_linked & present(events, "correlation")
    if is_linked.any():  # work from before the recording has no launch either
        unlinked &= start_ns > start_ns[is_linked].min()
    orphans = unlinked | launches_without_work(events) | _operators_without_calls(events)
    lacking: Mask = (count(is_work) == 0) | (count(orphans) > 0)
    return lacking


def _operators_without_calls(events: pd.DataFrame) -> Mask:
    """Return matrix operators with no call, and the operators of a thread with none in a step."""
    # A thread's calls are written together with their work, and so are lost with it.
    is_operator, is_call = has_role(events, Role.OPERATOR), has_role(events, *CALL_ROLES)
    parent = ints(events, "parent")
    is_product = is_operator & among(events, "family", MATRIX_FAMILIES)
    is_product &= ~lie_in(parent, is_product)
    place = events.groupby(["line", "step"], dropna=False).ngroup().to_numpy()
    is_silent = is_operator & ~np.isin(place, place[is_call])
    found: Mask = is_silent | (is_product & (subtree_sums(parent, is_call.astype(np.int64)) == 0))
    return found


def _ran_too_late(events: pd.DataFrame, steps: pd.DataFrame) -> Mask:
    """Return the steps that lack much of their work, as the recording stopped before it ran."""
    start_ns, launch = ints(events, "start_ns"), final_launches(events)
    fruitful = launch[launch != NO_LINK]
    if len(steps) < 2 or not len(fruitful) or has_role(events, Role.CAPTURE_BEGIN).any():
        return np.zeros(len(steps), bool)
    is_launch = has_role(events, Role.LAUNCH, Role.GRAPH_LAUNCH)
    is_late = is_launch & (start_ns > ints(events, "end_ns")[fruitful].max())
    if not is_late.any():
        return np.zeros(len(steps), bool)
    late, launches = (
        events["step"][chosen].value_counts().reindex(steps["step"], fill_value=0).to_numpy()
        for chosen in (is_late, is_launch)
    )
    found: Mask = _FAR_LESS * late > launches
    return found


def _ends_early(events: pd.DataFrame, markers: pd.DataFrame, raw: RawTrace, terms: Terms) -> bool:
    """Whether the last step's marker is flagged as unfinished, or is a stub."""
    marks = spans_of(markers)
    marking = np.flatnonzero(ints(events, "end_ns") == marks.end.max())
    marking = marking[np.isin(ints(events, "start_ns")[marking], marks.start)]
    recorded = raw.args.get(ints_at(events, "record", marking))
    if any(terms.value(Term.UNFINISHED_ARGS, args) is False for args in recorded):
        return bool((markers["kind"] == "explicit_host").all())
    # The profiler's start opens step 0, so only a later one can follow the loop's last step.
    names = array_of(markers, "name").tolist()
    is_numbered = all(terms.search(Term.NUMBERED_STEP, name) for name in names)
    return is_numbered and trailing_numbers(names[-1:]) != [0] and _is_stub(events, marks, terms)


def _is_stub(events: pd.DataFrame, marks: Spans, terms: Terms) -> bool:
    """Whether the last marker holds only what followed the loop, such as a print of the loss.

    PyTorch opens a marker at each prof.step(), even the last, and closes it when it stops.
    """
    spans = spans_of(events)
    # A first step that compiles has many more events than a whole step without that.
    aside = spans[has_role(events, Role.DATA_LOADER) | among(events, "type", CATEGORIES["compile"])]
    # The last two steps mostly settle it, and a long trace has many more.
    if len(marks) > 1 and not _falls_short(*_contents(events, marks[-2:], aside)):
        return False
    own_ns = marks.end - marks.start
    own_ns -= aside.joined(spans[has_role(events, *SYNC_ROLES)]).covered_within(marks)
    if len(marks) == 1:
        return _holds_nothing(events, marks, aside, int(own_ns[0]), terms)
    is_short = _FAR_LESS * own_ns[-1] < own_ns[:-1].min()
    fewest, last = _contents(events, marks, aside)
    if not fewest["events"]:
        return bool(is_short) and _holds_nothing(events, marks[-1:], aside, int(own_ns[-1]), terms)
    if fewest["products"] and not (last["products"] or last["unknown"]):
        return True
    if 2 * last["events"] >= fewest["events"] or last["optimisers"]:
        return False
    if fewest["optimisers"]:
        return True
    if len(marks) > 2:  # a step may have a smaller batch, or fewer passes
        return bool(not last["products"] or 4 * last["events"] <= fewest["events"])
    # A lone first step may be a warm-up, so having fewer events than that one is not enough.
    is_tiny = is_short or _FAR_LESS * last["events"] < fewest["events"]
    return bool(is_tiny and not last["products"])


def _falls_short(before: _Counts, last: _Counts) -> bool:
    """Whether the second of two steps has so much less than the first that it may be a stub."""
    is_fewer = not before["events"] or 2 * last["events"] < before["events"]
    return bool(is_fewer or (before["products"] and not last["products"]))


def _contents(events: pd.DataFrame, marks: Spans, aside: Spans) -> tuple[_Counts, _Counts]:
    """Return the least counts of the markers before the last, and the counts of the last."""
    rows, position = _issued_in(events, marks, aside)
    issued = picked(events, ["role", "family"], rows)
    # A kernel of unknown family may be a product too.
    kinds = {
        "events": np.ones(len(rows), bool),
        "products": among(issued, "family", MATRIX_FAMILIES) | has_role(issued, Role.GRAPH_LAUNCH),
        "unknown": has_role(issued, Role.KERNEL) & ~present(issued, "family"),
        "optimisers": among(issued, "family", [Family.OPTIMISER]),
    }
    counts = {kind: np.bincount(position[own], minlength=len(marks)) for kind, own in kinds.items()}
    fewest = {kind: int(each[:-1].min()) for kind, each in counts.items()}
    return fewest, {kind: int(each[-1]) for kind, each in counts.items()}


def _issued_in(events: pd.DataFrame, marks: Spans, aside: Spans) -> tuple[Ints, Ints]:
    """Return the operators, launches and launched work in the markers, and each one's marker."""
    start_ns, launch = ints(events, "start_ns"), array_of(events, "launch")
    is_issued = has_role(events, *OPERATOR_ROLES, *LAUNCH_ROLES) | (launch != NO_LINK)
    is_issued |= among(events, "family", [Family.OPTIMISER])
    calls = final_launches(events)
    is_issued[calls[calls != launch]] = False  # those were issued with their hand-offs
    rows = np.flatnonzero(is_issued & (start_ns >= marks.start.min()))
    issued_ns = start_ns[np.where(launch[rows] == NO_LINK, rows, launch[rows])]
    position = marks.containing(issued_ns)
    kept = (position != NO_LINK) & (aside.union().containing(issued_ns) == NO_LINK)
    return rows[kept], position[kept]


def _holds_nothing(
    events: pd.DataFrame, mark: Spans, aside: Spans, own_ns: int, terms: Terms
) -> bool:
    """Whether a marker holds no real work, for when no other step is there to compare with."""
    spans = spans_of(events)
    recording_ends = spans.end[among(events, "category", ["trace"])]
    if own_ns > _LONGEST_STUB_NS and not (abs(recording_ends - mark.end) < _LONGEST_STUB_NS).any():
        return False
    issued = picked(events, _ISSUED, _issued_in(events, mark, aside)[0])
    if len(issued) and not _only_reads_values(issued, terms):
        return False
    inside = picked(events, ["role", "launch"], mark.containing(spans.start) != NO_LINK)
    others = (Role.ANNOTATION, Role.HOST_COLLECTIVE, Role.COLLECTIVE_ANNOTATION)
    # Work of earlier steps may still run. Without a sync, the host may just not be recorded.
    is_unlinked = has_role(inside, *WORK_ROLES) & (ints(inside, "launch") == NO_LINK)
    is_unseen = is_unlinked.any() and not has_role(inside, *SYNC_ROLES).any()
    return not (is_unseen or has_role(inside, *others).any())


def _only_reads_values(issued: pd.DataFrame, terms: Terms) -> bool:
    """Whether the events only read a value, such as the last loss, after light operators."""
    is_operator, reads = has_role(issued, *OPERATOR_ROLES), terms.rows(issued, Term.READS_A_VALUE)
    is_light = among(issued, "family", _LIGHT_FAMILIES)
    is_builtin = terms.rows(issued, Term.OWN_OPERATOR, Term.SAVES_A_TENSOR)
    is_light |= is_operator & ~present(issued, "family") & is_builtin
    is_kernel = has_role(issued, Role.KERNEL)
    # If work was launched, operators may just be waiting for it, so only kernels are timed.
    computes = is_kernel | (is_operator & ~has_role(issued, *LAUNCH_ROLES).any())
    is_short = spans_of(issued)[computes].covered() <= _LONGEST_STUB_NS
    return bool(reads.any() and is_light[is_operator | is_kernel].all() and is_short)
