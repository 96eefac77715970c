"""Real traces, against values from a separate reading of them."""

import json
from functools import lru_cache

import pytest

import stepscope
from places import SHARED_TRACES
from stepscope import Role, table
from stepscope.model.event_types import CATEGORIES
from stepscope_cuda import CudaTrace
from stepscope_rocm import RocmTrace
from trace_file import counts, load_one

INVALID = "cpu/label_with_quotes.json.gz"
FILES = sorted(str(path.relative_to(SHARED_TRACES)) for path in SHARED_TRACES.rglob("*.json.gz"))
CLASSES = {"cuda": CudaTrace, "rocm": RocmTrace}
CLAIMED = [name for name in FILES if name.split("/")[0] in CLASSES]
UNCLAIMED = [name for name in FILES if name not in (*CLAIMED, INVALID)]


@lru_cache(maxsize=1)
def reference(name):
    return load_one(SHARED_TRACES / name)


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "expected.json").read_text())


def device_figures(trace):
    work = trace.events[trace.events["role"].isin([Role.KERNEL, Role.COPY, Role.FILL])]
    devices, operators = table("devices", trace), table("operators", trace)
    return {
        "device_events": devices["events"].sum(),
        "device_total_ns": operators["device_self_ns"].sum(),
        "busy_ns": devices["busy_ns"].sum(),
        "launched_events": (work["launch"] != stepscope.NO_LINK).sum(),
    }


def assert_parts_add_up(steps):
    parts = steps[[f"{category}_ns" for category in CATEGORIES]]
    assert len(steps)
    assert (parts >= 0).all(axis=None)
    assert parts.sum(axis=1).tolist() == steps["duration_ns"].tolist()


def share_with_a_family(trace):
    kernels = trace.events.query("role == 'kernel'").eval("time_ns = end_ns - start_ns")
    unknown = kernels["family"].isna()
    return 1 - kernels.loc[unknown, "time_ns"].sum() / max(kernels["time_ns"].sum(), 1)


def test_every_expected_entry_is_tested(expected):
    assert sorted(expected) == CLAIMED


@pytest.mark.parametrize("name", CLAIMED or [None])
def test_a_trace_gives_its_expected_values(expected, name):
    trace = reference(name)
    steps = table("steps", trace)
    numbered = trace.steps.loc[trace.steps["name"].str.startswith("ProfilerStep#"), "step"]
    windows = steps[steps["step"].isin(numbered)].drop_duplicates("step")
    operators = table("operators", trace).dropna()
    aten = operators[operators["name"].str.startswith("aten::") & (operators["device_self_ns"] > 0)]

    assert isinstance(trace, CLASSES[name.split("/")[0]])
    assert share_with_a_family(trace) >= 0.95
    assert expected[name] == device_figures(trace) | {
        "communication_ns": table("devices", trace)["communication_ns"].sum(),
        "step_duration_ns": windows["duration_ns"].tolist(),
        "top_device_self_ns": dict(aten.head(5)[["name", "device_self_ns"]].to_numpy()),
    }
    assert_parts_add_up(steps)


@pytest.mark.parametrize(
    "name", ["nsys/h100_two_gpus.sqlite", "xplane/jax_mi300.xplane.pb", "xplane/tf2_v100.xplane.pb"]
)
def test_kernels_have_a_family_in_other_formats_too(shared, name):
    traces = stepscope.load(shared / name, steps_only=True)

    assert min(map(share_with_a_family, traces.values())) >= 0.95


@pytest.mark.parametrize(
    "name", [*UNCLAIMED, "rocm/mi300_qwen.json.gz", "rocm/sglang_decode.json.gz"]
)
def test_a_trace_with_no_plugin_loads_with_right_device_times(shared, expected, name):
    trace = load_one(shared / name, registry=stepscope.Registry(disable=["rocm"]))

    assert trace.vendor == "generic"
    assert "no_plugin" in counts(trace)
    assert_parts_add_up(table("steps", trace))
    if name in expected:
        assert device_figures(trace).items() <= expected[name].items()


@pytest.mark.usefixtures("shared")
def test_exposed_communication_of_a_ddp_job():
    (device,) = table("devices", reference("cuda/a100_ddp_collective_args.json.gz")).itertuples()

    assert round(device.communication_ns / 1e6, 2) == 46.88
    assert round(device.exposed_communication_ns / 1e6, 2) == 39.53


@pytest.mark.usefixtures("shared")
def test_a_slow_loader_shows_as_input_until_it_is_fixed():
    slow = reference("cuda/resnet50_workers0.json.gz")
    (loader,) = table("operators", slow).query("name.str.contains('DataLoader')").itertuples()
    before = table("steps", slow).median() / 1e6
    after = table("steps", reference("cuda/resnet50_workers4.json.gz")).median() / 1e6

    assert before["duration_ns"] == pytest.approx(177, rel=0.03)
    assert round(loader.host_total_ns / loader.calls / 1e6) == 69
    # A part of the wait is hidden behind the kernels of the step before.
    assert 177 - 127 < before["input_ns"] < 69
    assert after["duration_ns"] == pytest.approx(127, rel=0.03)
    assert after["input_ns"] < before["input_ns"] / 10


def test_a_folder_is_a_job(shared, expected):
    devices = table("devices", stepscope.load(shared / "cuda/dlrm_8_ranks"))

    assert devices["rank"].tolist() == list(range(8))
    assert devices["busy_ns"].tolist() == [expected[n]["busy_ns"] for n in CLAIMED if "dlrm" in n]


def test_a_label_with_raw_quotes_is_refused_with_its_cause(shared):
    with pytest.raises(stepscope.TraceError, match=r"(?s)label_with_quotes.*invalid JSON.*quote"):
        stepscope.load(shared / INVALID)
