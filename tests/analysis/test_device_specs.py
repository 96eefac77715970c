"""The peaks that the vendor plugins give, and which device gets which."""

import re

import pytest

import stepscope
from places import ROOT
from stepscope import Precision

SPECS = stepscope.Registry().hooks.device_specs()
BY_NAME = {spec.name: spec for spec in SPECS}
MAX = "Intel(R) Data Center GPU Max"

DESCRIBED = {
    "Tesla V100-SXM2-16GB (80 SMs)": "V100 SXM2",
    "Tesla V100-SXM2-32GB (80 SMs)": "V100 SXM2",
    "Tesla V100-DGXS-32GB (80 SMs)": "V100 DGXS",
    "Tesla V100-PCIE-16GB (80 SMs)": "V100 PCIe",
    "Tesla V100S-PCIE-32GB (80 SMs)": "V100S",
    "compute capability 7.0 (80 SMs)": "V100 SXM2 (assumed)",
    "Tesla T4 (40 SMs)": "T4",
    "Tesla T4": "T4",
    "A100-SXM4-40GB (108 SMs)": "A100 SXM 40 GB",
    "NVIDIA A100-SXM4-40GB (108 SMs)": "A100 SXM 40 GB",
    "NVIDIA A100-PCIE-40GB (108 SMs)": "A100 PCIe 40 GB",
    "NVIDIA A100-PG509-200 (108 SMs)": "A100 40 GB (assumed)",
    "NVIDIA A100-SXM4-80GB (108 SMs)": "A100 SXM 80 GB",
    "NVIDIA A100 80GB PCIe (108 SMs)": "A100 PCIe 80 GB",
    "NVIDIA H100 80GB HBM3 (132 SMs)": "H100 SXM",
    "NVIDIA H100 PCIe (114 SMs)": "H100 PCIe",
    "NVIDIA H100 NVL (132 SMs)": "H100 NVL",
    "NVIDIA H200 (132 SMs)": "H200 SXM",
    "NVIDIA H200 NVL (132 SMs)": "H200 NVL",
    "NVIDIA B200 (148 SMs)": "B200",
    "AMD Instinct MI210 (104 CUs)": "MI210",
    "AMD Instinct MI250X/MI250 (104 CUs)": "MI250 GCD",
    "AMD Radeon Graphics (104 CUs)": "MI210 or MI250 GCD (assumed)",
    "AMD Instinct MI250X (110 CUs)": "MI250X GCD",
    "AMD Instinct MI250X / MI250 (110 CUs)": "MI250X GCD",
    "gfx90x (110 CUs)": "MI250X GCD (assumed)",
    "AMD Instinct MI300X (304 CUs)": "MI300X",
    "AMD Instinct MI300X VF (304 CUs)": "MI300X",
    "gfx94x (304 CUs)": "MI300X (assumed)",
    "AMD Instinct MI325X (304 CUs)": "MI325X",
    "gfx94x (304 CUs, 256 GiB)": "MI325X (assumed)",
    f"{MAX} 1100 (448 compute units)": "Max 1100",
    f"{MAX} 1550 (512 compute units)": "Max 1550, one stack",
    f"{MAX} 1550": "Max 1550, one stack (assumed)",
    f"{MAX} 1550 (1024 compute units)": "Max 1550, both stacks",
    "Intel(R) Arc(TM) B580 Graphics (160 compute units)": "Arc B580",
    "TPU v5 Lite": "TPU v5e",
    "TPU v6 Lite": "TPU v6e",
}

LOOK_ALIKES = [
    "NVIDIA T400",
    "NVIDIA T4G (40 SMs)",
    "GRID T4-8Q (40 SMs)",
    "Tesla V100-SXM2-32GB-LS (80 SMs)",
    "Tesla V100-SXM3-32GB (80 SMs)",
    "NVIDIA RTX A1000",
    "NVIDIA A100-SXM4-40GB MIG 1g.5gb",
    "NVIDIA A100-SXM4-40GB (14 SMs)",
    "NVIDIA H100 80GB HBM3 MIG 3g.40gb (60 SMs)",
    "NVIDIA H100 (132 SMs)",
    "NVIDIA H20",
    "NVIDIA GH200 480GB (132 SMs)",
    "NVIDIA GH200",
    "NVIDIA GB200",
    "compute capability 8.0 (108 SMs)",
    "compute capability 9.0 (132 SMs)",
    "AMD Instinct MI250X/MI250",
    "AMD Instinct MI300A (228 CUs)",
    "AMD Instinct MI325X (38 CUs)",
    "gfx94x (304 CUs, 128 GiB)",
    "AMD Instinct MI300X (38 CUs)",
    "gfx94x (228 CUs)",
    "AMD Radeon Graphics",
    "AMD Instinct MI210 (104 CUs) or AMD Instinct MI300X (304 CUs)",
    f"{MAX} 1550 (448 compute units)",
    f"{MAX} 1550 (896 compute units)",
    "Intel(R) Arc(TM) B570 Graphics",
    "Intel(R) Arc(TM) A580 Graphics",
    "TPU v5",
    "TPU v5p",
    "SparseCore",
    "Simulated NVIDIA GPU",
]


def matching(description):
    return [spec.name for spec in SPECS if re.search(spec.matches, description)]


def addresses(text):
    return set(re.findall(r"https://[^\s)>]+", text))


@pytest.mark.parametrize(("description", "name"), DESCRIBED.items())
def test_a_device_matches_its_own_spec_and_no_other(description, name):
    assert matching(description) == [name]


@pytest.mark.parametrize("description", LOOK_ALIKES)
def test_another_product_or_a_part_of_a_device_matches_nothing(description):
    assert matching(description) == []


def test_every_spec_has_its_own_name_and_a_device_that_reaches_it():
    assert sorted(spec.name for spec in SPECS) == sorted(set(DESCRIBED.values()))


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_a_spec_gives_its_source_and_what_it_was_assumed_from(spec):
    assert addresses(spec.source)
    assert spec.name.endswith("(assumed)") == spec.source.startswith("Assumed from")


# Operations per clock of one SM, CU or Xe-core. A figure with sparsity would be twice as high.
VOLTA = {"fp64": 64, "fp32": 128, "fp16": 1024, "int8": 512}
TURING = {"fp64": 4, "fp32": 128, "fp16": 1024, "int8": 2048}
AMPERE = {"fp64": 128, "fp32": 128, "tf32": 1024, "fp16": 2048, "bf16": 2048, "int8": 4096}
HOPPER_WIDE = {"fp64": 256, "fp32": 256}
HOPPER_NARROW = {"tf32": 2048, "fp16": 4096, "bf16": 4096, "fp8": 8192, "int8": 8192}
CDNA2 = {"fp64": 256, "fp32": 256, "fp16": 1024, "bf16": 1024, "int8": 1024}
CDNA3 = {
    "fp64": 256,
    "fp32": 256,
    "tf32": 1024,
    "fp16": 2048,
    "bf16": 2048,
    "fp8": 4096,
    "int8": 4096,
}
XE_HPC = {"fp64": 256, "fp32": 256, "tf32": 2048, "fp16": 4096, "bf16": 4096, "int8": 8192}
XE2 = {"fp32": 256, "fp16": 2048, "bf16": 2048, "int8": 4096}


@pytest.mark.parametrize(
    ("name", "units", "ghz", "per_clock"),
    [
        ("V100 SXM2", 80, 1.53, VOLTA),
        ("V100 PCIe", 80, 1.37, VOLTA),
        ("V100S", 80, 1.6, VOLTA),
        ("T4", 40, 1.59, TURING),
        ("A100 SXM 80 GB", 108, 1.41, AMPERE),
        # Hopper's narrow precisions are rated at a lower clock.
        ("H100 SXM", 132, 1.98, HOPPER_WIDE),
        ("H100 SXM", 132, 1.83, HOPPER_NARROW),
        ("H100 PCIe", 114, 1.755, HOPPER_WIDE),
        ("H100 NVL", 132, 1.785, HOPPER_WIDE),
        ("MI210", 104, 1.7, CDNA2),
        ("MI250X GCD", 110, 1.7, CDNA2),
        ("MI300X", 304, 2.1, CDNA3),
        ("MI325X", 304, 2.1, CDNA3),
        ("Max 1100", 56, 1.55, XE_HPC),
        ("Max 1550, one stack", 64, 1.6, XE_HPC),
        ("Max 1550, both stacks", 128, 1.6, XE_HPC),
        ("Arc B580", 20, 2.85, XE2),
    ],
)
def test_a_peak_is_units_times_clock_times_operations_per_clock(name, units, ghz, per_clock):
    expected = {Precision(key): units * ghz * count / 1000 for key, count in per_clock.items()}

    assert {key: BY_NAME[name].tflops[key] for key in expected} == pytest.approx(expected, rel=0.01)


def first_device(path):
    (trace,) = stepscope.load(path).values()
    (name,) = matching(trace.describe_device(trace.devices[0]))
    return BY_NAME[name], trace.device_properties[trace.devices[0]]


def test_a_tpu_has_the_peaks_that_its_own_profile_records(shared):
    spec, recorded = first_device(shared / "xplane" / "jax_tpu_v6e.xplane.pb")

    assert spec.tflops[Precision.BF16] == recorded["peak_teraflops_per_second"]
    assert spec.bandwidth_gbps == round(recorded["peak_hbm_bw_gigabytes_per_second"])


def test_the_assumed_v100_has_the_recorded_clock_and_bandwidth(shared):
    spec, recorded = first_device(shared / "xplane" / "tf2_v100.xplane.pb")

    tflops = recorded["core_count"] * recorded["clock_rate"] * VOLTA["fp16"] / 1e9
    assert spec.tflops[Precision.FP16] == pytest.approx(tflops, rel=0.01)
    assert spec.bandwidth_gbps == pytest.approx(recorded["memory_bandwidth"] / 1e9, rel=0.01)


@pytest.mark.parametrize(
    ("path", "key", "name", "gib"),
    [
        ("cuda/a100_triton.json.gz", "totalGlobalMem", "A100 40 GB (assumed)", 40),
        ("xplane/jax_mi300.xplane.pb", "memory_size", "MI300X (assumed)", 192),
    ],
)
def test_an_assumed_model_has_the_recorded_memory(shared, path, key, name, gib):
    spec, recorded = first_device(shared / path)

    assert spec.name == name
    assert recorded[key] / 2**30 == pytest.approx(gib, rel=0.02)


def test_the_docs_give_the_same_peaks_and_sources():
    page = (ROOT / "docs" / "devices.md").read_text(encoding="utf-8")
    table = re.search(r"(?m)^\| Device \| FP64.*\n(\|.*\n)+", page)[0]
    header, _, *rows = [line[2:-2].split(" | ") for line in table.splitlines()]

    documented = {
        name: {key: float(cell) for key, cell in zip(header[1:], cells, strict=True) if cell != "-"}
        for name, *cells in rows
    }

    assert documented == {
        spec.name: {key.name: peak for key, peak in spec.tflops.items()}
        | {"GB/s": spec.bandwidth_gbps}
        for spec in SPECS
    }
    assert addresses(page) == addresses(" ".join(spec.source for spec in SPECS))
