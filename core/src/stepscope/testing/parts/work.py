"""What counts as a device's work in a sample: each piece once, and no wait or summary."""

import numpy as np
import pandas as pd

from stepscope.hooks.manager import GENERIC
from stepscope.model.columns import has_role, ints, matching, present, spans_of
from stepscope.model.terms import Term
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WORK_ROLES, Family, Role
from stepscope.pipeline.classification import classify
from stepscope.spans.sets import NO_LINK, Mask
from stepscope.testing.parts.base import Part, check
from stepscope.testing.samples import Known, as_known

# A name of these words alone, such as EVENT_WAIT. A real kernel may have one among others.
_AROUND = r"(stream|event|notify|device|context|queue|for|on|sqe|task|[\W_\d])*"
_WAIT = rf"(?i)^{_AROUND}(wait(ing)?|record|sync(hroni[sz](e|ation))?|idle){_AROUND}$"
# Only the function's name counts, as its arguments may name anything.
_COLLECTIVE = (
    r"(?i)^[^(<]*((?<![a-z])[a-z]{1,3}ccl|(?<!sm)all_?(reduce|gather|to_?all)|reduce_?scatter)"
)
_ALSO_COMPUTES = r"(?i)gemm|mat_?mul|norm|fused|^triton_"
_MOST = 0.9
_ROUNDING_NS = 2


class WorkPart(Part):
    @check("detect_vendor", "read_trace")
    def test_no_work_counts_twice(self, sample: Known) -> None:
        for trace in self._subject.loaded(as_known(sample).source).values():
            events = trace.events
            is_work = has_role(events, *WORK_ROLES) & (events["end_ns"] > events["start_ns"])
            work, same = events[is_work], ["device", "name", "start_ns", "end_ns"]
            of_one_launch = work.duplicated([*same, "correlation"]) & work["correlation"].notna()

            self._refuse(
                work,
                (work.duplicated([*same, "line"]) | of_one_launch).to_numpy(),
                "Work counts twice, with the same name and times",
                "Keep one of each, and count the others in a Diagnostic.",
            )

    @check("detect_vendor", "read_trace")
    def test_no_wait_counts_as_work(self, sample: Known) -> None:
        for trace in self._subject.loaded(as_known(sample).source).values():
            events = trace.events
            is_wait = matching(events, "name", _WAIT) | self._generally(trace, Role.SYNC_RECORD)

            self._refuse(
                events,
                is_wait & has_role(events, *WORK_ROLES) & ~_is_collective(events),
                "Waits count as work, so the device looks busy while it waits",
                "Give them the role SYNC_RECORD.",
            )

    @check("detect_vendor", "read_trace")
    def test_no_summary_of_work_counts_as_work(self, sample: Known) -> None:
        for trace in self._subject.loaded(as_known(sample).source).values():
            events = trace.events
            is_summary = _on_derived_lines(trace) | self._generally(trace, Role.DEVICE_ANNOTATION)

            self._refuse(
                events,
                is_summary & has_role(events, *WORK_ROLES),
                "Events that only sum up other work count as work too",
                "Give them the role DERIVED or DEVICE_ANNOTATION.",
            )

    @check("detect_vendor", "detect_framework", "read_trace")
    def test_no_collective_counts_as_compute(self, sample: Known) -> None:
        for trace in self._subject.loaded(as_known(sample).source).values():
            events = trace.events
            by_name = matching(events, "name", _COLLECTIVE) & ~matching(
                events, "name", _ALSO_COMPUTES
            )

            self._refuse(
                events,
                by_name & has_role(events, Role.KERNEL) & ~_is_collective(events),
                "Kernels with a collective's name count as compute",
                "Give them the family COLLECTIVE, in a rule before any other that matches them.",
            )

    def _generally(self, trace: Trace, role: Role) -> Mask:
        """Return the events to which the generic rules alone would give this role."""
        kinds = trace.events[["category", "name"]]
        return has_role(classify(kinds, self._subject.hooks, [GENERIC]), role)


def _is_collective(events: pd.DataFrame) -> Mask:
    return events["family"].isin([Family.COLLECTIVE]).to_numpy()


def _on_derived_lines(trace: Trace) -> Mask:
    """Return the events on lines with no launched work, which repeat other lines or say so."""
    events = trace.events
    line, device, spans = ints(events, "line"), ints(events, "device"), spans_of(events)
    is_work = has_role(events, *WORK_ROLES)
    is_linked = is_work & (ints(events, "launch") != NO_LINK)
    is_placed = is_linked | (is_work & present(events, "stream"))
    derived = []
    for plane in trace.planes:
        others = is_placed & (device == plane.device)
        edges = np.r_[spans.start[others], spans.end[others]]
        near = np.add.outer(edges, np.arange(-_ROUNDING_NS, _ROUNDING_NS + 1))
        for one in plane.lines:
            own = is_work & (line == one.id)
            if not own.any() or is_linked[own].any():
                continue
            repeats = np.isin(spans.start[own], near) & np.isin(spans.end[own], near)
            is_named_so = trace.terms.search(Term.DERIVED_LINE, one.name)
            if is_named_so or (repeats.mean() >= _MOST and not is_placed[own].any()):
                derived.append(one.id)
    return np.isin(line, derived)
