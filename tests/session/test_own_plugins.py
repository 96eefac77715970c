"""Traces are analysed with the plugins that loaded them, unless a call names others."""

import copy
import pickle

import pytest

import stepscope
from made_up_plugins import only, plugin
from stepscope import Finding, TraceCollection


@pytest.fixture
def traces(file):
    def findings(self, trace):
        return [Finding("sleepy", "It naps.", "Wake it.", events=trace.events["name"] == "nap")]

    file.step(1, 0, 1000)
    file.operator("nap", 100, 900)
    return stepscope.load(file.write(), registry=only(plugin(findings=findings)))


@pytest.mark.parametrize(
    "given",
    [
        lambda traces: traces,
        lambda traces: traces[0],
        lambda traces: traces[0].select_steps(1, 2),
        lambda traces: TraceCollection(dict(traces)),
    ],
    ids=["the collection", "one trace", "a part of it", "a new collection"],
)
def test_a_plugin_given_to_load_has_its_finding_everywhere(traces, given, tmp_path):
    stepscope.report(given(traces), tmp_path / "report.html")

    assert stepscope.table("findings", given(traces))["code"].tolist() == ["sleepy"]
    assert "Wake it." in stepscope.summary(given(traces))
    assert "Wake it." in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_another_registry_counts_for_that_call_alone(traces):
    assert stepscope.table("findings", traces, registry=only()).empty
    assert len(stepscope.table("findings", traces)) == 1


def test_a_trace_pickles_without_its_plugins(traces):
    copied = pickle.loads(pickle.dumps(traces[0]))

    assert copied.events.equals(traces[0].events)
    assert stepscope.table("findings", copied).empty


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_of_a_collection_made_by_hand_still_has_the_tables(traces, copied):
    steps = stepscope.table("steps", copied(TraceCollection(dict(traces))))

    assert steps["duration_ns"].tolist() == [1000]
