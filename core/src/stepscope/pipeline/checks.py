"""The diagnostics of a finished trace: what was not recorded, linked, classified or in a step."""

import numpy as np
import pandas as pd

from stepscope.hooks.manager import GENERIC
from stepscope.model.args import ArgStore
from stepscope.model.captured_calls import CAPTURED_CALLS
from stepscope.model.columns import among, codes, has_role, ints, ints_at, present, spans_of
from stepscope.model.diagnostics import NO_DEVICE_AT_ALL, Diagnostic
from stepscope.model.links import launches_without_work
from stepscope.model.names import has_call_stacks, names_its_op
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import (
    CALL_ROLES,
    HOST_ROLES,
    KERNEL_LAUNCH_ROLES,
    OPERATOR_ROLES,
    WORK_ROLES,
    Role,
)
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.pandas_versions import array_of


def check(events: pd.DataFrame, steps: pd.DataFrame, vendor: str) -> list[Diagnostic]:
    is_work, stepless = has_role(events, *WORK_ROLES), ~present(events, "step")
    is_xla_op = has_role(events, Role.OPERATOR) & present(events, "xla_op")
    unknown = _unknown_categories(events)
    return [
        Diagnostic(
            "no_plugin",
            vendor == GENERIC,
            "No plugin claimed this trace, so general rules alone classify it. They may miss "
            "device work, or take communication for compute. Install or enable a plugin that "
            "knows its vendor and profiler, or say what its events are with --rules.",
            warning=bool((is_work | has_role(events, *CALL_ROLES)).any() or unknown.count),
        ),
        *_not_recorded(events, is_work),
        *_broken_links(events, is_work),
        Diagnostic(
            "work_without_device",
            np.count_nonzero(is_work & ~present(events, "device")),
            "Events were not known as device work when this export was made, so they have no "
            "device and count as no busy time. Load the original file instead.",
        ),
        Diagnostic(
            "work_outside_steps",
            len(outside := np.flatnonzero(is_work & stepless)),
            f"Device events, with {_share(events, outside, is_work)} of device time, belong to no "
            "step. Sums over the trace include them; steps do so only where they overlap.",
        ),
        Diagnostic(
            "operators_outside_steps",
            np.count_nonzero(is_xla_op & stepless),
            "XLA ops ran on the host outside every step, so the steps look shorter than they are.",
        ),
        _waits_between_steps(events, steps),
        unknown,
    ]


def optional_data(events: pd.DataFrame, args: ArgStore, terms: Terms) -> list[Diagnostic]:
    is_memory = has_role(events, Role.MEMORY)
    return [
        Diagnostic(
            "no_stacks",
            not (has_role(events, Role.PYTHON_FRAME).any() or has_call_stacks(events, args, terms)),
            "Python stacks were not recorded, so no source line is known.",
            warning=False,
        ),
        Diagnostic(
            "no_memory_events", not is_memory.any(), "Allocations were not recorded.", warning=False
        ),
        Diagnostic(
            "no_counters",
            not has_role(events, Role.COUNTER).any(),
            "Hardware counters were not recorded.",
            warning=False,
        ),
        Diagnostic(
            "out_of_memory",
            is_memory.any() and (is_memory & terms.rows(events, Term.OUT_OF_MEMORY)).sum(),
            "Allocations failed for lack of memory. They count in no total.",
            warning=False,
        ),
    ]


def _not_recorded(events: pd.DataFrame, is_work: Mask) -> list[Diagnostic]:
    is_operator = has_role(events, *OPERATOR_ROLES)
    launches = has_role(events, *KERNEL_LAUNCH_ROLES).any()
    unknown_work = _off_the_threads(events) if not is_work.any() else 0
    return [
        Diagnostic(
            "unknown_device_work",
            unknown_work,
            "Events that no rule knows lie on lines of their own, and may be a device's work. So "
            "device time is not known, these results cover the host only, and no finding is given.",
        ),
        Diagnostic(
            "no_device_events",
            not (is_work.any() or unknown_work),
            "Kernels were launched but none was recorded: device tracing failed, or counters were "
            "collected instead. These results cover the host only."
            if launches
            else NO_DEVICE_AT_ALL,
        ),
        Diagnostic(
            "no_operators",
            not (is_operator | names_its_op(events) | present(events, CAPTURED_CALLS)).any(),
            "The trace has no operators, so host time shows as other and device time as "
            "unattributed.",
        ),
        Diagnostic(
            "no_shapes",
            is_operator.any() and not present(events, "input_shapes").any(),
            "Input shapes were not recorded.",
            warning=False,
        ),
    ]


def _broken_links(events: pd.DataFrame, is_work: Mask) -> list[Diagnostic]:
    is_linked = array_of(events, "launch") != NO_LINK
    unlinked, linked = np.flatnonzero(is_work & ~is_linked), np.flatnonzero(is_linked)
    launch, start_ns = ints_at(events, "launch", linked), ints(events, "start_ns")
    in_graph = has_role(events, Role.GRAPH_LAUNCH).take(launch)
    replayed = linked[in_graph]
    replayed = replayed[~present(events, CAPTURED_CALLS)[replayed]]
    return [
        Diagnostic(
            "unlinked_device_events",
            len(unlinked),
            f"Device events, with {_share(events, unlinked, is_work)} of device time, have no "
            "launch call in the trace. They count as work, but under no operator of the host, and "
            "in a step only while they overlap its window.",
        ),
        Diagnostic(
            "launches_without_work",
            np.count_nonzero(launches_without_work(events)) if is_work.any() else 0,
            "Launches have no kernel in the trace: they were captured into a graph, or ran after "
            "the recording, or were lost. The device may have been busier than shown, so its idle "
            "time is unreliable. `steps` counts them for each step.",
        ),
        Diagnostic(
            "graph_replay",
            len(replayed),
            f"Device events, with {_share(events, replayed, is_work)} of device time, come from "
            "replayed graphs, which record no operators of their own.",
        ),
        Diagnostic(
            "gaps_in_replays",
            _replays_with_gaps(spans_of(events)[linked[in_graph]], launch[in_graph]),
            "Replayed graphs have gaps between their kernels. Those count as idle, but may be "
            "work: of a loop in a graph, only the first pass is recorded.",
            warning=False,
        ),
        Diagnostic(
            "work_before_launch",
            np.count_nonzero(start_ns.take(linked) < start_ns.take(launch)),
            "Device events start before the call that launched them, so the host's and the "
            "device's clocks disagree. They stay linked.",
        ),
    ]


def _replays_with_gaps(work: Spans, replay: Ints) -> int:
    if not len(replay):
        return 0
    order = np.lexsort((work.start, replay))
    work, replay = work[order], replay[order]
    reach = pd.Series(work.end).groupby(replay).cummax().to_numpy()
    after_gap = (replay[1:] == replay[:-1]) & (work.start[1:] > reach[:-1])
    return len(np.unique(replay[1:][after_gap]))


def _waits_between_steps(events: pd.DataFrame, steps: pd.DataFrame) -> Diagnostic:
    windows, waits = spans_of(steps), spans_of(events)[has_role(events, Role.DATA_LOADER)].union()
    between_ns = int(waits.covered_within(Spans(windows.end[:-1], windows.start[1:])).sum())
    return Diagnostic(
        "input_between_steps",
        between_ns > 0.01 * windows.covered(),
        f"The job waited {between_ns / 1e6:,.1f} ms for input between the steps, which no step "
        "includes. Fetch each batch inside its step's marker.",
    )


def _unknown_spans(events: pd.DataFrame) -> Mask:
    spans = spans_of(events)
    unknown = (codes(events, "role") < 0) & ~among(events, "category", ["instant"])
    unknown &= spans.end > spans.start
    return unknown


def _off_the_threads(events: pd.DataFrame) -> int:
    """Count the unknown spans on lines that nothing shows to be threads of the program."""
    line, is_scope = ints(events, "line"), has_role(events, *set(HOST_ROLES) - set(CALL_ROLES))
    unknown = line[_unknown_spans(events)]
    return int(np.isin(unknown, line[is_scope], invert=True).sum()) if len(unknown) else 0


def _unknown_categories(events: pd.DataFrame) -> Diagnostic:
    unknown = _unknown_spans(events)
    listed = ""
    if unknown.any():
        counts = events["category"][unknown].value_counts(sort=False)
        categories = counts.sort_values(ascending=False, kind="stable")
        listed = ", ".join(repr(name) for name in categories[categories > 0].index[:5])
    return Diagnostic(
        "unknown_category",
        np.count_nonzero(unknown),
        f"Events are in categories that no rule knows ({listed}), and count in no table.",
    )


def _share(events: pd.DataFrame, part: Ints, whole: Mask) -> str:
    spans = spans_of(events)

    def total_ns(rows: Ints) -> int:
        return int(np.sum(spans.end.take(rows) - spans.start.take(rows)))

    share = total_ns(part) / max(total_ns(np.flatnonzero(whole)), 1) if len(part) else 0
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"
