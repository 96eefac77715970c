"""The `facts` of findings. The tests of the other codes check theirs beside their gains."""

import ast
import json
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

import stepscope
from finding_facts import assert_facts, documented, facts_of
from kernel_steps import GEMM, H100, Call, by_code, findings
from made_up_plugins import failures, plugin
from simulated_job import SimulatedJob
from simulated_pipeline import SimulatedPipeline, Sum, one_f_one_b
from stepscope import Finding, advice
from stepscope.advice.finders.subject import on_shapes

US, MS = 1000, 1_000_000
LONG = "a_name_that_is_far_too_long_for_a_sentence_" * 2


@pytest.fixture
def step(file):
    """A step of 100 ms, of which a product takes the first 40."""
    file.step(0, 0, 100 * MS)
    file.operator("aten::mm", 0, 40 * MS)
    return file


def test_every_key_in_the_source_is_documented():
    keys = {
        keyword.arg
        for path in Path(advice.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Evidence.of"
        for keyword in node.keywords
    }

    assert "roof_share" in keys
    assert keys - {None} <= documented()


def test_both_tables_end_with_the_facts_and_those_have_whole_names(step):
    step.annotation(LONG, 40 * MS, 100 * MS)
    step.operator("aten::argsort", 40 * MS, 100 * MS, args={"Input Dims": [[1000], [], []]})
    step.operator("aten::sort", 41 * MS, 100 * MS)
    traces = step.load()

    for table in (stepscope.table(name, traces) for name in ("findings", "plan")):
        (found,) = table.itertuples()
        assert (table.columns[-1], LONG in found.evidence) == ("facts", False)
        assert "is on [[1000]]." in found.evidence
        assert facts_of(found) == {
            **{"time_ns": 60 * MS, "share": 0.6, "count": 1, "on_host": True},
            **{"name": "aten::argsort", "operator": LONG, "main_part": "aten::sort"},
            "input_shapes": [[1000], [], []],
        }


def test_a_gap_names_the_events_beside_it_and_the_next_gap(step):
    step.operator(f"aten::{LONG}", 85 * MS, 90 * MS)

    assert facts_of(by_code(step)["python"]) == {
        **{"time_ns": 45 * MS, "share": 0.45, "after": "aten::mm", "before": f"aten::{LONG}"},
        "next": {"time_ns": 10 * MS, "after": f"aten::{LONG}"},
    }


def test_a_function_comes_with_its_callees_its_caller_and_the_next_function(step):
    step.frame("train.py(30): <module>", 0, 100 * MS)
    step.frame("util.py(7): report", 40 * MS, 90 * MS)
    step.frame("<built-in function sleep>", 50 * MS, 90 * MS)
    step.frame("train.py(12): save", 90 * MS, 100 * MS)

    assert facts_of(by_code(step)["python"]) == {
        **{"time_ns": 50 * MS, "share": 0.5, "name": "report", "source": "util.py(7): report"},
        "callees": ["sleep"],
        "caller": {"name": "<module>", "source": "train.py(30): <module>"},
        "next": {"name": "save", "source": "train.py(12): save", "time_ns": 10 * MS},
    }


def test_long_shapes_are_whole_in_the_words_too(file):
    shapes = [[2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 128, 128]] * 2  # 2**24 numbers of 2 bytes each
    call = Call("aten::add", "vectorized_elementwise_kernel<add>", 9000, (*shapes, []))

    found = findings(file, [call], H100)["below_roof"]

    assert f"aten::add on {shapes}, at" in found.evidence
    assert_facts(found, time_ns=9 * MS, name="aten::add", input_shapes=[*shapes, []])
    assert_facts(found, bound="memory", roof_share=3 * 2**25 / 3350 / (9 * MS))


@pytest.mark.parametrize(
    ("recorded", "words"),
    [
        ("[[], []]", ""),
        ("[[[2, 3], [4, 3]], []]", " on [[2, 3], [4, 3]]"),
        (str([[[7]] * 10]), f" on {[[7]] * 8} and 2 more"),
    ],
)
def test_the_words_on_shapes_list_the_first_tensors(recorded, words):
    said = on_shapes(recorded)

    assert (said.text, json.dumps(said.facts["input_shapes"])) == (words, recorded)


@pytest.mark.parametrize("recorded", ["2x3", "[[NaN]]", "[[1, [2]]]"])
def test_shapes_that_are_no_lists_of_sizes_stay_text(recorded):
    assert on_shapes(recorded).facts == {"input_shapes": recorded}


def test_a_straggler_and_the_rank_that_waits_least(tmp_path):
    """Rank 1 computes for 5 ms and rank 0 for 1 ms, and then the transfer takes 3 ms."""
    job = SimulatedJob(tmp_path, 2)
    for number in range(2):
        with job.step(number):
            job.compute(MS, extra={1: 4 * MS})
            job.collective(transfer_ns=3 * MS)

    found = {one.code: one for one in job.table("findings").itertuples()}

    straggler, exposed = found["straggler"], found["exposed_communication"]
    assert_facts(straggler, rank=1, time_ns=4 * MS, share=0.5, affected_steps=2, steps=2)
    assert_facts(straggler, cause="compute", extra_ns=4 * MS, name="aten::mm")
    assert_facts(exposed, rank=1, time_ns=3 * MS, count=1, waiting_share=0, collective="all_reduce")


@pytest.mark.slow
def test_a_bubble_is_one_pass_through_the_other_stage(tmp_path):
    programs = one_f_one_b((0, 1), [10, 10], microbatches=2)
    job = SimulatedPipeline({rank: [*one, Sum((0, 1))] for rank, one in programs.items()}, steps=1)

    table = stepscope.table("findings", job.load(tmp_path))

    (found,) = table.query("code == 'pipeline_bubble'").itertuples()
    assert_facts(found, time_ns=30.0 * MS, share=1 / 3)
    assert_facts(found, schedule="1F1B", microbatches=2, stage_count=2)


def of_a_plugin(file, *answers):
    """Each answer is a finding's options. `events` is the name of those that it chooses."""

    def hook(self, trace):
        for code, options in enumerate(answers):
            if "events" in options:
                options = options | {"events": trace.events["name"] == options["events"]}
            yield Finding(f"mine_{code}", "It is slow.", "Fix it.", **options)

    return file.table("findings", registry=stepscope.Registry([plugin(findings=hook)]))


def test_a_plugins_facts_are_plain_and_get_the_time_of_its_events(step):
    step.run("aten::addmm", 40 * MS, 100 * MS, GEMM, 99 * MS, 100 * MS)
    numbers = {"count": np.int64(3), "ratio": np.float32(0.5), "sizes": np.arange(2)}

    table = of_a_plugin(
        step,
        {"events": "aten::mm", "facts": MappingProxyType(numbers)},
        {"events": "aten::mm", "facts": {"time_ns": 10 * MS}},
        {"facts": {"is_on": np.True_}},
        {},
    )

    found = dict(zip(table["code"], map(json.loads, table["facts"]), strict=True))
    assert [found[f"mine_{code}"] for code in range(4)] == [
        {"time_ns": 40 * MS, "share": 0.4, "count": 3, "ratio": 0.5, "sizes": [0, 1]},
        {"time_ns": 10 * MS, "share": 0.1},
        {"is_on": True},
        {},
    ]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"facts": {"ratio": np.float32("nan")}}, "must be JSON"),
        ({"facts": {"names": {"a"}}}, "{'a'} is not a JSON value"),
        ({"facts": [("count", 1)]}, "must be a mapping"),
        ({"facts": {"time_ns": "long"}, "events": "aten::mm"}, "must be a number"),
    ],
)
def test_faulty_facts_are_blamed_on_their_plugin(file, options, said):
    file.operator("aten::mm", 0, 10)

    table = of_a_plugin(file, options)

    assert table.empty
    assert "failed in its finding 'mine_0'" in failures(table)
    assert said in failures(table)
