import pickle
import re

import pytest

import stepscope
from made_up_plugins import failures, plugin
from stepscope import Batch, Family, Finding, Registry, Term, algebra
from stepscope.model.terms import check_words
from trace_file import load_one, rows


def with_terms(terms):
    return Registry([plugin(terms=lambda self: terms)])


@pytest.fixture
def freed(file):
    file.kernel("gemm", 10, 30, file.call(0, 5), args={"fill": 50})
    file.call(10, 40, "cudaFree")
    file.call(50, 60, "cudaFreeLater")
    file.call(70, 80, "cudaFreeAsync")
    return file


def blocking_calls(trace):
    return sorted(stepscope.table("syncs", trace)["name"])


def test_a_plugin_adds_its_words_to_those_of_the_vendor(freed):
    registry = with_terms({Term.QUEUED_FREE: "Later$"})

    assert blocking_calls(freed.load()) == ["cudaFree", "cudaFreeLater"]
    assert blocking_calls(freed.load(registry=registry)) == ["cudaFree"]


def test_a_plugin_names_the_arg_that_fills_a_column(freed):
    trace = freed.load(registry=with_terms({Term.LAUNCH_ARGS: {"fill": "occupancy"}}))

    assert stepscope.table("kernels", trace)["occupancy"].tolist() == [0.5]


def test_a_vendors_words_apply_to_the_traces_of_others(file):
    file.kernel("gemm", 10, 30, file.call(0, 5), args={"registers per thread": 32})

    assert stepscope.table("kernels", file.load(vendor="generic"))["registers"].tolist() == [32]


def test_a_plugins_meaning_outranks_the_built_in_one(file):
    file.kernel("gelu", 10, 30, file.call(0, 5))

    trace = file.load(registry=with_terms({Term.LIKELY_FAMILY: {"gelu": Family.LOSS}}))

    assert stepscope.table("kernels", trace)["family"].tolist() == ["loss"]


def test_a_trace_keeps_its_words_and_an_export_gets_those_of_its_reader(freed, tmp_path):
    trace = freed.load(registry=with_terms({Term.QUEUED_FREE: "Later$"}))
    stepscope.export(trace, tmp_path / "export.json")

    assert blocking_calls(pickle.loads(pickle.dumps(algebra.sort(trace)))) == ["cudaFree"]
    assert blocking_calls(load_one(tmp_path / "export.json")) == ["cudaFree", "cudaFreeLater"]


@pytest.mark.parametrize(
    ("terms", "problem"),
    [
        ([Term.QUEUED_FREE], "it must give a dict"),
        ({"later": "x"}, "'later' is not a valid Term"),
        ({Term.QUEUED_FREE: "("}, "unterminated"),
        ({Term.QUEUED_FREE: [3]}, "QUEUED_FREE takes text"),
        ({Term.MESSAGE_SIZES: {"half": "two"}}, "MESSAGE_SIZES takes a number"),
        ({Term.FRAME_PATH: "train"}, "FRAME_PATH needs a group"),
    ],
)
def test_unfit_words_are_the_plugins_fault(freed, terms, problem):
    found = freed.load(registry=with_terms(terms))

    assert re.search(f"'acme' failed in stepscope_terms: .*{problem}", failures(found))


def test_a_plugin_reads_the_markers_of_its_own_engine(file):
    def describe(self, marker):
        return Batch("decode", 4, 4) if marker == "tick" else None

    for start in (0, 100):
        file.annotation("tick", start, start + 50)

    trace = file.load(registry=Registry([plugin(describe_batch=describe)]))

    assert rows(stepscope.table("serving", trace), "phase", "steps", "tokens") == [("decode", 2, 8)]


@pytest.mark.parametrize(("own", "shown"), [("Mine.", "Mine."), ("", "Load in parallel")])
def test_a_framework_words_a_fix_only_if_the_finding_has_none(file, own, shown):
    def findings(self, trace):
        return [Finding("input", "It is slow.", own, events=trace.events["name"] == "slow")]

    file.step(1, 0, 100)
    file.operator("slow", 0, 90)

    trace = file.load(registry=Registry([plugin(findings=findings)]))

    assert stepscope.table("findings", trace)["fix"].item().startswith(shown)


def test_every_table_works_without_the_words_of_any_framework_or_vendor(freed):
    frameworks = ["stepscope.pytorch", "stepscope.xla", "stepscope.vllm", "stepscope.sglang"]
    registry = Registry(discover=False, disable=frameworks)
    freed.step(1, 0, 200)
    freed.frame("train.py(3): main", 0, 200)
    freed.run("aten::mm", 100, 110, "gemm", 120, 130, args={"Input Dims": [[2, 2], [2, 2]]})
    freed.run("c10d::allreduce_", 140, 150, "all_reduce", 160, 170)
    freed.event("cpu_instant_event", "[memory]", 105, 105, args={"Bytes": 8})

    trace = freed.load(registry=registry)

    for name in registry.analyses.keys() - {"whatif"}:
        stepscope.table(name, trace)


def test_the_built_in_words_pass_the_check_that_they_are_spared():
    terms = Registry(discover=False).hooks.terms()

    for term in Term:
        check_words(term, terms[term])
