"""The peaks of Intel's GPUs, and which device gets which."""

import pytest

import stepscope_xpu
from device_specs import BY_NAME, matching, names_given_by
from stepscope import Precision

MAX = "Intel(R) Data Center GPU Max"

DESCRIBED = {
    f"{MAX} 1100 (448 compute units)": "Max 1100",
    f"{MAX} 1550 (512 compute units)": "Max 1550, one stack",
    f"{MAX} 1550": "Max 1550, one stack (assumed)",
    f"{MAX} 1550 (1024 compute units)": "Max 1550, both stacks",
    "Intel(R) Arc(TM) B580 Graphics (160 compute units)": "Arc B580",
}

LOOK_ALIKES = [
    f"{MAX} 1550 (448 compute units)",
    f"{MAX} 1550 (896 compute units)",
    "Intel(R) Arc(TM) B570 Graphics",
    "Intel(R) Arc(TM) A580 Graphics",
]


@pytest.mark.parametrize(("description", "name"), DESCRIBED.items())
def test_a_device_matches_its_own_spec_and_no_other(description, name):
    assert matching(description) == [name]


@pytest.mark.parametrize("description", LOOK_ALIKES)
def test_another_product_or_a_part_of_a_device_matches_nothing(description):
    assert matching(description) == []


def test_every_spec_has_its_own_name_and_a_device_that_reaches_it():
    assert names_given_by(stepscope_xpu.plugin) == sorted(set(DESCRIBED.values()))


# Operations per clock of one Xe-core. A figure with sparsity would be twice as high.
XE_HPC = {"fp64": 256, "fp32": 256, "tf32": 2048, "fp16": 4096, "bf16": 4096, "int8": 8192}
XE2 = {"fp32": 256, "fp16": 2048, "bf16": 2048, "int8": 4096}


@pytest.mark.parametrize(
    ("name", "units", "ghz", "per_clock"),
    [
        ("Max 1100", 56, 1.55, XE_HPC),
        ("Max 1550, one stack", 64, 1.6, XE_HPC),
        ("Max 1550, both stacks", 128, 1.6, XE_HPC),
        ("Arc B580", 20, 2.85, XE2),
    ],
)
def test_a_peak_is_units_times_clock_times_operations_per_clock(name, units, ghz, per_clock):
    expected = {Precision(key): units * ghz * count / 1000 for key, count in per_clock.items()}

    assert {key: BY_NAME[name].tflops[key] for key in expected} == pytest.approx(expected, rel=0.01)
