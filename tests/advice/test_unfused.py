import pytest

import stepscope
from finding_facts import assert_facts
from kernel_steps import GEMM, H100, US, Call, findings, pointwise, product, write
from simulated_machine import Job
from stepscope.advice.finders.kernels import piece_costs

BIG = [4096, 4096]
# They move 2 + 2 + 2 + 3 tensors, each in 100 us.
GATE = [
    pointwise("neg", 200, BIG),
    pointwise("exp", 200, BIG),
    pointwise("abs", 200, BIG),
    pointwise("mul", 300, BIG, BIG),
]
UNSHAPED = [call._replace(shapes=()) for call in GATE]


def test_a_chain_gains_the_bytes_of_the_results_that_it_passes_on(file, monkeypatch):
    monkeypatch.setattr(piece_costs, "_EVENTS_RATED", 1)  # the first step is not in the sample

    # The kernels are far below the roof too, which is the same story.
    (found,) = findings(file, [product(), *GATE] * 2, H100, steps=2).values()

    # Three results are neither written nor read: six of nine tensors. At least the reads go.
    assert found.gain_ns == pytest.approx(2 * 600 * US, rel=0.01)
    assert found.least_ns == pytest.approx(2 * 300 * US, rel=0.01)
    assert found.evidence.startswith("90% of kernel time is elementwise")
    assert "aten::neg -> aten::exp -> aten::abs -> aten::mul, 2 times a step" in found.evidence
    assert "torch.compile" in found.fix
    links = ["aten::neg", "aten::exp", "aten::abs", "aten::mul"]
    assert_facts(found, time_ns=1800 * US, elementwise_share=0.9)
    assert_facts(found, chains=[{"links": links, "length": 4, "count": 2, "time_ns": 1800 * US}])


def test_with_only_names_the_gain_is_a_range_up_to_all_but_the_longest_kernel(file):
    found = findings(file, [product(), *UNSHAPED], with_host=False)["unfused"]

    gains = found.least_ns, found.gain_ns, found.most_ns
    assert gains == pytest.approx((200 * US, 400 * US, 600 * US), rel=0.01)
    assert "neg -> exp -> abs -> mul, once" in found.evidence


def test_a_step_that_the_host_holds_up_gains_the_calls_that_go_away():
    def job(*chain):
        def step(host):
            for _ in range(4):
                yield from host.operator(100, 20, name="aten::mm", kernel=GEMM)
                for name in chain:
                    yield from host.operator(100, 40, name=f"aten::{name}", kernel=name)
            yield from host.item()

        return Job(step, steps=2)

    before, after = job("mul", "tanh", "add"), job("mul")

    gains = stepscope.table("findings", before.load()).set_index("code")["gain_ns"]

    # The Python between the calls goes too, and the replay keeps it.
    assert gains["unfused"] == pytest.approx(before.mean_step_ns() - after.mean_step_ns(), rel=0.1)


def test_the_chain_is_placed_in_its_module_and_line(file):
    write(file, [product(), *UNSHAPED])
    file.frame("nn.Module: Gate_3", 100, 500)
    file.frame("model.py(7): forward", 101, 499)

    assert "in Gate at model.py(7): forward" in file.table("findings")["evidence"].item()


def inside(operator):
    return [call._replace(operators=f"{operator} > {call.operators}") for call in UNSHAPED]


def test_what_is_no_chain(file):
    """Fusing any one of these would save over 5% of the step."""
    lone = [one for call in GATE for one in (call, product(1))]
    compiled = [Call("f", f"triton_poi_fused_add_{n}", 200) for n in range(4)]
    by_hand = [Call("f", name, 200) for name in ("rotary_kernel", "act_and_mul_kernel") * 2]
    updates = inside("Optimizer.step#SGD.step"), inside("torch::autograd::AccumulateGrad")
    on_many_tensors = [UNSHAPED[0]] * 4
    unrelated = [call._replace(shapes=([4096, 4000 + n],)) for n, call in enumerate(GATE[:3])]
    runs = (lone, compiled, by_hand, *updates, on_many_tensors, unrelated)

    assert "unfused" not in findings(file, [one for run in runs for one in (product(1), *run)])


@pytest.mark.parametrize(
    ("other", "advice"),
    [
        (Call("f", "triton_red_fused_sum_0", 1), "compiled already"),
        (product(operator="CompiledFunction > aten::mm"), "a backend that fuses"),
        (product(operator="vllm::unified_attention > aten::mm"), "--enforce-eager"),
    ],
)
def test_the_advice_fits_what_is_in_use(file, other, advice):
    assert advice in findings(file, [other, *UNSHAPED])["unfused"].fix
