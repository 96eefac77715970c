"""The summary's shortcuts, which must change nothing that it shows."""

import pytest

import stepscope
from forks import watch_forks
from places import RECORDINGS
from stepscope.advice import finders
from stepscope.advice.summary import summarize
from stepscope.output.summary import print_summary
from stepscope.output.terminal import as_text
from stepscope.session import runner
from stepscope.session.request import Selection
from stepscope.support import processes


@pytest.mark.parametrize(
    "name",
    ["h100/loader_before.json.gz", "h100/precision_before.json.gz", "pairs/slow_operator.json.gz"],
)
def test_a_brief_summary_has_the_text_of_a_full_one_and_no_ranges(name):
    session = stepscope.load(RECORDINGS / name).session

    full, brief = (summarize(session, Selection(), is_brief=one) for one in (False, True))

    assert full.findings["least_ns"].notna().any()
    assert brief.findings["least_ns"].isna().all()
    texts = [as_text(lambda to, one=one: print_summary(to, one, None)) for one in (full, brief)]
    assert texts[0] == texts[1]


@pytest.mark.slow
def test_findings_from_a_fork_are_those_of_one_process(monkeypatch):
    monkeypatch.setattr(runner, "MANY_EVENTS", 0)
    monkeypatch.setattr(processes, "_owns_the_process", True)  # as in the command, which forks
    answered = watch_forks(monkeypatch, finders)
    path = RECORDINGS / "gloo" / "slow_loader" / "rank1.json.gz"

    alone, forked = (
        stepscope.summary(stepscope.load(path, jobs=jobs), format="json") for jobs in (1, 2)
    )

    assert answered == [True]
    assert forked == alone
