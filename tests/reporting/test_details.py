"""What the details of a kernel, an operator, a module and the rest say, and the newer sections."""

from itertools import pairwise

import pytest

import stepscope
from made_up_plugins import plugin
from places import RECORDINGS
from report_page import report_of
from simulated_job import MS, SimulatedJob
from stepscope.reporting import relations


@pytest.fixture
def model(file):
    """Two modules call `linear`, whose `addmm` launches one kernel. A cast launches it too."""
    file.step(0, 0, 10_000)
    file.frame("train.py(7): step", 50, 5000)
    file.frame("nn.Module: Net_0", 90, 3000)
    for number, start in enumerate((100, 1100)):
        shapes = {"Input Dims": [[8 << number, 4]], "Input type": ["float"]}
        file.frame(f"nn.Module: Linear_{number}", start, start + 900)
        file.operator("aten::linear", start + 10, start + 800)
        device = (5000 + 1000 * number, 5100 + 1200 * number)
        file.run("aten::addmm", start + 20, start + 700, "gemm", *device, args=shapes)
    file.run("aten::to", 4000, 4100, "gemm", 8000, 8050)
    file.kernel("stray", 9000, 9010)
    return file


def test_a_kernel_tells_its_operators_shapes_modules_and_lines(model, tmp_path):
    lists = report_of(model.load(), tmp_path).lists("gemm")

    assert lists == {
        "Launched by": [("aten::addmm", 2, 0, 400), ("aten::to", 1, 0, 50)],
        "Shapes": [("[[16, 4]]", 1, 0, 300), ("[[8, 4]]", 1, 0, 100)],
        "Modules": [("Net_0/Linear_1", 1, 0, 300), ("Net_0/Linear_0", 1, 0, 100)],
        "Source lines": [("train.py(7): step", 3, 0, 450)],
    }


def test_an_operator_or_a_module_launches_what_those_inside_it_do(model, tmp_path):
    page = report_of(model.load(), tmp_path)

    linear, net = page.lists("aten::linear"), page.lists("Net_0")
    assert linear["Launches"] == net["Launches"] == [("gemm", 2, 0, 400)]
    assert linear["Calls"] == [("aten::addmm", 2, 1360, 400)]
    assert page.lists("aten::addmm")["Called by"] == [("aten::linear", 2, 1360, 400)]
    assert net["Operators"] == [("aten::linear", 2, 1580, 400)]
    assert page.lists("(unattributed)") == {"Launches": [("stray", 1, 0, 10)]}
    assert page.bars("stream 7")[1].within[:3] == ["aten::linear", "aten::addmm", "Net_0/Linear_1"]


def test_a_long_list_ends_in_a_row_for_the_rest_and_a_full_page_says_so(
    file, tmp_path, monkeypatch
):
    monkeypatch.setattr(relations, "MOST_LISTED", 2)
    for number, start in enumerate(range(0, 500, 100)):
        file.run(f"op{number}", start, start + 20, "gemm", start + 30, start + 31 + number)

    whole = report_of(file.load(), tmp_path)
    monkeypatch.setattr(relations, "BUDGET", 600)
    cut = report_of(file.load(), tmp_path)

    assert whole.lists("gemm")["Launched by"] == [
        ("op4", 1, 0, 5),
        ("op3", 1, 0, 4),
        ("3 others", 3, 0, 6),
    ]
    assert cut.lists("gemm") == whole.lists("gemm")
    assert [page.data["relations"]["is_cut"] for page in (whole, cut)] == [False, True]


def test_a_kernel_of_another_rank_has_its_details_from_that_rank(tmp_path):
    job = SimulatedJob(tmp_path / "job", 2)
    with job.step(0):
        job.compute(MS, {1: 5 * MS})
        job.collective()
        job.files[0].kernel("only_here", job.time(0) - 20, job.time(0) - 10, stream=9)

    page = report_of(job.load(), tmp_path)

    ranks = {page.names[one["entity"]]: one["rank"] for one in page.data["relations"]["records"]}
    assert (ranks["gemm"], ranks["only_here"]) == (1, 0)
    assert page.lists("all_reduce")["Launches"] == [(job.kernel, 1, 0, MS)]
    assert page.rows("waits", "rank", "wait_ns") == [(1, 0), (0, 5 * MS)]


def test_a_finding_points_at_the_events_that_its_fix_changes(file, tmp_path):
    file.step(0, 0, 60)
    file.run("aten::mm", 0, 20, "first", 30, 500)
    file.run("aten::mm", 30, 50, "second", 500, 1000)

    def findings(self, trace):
        chosen = (trace.events["name"] == "second").to_numpy()
        facts = {"name": "second", "operator": ["no", "text"]}
        return [
            stepscope.Finding(
                "mine", "It is slow.", "Mend it.", events=chosen, factor=0, facts=facts
            )
        ]

    page = report_of(file.load(registry=stepscope.Registry([plugin(findings=findings)])), tmp_path)

    assert ["mine" in bar.within for bar in page.bars("stream 7")] == [False, True]
    assert page.lists("mine")["Its device work"] == [("second", 1, 0, 500)]
    assert ("mine", "second", 500) in page.rows("findings", "finding", "name", "gain_ns")


def test_the_plan_utilisation_layers_and_gaps_have_the_figures_of_their_tables(tmp_path):
    trace = stepscope.load(RECORDINGS / "h100/train_stack_memory.json.gz")[0]
    columns = {
        ("plan", "plan-table"): ["gain_ns", "step_ns", "fix"],
        ("utilization", "utilization-table"): ["step", "mfu", "hfu"],
        ("layers", "blocks-table"): ["repeats", "mean_ns", "name"],
        ("gaps", "gaps-table"): ["duration_ns", "cause"],
    }

    page = report_of(trace, tmp_path)

    for (name, key), wanted in columns.items():
        expected = stepscope.table(name, trace)[wanted].head(100)
        assert page.rows(key, *wanted) == list(expected.itertuples(index=False)) != []
    # The model has two layers, and the costliest block is their backward pass.
    in_attention = {
        (module.split("/")[2], layer)
        for bar in page.bars("stream 7")
        for module, layer in pairwise(bar.within)
        if "aten::_cudnn_attention_backward" in bar.within and layer.startswith("Layer ")
    }
    assert sorted(in_attention) == [
        ("TransformerEncoderLayer_0", "Layer 1 of block 0 on device 0"),
        ("TransformerEncoderLayer_1", "Layer 0 of block 0 on device 0"),
    ]


def test_compiled_frames_have_their_section(tmp_path):
    trace = stepscope.load(RECORDINGS / "h100/compiled.json.gz")[0]

    page = report_of(trace, tmp_path)

    expected = stepscope.table("compiled", trace)[["frame", "calls", "device_ns"]]
    assert page.rows("compiled-table", *expected) == list(expected.itertuples(index=False)) != []
