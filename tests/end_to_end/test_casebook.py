"""The first findings on real traces, against the model-labelled diagnoses that come with them."""

import re

import pytest

import stepscope
from places import SHARED_TRACES

pytestmark = [pytest.mark.shared, pytest.mark.filterwarnings("ignore::stepscope.StepscopeWarning")]

SHARED = SHARED_TRACES.parent
# The trace, the codes among its first three findings, what their text has, and what no text has.
CASEBOOK = {
    "traces/cuda/resnet50_workers0.json.gz": (["input"], ["num_workers"], []),
    "traces/cuda/host_sync_loop.json.gz": (["host_sync"], [r"first_sum\.py\(4\)"], ["graph"]),
    "traces/cuda/v100_ns_resolution.json.gz": (["precision"], ["float16"], ["bfloat16|TF32"]),
    "traces/cuda/h100_bert.json.gz": (["launch_bound"], ["CUDA graph"], []),
    "traces/cuda/h100_qwen.json.gz": (["unfused"], [r"5[45]\.?\d?%", "pow.*mean.*rsqrt"], []),
    "traces/cuda/b200_vllm.json.gz": (["launch_bound"], ["enforce.eager"], ["reduce-overhead"]),
    "traces/cuda/v100_ddp_54mb.json.gz": (["small_collectives"], ["404 all-reduces"], []),
    "traces/nsys/h100_two_gpus.sqlite": (["input"], ["pinned", "link"], ["workers|pin_memory"]),
    "workloads/mi300_owlv2.json.gz": (
        ["input", "attention"],
        ["scaled_dot_product_attention"],
        ["TunableOp|[Pp]ad sizes"],
    ),
    "workloads/h200_sglang_cold.json.gz": (["compile"], ["Triton"], ["TORCH_LOGS"]),
    "workloads/megatron_uneven_stages": (["pipeline_imbalance"], ["last stage"], ["straggler|DDP"]),
    "workloads/cpu/gpipe_uneven": (["pipeline_imbalance"], ["[Ss]tage 1"], ["DDP"]),
    "workloads/cpu/gpipe_even": (["pipeline_bubble"], ["microbatches"], ["DDP"]),
    "workloads/cpu/slow_host_both.json.gz": (
        ["python", "slow_operator"],
        ["log_metrics", "aten::sort"],
        [],
    ),
    "workloads/cpu/recompile.json.gz": (
        ["compile"],
        ["recompil", "[Ff]rames 0 and 1", "1 of 6 steps"],
        ["[Ww]arm|before recording"],
    ),
    "cases/module_loading.json.gz": (["warm_up"], [], ["compile"]),
    "traces/rocm/mi300_qwen.json.gz": (["unfused"], [], ["host_sync"]),
}


def text_of(findings):
    return " ".join(findings[["code", "evidence", "fix", "caveat"]].fillna("").to_numpy().ravel())


@pytest.mark.parametrize("path", CASEBOOK)
def test_the_first_findings_are_an_experts(path):
    codes, said, unsaid = CASEBOOK[path]

    found = stepscope.table("findings", stepscope.load(SHARED / path))

    assert set(codes) <= set(found["code"].head(3))
    text = text_of(found[found["code"].isin(codes)])
    assert [one for one in said if not re.search(one, text)] == []
    assert [one for one in unsaid if re.search(one, text_of(found))] == []
    assert found["command"].notna().all()


def test_a_step_that_is_mostly_unexplained_gets_no_verdict_of_health():
    said = " ".join(stepscope.summary(stepscope.load(SHARED_TRACES / "cuda/two_ranks")).split())

    assert re.search(r"cannot tell what (else )?limits this step\. 5\d\.\d% of it", said)
    assert "Record again with every rank" in said


def test_one_stalled_launch_is_no_gain_of_a_graph():
    traces = stepscope.load(SHARED_TRACES / "rocm/mi250_no_version_keys.json.gz")

    gains = stepscope.table("findings", traces).set_index("code")["gain_ns"]

    assert gains.get("launch_bound", 0) < (9.29 - 6.5) * 1e6


def test_the_plan_reaches_a_fix_that_the_loader_hides():
    traces = stepscope.load(SHARED_TRACES / "cuda/resnet50_workers0.json.gz")

    first, *later = stepscope.table("plan", traces)["code"]

    assert (first, "precision" in later) == ("input", True)


def test_one_stages_file_blames_no_network():
    traces = stepscope.load(SHARED / "workloads/megatron_uneven_stages/rank6.json.gz")

    assert stepscope.table("findings", traces).empty
