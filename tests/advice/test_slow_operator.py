"""The finding `slow_operator`. Each step takes 100 ms, and a product its first 40."""

import pytest

from trace_file import rows

US, MS = 1000, 1_000_000
A100 = {"deviceProperties": [{"id": 0, "name": "NVIDIA A100-SXM4-80GB"}]}


def found(file):
    table = file.table("findings")
    return rows(table[table["code"] == "slow_operator"], "gain_ns", "least_ns", "evidence", "fix")


def floats(*shapes):
    return {"Input Dims": list(shapes), "Input type": ["float"] * len(shapes)}


@pytest.fixture
def host(file):
    file.step(0, 0, 100 * MS)
    file.operator("aten::mm", 0, 40 * MS)
    return file


@pytest.fixture
def device(file):
    file.step(0, 0, 100 * MS)
    file.run("aten::mm", 0, 20 * US, "gemm", 20 * US, 40 * MS)
    file.call(MS, 100 * MS, "cudaDeviceSynchronize")
    return file


def test_it_names_the_outermost_operator_and_gains_all_of_its_time(host):
    host.annotation("rank", 40 * MS, 100 * MS)
    host.operator("aten::argsort", 40 * MS, 70 * MS, args=floats([1000]))
    host.operator("aten::sort", 41 * MS, 70 * MS)

    ((gain_ns, least_ns, evidence, fix),) = found(host)

    assert (gain_ns, least_ns) == (30 * MS, 15 * MS)
    assert evidence.startswith(
        "aten::argsort in rank takes 30.0 ms a step (30.0%) on the host, in 1 call a step. "
        "Most is in aten::sort. Its slowest call is on [[1000]]."
    )
    assert "torch.topk" in fix


def test_a_top_k_is_not_told_to_use_one(host):
    host.operator("aten::topk", 40 * MS, 70 * MS)

    ((*_, fix),) = found(host)

    assert "topk" not in fix


def test_the_product_inside_a_distance_is_not_the_models(host):
    host.operator("aten::cdist", 40 * MS, 60 * MS)
    host.operator("aten::mm", 41 * MS, 60 * MS)

    assert [gain_ns for gain_ns, *_ in found(host)] == [20 * MS]


def test_a_custom_function_answers_only_for_its_own_time(host):
    host.operator("Smooth", 40 * MS, 90 * MS)
    host.operator("aten::add", 40 * MS + 1, 45 * MS + 1)

    ((gain_ns, _, _, fix),) = found(host)

    assert gain_ns == 45 * MS
    assert "its own code" in fix


def test_with_no_products_in_sight_a_custom_function_is_the_model(file):
    file.step(0, 0, 100 * MS)
    file.operator("Work", 0, 100 * MS)

    assert found(file) == []


@pytest.mark.parametrize(
    ("name", "time_ms", "elements", "is_slow"),
    [
        ("aten::native_layer_norm", 30, 1000, False),  # less than the products
        ("aten::lstm", 60, 1000, False),
        ("aten::exp", 60, 10**8, False),  # 800 MB explain it
        ("aten::exp", 60, 10**5, True),
    ],
)
def test_ordinary_work_is_slow_only_if_it_outweighs_the_products_and_its_bytes(
    host, name, time_ms, elements, is_slow
):
    host.operator(name, 40 * MS, (40 + time_ms) * MS, args=floats([elements]))

    assert bool(found(host)) == is_slow


def test_a_slow_first_call_is_no_slow_operator(host):
    host.operator("aten::sort", 40 * MS, 90 * MS)
    host.operator("aten::sort", 90 * MS, 91 * MS)

    assert found(host) == []


def test_an_operator_in_the_loader_is_input(host):
    host.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 40 * MS, 99 * MS)
    host.operator("aten::stack", 41 * MS, 98 * MS)

    assert found(host) == []


@pytest.mark.parametrize("call", ["cudaStreamSynchronize", None])
def test_an_operator_that_waits_is_not_slow(file, call):
    file.step(0, 0, 100 * MS)
    file.run("aten::mm", 0, 20 * US, "gemm", 20 * US, 90 * MS - 10 * US)
    file.operator("Route", MS, 90 * MS)
    if call:
        file.call(MS + US, 90 * MS - US, call)

    assert found(file) == []


def test_an_operator_that_computes_on_the_host_beside_a_device_is_told_to_move(file):
    file.step(0, 0, 100 * MS)
    file.operator("aten::unique_dim", 0, 50 * MS)
    file.run("aten::mm", 50 * MS, 51 * MS, "gemm", 51 * MS, 100 * MS)

    ((gain_ns, _, _, fix),) = found(file)

    assert gain_ns == 50 * MS
    assert "on the device" in fix


@pytest.mark.parametrize(
    ("operator", "kernel", "gain_ms", "advice"),
    [
        ("aten::index_put_", "indexing_backward_kernel", 60, "Index fewer"),
        ("aten::_conv_depthwise2d", "conv_depthwise2d_forward_kernel", 30, "fallback"),
        ("aten::mul", "vectorized_elementwise_kernel", 0, None),
        ("mamba::scan", "selective_scan_fwd_kernel", 0, None),
    ],
)
def test_on_a_device_only_irregular_and_fallback_kernels_are_slow(
    device, operator, kernel, gain_ms, advice
):
    device.run(operator, 30 * US, 50 * US, kernel, 40 * MS, 100 * MS - 10 * US)

    assert [(gain_ns, advice in fix) for gain_ns, *_, fix in found(device)] == (
        [(pytest.approx(gain_ms * MS, rel=0.001), True)] if advice else []
    )


def test_an_operator_with_a_roof_is_left_to_below_roof(device):
    device.metadata |= A100
    device.run("aten::exp", 30 * US, 50 * US, "odd", 40 * MS, 99 * MS, args=floats([10**6]))

    codes = set(device.table("findings")["code"])

    assert codes & {"below_roof", "slow_operator"} == {"below_roof"}


@pytest.mark.parametrize(("runs", "gains_ms"), [(1, [30]), (12, [])])
def test_a_custom_kernel_that_outweighs_the_model_is_slow_unless_it_is_a_layer(
    device, runs, gains_ms
):
    for number, start in enumerate(range(40 * MS, 100 * MS, 60 * MS // runs), 1):
        called = 30 * US * number
        device.run("mine::odd", called, called + 20 * US, "odd", start, start + 60 * MS // runs)

    assert [one[0] / MS for one in found(device)] == pytest.approx(gains_ms, rel=0.01)


def test_the_plan_goes_on_to_the_next_operator(host):
    host.operator("aten::sort", 40 * MS, 80 * MS)
    host.operator("aten::linalg_svd", 80 * MS, 100 * MS)

    assert len(found(host)) == 1
    assert host.table("plan")["step_ns"].tolist() == [60 * MS, 40 * MS]
