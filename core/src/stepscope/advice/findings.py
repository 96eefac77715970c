"""The `findings` table: each fix alone, ranked by its gain."""

from collections.abc import Iterator

import attrs
import pandas as pd

from stepscope.advice.diagnosis import DIAGNOSIS, Diagnosis
from stepscope.advice.evidence import as_json
from stepscope.advice.gains import JobProposal, Made, Replays
from stepscope.advice.verdict import VERDICTS
from stepscope.analysis.tabulation import table_from
from stepscope.hooks.analysis import Analysis, Job
from stepscope.support.pandas_versions import TEXT

COLUMNS = {
    **{"rank": "int64", "code": TEXT, "gain_ns": "Int64", "gain_share": "float64"},
    **{"upper_bound": "bool", "evidence": TEXT, "fix": TEXT, "caveat": TEXT},
    **{"least_ns": "Int64", "most_ns": "Int64", "command": TEXT, "facts": TEXT},
}
NOTES = ("inferred_syncs", "inferred_peers", *VERDICTS)
Row = dict[str, object]


def findings(job: Job) -> pd.DataFrame:
    """Return what would shorten the mean step by 5% or more, and any straggler, by gain.

    Findings with no gain come last. Each fix is replayed alone, on all ranks at once.
    `rank` is where the evidence is from.
    """
    diagnosis: Diagnosis = job.result(DIAGNOSIS)
    rows = [row_of(one, diagnosis.replays, ()) for one in diagnosis.findings]
    rows += _remark_rows(diagnosis)
    table = table_from([[*map(row.get, COLUMNS)] for row in rows], COLUMNS)
    return table.sort_values("gain_ns", ascending=False, kind="stable", ignore_index=True)


def row_of(proposal: JobProposal, replays: Replays, made: Made) -> Row:
    """Return a fix's row, with its gain on top of the fixes already `made`."""
    gain_ns, share = replays.gain(proposal, made)
    ends = (attrs.evolve(proposal, treatment=one) for one in proposal.ends)
    gains_ns = [gain_ns, *(replays.gain(one, made)[0] for one in ends)]
    least_ns, most_ns = min(gains_ns), max(gains_ns)
    command = f"stepscope {proposal.command}" if proposal.command else None
    return {
        **{"rank": proposal.rank, "code": proposal.code, "gain_ns": gain_ns, "gain_share": share},
        **{"upper_bound": proposal.upper_bound, "fix": proposal.fix, "command": command},
        "evidence": proposal.evidence.text + (f" `{command}` shows more." if command else ""),
        "facts": as_json(proposal.evidence.facts),
        "caveat": proposal.caveat or None,
        **({"least_ns": least_ns, "most_ns": most_ns} if least_ns < most_ns else {}),
    }


def _remark_rows(diagnosis: Diagnosis) -> Iterator[Row]:
    """Yield each finding that has no gain once, with the evidence of the first rank to have it."""
    job, seen = diagnosis.replays.job, set()
    for rank in job.selected_ranks:
        for code, remark in job.by_rank[rank].remarks.items():
            if code not in seen:
                seen.add(code)
                evidence = remark.evidence.on_rank(rank, len(job.by_rank))
                words = {"evidence": evidence.text, "fix": remark.fix}
                facts = as_json(evidence.facts)
                yield {"rank": rank, "code": code, "upper_bound": False, "facts": facts, **words}


FINDINGS = Analysis(
    "findings",
    "What to fix first, by the gain that a replay predicts.",
    needs=NOTES,
    reduce=findings,
    uses=[DIAGNOSIS],
    reads="events",
)
