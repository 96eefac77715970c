"""Which of a rank's events belong to a collective, a layer or a finding."""

import numpy as np
import pandas as pd

from stepscope.analysis.collectives.calls import collective_calls
from stepscope.model.columns import among, has_role
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import HOST_ROLES, WORK_ROLES
from stepscope.reporting.entities import Entity, Kind
from stepscope.reporting.focus import Fix, Focus
from stepscope.spans.sets import Mask, Spans
from stepscope.support.frozen import frozen

_RECORDED = (*HOST_ROLES, *WORK_ROLES)
FINDING_TITLES = {
    "input": "The step waits for data",
    "launch_bound": "The device waits for launches",
    "host_sync": "The host waits for the device",
    "exposed_communication": "Communication is not hidden",
    "straggler": "One rank holds up the others",
    "pageable_copy": "Copies use pageable memory",
    "precision": "Matrix kernels run in 32 bits",
    "below_roof": "Kernels stay far below the roof",
    "compile": "The step compiles",
    "allocation": "The runtime allocates memory",
    "gc": "Python collects garbage",
    "python": "Python code is slow",
    "optimizer": "The optimiser is not fused",
    "warm_up": "The recording holds first-call costs",
    "slow_operator": "One operator is slow",
    "unfused": "Small kernels are not fused",
    "attention": "Attention is not fused",
    "layout": "Kernels only transpose or convert",
    "small_collectives": "Collectives are many and small",
    "pipeline_imbalance": "One pipeline stage has more work",
    "pipeline_bubble": "The pipeline's stages wait for each other",
}


def finding_entity(code: str, number: int = 0) -> Entity:
    """Return the finding of this code, or the further cause of this `number` that a plan has."""
    title = FINDING_TITLES.get(code, code)
    return Entity(Kind.FINDING, f"{title} ({number + 1})" if number else title)


def entity_of(fix: Fix) -> Entity:
    return finding_entity(fix.proposal.code, fix.number)


def entities_of_plan(plan: pd.DataFrame, focus: Focus | None) -> list[Entity]:
    """Return the finding of each row. Two causes of one code differ in their evidence."""

    def of_row(code: str, evidence: str) -> Entity:
        fixes = (one for one in (focus.fixes if focus else ()) if one.proposal.code == code)
        own = (one for one in fixes if evidence.startswith(one.proposal.evidence.text))
        return next(map(entity_of, own), finding_entity(code))

    return list(map(of_row, plan["code"], plan["evidence"]))


@frozen(eq=False, repr=False)
class Marks:
    """What a rank's events are part of, beyond their places in the program.

    `calls` has its collectives, with their `collective`, `wait_ns` and `transfer_ns` as far as
    known, and whether one `waits_for_straggler`. `layers` is `Layers.members`. `findings` says
    which events each would change, and `stretches` the host time that it would.
    """

    calls: pd.DataFrame
    layers: pd.DataFrame
    findings: dict[Entity, Mask]
    stretches: dict[Entity, Spans]


def marks_of(trace: Trace, focus: Focus, layers: pd.DataFrame, advised: set[Entity]) -> Marks:
    """Return the marks of one rank. Only the `advised` fixes, which the page lists, leave any."""
    findings: dict[Entity, Mask] = {}
    stretches = {}
    for fix in focus.fixes:
        if fix.rank == trace.rank and (entity := entity_of(fix)) in advised:
            if isinstance(fix.culprits, bytes):
                bits = np.unpackbits(np.frombuffer(fix.culprits, np.uint8))
                findings[entity] = bits[: len(trace.events)].view(bool)
            elif fix.culprits is not None:
                stretches[entity] = fix.culprits
            elif fix.proposal.code != "straggler":  # whose events are the calls that wait for it
                is_named = among(trace.events, "name", [fix.proposal.evidence.facts.get("name")])
                findings[entity] = is_named & has_role(trace.events, *_RECORDED)
    return Marks(_calls(trace, focus), layers, findings, stretches)


def _calls(trace: Trace, focus: Focus) -> pd.DataFrame:
    columns = ["row", "step", "name", "bytes", "start_ns", "end_ns"]
    calls, times = collective_calls(trace)[columns], ["collective", "wait_ns", "transfer_ns"]
    if (matched := focus.calls) is None:
        unknown = dict.fromkeys(times, pd.Series(index=calls.index, dtype="Int64"))
        return calls.assign(**unknown, waits_for_straggler=False)
    late = [one.rank for one in focus.fixes if one.proposal.code == "straggler"]
    came_last = matched["collective"][matched["rank"].isin(late) & (matched["wait_ns"] == 0)]
    own = matched.loc[matched["rank"] == trace.rank, ["row", *times]].drop_duplicates("row")
    calls = calls.merge(own, how="left", on="row")
    waits = calls["collective"].isin(came_last.dropna()) & (calls["wait_ns"] > 0)
    return calls.assign(waits_for_straggler=waits.fillna(False).astype(bool))
