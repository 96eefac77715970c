"""The roles of runtime (cuda*) and driver (cu*) calls."""

from stepscope import EventType, Role, Rule

CALL_CATEGORIES = ("cuda_runtime", "cuda_driver", "runtime")


def _call(name: str, role: Role) -> Rule:
    # CUPTI may add a version or a per-thread-stream suffix: cudaMemcpy_v3020, cuMemAlloc_v2.
    # XLA adds the id of a graph.
    pattern = rf"^cu(da)?({name})(_v\d+|_pt[sd][sz])*( \(CudaGraph:\d+\))?$"
    return Rule(pattern, role, category="|".join(CALL_CATEGORIES))


CALL_RULES = (
    _call(r"Launch(Cooperative)?Kernel\w*|Launch", Role.LAUNCH),
    _call(r"GraphLaunch", Role.GRAPH_LAUNCH),
    _call(r"StreamBeginCapture\w*", Role.CAPTURE_BEGIN),
    _call(r"StreamEndCapture", Role.CAPTURE_END),
    _call(r"Memcpy\w*Async|MemPrefetchAsync", Role.COPY_LAUNCH),
    _call(r"Memcpy\w*", Role.BLOCKING_COPY),
    _call(r"Memset\w*", Role.FILL_LAUNCH),
    _call(r"(Device|Thread|Ctx)Synchronize", Role.DEVICE_SYNC),
    _call(r"StreamSynchronize", Role.STREAM_SYNC),
    _call(r"EventSynchronize", Role.EVENT_SYNC),
    _call(r"StreamWaitEvent", Role.STREAM_WAIT),
    _call(r"EventRecord(WithFlags)?", Role.EVENT_RECORD),
    _call(r"(Event|Stream)Query", Role.QUERY),
    _call(r"Malloc\w*|(Mem)?Host(Alloc|Register)|MemAlloc\w*|Mem(Create|Map)", Role.ALLOCATION),
    _call(r"(Mem)?Free\w*|(Mem)?HostUnregister|Mem(Release|Unmap)", Role.FREE),
    # The Python functions through which PyTorch and CuPy enter NVRTC.
    Rule(
        r"\.py\(\d+\): (_nvrtc_compile|compile_using_nvrtc)$",
        EventType.HOST_COMPILE,
        category="python_function",
    ),
    # NCCL marks its own calls with NVTX ranges.
    Rule(
        r"^nccl(All|Reduce|Broadcast|Send|Recv|Group)",
        Role.COLLECTIVE_ANNOTATION,
        category="user_annotation",
    ),
)
