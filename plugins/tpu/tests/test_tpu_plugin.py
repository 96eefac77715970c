"""Simulated TPU profiles. test_xplane_traces.py has a real one."""

import pytest

import stepscope
from stepscope_tpu import TpuTrace
from trace_file import column, counts
from xplane_file import TPU, spans


def op(file, name, category, start, end, text="", plane=TPU):
    shared = {"hlo_category": category, "tf_op": f"jit(f)/block/{name}:"}
    file.event(plane, "XLA Ops", f"%{name} = {text}", start, end, display=name, shared=shared)


def test_ops_are_the_work_and_the_two_waits_have_their_types(xplane):
    xplane.event(TPU, "XLA Modules", "jit_f(1)", 0, 100)
    op(xplane, "infeed.1", "infeed", 0, 30)
    op(
        xplane,
        "fusion.2",
        "convolution fusion",
        30,
        70,
        "f32[8]{0} fusion(bf16[8,4]{1,0} %a), kind=kOutput",
    )
    op(xplane, "all-reduce.3", "all-reduce", 70, 100)
    xplane.event(TPU, "Tensor Core Sync Flag", "SyncWait:4", 90, 100)
    xplane.event(TPU, "Tensor Core Sync Flag", "SyncNoWait:4", 40, 50)
    xplane.event(TPU, "Async XLA Ops", "copy-start", 0, 100, _a=1)

    trace = xplane.load()

    (step,) = stepscope.table("steps", trace).itertuples()
    (device,) = stepscope.table("devices", trace).itertuples()
    assert isinstance(trace, TpuTrace)
    assert (step.input_ns, step.compute_16_ns) == (30, 40)
    assert (step.device_collectives_ns, step.device_to_device_ns) == (20, 10)
    assert (device.events, device.busy_ns, device.communication_ns) == (3, 100, 30)


def test_a_loop_holds_its_ops_and_is_no_work_itself(xplane):
    op(xplane, "while.1", "while", 0, 100)
    op(xplane, "fusion.2", "loop fusion", 10, 30)
    op(xplane, "fusion.2", "loop fusion", 50, 70)

    trace = xplane.load()

    assert column(stepscope.table("kernels", trace), "total_ns") == {"fusion.2": 40}
    assert spans(trace, "XLA Ops") == [
        (0, "while.1", 0, 100),
        (1, "fusion.2", 10, 30),
        (1, "fusion.2", 50, 70),
    ]


@pytest.mark.parametrize(
    ("text", "category"),
    [
        ("f32[8]{0:S(5)} copy-done((f32[8]{0:S(5)}, f32[8]{0}, u32[]) %s)", "output_ns"),
        ("f32[8]{0} copy-done((f32[8]{0}, f32[8]{0:S(5)}, u32[]) %s)", "input_ns"),
        ("f32[8]{0:S(1)} copy-done((f32[8]{0:S(1)}, f32[8]{0}, u32[]) %s)", "device_to_device_ns"),
    ],
)
def test_a_copys_memory_spaces_give_its_direction(xplane, text, category):
    op(xplane, "copy-done.1", "copy-done", 0, 10, text)

    assert xplane.table("steps")[category].tolist() == [10]


@pytest.mark.parametrize("by_context", [True, False])
def test_ops_belong_to_the_step_that_enqueued_their_module(xplane, by_context):
    for run, start in enumerate((0, 10), 1):
        host = {"_pt": 12, "_p": run} if by_context else {"run_id": run, "device_ordinal": 0}
        device = {"_ct": 12, "_c": run} if by_context else {"run_id": run}
        xplane.step(run, start, start + 10)
        xplane.host("DoEnqueueProgram", start + 2, start + 5, **host)
        xplane.event(TPU, "XLA Modules", "jit_f(1)", 100 * run, 100 * run + 50, **device)
        op(xplane, "fusion", "loop fusion", 100 * run, 100 * run + 50)

    trace = xplane.load()

    assert trace.steps["end_ns"].tolist() == [150, 250]
    assert trace.timeline("Launch Summary")["longest_ns"].tolist() == [3, 3]
    assert [span[2:] for span in spans(trace, "Framework Ops")] == [(100, 150), (200, 250)]


def test_without_host_markers_the_cores_own_steps_count(xplane):
    for plane, lag in ((TPU, 0), ("/device:TPU:1", 5)):
        for number, start in ((20, 0), (21, 100)):
            xplane.event(plane, "Steps", str(number), start + lag, start + lag + 100)
            for offset in (10, 50):
                op(
                    xplane,
                    "fusion",
                    "loop fusion",
                    start + offset,
                    start + offset + 20,
                    plane=plane,
                )

    trace = xplane.load()

    steps = stepscope.table("steps", trace)
    assert steps["step"].tolist() == [20, 20, 21, 21]
    assert steps["device_compute_ns"].tolist() == [40] * 4
    assert "overlapping_steps" not in counts(trace)


def test_without_the_plugin_its_lines_are_reported_and_not_guessed(xplane):
    op(xplane, "fusion", "loop fusion", 0, 10)

    trace = xplane.load(registry=stepscope.Registry(discover=False))

    warnings = {one.code for one in trace.diagnostics if one.warning}
    assert trace.devices == ()
    assert {"no_plugin", "unknown_category"} <= warnings
