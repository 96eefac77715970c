"""Each fault is planted in a simulated step that is healthy without it."""

import re

import pytest

import stepscope
from made_up_plugins import failures
from places import RECORDINGS
from simulated_machine import Job
from stepscope import Finding, Fix, hookimpl
from trace_file import rows

US, MS = 1000, 1_000_000
GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n"
H100 = [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]


def healthy(host, fault=None, **work):
    """The device computes for 10 ms, and the host is far ahead of it."""
    host.load(100)
    yield from fault(host) or () if fault else ()
    yield from host.operators(10, host=30, device=1000, **{"kernel": GEMM, **work})
    yield from host.item()


def findings(fault=None, ranks=1, vendor="cuda", device=None, **work):
    job = Job(lambda host: healthy(host, fault, **work), ranks, vendor=vendor)
    if device:
        job.ranks[0].file.metadata["deviceProperties"] = device
    return stepscope.table("findings", job.load())


def first_finding(fault, **options):
    """Without the step's one sync, the device's work would hide a stall. So that comes second."""
    first, *others = findings(fault, **options).itertuples()
    assert [one.code for one in others] in ([], ["host_sync"])
    return first


def syncing(host):
    for _ in range(20):
        yield from host.operator(200, 200, kernel=GEMM)
        yield from host.item()


def optimizing(host, kernel="add"):
    start = host.now
    yield from host.operators(100, host=32, device=4, name="aten::add_", kernel=kernel)
    host.record("user_annotation", "Optimizer.step#Adam.step", start)


# The fault, the gain in milliseconds that taking it out gives, and a part of the evidence.
FAULTS = {
    "input": (lambda host: host.load(4000), 4.1, "enumerate(DataLoader)"),
    "launch_bound": (
        lambda host: host.operators(100, 37, 2, name="aten::relu", kernel="relu"),
        4.2,
        "aten::relu",
    ),
    "host_sync": (syncing, 4.3, "cudaStreamSynchronize in aten::item"),
    "exposed_communication": (lambda host: host.all_reduce(4000, stream=7), 4.0, "ncclDevKernel"),
    "pageable_copy": (lambda host: host.upload(4000, memory="Pageable"), 4.0, "in aten::copy_"),
    "compile": (
        lambda host: host.busy("compile (dynamo_timed)", 4000, "user_annotation"),
        4.0,
        "dynamo",
    ),
    "allocation": (lambda host: host.busy("cudaMalloc", 4000, "cuda_runtime"), 4.0, "cudaMalloc"),
    "gc": (lambda host: host.busy("Python GC", 4000, "python_function"), 4.0, "Python GC"),
    "optimizer": (optimizing, 3.8, "Optimizer.step#Adam.step runs 100 kernels"),
}


@pytest.mark.slow
@pytest.mark.parametrize("vendor", ["cuda", "rocm", "xpu"])
def test_a_healthy_run_has_no_finding(vendor):
    assert findings(vendor=vendor).empty


def test_a_loader_that_only_the_first_step_waits_for_is_no_finding():
    def running_ahead(host):
        host.load(5000)
        yield from host.operators(10, host=30, device=2000, kernel=GEMM)

    traces = Job(running_ahead, steps=3).load()

    assert stepscope.table("whatif", traces, scale="input=0")["gain_share"].item() > 0.05
    assert stepscope.table("findings", traces).empty


def test_compiling_in_the_first_step_alone_is_said_to_be_warm_up():
    found = first_finding(lambda host: None if host.rank.windows else FAULTS["compile"][0](host))

    assert (found.code, "warm-up" in found.caveat) == ("compile", True)


@pytest.mark.slow
def test_totals_give_no_verdict(file, command, tmp_path):
    file.run("aten::mm", 0, 10, GEMM, 10, 100)
    command("export", file.write(), "--aggregate", "-o", totals := tmp_path / "totals.json")

    assert command("findings", totals).out == "No rows.\n"
    assert "needs_timeline" in command("whatif", totals, "--scale", "host_compute=0").err
    assert "finding" not in command("summary", totals).out
    assert command("diff", totals, file.path).status == 2


@pytest.mark.slow
def test_a_real_balanced_job_has_no_finding(command):
    assert command("findings", RECORDINGS / "gloo" / "balanced").out.startswith("No findings")


@pytest.mark.parametrize("code", FAULTS)
def test_a_planted_fault_is_the_first_finding(code):
    fault, gain_ms, evidence = FAULTS[code]

    found = first_finding(fault)

    assert found.code == code
    assert found.gain_ns == pytest.approx(gain_ms * MS, rel=0.07)
    assert evidence in found.evidence
    assert found.upper_bound == (code not in ("optimizer", "launch_bound"))
    assert found.fix


def test_a_fused_optimizer_is_not_told_to_fuse():
    assert "optimizer" not in set(findings(lambda host: optimizing(host, "FusedAdam"))["code"])


def test_the_passes_in_an_optimizers_closure_are_not_its_time():
    def with_closure(host):
        start = host.now
        yield from host.operators(20, host=100, device=100, kernel=GEMM)
        host.busy("autograd::engine::evaluate_function: MmBackward0", 2000)
        yield from host.operators(100, host=32, device=4, name="aten::add_", kernel="add")
        host.record("user_annotation", "Optimizer.step#Adam.step", start)

    (found,) = findings(with_closure).query("code == 'optimizer'").itertuples()

    assert "runs 100 kernels" in found.evidence
    assert found.gain_ns == pytest.approx(3.8 * MS, rel=0.1)


def test_a_long_operator_that_launches_nothing_is_not_launch_overhead():
    def fault(host):
        host.busy("aten::sort", 20_000)
        yield from FAULTS["launch_bound"][0](host)

    launch_bound = findings(fault).query("code == 'launch_bound'")

    assert launch_bound["gain_ns"].item() == pytest.approx(4.2 * MS, rel=0.07)


@pytest.mark.parametrize(("device", "factor"), [(H100, 67 / 989), (None, 0.5)])
def test_wide_precision_gains_by_the_ratio_of_the_peaks_if_they_are_known(device, factor):
    (found,) = findings(device=device, kernel="ampere_sgemm_128x64_nn").itertuples()

    assert (found.code, found.upper_bound) == ("precision", device is not None)
    assert found.gain_ns == pytest.approx(10 * MS * (1 - factor), rel=0.03)


@pytest.mark.parametrize(("kernel_us", "codes"), [(200, []), (1000, ["below_roof"])])
def test_a_product_far_below_the_roof_could_reach_it(file, kernel_us, codes):
    file.metadata["deviceProperties"] = H100
    inputs = {"Input Dims": [[4096, 4096]] * 2, "Input type": ["c10::BFloat16"] * 2}
    file.run("aten::mm", 0, 10 * US, GEMM, 10 * US, (10 + kernel_us) * US, args=inputs)

    found = file.table("findings")

    assert found["code"].tolist() == codes
    for gain_ns in found["gain_ns"]:
        assert gain_ns == pytest.approx(kernel_us * US - 2 * 4096**3 / 989e3, rel=0.001)


@pytest.mark.slow
def test_a_real_straggler_is_found_with_its_rank_and_its_cause():
    found = stepscope.table("findings", stepscope.load(RECORDINGS / "gloo" / "slow_loader"))

    assert sorted(rows(found, "code", "rank")) == [("input", 1), ("straggler", 1)]
    assert found["gain_ns"].tolist() == pytest.approx([80 * MS] * 2, rel=0.02)
    assert all("ank 1" in evidence for evidence in found["evidence"])


@pytest.mark.slow
def test_small_stalls_that_ranks_take_in_turn_add_up_to_a_finding():
    """Each rank collects for 3% of the time, and holds up all the others when it does."""

    def fault(host):
        if len(host.rank.windows) == host.rank.number:
            host.busy("Python GC", 1400, "python_function")
        yield from host.all_reduce(10, stream=7)

    found = first_finding(fault, ranks=4)

    assert (found.code, found.gain_ns) == ("gc", pytest.approx(1.4 * MS, rel=0.1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("vendor", "words"), [("cuda", "CUDA graph"), ("rocm", "HIP graph"), ("xpu", "SYCL")]
)
def test_the_fix_is_in_the_vendors_own_words(vendor, words):
    assert words in first_finding(FAULTS["launch_bound"][0], vendor=vendor).fix


def test_the_fix_is_in_the_frameworks_own_words():
    found = stepscope.table("findings", stepscope.load(RECORDINGS / "tensorflow_explicit"))

    assert found["code"].tolist() == ["input"]
    assert "tf.data" in found["fix"].item()


@pytest.mark.slow
def test_recorded_stacks_give_the_source_line_and_a_warning_of_their_overhead():
    def fault(host):
        start = host.now
        yield from FAULTS["launch_bound"][0](host)
        host.record("python_function", "model.py(12): forward", start)

    plain, traced = first_finding(FAULTS["launch_bound"][0]), first_finding(fault)

    assert "in aten::relu at model.py(12): forward" in traced.evidence
    assert ("with_stack" in str(plain.caveat), "with_stack" in traced.caveat) == (False, True)


def test_the_summary_ends_with_the_three_largest_gains():
    def fault(host):
        for code, times in (("gc", 1), ("input", 5), ("compile", 3), ("allocation", 4)):
            for _ in range(times):
                FAULTS[code][0](host)

    summary = stepscope.summary(Job(lambda host: healthy(host, fault)).load())
    lines = summary.split("\n\n")[-1].splitlines()
    title, first, second, third, *_, plan = (one for one in lines if not one.startswith("    "))

    assert "top 3 of 5; gains do not add up" in title
    assert [line.split()[:2] for line in (first, second, third)] == [
        [code, "about"] for code in ("input", "allocation", "compile")
    ]
    assert plan.startswith("Plan: ")


def plugin(*answers):
    class Mine:
        STEPSCOPE_NAME, STEPSCOPE_API = "mine", 1

        @hookimpl
        def stepscope_findings(self, trace):
            return [one(trace.events) if callable(one) else one for one in answers]

    return stepscope.Registry([Mine()], discover=False)


def test_a_plugin_adds_a_finding_and_rewords_a_fix(file):
    file.annotation("enumerate(DataLoader)#next", 0, 300)
    file.annotation("logging", 300, 1000)
    registry = plugin(
        lambda events: Finding(
            "logs", "Much.", "Log less.", events=events["name"] == "logging", factor=0.1
        ),
        Fix("input", "See our wiki."),
    )
    traces = stepscope.load(file.write(), registry=registry)

    found = stepscope.table("findings", traces, registry=registry)

    assert rows(found, "code", "gain_ns", "fix") == [
        ("logs", 630, "Log less."),
        ("input", 300, "See our wiki."),
    ]
    assert "Log less." in stepscope.summary(traces)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ("text", "Finding objects"),
        (Finding("a", "", "", events=[0]), "truth value for each row of trace.events"),
        (lambda events: Finding("a", "", "", events=events["end_ns"] > 0, factor=-1), "from 0 up"),
    ],
)
def test_a_faulty_finding_names_its_plugin(file, answer, said):
    file.operator("aten::mm", 0, 10)

    found = file.table("findings", registry=plugin(answer))

    assert re.search(f"'mine' failed.*{said}", failures(found))


def test_a_name_in_the_evidence_stays_text(file, command):
    file.annotation("enumerate(DataLoader)#[/red]\x1b[2J", 0, 300)

    assert r"#[/red]\x1b[2J" in command("findings", file.write()).out
