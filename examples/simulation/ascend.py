"""Writes a run as the Ascend PyTorch profiler would: in layers, joined by flows."""

import json
from collections.abc import Iterator
from typing import Any

from simulation.run import COMMUNICATION_QUEUE, TOKENS, WIDTH, Run, Scope, Work

Event = dict[str, Any]
Place = tuple[int, int]

BASE_NS = 1_790_857_026_000_000_000
HOST, QUEUE_THREAD, STREAM = 4100, 4111, 2
_OPS = {
    "matmul": ("aclnnMm", "aclnnMm_MatMulCommon_MatMulV2"),
    "attention": ("aclnnFlashAttentionScore", "aclnnFlashAttentionScore_FlashAttentionScore"),
    "layer_norm": ("aclnnLayerNorm", "aclnnLayerNorm_LayerNormV3_LayerNormV3"),
    "gelu": ("aclnnGelu", "aclnnGelu_GeluAiCore_Gelu"),
    "mean": ("aclnnMean", "aclnnMean_ReduceMeanAiCore_ReduceMean"),
    "adam": ("aclnnApplyAdamW", "aclnnApplyAdamW_ApplyAdamWAiCore_ApplyAdamW"),
    "upload": ("aclnnInplaceCopy", "aclnnInplaceCopy_TensorMoveAiCore_TensorMove"),
    "fill": ("aclnnInplaceZero", "aclnnInplaceZero_ZerosLikeAiCore_MemSet"),
    "all_reduce": ("HcclAllreduce", "hcom_allReduce__606_{id}_1"),
}


def as_ascend(run: Run, device: int = 0) -> str:
    return json.dumps(events_of(run, device))


def events_of(run: Run, device: int = 0) -> list[Event]:
    cann, hardware, hccl, overlap = (
        HOST << 10 | layer << 5 | own
        for layer, own in ((2, 31), (8, device), (9, device), (11, device))
    )
    events = [_operator(scope) for scope in run.scopes]
    for work in run.work:
        if work.kind in _OPS:
            is_collective = work.queue == COMMUNICATION_QUEUE
            events += _launch(work, cann, (hccl, 0) if is_collective else (hardware, STREAM))
            if is_collective:
                events.append(_span("Notify_Wait", (hccl, 1), *work.device_ns))
                events.append(_span("Communication", (overlap, 1), *work.device_ns))
            else:
                events.append(_span("Computing", (overlap, 0), *work.device_ns))
        else:  # a copy that the host waits for has no task
            place = cann, work.scope.thread
            events.append(_span("AscendCL@aclrtSynchronizeStream", place, *work.call_ns))
    processes = {HOST: "Python", cann: "CANN", hardware: "Ascend Hardware", hccl: "Communication"}
    processes[overlap] = "Overlap Analysis"
    threads = {
        **{(hardware, STREAM): f"Stream {STREAM}", (hccl, 1): "Plane 0"},
        **{(hccl, 0): "Group default_group Communication"},
        **{(overlap, 0): "Computing", (overlap, 1): "Communication"},
    }
    events += [_named("process_name", (pid, 0), name) for pid, name in processes.items()]
    return events + [_named("thread_name", place, name) for place, name in threads.items()]


def _operator(scope: Scope) -> Event:
    args = {}
    if scope.inputs:
        args["Input Dims"] = ";\r\n".join(",".join(map(str, shape)) for shape, _ in scope.inputs)
        args["Input type"] = ";\r\n".join(dtype for _, dtype in scope.inputs)
    place = HOST, scope.thread
    return _span(scope.name, place, scope.start_ns, scope.end_ns, cat="cpu_op", args=args)


def _launch(work: Work, cann: int, on_device: Place) -> Iterator[Event]:
    call, kernel = _OPS[work.kind]
    (called_ns, returned_ns), start_ns = work.call_ns, work.device_ns[0]
    own, queue = (HOST, work.scope.thread), (HOST, QUEUE_THREAD)
    queued_ns, taken_ns = called_ns + 200, called_ns + 2500
    args = {"correlation_id": work.id}
    yield _span(call, own, called_ns, called_ns + 2400, cat="cpu_op")
    yield _span("Enqueue", own, queued_ns, queued_ns + 2000, cat="enqueue", args=args)
    yield _span(f"Dequeue@{call}", queue, taken_ns, returned_ns, cat="dequeue", args=args)
    yield _span(f"AscendCL@{call}", (cann, QUEUE_THREAD), taken_ns + 200, returned_ns - 200)
    details: Event = {"Task Type": "AI_CORE"}
    if work.kind == "all_reduce":
        details = {"rank_size": 2, "data_type": "BFP16", "count": TOKENS * WIDTH}
    yield _span(kernel.format(id=work.id), on_device, *work.device_ns, args=details)
    yield from _flow("async_task_queue", work.id, own, queued_ns, queue, taken_ns)
    yield from _flow("async_npu", BASE_NS + start_ns, own, called_ns, on_device, start_ns)
    inside = (cann, QUEUE_THREAD), taken_ns + 400
    yield from _flow("HostToDevice", str(work.id << 32), *inside, on_device, start_ns)


def _flow(
    category: str, id: int | str, source: Place, start_ns: int, target: Place, end_ns: int
) -> Iterator[Event]:
    for phase, (pid, tid), time_ns in (("s", source, start_ns), ("f", target, end_ns)):
        flow = {"ph": phase, "bp": "e", "cat": category, "name": category, "id": id}
        yield {**flow, "pid": pid, "tid": tid, "ts": _time(time_ns)}


def _span(name: str, place: Place, start_ns: int, end_ns: int, **more: object) -> Event:
    times = {"ts": _time(start_ns), "dur": (end_ns - start_ns) / 1000}
    return {"ph": "X", "name": name, "pid": place[0], "tid": place[1], **times, **more}


def _named(what: str, place: Place, name: str) -> Event:
    return {"ph": "M", "name": what, "pid": place[0], "tid": place[1], "args": {"name": name}}


def _time(time_ns: int) -> str:
    return "{}.{:03}".format(*divmod(BASE_NS + time_ns, 1000))
