"""The findings on feeding the device follow what the trace shows, and spare its near misses."""

import pandas as pd
import pytest

import stepscope
from finding_facts import assert_facts
from made_up_plugins import plugin
from simulated_machine import Job
from stepscope.advice.proposals import proposals_of

US, MS = 1000, 1_000_000
GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n"
LOADER = "enumerate(DataLoader)#_{}DataLoaderIter.__next__"
VLLM, SGLANG = "execute_context_1(888)_generation_0(0)", "step[DECODE bs=8]"


def found(table, code):
    return next(table[table["code"] == code].itertuples(), None)


def finding(file, code):
    return found(file.table("findings"), code)


def copy(file, at, length, what, size, returns=None):
    call = file.call(at, returns or at + US, "cudaMemcpyAsync")
    name = f"Memcpy {what}"
    file.kernel(name, at + US, at + US + length, call, category="gpu_memcpy", args={"bytes": size})


def launches(file, count=20, at=0, every=50 * US, kernel="relu"):
    """Each operator takes 30 us of the host, and its kernel 2 us."""
    for start in range(at, at + count * every, every):
        file.operator("aten::relu", start, start + 30 * US)
        call = file.call(start + 25 * US, start + 29 * US)
        file.kernel(kernel, start + 30 * US, start + 32 * US, call)


@pytest.mark.parametrize(
    ("kind", "waits_ms", "evidence", "advice"),
    [
        ("SingleProcess", (5, 5, 5), "has no workers", "num_workers"),
        ("MultiProcessing", (0.01, 9, 0.01), "although the loader has workers", "do not keep up"),
        ("MultiProcessing", (9, 0.01, 0.01), "as when workers start", "persistent_workers"),
    ],
)
def test_the_advice_on_input_fits_the_loader(file, kind, waits_ms, evidence, advice):
    for step, wait_ms in enumerate(waits_ms):
        start = step * 10 * MS
        file.step(100 + step, start, start + 10 * MS)  # at step 0, a slow first batch is warm-up
        file.annotation(LOADER.format(kind), start, start + round(wait_ms * MS))
        file.operator("aten::mm", start + 9 * MS, start + 10 * MS)

    one = finding(file, "input")

    assert evidence in one.evidence
    assert advice in one.fix
    assert "pin" not in one.fix
    causes = {5: "no_workers", 0.01: "slow_workers", 9: "workers_start"}
    wait_ns = round(sum(waits_ms) * MS / 3)
    assert_facts(one, time_ns=wait_ns, wait_ns=wait_ns, share=sum(waits_ms) / 30, copy_ns=None)
    assert_facts(one, cause=causes[waits_ms[0]], name=LOADER.format(kind), operator=None)
    assert (one.gain_ns, one.least_ns) == pytest.approx(
        (sum(waits_ms) / 3 * MS, sum(waits_ms) / 6 * MS), abs=1
    )


@pytest.mark.parametrize(
    ("memory", "size", "code", "evidence", "advice"),
    [
        ("Pinned", 2_000_000, "input", "bound by the link, moving 20.0 MB at 20.0 GB/s", "fewer"),
        ("Pinned", 64, "input", "bound by latency", "Join"),
        ("Pageable", 2_000_000, "pageable_copy", "20.0 GB/s", "pin_memory"),
        ("Pageable", 64, "pageable_copy", "bound by latency", "Join"),
    ],
)
def test_the_advice_on_copies_fits_their_memory_and_size(
    file, memory, size, code, evidence, advice
):
    for number in range(10):
        copy(file, number * 2 * US, 1, f"HtoD ({memory} -> Device)", size)
        file.events[-1].update(ts=1 + number * 100, dur=100)

    (one,) = file.table("findings").itertuples()

    assert (one.code, evidence in one.evidence, advice in one.fix) == (code, True, True)
    assert "worker" not in one.fix
    assert_facts(one, **{"copy_ns" if code == "input" else "device_ns": 1.0 * MS})
    if size == 64:
        assert_facts(one, bound="latency", **{"copies" if code == "input" else "count": 10})
    else:
        assert_facts(one, bytes=20_000_000, bandwidth_gbps=20)
    assert ("pin_memory" in one.fix) == (advice == "pin_memory")


def waiting(file, operator=None, what=None, call="cudaStreamSynchronize"):
    """Twice the host waits 1 ms for a kernel, and then the device 1 ms for the host."""
    for start in (0, 2 * MS, 4 * MS):
        file.run("aten::mm", start, start + 10 * US, GEMM, start + 10 * US, start + MS)
        if start < 4 * MS:
            if operator:
                file.operator(operator, start + 20 * US, start + 1100 * US)
            if what:
                copy(file, start + 30 * US, 1, what, 4)
                file.events[-1].update(ts=(start + MS) / US, dur=1)
            file.call(start + 40 * US, start + 1005 * US, call)


READ, UPLOAD = "DtoH (Device -> Pinned)", "HtoD (Pageable -> Device)"


@pytest.mark.parametrize(
    ("operator", "what", "evidence", "advice"),
    [
        ("aten::item", READ, "reads values", ".item()"),
        (None, READ, "reads values", ".item()"),
        (None, None, "synchronises explicitly", "Drop the synchronize()"),
        ("aten::nonzero", READ, "shape that depends on the data", "torch.where"),
        ("aten::copy_", UPLOAD, "blocking copies to the device", "non_blocking"),
    ],
)
def test_the_advice_on_a_sync_fits_its_reason(file, operator, what, evidence, advice):
    waiting(file, operator, what)

    table = file.table("findings")

    assert evidence in found(table, "host_sync").evidence
    assert advice in found(table, "host_sync").fix
    assert found(table, "pageable_copy") is None


def test_an_operator_that_only_reads_goes_with_its_sync(file):
    """Of each 2 ms, the host keeps 920 us, which the kernel's 990 us hide."""
    waiting(file, "aten::item", READ)

    one = finding(file, "host_sync")

    assert one.gain_ns == pytest.approx(2 * 1010 * US, rel=0.01)
    assert one.least_ns == pytest.approx(2 * 965 * US, rel=0.01)
    assert_facts(one, time_ns=2.0 * 965 * US, count=2, reasons=["read"])
    assert_facts(one, name="cudaStreamSynchronize", operator="aten::item", source=None)


def test_the_syncs_around_all_work_are_the_recording_scripts(file):
    file.step(1, 0, 4 * MS)
    file.call(10 * US, MS, "cudaDeviceSynchronize")
    file.run("aten::mm", MS, MS + 10 * US, GEMM, MS + 10 * US, 3 * MS)
    file.call(2 * MS, 3 * MS + 5 * US, "cudaDeviceSynchronize")

    assert finding(file, "host_sync") is None


def test_a_sync_at_the_end_of_each_step_gains_what_the_job_gains_without_it():
    def step(host):
        host.python(500)
        yield from host.operators(2, host=30, device=500, kernel=GEMM)
        yield from host.sync()

    before, after = Job(step), Job(step, scales={"syncs": 0})

    one = found(stepscope.table("findings", before.load()), "host_sync")

    assert one.gain_ns == pytest.approx(before.mean_step_ns() - after.mean_step_ns(), rel=0.02)
    assert "1 a step" in one.evidence


@pytest.mark.parametrize(
    ("marker", "frame", "advice"),
    [
        (VLLM, None, "--async-scheduling"),
        (SGLANG, None, "--disable-overlap-schedule"),
        (SGLANG, "sglang/srt/managers/scheduler.py(9): event_loop_overlap", "own code"),
    ],
)
def test_an_engine_is_not_told_to_stop_reading_its_tokens(file, marker, frame, advice):
    file.annotation(marker, 0, 5 * MS)
    waiting(file, "aten::item", READ)
    if frame:
        file.frame(frame, 0, 10 * US)

    fix = finding(file, "host_sync").fix

    assert (advice in fix, ".item()" in fix) == (True, False)


def test_a_graph_takes_the_python_between_its_operators_and_the_low_end_keeps_it(file):
    launches(file)

    one = finding(file, "launch_bound")

    # Of 982 us, the kernels' 40 us are left, and their delay after the one launch.
    assert one.gain_ns == pytest.approx(937 * US, rel=0.01)
    assert one.least_ns == pytest.approx((20 * 30 - 4) * US, rel=0.01)
    assert_facts(one, time_ns=600 * US, share=600 / 982, idle_ns=19 * 47 * US, name="aten::relu")
    assert_facts(one, late_kernels=19, kernels=20, median_ns=2 * US)


def test_a_graph_leaves_a_long_stretch_of_python(file):
    launches(file)
    launches(file, at=6 * MS)

    assert finding(file, "launch_bound").most_ns < 2 * MS


def test_a_step_with_a_loader_keeps_its_python_in_the_estimate(file):
    file.annotation(LOADER.format("SingleProcess"), 0, 10 * US)
    launches(file, at=10 * US)

    one = finding(file, "launch_bound")

    assert (one.gain_ns, one.most_ns) == pytest.approx((596 * US, 937 * US), rel=0.01)


def test_a_handful_of_launches_is_not_launch_bound(file):
    launches(file, count=9)

    assert finding(file, "launch_bound") is None


def test_launches_that_hide_behind_the_device_are_proposed_only_for_the_plan(file):
    for number in range(20):
        start, begins = number * 50 * US, (30 + number * 200) * US
        file.run("aten::mm", start, start + 30 * US, GEMM, begins, begins + 200 * US)
    proposed = stepscope.Analysis(
        "proposed",
        "Whether launch_bound is latent.",
        lambda trace, scope: pd.DataFrame(
            {"is_latent": [proposals_of(trace, scope).candidates["launch_bound"].is_latent]}
        ),
    )
    registry = stepscope.Registry([plugin(analyses=lambda self: [proposed])])

    table = stepscope.table("proposed", file.load(registry=registry))

    assert table["is_latent"].tolist() == [True]
    assert finding(file, "launch_bound") is None


@pytest.mark.parametrize(
    ("stall_us", "count", "gain_us"), [(6500, 20, 0), (1500, 20, 0), (3000, 100, 100 * 50)]
)
def test_one_stalled_launch_is_in_no_gain(file, stall_us, count, gain_us):
    launches(file, count)
    start, end = count * 50 * US, (count * 50 + stall_us) * US
    file.kernel("relu", end, end + 2 * US, file.call(start, end))

    one = finding(file, "launch_bound")

    assert (one.gain_ns / US if one else 0) == pytest.approx(gain_us, rel=0.02)


@pytest.mark.parametrize(
    ("sign", "advice", "never"),
    [
        (VLLM, "--enforce-eager", ("reduce-overhead", "larger batch")),
        (SGLANG, "--cuda-graph-max-bs", ("reduce-overhead", "larger batch")),
        ("Torch-Compiled Region: 0/0", "compiled already", ("torch.compile",)),
        ("cudaGraphLaunch", "Graphs are in use", ("reduce-overhead", "torch.cuda.graph")),
    ],
)
def test_the_advice_on_launches_fits_what_is_in_use(file, sign, advice, never):
    launches(file)
    if sign == "cudaGraphLaunch":
        file.kernel("relu", 1010 * US, 1020 * US, file.call(MS, 1005 * US, sign))
    else:
        file.annotation(sign, 0, MS)

    fix = finding(file, "launch_bound").fix

    assert advice in fix
    assert not any(one in fix for one in never)


@pytest.mark.parametrize(("kernel", "is_advised"), [("add", True), ("multi_tensor_apply", False)])
def test_foreach_is_advised_only_if_it_is_not_in_use(file, kernel, is_advised):
    file.annotation("Optimizer.step#Adam.step", 0, MS)
    launches(file, kernel=kernel)

    one = finding(file, "optimizer")

    assert ("fused=True" in one.fix, "foreach" in one.fix) == (True, is_advised)
    assert_facts(one, time_ns=MS, device_ns=40 * US, count=20, is_multi_tensor=not is_advised)


def test_workers_that_start_in_every_epoch_are_told_to_stay(file):
    file.frame("train.py(1): <module>", 0, 60 * MS)
    for step in range(6):
        start = step * 10 * MS
        file.step(100 + step, start, start + 10 * MS)
        if step % 2:
            file.frame("torch/utils/data/dataloader.py(9): _get_iterator", start, start + 7 * MS)
        file.annotation(LOADER.format("MultiProcessing"), start + 7 * MS, start + 7 * MS + US)
        file.operator(
            "aten::mm", start + 7 * MS + US if step % 2 else start + 8 * MS, start + 10 * MS
        )

    one = finding(file, "input")

    assert "starts its workers again" in one.evidence
    assert ("persistent_workers" in one.fix, one.gain_ns) == (
        True,
        pytest.approx(3.5 * MS, rel=0.01),
    )
