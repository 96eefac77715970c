import pytest

from finding_facts import assert_facts
from kernel_steps import GEMM, H100, US, Call, by_code, findings, pointwise, product

BMM, LINEAR = product(operator="aten::bmm"), product(operator="aten::linear > aten::addmm")
SOFTMAX = Call("aten::_softmax", "softmax_warp_forward<float>", 300)
FORWARD = [BMM, pointwise("mul", 150), SOFTMAX, pointwise("add", 50), BMM]


def test_all_between_the_products_goes_and_is_no_chain_too(file):
    found = findings(file, [LINEAR, *FORWARD, LINEAR])

    assert list(found) == ["attention"]
    assert found["attention"].gain_ns == pytest.approx(500 * US, rel=0.01)
    assert "scaled_dot_product_attention" in found["attention"].fix


def test_the_backward_pass_computes_the_scores_again(file):
    softmax = Call("aten::_softmax_backward_data", "softmax_warp_backward<float>", 300)

    found = findings(file, [*FORWARD, LINEAR, BMM, BMM, softmax, BMM, BMM])["attention"]

    assert found.gain_ns == pytest.approx((500 + 300 - 100) * US, rel=0.01)
    assert "once forward and once backward" in found.evidence


def test_with_shapes_the_products_no_longer_move_the_scores(file):
    heads, scores = [16, 4096, 64], [16, 4096, 4096]
    calls = [
        Call("aten::bmm", GEMM, 1000, (heads, [16, 64, 4096])),
        SOFTMAX._replace(time_us=2000, shapes=(scores,)),
        Call("aten::bmm", GEMM, 1000, (scores, heads)),
    ]

    found = findings(file, calls, H100)

    assert list(found) == ["attention"]
    scores_ns = 2 * 16 * 4096**2 / 3350
    assert found["attention"].gain_ns == pytest.approx(2000 * US + 2 * scores_ns, rel=0.01)
    assert_facts(found["attention"], time_ns=4000 * US, between_ns=2000 * US, scores_shape=scores)
    assert_facts(found["attention"], forward=1, backward=None)


def test_other_softmaxes_are_not_attention(file):
    classifier, router = [LINEAR, SOFTMAX, LINEAR] * 2, [LINEAR, SOFTMAX, BMM] * 2
    choice = [BMM, SOFTMAX, Call("aten::topk", "sbtopk::gatherTopK", 5), BMM]

    assert "attention" not in findings(file, [*classifier, *router, *choice, BMM, SOFTMAX])


def test_with_only_names_a_large_softmax_that_recurs_is_attention(file):
    found = findings(file, [LINEAR, *FORWARD] * 2, with_host=False)

    assert "order of the kernels alone" in found["attention"].caveat


def test_with_only_names_a_lone_a_small_or_a_logarithmic_softmax_is_not(file):
    small = [LINEAR, SOFTMAX._replace(time_us=19), LINEAR]
    of_a_loss = [LINEAR, SOFTMAX._replace(kernel="cunn_SoftMaxForward<LogSoftMax>"), LINEAR]
    calls = [*FORWARD, *small, *small, *of_a_loss, *of_a_loss]

    assert "attention" not in findings(file, calls, with_host=False)


def test_a_fused_attention_that_fell_back_is_not_advised_again(file):
    around = "aten::_scaled_dot_product_attention_math"
    calls = [call._replace(operators=f"{around} > {call.operators}") for call in FORWARD]

    found = findings(file, calls)["attention"]

    assert found.evidence.startswith(around)
    assert found.fix.startswith("It fell back to its math path")


def test_a_fused_attention_in_other_layers_is_acknowledged(file):
    calls = [*FORWARD, Call("aten::_flash_attention_forward", "flash_fwd_kernel", 100)]

    assert findings(file, calls)["attention"].fix.startswith("Other layers have")


@pytest.mark.parametrize(("inner", "codes"), [("aten::bmm", ["attention"]), ("aten::mm", [])])
def test_on_a_processor_the_operators_tell(file, inner, codes):
    file.step(1, 0, 1000 * US)
    for start in (0, 700 * US):
        file.operator("aten::matmul", start, start + 300 * US)
        file.operator(inner, start + US, start + 299 * US)
    file.operator("aten::softmax", 300 * US, 700 * US)
    file.operator("aten::_softmax", 301 * US, 699 * US)

    found = {code: one for code, one in by_code(file).items() if code != "slow_operator"}

    assert list(found) == codes
    assert all(one.gain_ns == 398 * US for one in found.values())
