import pytest

from finding_facts import assert_facts
from kernel_steps import H100, US, Call, findings, product

TO_NHWC = Call("aten::cudnn_convolution", "cudnn::ops::nchwToNhwcKernel<float>", 100)
CONVOLUTION = Call("aten::cudnn_convolution", "sm90_xmma_fprop_implicit_gemm_bf16", 300)
COPY = "void at::native::elementwise_kernel<128, 4, direct_copy_kernel_cuda(Iterator&)>()"
ASSIGNMENT = Call("aten::copy_", COPY, 100)  # no conversion


@pytest.mark.parametrize(
    ("calls", "words", "advice"),
    [
        ([TO_NHWC, CONVOLUTION], "NCHW and NHWC", "channels_last"),
        ([Call("aten::reshape > aten::clone > aten::copy_", COPY, 100)], "aten::reshape", "clone"),
        ([Call("aten::to > aten::_to_copy > aten::copy_", COPY, 100)], "casts", "one type"),
        ([Call("aten::mm", "transpose_kernel", 100)], "transposes", "axes"),
    ],
)
def test_conversions_go_and_the_advice_fits_their_kind(file, calls, words, advice):
    found = findings(file, [*calls, product(), ASSIGNMENT, product()] * 2)

    assert list(found) == ["layout"]
    assert found["layout"].gain_ns == pytest.approx(200 * US, rel=0.01)
    assert words in found["layout"].evidence
    kinds = {"NCHW and NHWC": "channels", "aten::reshape": "copy", "casts": "cast"}
    part = {"kind": kinds.get(words, "transpose"), "count": 2, "time_ns": 200 * US}
    assert_facts(found["layout"], time_ns=200 * US, parts=[part], name=calls[0].kernel)
    assert advice in found["layout"].fix
    assert ("channels_last" in found["layout"].fix) == (CONVOLUTION in calls)


def test_channels_last_is_not_advised_for_an_input_that_is_so(file):
    call = TO_NHWC._replace(shapes=([8, 16, 4, 4],), strides=([256, 1, 64, 16],))

    assert "channels_last" not in findings(file, [call, CONVOLUTION])["layout"].fix


def test_with_only_names_the_kernels_tell(file):
    found = findings(file, [TO_NHWC, CONVOLUTION] * 2, H100, with_host=False)

    assert "channels_last" in found["layout"].fix
