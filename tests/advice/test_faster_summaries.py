"""The summary's shortcuts, which must change nothing that it shows."""

import pandas as pd
import pytest

import stepscope
from forks import watch_forks
from made_up_plugins import plugin
from places import RECORDINGS
from stepscope.advice import finders
from stepscope.advice.summary import summarize
from stepscope.output.summary import print_summary
from stepscope.output.terminal import as_text
from stepscope.session import computing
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
    monkeypatch.setattr(computing, "MANY_EVENTS", 0)
    monkeypatch.setattr(processes, "_owns_the_process", True)  # as in the command, which forks
    answered = watch_forks(monkeypatch, finders)
    path = RECORDINGS / "gloo" / "slow_loader" / "rank1.json.gz"

    alone, forked = (
        stepscope.summary(stepscope.load(path, jobs=jobs), format="json") for jobs in (1, 2)
    )

    assert answered == [True]
    assert forked == alone


def fails(*_):
    raise ValueError("no")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hooks", "has_finding"),
    [
        ({"findings": lambda self, trace: fails()}, False),
        ({"operator_costs": lambda self, call: fails()}, True),
    ],
)
def test_a_plugin_that_fails_is_set_aside_alike_with_forks_and_without(
    monkeypatch, hooks, has_finding
):
    monkeypatch.setattr(computing, "MANY_EVENTS", 0)
    monkeypatch.setattr(processes, "_owns_the_process", True)
    sound = {
        "findings": lambda self, trace: [stepscope.Finding("mine", "evidence", "fix")],
        "operator_costs": lambda self, call: stepscope.Cost(7, 7),
    }
    registry = stepscope.Registry([plugin(**sound | hooks)])
    path = RECORDINGS / "h100" / "precision_before.json.gz"

    alone, forked = (
        summarize(stepscope.load(path, jobs=jobs, registry=registry).session, Selection())
        for jobs in (1, 2)
    )

    for summary in (alone, forked):
        assert ("mine" in summary.findings["code"].tolist()) == has_finding
        assert "plugin_set_aside" in summary.diagnostics["code"].tolist()
        assert summary.utilization["flops"].min() > 1e9
    pd.testing.assert_frame_equal(forked.utilization, alone.utilization)
