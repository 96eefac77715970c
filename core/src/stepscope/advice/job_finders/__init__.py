"""The built-in findings that only the ranks together can show."""

from collections.abc import Iterator

from stepscope.advice.gains import JobProposal, Replays
from stepscope.advice.job_finders.pipelines import pipeline_findings
from stepscope.advice.job_finders.stragglers import straggler
from stepscope.analysis.collectives.matching import MATCHED_COLLECTIVES
from stepscope.analysis.schedule.stages import SCHEDULE
from stepscope.analysis.tables.stragglers import STRAGGLERS
from stepscope.hooks.analysis import Scope, Uses


def used_by_job_finders(scope: Scope) -> Uses:
    return [MATCHED_COLLECTIVES, SCHEDULE, STRAGGLERS] if scope.is_job else []


def job_proposals(replays: Replays) -> Iterator[JobProposal]:
    return filter(None, [straggler(replays), *pipeline_findings(replays)])
