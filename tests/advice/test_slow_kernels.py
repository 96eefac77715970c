"""The findings `precision` and `below_roof`."""

import pytest

from finding_facts import assert_facts
from kernel_steps import FP32, GEMM, H100, SGEMM, US, V100, Call, findings, pointwise, product

WIDE = Call("aten::mm", SGEMM, 1005)
SQUARE = [4096, 4096]


def test_16_bits_also_halve_the_kernels_around_the_products(file):
    found = findings(file, [WIDE, pointwise("relu", 405)], H100)["precision"]

    assert found.gain_ns == pytest.approx((1000 * (1 - 67 / 989) + 200) * US, rel=0.01)
    assert found.least_ns == pytest.approx(500 * US, rel=0.01)
    assert_facts(found, time_ns=1005 * US, around_ns=405 * US, around_share=405 / 1410)
    assert_facts(found, precisions=["fp32"], name=SGEMM, operator="aten::mm")


def test_a_product_that_memory_bounds_only_halves_and_a_tiny_one_stays(file):
    skinny = WIDE._replace(shapes=([1, 4096], SQUARE), dtype=FP32)

    found = findings(file, [skinny, *[WIDE._replace(time_us=3)] * 20], H100)["precision"]

    assert found.gain_ns == pytest.approx(500 * US, rel=0.01)


@pytest.mark.parametrize(
    ("device", "calls", "advised"),
    [
        (H100, [WIDE], {"autocast", "bfloat16", "TF32"}),
        (H100, [WIDE._replace(kernel="sm90_xmma_gemm_f32f32_tf32f32")], {"autocast", "bfloat16"}),
        (V100, [WIDE], {"autocast", " float16"}),
    ],
)
def test_the_advice_on_precision_fits_the_device_and_what_is_in_use(file, device, calls, advised):
    fix = findings(file, calls, device)["precision"].fix

    known = {"autocast", "bfloat16", " float16", "TF32"}
    assert {word for word in known if word in fix} == advised


def test_the_products_that_stay_wide_are_named(file):
    calls = [product(), product(), WIDE._replace(operators="aten::bmm")]

    found = findings(file, calls, H100)["precision"]

    assert "1 stay wide, in aten::bmm" in found.evidence
    assert_facts(found, count=1, narrow_kernels=2, wide_operators=["aten::bmm"])
    assert "autocast" not in found.fix


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (Call("aten::mm", GEMM, 9000, (SQUARE, [4096, 4099])), "Pad"),
        (Call("aten::mm", GEMM, 9000, ([4099, 4096], SQUARE)), "aligned already"),
        (pointwise("add", 9000, SQUARE, SQUARE), "strided"),
    ],
)
def test_the_advice_on_a_slow_kernel_fits_its_operator(file, call, advice):
    fix = findings(file, [call], H100)["below_roof"].fix

    assert advice in fix
    assert ("Pad" in fix, "convolution" in fix.lower()) == (advice == "Pad", False)
