"""Real CUDA traces of programs that we know: examples/record_cuda.py and record_jax.py."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

import predictions
import stepscope_cuda
from places import RECORDINGS
from stepscope import table
from trace_file import column, counts, load_one

H100 = RECORDINGS / "h100"


def test_each_operator_is_as_in_pytorchs_own_table():
    theirs = json.loads(gzip.decompress((H100 / "train.key_averages.gz").read_bytes()))
    theirs = pd.DataFrame(theirs).set_index("name")

    ours = table("operators", load_one(Path(stepscope_cuda.__file__).with_name("train.json.gz")))

    assert column(ours, "calls") == theirs["calls"].to_dict()
    for time in ("host_total", "host_self", "device_total", "device_self"):
        expected = (theirs[f"{time}_us"] * 1000).to_dict()
        assert column(ours, f"{time}_ns") == pytest.approx(expected, abs=10)


@pytest.mark.parametrize("pair", predictions.ADVISED, ids=lambda pair: pair.code)
def test_a_planted_fault_is_the_first_finding_and_goes_with_its_fix(pair):
    before, after = (
        table("findings", load_one(H100.parent / run))["code"].tolist()
        for run in (pair.before, pair.after)
    )

    assert before[0] == pair.code
    assert pair.code not in after


def test_a_replayed_graph_gets_the_operators_of_its_capture():
    trace = load_one(H100 / "graph_after.json.gz", graph_capture=H100 / "graph_capture.json.gz")

    flops = column(table("roofline", trace), "flops")

    # Four replays of 32 layers, each 8 x 256 by 256 x 256, and a bias.
    assert flops["aten::addmm"] == pytest.approx(4 * 32 * 2 * 8 * 256 * 256, rel=0.01)


def test_compiled_kernels_and_modules_are_linked():
    compiled, detailed = (
        load_one(H100 / f"{one}.json.gz") for one in ("compiled", "train_stack_memory")
    )

    assert table("launches", compiled)["call"].notna().all()
    assert table("kernels", compiled)["name"].str.startswith("triton_").any()
    assert table("modules", detailed)["name"].str.contains("TransformerEncoderLayer_.$").sum() == 2


@pytest.mark.parametrize("name", ["jax", "jax_no_graphs"])
def test_jax_shows_its_steps_and_the_planted_wait(name):
    trace = load_one(H100 / f"{name}.xplane.pb")

    steps = table("steps", trace)

    assert steps["step"].tolist() == [10, 11, 12, 13]
    assert steps["input_ns"].between(20e6, 26e6).all()
    assert ("graph_replay" in counts(trace)) == (name == "jax")
