"""Warm-up, compiling, allocation and garbage collection, in simulated steps of about 10 ms."""

import pytest

import stepscope
from finding_facts import assert_facts
from simulated_machine import Job
from stepscope.advice.finders.stalls.set_up import in_set_up
from stepscope.advice.finders.subject import Subject
from stepscope.hooks.analysis import Scope

US, MS = 1_000, 1_000_000
GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n"
TRITON = "triton/compiler/compiler.py(214): compile"
OURS = ["warm_up", "compile", "allocation", "gc"]


def found(trace, **options):
    table = stepscope.table("findings", trace, **options)
    return {one.code: one for one in table.itertuples() if one.code in OURS}


def job(fault, during, **options):
    def step(host):
        if len(host.rank.windows) in during:
            fault(host)
        yield from host.operators(5, host=30, device=2000, kernel=GEMM)
        yield from host.item()

    return Job(step, steps=5, **options)


def runtime(*names, time=8000):
    return lambda host: [host.busy(name, time, "cuda_runtime") for name in names]


def frame(name):
    return lambda host: host.busy(name, 8000, "python_function")


def on_the_host(file, times_ms, first=0, shapes=lambda step: [[8, 8]]):
    """Each step is one product, and then 9 ms of another operator."""
    start = 0
    for step, time_ms in enumerate(times_ms):
        end = start + time_ms * MS
        file.operator("aten::mm", start, end, args={"Input Dims": shapes(step)})
        file.operator("aten::add", end, end + 9 * MS)
        file.step(first + step, start, start := end + 9 * MS)
    return file.load()


def launches(file, *calls):
    """One step, of launches that each take so many µs and run a kernel of 5 µs."""
    start = 0
    for kernel, time_us in calls:
        end = start + time_us * US
        file.kernel(kernel, end, end + 5 * US, file.call(start, end))
        start = end + 10 * US
    return file.load()


def test_the_allocators_first_growth_gains_what_a_warm_run_does():
    cold, warm = (job(runtime("cudaMalloc"), [0], scales={"cudaMalloc": one}) for one in (1, 0))

    ((code, one),) = found(cold.load()).items()

    assert code == "warm_up"
    assert one.gain_ns == pytest.approx(cold.mean_step_ns() - warm.mean_step_ns(), rel=0.02)
    assert "in 1 of 5 steps: the allocator's first growth" in one.evidence
    assert "`--steps 1:`" in one.evidence


def test_a_slow_first_call_becomes_as_fast_as_the_later_ones(file):
    trace = on_the_host(file, [41, 1, 1, 1])

    one = found(trace)["warm_up"]

    assert one.gain_ns == pytest.approx(40 * MS / 4, abs=10)
    assert "40.0 ms, in aten::mm" in one.evidence
    assert "a step takes 10.0 ms" in one.evidence
    assert "does not say why" in one.caveat
    assert_facts(one, time_ns=10 * MS, share=0.5, longest_ns=40 * MS, name="aten::mm")
    assert_facts(one, parts=[{"kind": "first_calls", "time_ns": 10 * MS}])
    assert_facts(one, affected_steps=1, steps=4, steady_from_step=1, steady_step_ns=10 * MS)
    assert not found(trace, steps=slice(1, None))


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"times_ms": [41, 1, 1, 30, 1]}, id="a later call stalls too"),
        pytest.param({"times_ms": [1, 41, 1, 1]}, id="it is not the first"),
        pytest.param({"times_ms": [41, 9, 9, 9]}, id="it is not far slower"),
        pytest.param({"times_ms": [41, 1, 1, 1], "first": 50}, id="earlier steps have run"),
        pytest.param(
            {"times_ms": [41, 1, 1, 1], "shapes": lambda step: [[8 if step else 800, 8]]},
            id="its inputs are larger",
        ),
    ],
)
def test_a_slow_call_is_no_warm_up_if(file, options):
    assert not found(on_the_host(file, **options))


def test_a_kernels_first_launch_may_stall(file):
    one = found(launches(file, ("a", 5), ("b", 6005), ("b", 5), ("a", 5)))["warm_up"]

    assert one.gain_ns == pytest.approx(6 * MS, rel=0.01)
    assert "first launches of kernels" in one.evidence


def test_a_stall_in_a_later_launch_is_no_warm_up(file):
    assert not found(launches(file, ("a", 5), ("b", 5), ("b", 6005), ("a", 5), ("a", 5)))


def test_a_first_launch_that_waits_for_a_busy_device_is_no_warm_up(file):
    file.kernel("a", 10 * US, 6 * MS, file.call(0, 5 * US))
    for start, end in ((20 * US, 6 * MS), (6100 * US, 6105 * US), (6200 * US, 6205 * US)):
        file.kernel("b", end, end + 5 * US, file.call(start, end))

    assert not found(file.load())


def test_a_free_of_seconds_in_the_first_product_is_no_allocation(file):
    file.operator("aten::mm", 0, 2001 * MS)
    file.call(US, 2000 * MS, "cudaFree")
    file.kernel("gemm", 2001 * MS, 2002 * MS, file.call(2000 * MS, 2000 * MS + 5 * US))

    ((code, one),) = found(file.load()).items()

    assert (code, "cudaFree in aten::mm" in one.evidence) == ("warm_up", True)


def test_a_search_for_an_algorithm_goes_with_its_kernels_and_syncs(file):
    file.operator("aten::cudnn_convolution", 0, 30 * MS)
    for start in range(0, 30 * MS, 10 * MS):
        file.kernel("tried", start + 20 * US, start + 9900 * US, file.call(start, start + 10 * US))
        file.call(start + 15 * US, start + 9910 * US, "cudaEventSynchronize")
    file.run("aten::relu", 30 * MS, 30 * MS + 20 * US, "relu", 30 * MS + 20 * US, 40 * MS)
    trace = file.load()

    one = found(trace)["warm_up"]
    steady = trace.events[~in_set_up(Subject(trace, Scope(None)))].query("role != 'derived'")

    assert one.gain_ns == pytest.approx(30 * MS, rel=0.01)
    assert "timing kernels" in one.evidence
    assert sorted(steady["name"]) == ["aten::relu", "cudaLaunchKernel", "relu"]


def test_a_capture_is_warm_up_and_the_advice_is_to_record_its_replays(file):
    file.call(0, 10 * US, "cudaStreamBeginCapture")
    file.operator("aten::mm", 10 * US, 5 * MS)
    file.call(5 * MS, 5010 * US, "cudaStreamEndCapture")
    file.run("aten::add", 5010 * US, 5020 * US, "add", 5020 * US, 6 * MS)

    one = found(file.load())["warm_up"]

    assert "capturing graphs" in one.evidence
    assert "--graph-capture" in one.fix


def test_loading_in_every_step_is_no_warm_up(file):
    for start in range(0, 30 * MS, 10 * MS):
        file.step(start // MS, start, start + 10 * MS)
        file.event("overhead", "Lazy Function Loading", start + US, start + 4 * MS, process=-1)
        file.kernel("gemm", start + 5 * MS, start + 10 * MS, file.call(start, start + 5 * MS))

    assert list(found(file.load())) == ["compile"]


def with_triton(file, compiles_in):
    for step in range(3):
        start = step * 10 * MS
        end = start + (9 * MS if step == compiles_in else 100 * US)
        file.step(step, start, start + 10 * MS)
        file.frame("triton/runtime/jit.py(525): run", start, end)
        if step == compiles_in:
            file.frame(TRITON, start + US, end - 50 * US)
        file.kernel("experts", end, start + 10 * MS, file.call(end - 10 * US, end - US))
    return found(file.load())["compile"]


def test_a_first_compile_names_the_compiler_its_kernel_and_its_cache(file):
    one = with_triton(file, 0)

    assert "with Triton" in one.evidence
    assert_facts(one, time_ns=2983 * US, compiler="Triton", compiled_kernels=["experts"])
    assert "before the first launch of the kernel experts" in one.evidence
    assert ("TRITON_CACHE_DIR" in one.fix, "before recording" in one.fix) == (True, True)


def test_a_kernel_that_had_run_before_is_recompiled(file):
    one = with_triton(file, 1)

    assert "new versions of the kernel experts" in one.evidence
    assert "do_not_specialize" in one.fix
    assert ("TORCH_LOGS" in one.fix, "before recording" in one.fix) == (False, False)


@pytest.mark.parametrize(
    ("version", "words", "advice", "not_advised"),
    [
        (0, "the first compile of frame 4", "before recording", "TORCH_LOGS"),
        (1, "a recompile of frame 4, in step 1", "TORCH_LOGS=recompiles", "before recording"),
    ],
)
def test_a_frames_version_tells_a_recompile(file, version, words, advice, not_advised):
    file.step(0, 0, MS)
    file.step(1, MS, 10 * MS)
    file.operator("dynamo", MS, 9 * MS)
    file.operator(f"Torch-Compiled Region: 4/{version}", 9 * MS, 10 * MS)

    one = found(file.load())["compile"]

    assert "in 1 of 2 steps" in one.evidence
    assert_facts(one, time_ns=4 * MS, share=0.8, frames=["4"], affected_steps=1, steps=2)
    assert_facts(one, cause=("first", "recompile")[version], recompiled_steps=[1] * version or None)
    assert (words in one.evidence, one.command) == (True, "stepscope compiled")
    assert (advice in one.fix, not_advised in one.fix) == (True, False)


def test_what_a_compiler_loads_and_collects_is_compile_time(file):
    file.frame(TRITON, 0, 9 * MS)
    file.frame("<frozen importlib._bootstrap>(1167): _find_and_load", MS, 4 * MS)
    file.frame("Python GC", 5 * MS, 8 * MS)
    file.operator("aten::mm", 9 * MS, 10 * MS)

    assert list(found(file.load())) == ["compile"]


@pytest.mark.parametrize(
    ("calls", "advised", "not_advised"),
    [
        (["cudaMalloc", "cudaFree"], "empty_cache", "largest batch"),
        (["cudaMalloc"], "expandable_segments", "empty_cache"),
        (["cuMemCreate", "cuMemMap"], "largest batch", "expandable_segments"),
        (["cudaHostAlloc"], "Pin a few buffers", "expandable_segments"),
    ],
)
def test_the_advice_on_recurring_allocation_follows_the_calls(calls, advised, not_advised):
    ((code, one),) = found(job(runtime(*calls, time=2000), range(5)).load()).items()

    assert (code, advised in one.fix, not_advised in one.fix) == ("allocation", True, False)
    time_ns = pytest.approx(2 * MS * len(calls), rel=0.1)  # the machine's noise
    assert_facts(one, time_ns=time_ns, count=len(calls), affected_steps=5)
    assert_facts(one, frees=calls.count("cudaFree") or None)


def test_allocation_in_the_middle_of_a_run_is_no_warm_up():
    assert list(found(job(runtime("cudaMalloc"), [3]).load())) == ["allocation"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("Python GC", "Call gc.freeze()"), ("<built-in function collect>", "Take gc.collect() out")],
)
def test_the_advice_on_collection_depends_on_who_asked(name, advice):
    one = found(job(frame(name), [2]).load())["gc"]

    assert one.fix.startswith(advice)
    time_ns, longest_ns = (pytest.approx(8 * MS / steps, rel=0.1) for steps in (5, 1))
    assert_facts(one, time_ns=time_ns, longest_ns=longest_ns, is_explicit="collect" in name)
