"""The families and precisions here are model-labelled, from the libraries' naming schemes."""

import pytest

from stepscope import Registry, table
from stepscope.testing import TraceBuilder
from trace_file import column, load_one, recorded, rows


@pytest.fixture
def builder():
    return TraceBuilder(runtime="cuda_runtime", launch_name="hipLaunchKernel")


@pytest.mark.parametrize(
    ("metadata", "kernel"),
    [
        ({"rocprofiler-sdk_version": "1.0"}, "k"),
        ({"deviceProperties": [{"id": 0, "name": "AMD Radeon Graphics"}]}, "k"),
        ({}, "Cijk_Alik_Bljk_HHS_BH_MT64x64x32"),
    ],
)
def test_a_trace_with_no_calls_is_known_by_other_signs(metadata, kernel):
    builder = TraceBuilder(metadata=metadata)
    builder.kernel(kernel, 0, 10)

    assert builder.build().vendor == "rocm"


def test_the_roles_of_calls(builder):
    roles = {
        "hipExtModuleLaunchKernel": "launch",
        "hipHccModuleLaunchKernel": "launch",
        "hipLaunchCooperativeKernel": "launch",
        "hipGraphLaunch": "graph_launch",
        "hipMemcpyAsync": "copy_launch",
        "hipMemcpyWithStream": "blocking_copy",
        "hipMemsetD32Async": "fill_launch",
        "hipDeviceSynchronize": "device_sync",
        "hipStreamSynchronize_spt": "stream_sync",
        "hipEventSynchronize": "event_sync",
        "hipHostMalloc": "allocation",
        "hipFree": "free",
        "hipGetDevicePropertiesR0600": "runtime_call",
    }
    for start, name in enumerate(roles):
        builder.launch(start, start + 1, name)

    assert column(recorded(builder.build()), "role") == roles


def test_the_families_and_precisions_of_kernels(builder):
    expected = {
        "Cijk_Alik_Bljk_B_BS_BH_Bias_HA_S_SAV_UserArgs_MT256x128x64": ("matmul", "bf16"),
        "Cijk_Ailk_Bjlk_HHS_BH_MT64x64x32": ("matmul", "fp16"),
        "Cijk_Ailk_Bljk_SB_Bias_AS_MT64x16x32": ("matmul", "fp32"),
        "Custom_Cijk_Alik_Bljk_F8NBS_BH_MT256x256x128": ("matmul", "fp8"),
        "igemm_wrw_gtcx2_nhwc_bf16_bx0_ex1_bt256x128x16": ("convolution", "bf16"),
        "miopenSp3AsmConv_v30_3_1_gfx9_fp32_f2x3_stride1": ("convolution", "fp32"),
        "MIOpenBatchNormBwdSpatial": ("normalisation", None),
        "_ZN5aiter24add_rmsnorm_quant_kernelIDF16bDF16bLi256E": ("normalisation", "bf16"),
        "bwd_kernel_dk_dv": ("attention", None),
        "void rcclGenericKernel<2, false>(ncclDevComm*)": ("collective", None),
        "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)": ("collective", None),
        "mscclKernel_Sum_float_Simple_false(ncclDevComm*)": ("collective", None),
    }
    for name in expected:
        builder.kernel(name, 10, 20, builder.launch(0, 5))

    kernels = table("kernels", builder.build()).set_index("name")[["family", "precision"]]

    found = kernels.astype(object).where(kernels.notna(), None)
    assert dict(zip(found.index, found.itertuples(index=False, name=None), strict=True)) == expected


def test_the_runtimes_own_kernels_are_copies_and_fills_with_what_their_calls_say(builder):
    upload = builder.launch(0, 1, "hipMemcpyAsync", args={"kind": "1", "size": "2560"})
    builder.kernel("__amd_rocclr_copyBuffer", 10, 20, upload)
    builder.kernel("__amd_rocclr_copyBuffer", 20, 23)
    builder.kernel("__amd_rocclr_fillBufferAligned", 30, 35)
    builder.copy(
        "DtoH (Device -> Host)", 40, 47, builder.launch(2, 3, "hipMemcpy", args={"size": "8"})
    )

    work = recorded(builder.build()).dropna(subset="device").fillna({"bytes": -1})

    assert work[["role", "type", "bytes"]].to_numpy().tolist() == [
        ["copy", 80, 2560],
        ["copy", 120, -1],
        ["fill", 140, -1],
        ["copy", 130, 8],
    ]


@pytest.mark.parametrize(
    ("name", "device", "model"),
    [
        ("rocm/sglang_decode.json.gz", 9, "AMD Instinct MI300X (304 CUs)"),
        ("rocm/vllm_decode_graph.json.gz", 2, "gfx94x (304 CUs)"),
    ],
)
def test_a_device_has_its_model_though_its_number_is_not_listed(shared, name, device, model):
    assert load_one(shared / name).describe_device(device) == model


def test_jax_on_rocm_keeps_its_busy_time(shared):
    path = shared / "xplane/jax_mi300.xplane.pb"
    trace, generic = load_one(path), load_one(path, registry=Registry(disable=["rocm"]))

    devices = table("devices", trace)

    assert devices.loc[0, ["vendor", "events", "busy_ns"]].tolist() == ["rocm", 60, 3_995_965]
    assert devices["busy_ns"].equals(table("devices", generic)["busy_ns"])
    assert set(trace.events.query("name == '__amd_rocclr_copyBuffer.kd'")["role"]) == {"copy"}


@pytest.mark.parametrize(
    ("kernel", "uses"),
    [
        ("Cijk_Alik_Bljk_BBS_BH_MT256x128x64_MI16x16x1_SN", True),
        ("Cijk_Ailk_Bljk_SB_MT64x64x8_SN", False),
    ],
)
def test_a_kernels_name_tells_whether_it_uses_tensor_cores(file, kernel, uses):
    file.kernel(kernel, 10, 20, file.call(0, 5, "hipLaunchKernel"))

    assert rows(file.table("kernels"), "tensor_cores") == [(uses,)]
