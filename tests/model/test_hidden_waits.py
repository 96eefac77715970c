"""Waits with no sync call, and communication that the host carries out. All are simulated."""

import pytest

import stepscope
from stepscope import EventType
from trace_file import TraceFile, rows

US, MS = 1_000, 1_000_000


def polling(file, kernel_ns, times, place="annotation", lag_ns=30 * US):
    """Launch a kernel, stand still until just after it ends, and do so again."""
    now = 0
    for _ in range(times):
        call = file.call(now + 5 * US, now + 10 * US)
        file.kernel("gemm", now + 15 * US, end := now + 15 * US + kernel_ns, call)
        if place == "annotation":
            file.annotation("route", now + 2 * US, end + lag_ns)
        elif place == "operator":
            file.operator("moe::dispatch", now + 2 * US, end + lag_ns)
        elif place == "queries":
            for at in range(now + 20 * US, end + lag_ns - 2 * US, 25 * US):
                file.call(at, at + 2 * US, "cudaEventQuery")
        now = end + lag_ns
    file.kernel("last", now + 15 * US, now + 16 * US, file.call(now + 5 * US, now + 10 * US))
    file.call(now + 11 * US, now + 18 * US, "cudaDeviceSynchronize")
    file.step(0, 0, now + 20 * US)


def gain(file, scale):
    return file.table("whatif", scale=scale)["gain_ns"].iloc[0]


@pytest.mark.parametrize("place", ["annotation", "operator", "python", "queries"])
@pytest.mark.parametrize(("kernel_ns", "times"), [(10 * MS, 1), (400 * US, 6)])
def test_a_host_that_polls_gains_from_a_faster_device(file, place, kernel_ns, times):
    polling(file, kernel_ns, times, place)

    assert gain(file, "device_compute=0.5") == pytest.approx(times * kernel_ns / 2, rel=0.02)
    assert file.table("critical-path", by="category")["category"][0] == "device_compute"


@pytest.mark.parametrize(("kernel_ns", "times", "lag_ns"), [(MS, 1, 30 * US), (5 * MS, 4, MS)])
def test_one_short_silence_or_a_late_end_is_no_wait(file, kernel_ns, times, lag_ns):
    polling(file, kernel_ns, times, lag_ns=lag_ns)

    assert gain(file, "device_compute=0.5") == 500  # half the last kernel, which a sync waits for


def test_on_a_busy_device_work_that_ends_just_then_is_chance(file):
    file.step(0, 0, 21 * MS)
    for number in range(20):
        call = file.call(number * US, number * US + 500)
        file.kernel("gemm", 50 * US + number * MS, 50 * US + (number + 1) * MS, call)
    for start in range(60 * US, 15 * MS, 5 * MS):
        file.annotation("tokenize", start, start + 5 * MS)
    file.call(16 * MS, 20 * MS + 60 * US, "cudaDeviceSynchronize")

    assert gain(file, "device_compute=0.5") == pytest.approx(4 * MS, abs=100 * US)


def test_one_prompt_end_among_many_at_a_place_is_chance(file):
    for number in range(8):
        start = number * 4 * MS
        call = file.call(start + 5 * US, start + 10 * US)
        file.kernel("gemm", start + 15 * US, start + (3 * MS if number else 3950 * US), call)
        file.annotation("log", start + 2 * US, start + 4 * MS)
    file.call(32 * MS, 32 * MS + 5 * US, "cudaDeviceSynchronize")

    assert gain(file, "device_compute=0.5") == 0


def breakdown(file):
    steps, overlap = file.table("steps"), file.table("overlap")
    assert steps["device_collectives_ns"].equals(overlap["exposed_communication_ns"])
    return rows(steps, "host_compute_ns", "device_collectives_ns")


@pytest.mark.parametrize("issues_it", [True, False])
def test_an_operator_that_waits_for_a_worker_gains_from_a_faster_collective(file, issues_it):
    file.step(0, 0, 50 * MS)
    file.operator("c10d::allreduce_", 100 * US, 200 * US)
    file.operator("PostBackward", 50 * US if issues_it else 300 * US, 40 * MS)
    file.annotation("gloo:all_reduce", 200 * US, 40 * MS - 50 * US, thread=2)
    file.operator("aten::add", 40 * MS, 50 * MS)

    assert gain(file, "device_collectives=0.5") == pytest.approx(20 * MS, rel=0.02)
    assert breakdown(file)[0][1] == 39750 * US


def test_a_collective_that_an_operator_hides_is_not_counted(file):
    file.step(0, 0, 50 * MS)
    file.operator("c10d::allreduce_", 0, MS)
    file.annotation("gloo:all_reduce", MS, 30 * MS, thread=2)
    file.operator("aten::mm", 2 * MS, 50 * MS)

    assert breakdown(file) == [(49 * MS, MS)]
    assert gain(file, "device_collectives=0") == 0


@pytest.mark.parametrize("with_marker", [True, False])
def test_a_pending_send_counts_only_where_nothing_computes(file, with_marker):
    if with_marker:
        file.step(0, 0, 100 * MS)
    file.operator("c10d::send", 0, MS)
    file.annotation("gloo:send", MS, 100 * MS)
    file.operator("Work", 2 * MS, 92 * MS)

    trace = file.load()
    spans = trace.step_details()[0].non_overlapping().spans
    path = stepscope.table("critical-path", trace, by="category")

    assert breakdown(file) == [(91 * MS, 9 * MS)]
    assert [one[:2] for one in spans if one.type == EventType.HOST_TO_HOST] == [
        (MS, 2 * MS),
        (92 * MS, 100 * MS),
    ]
    assert rows(path, "category", "time_ns")[0] == ("host_compute", 91 * MS)
    assert gain(file, "device_collectives=0") == 8 * MS


def test_a_pending_send_is_not_why_a_device_waits_for_an_operator(file):
    file.step(0, 0, 100 * MS)
    file.annotation("gloo:send", 0, 100 * MS)
    file.operator("aten::nonzero", 0, 90 * MS)
    file.kernel("gemm", 90 * MS + US, 100 * MS, file.call(90 * MS, 90 * MS + US))

    assert rows(file.table("idle"), "cause", "idle_ns")[0] == ("operator", 90 * MS)


def test_a_stage_that_waits_for_a_pending_send_gains_from_a_faster_stage_before_it():
    first, second = TraceFile(None), TraceFile(None)
    for rank, stage in enumerate((first, second)):
        stage.metadata = {"host_name": "node", "distributedInfo": {"rank": rank, "world_size": 2}}
        stage.step(1, 0, 130 * MS)
    for start in range(0, 120 * MS, 40 * MS):
        sent = start + 40 * MS - 200 * US
        first.operator("Work", start, sent)
        first.operator("c10d::send", sent, sent + 100 * US)
        first.annotation("gloo:send", sent + 50 * US, 120 * MS + start // 1000)
        asked = start + 10 * MS if start else 0
        second.operator("c10d::recv_", asked, asked + 100 * US)
        second.annotation("gloo:recv", asked + 50 * US, start + 40 * MS)
        second.operator("Work", start + 40 * MS, start + 50 * MS)
    job = stepscope.load([bytes(first), bytes(second)])

    faster = stepscope.table("whatif", job, scale="name:Work=0.5", on_rank=0, rank=1)

    assert faster["gain_ns"][0] == pytest.approx(60 * MS, rel=0.01)
    assert set(stepscope.table("collectives", job)["transfer_ns"]) == {150 * US}


def test_an_operator_that_computes_is_no_wait_though_it_ends_with_a_collective(file):
    file.step(0, 0, 20 * MS)
    file.operator("c10d::allreduce_", 0, MS)
    file.annotation("gloo:all_reduce", MS, 20 * MS - 50 * US, thread=2)
    file.operator("aten::mm", MS, 20 * MS)

    assert breakdown(file) == [(20 * MS, 0)]
