"""Real traces, against values from a separate reading of them."""

import json
from functools import lru_cache

import pytest

import stepscope
from places import SHARED_TRACES
from stepscope import Role, table
from stepscope.model.vocabulary import CATEGORIES
from stepscope_cuda import CudaTrace
from stepscope_rocm import RocmTrace
from trace_file import counts, load_one

pytestmark = pytest.mark.shared

REPAIRED = "cpu/label_with_quotes.json.gz"
FILES = sorted(str(path.relative_to(SHARED_TRACES)) for path in SHARED_TRACES.rglob("*.json.gz"))
CLASSES = {"cuda": CudaTrace, "rocm": RocmTrace}
CLAIMED = [name for name in FILES if name.split("/")[0] in CLASSES]
UNCLAIMED = [name for name in FILES if name not in (*CLAIMED, REPAIRED)]
OTHER_FORMATS = sorted([*SHARED_TRACES.glob("nsys/*"), *SHARED_TRACES.glob("xplane/*")])


@lru_cache(maxsize=1)
def reference(name):
    return load_one(SHARED_TRACES / name)


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "expected.json").read_text())


def device_figures(trace):
    devices, operators = table("devices", trace), table("operators", trace)
    return {
        "device_events": devices["events"].sum(),
        "device_total_ns": operators["device_self_ns"].sum(),
        "busy_ns": devices["busy_ns"].sum(),
        "launched_events": table("launches", trace)["call"].count(),
    }


def assert_parts_add_up(steps):
    parts = steps[[f"{category}_ns" for category in CATEGORIES]]
    assert len(steps)
    assert (parts >= 0).all(axis=None)
    assert parts.sum(axis=1).tolist() == steps["duration_ns"].tolist()


def assert_idle_and_busy_fill_the_windows(trace):
    work = trace.events[trace.events["role"].isin([Role.KERNEL, Role.COPY, Role.FILL])]
    idle = table("idle", trace)
    idle_ns = idle.groupby(["device", "step"])["idle_ns"].sum()
    for device, own in work.sort_values("start_ns").groupby("device"):
        spans = own[["start_ns", "end_ns"]].to_numpy()
        for step, start, end in trace.steps[["step", "start_ns", "end_ns"]].to_numpy().tolist():
            busy, reached = 0, start
            for begins, ends in spans[(spans[:, 1] > start) & (spans[:, 0] < end)].tolist():
                busy += max(min(ends, end) - max(begins, reached), 0)
                reached = max(reached, ends)
            assert busy + idle_ns.get((device, step), 0) == end - start
    assert table("gaps", trace)["duration_ns"].sum() == idle["idle_ns"].sum()


def assert_other_tables_agree(trace):
    work_ns = table("launches", trace)["duration_ns"].sum()
    roofline = table("roofline", trace)

    assert table("stacks", trace, by="device")["self_ns"].sum() == work_ns
    assert not (roofline["note"] == "above_compute_roof").any()
    assert (roofline.loc[roofline["roof_share"] > 1, "note"] == "cache").all()
    assert_idle_and_busy_fill_the_windows(trace)
    assert_the_replay_is_exact(trace)


def assert_the_replay_is_exact(traces):
    steps = table("steps", traces).drop_duplicates(["rank", "step"])
    steps = steps.sort_values(["rank", "step"])["duration_ns"].tolist()

    replayed = table("whatif", traces, by="step")

    assert replayed["predicted_ns"].tolist() == replayed["measured_ns"].tolist() == steps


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
    assert table("work", trace)["duration_ns"].sum() == expected[name]["device_total_ns"]
    assert_parts_add_up(steps)
    assert_other_tables_agree(trace)


@pytest.mark.parametrize("path", OTHER_FORMATS or [None])
def test_other_formats_have_families_and_add_up_too(shared, path):
    traces = stepscope.load(shared / path, steps_only=True)

    assert min(map(share_with_a_family, traces.values())) >= 0.95
    for trace in traces.values():
        assert_other_tables_agree(trace)


@pytest.mark.parametrize(
    "name", [*UNCLAIMED, "rocm/mi300_qwen.json.gz", "rocm/sglang_decode.json.gz"]
)
def test_a_trace_with_no_plugin_loads_with_right_device_times(shared, expected, name):
    trace = load_one(shared / name, registry=stepscope.Registry(disable=["rocm"]))

    assert trace.vendor == "generic"
    assert "no_plugin" in counts(trace)
    assert_parts_add_up(table("steps", trace))
    assert_the_replay_is_exact(trace)
    if name in expected:
        assert device_figures(trace).items() <= expected[name].items()


def test_exposed_communication_of_a_ddp_job():
    (device,) = table("devices", reference("cuda/a100_ddp_collective_args.json.gz")).itertuples()

    assert round(device.communication_ns / 1e6, 2) == 46.88
    assert round(device.exposed_communication_ns / 1e6, 2) == 39.53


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


@pytest.mark.parametrize(
    ("name", "code", "evidence"),
    [
        ("resnet50_workers0", "input", "enumerate(DataLoader)"),
        ("host_sync_loop", "host_sync", "in aten::to at first_sum.py(4)"),
    ],
)
def test_the_first_finding_is_the_known_fault(name, code, evidence):
    found = table("findings", reference(f"cuda/{name}.json.gz"))

    assert found["code"][0] == code
    assert evidence in found["evidence"][0]
    assert ("launch_bound" in set(found["code"])) == (code == "input")  # the loop has no kernel


@pytest.mark.parametrize(
    ("name", "scale", "step_ms"),
    [("resnet50_workers0", "input=0", 117), ("v100_ns_resolution", "device_compute=0.5", 50)],
)
def test_a_prediction_agrees_with_a_separate_replay(name, scale, step_ms):
    (predicted_ns,) = table("whatif", reference(f"cuda/{name}.json.gz"), scale=scale)[
        "predicted_ns"
    ]

    assert round(predicted_ns / 1e6) == step_ms


@pytest.mark.parametrize("job", ["dlrm_8_ranks", "two_ranks"])
def test_a_job_replays_exactly_and_its_paths_fill_its_steps(shared, job):
    traces = stepscope.TraceCollection(dict(stepscope.load(shared / "cuda" / job, steps_only=True)))

    path = table("critical-path", traces, by="step").groupby(["rank", "step"])["time_ns"].sum()

    assert_the_replay_is_exact(traces)
    assert path.tolist() == table("steps", traces)["duration_ns"].tolist()


def test_a_job_with_no_sync_or_wait_calls_says_that_gains_come_out_small(shared, command):
    assert "unexplained_lags" in command("findings", shared / "cuda/two_ranks").err


def test_the_operators_of_one_model_line_up_across_vendors(shared, expected):
    names = "cuda/h100_bert.json.gz", "rocm/mi300_bert.json.gz"

    found = stepscope.diff(*(load_one(shared / name) for name in names))

    operators = found[found["kind"] == "operator_device"].set_index("name")
    # Each vendor has kernels of its own, but they share every operator and family.
    assert set(found["kind"][found["status"].notna()]) == {"kernel"}
    for name, column in zip(names, ("base_ns", "new_ns"), strict=True):
        assert operators[column].sum() == expected[name]["device_total_ns"]
        assert expected[name]["top_device_self_ns"].items() <= operators[column].to_dict().items()


def test_a_folder_is_a_job(shared, expected):
    devices = table("devices", stepscope.load(shared / "cuda/dlrm_8_ranks"))

    assert devices["rank"].tolist() == list(range(8))
    assert devices["busy_ns"].tolist() == [expected[n]["busy_ns"] for n in CLAIMED if "dlrm" in n]
