"""The roles of HIP calls. PyTorch files them under CUDA's categories."""

from stepscope import Role, Rule
from stepscope_rocm.trace import CALL_CATEGORIES


def _call(name: str, role: Role) -> Rule:
    # _spt is the form for the per-thread default stream.
    return Rule(rf"^hip({name})(_v\d+|_spt)*$", role, category="|".join(CALL_CATEGORIES))


CALL_RULES = (
    _call(r"(Ext|Hcc|Drv)?(Module)?Launch(Cooperative|Multi)?Kernel\w*|LaunchByPtr", Role.LAUNCH),
    _call(r"GraphLaunch", Role.GRAPH_LAUNCH),
    _call(r"StreamBeginCapture\w*", Role.CAPTURE_BEGIN),
    _call(r"StreamEndCapture", Role.CAPTURE_END),
    _call(r"(Drv)?Memcpy\w*Async|MemPrefetchAsync", Role.COPY_LAUNCH),
    # hipMemcpyWithStream takes a stream and still waits for it.
    _call(r"(Drv)?Memcpy\w*", Role.BLOCKING_COPY),
    _call(r"Memset\w*", Role.FILL_LAUNCH),
    _call(r"(Device|Ctx)Synchronize", Role.DEVICE_SYNC),
    _call(r"StreamSynchronize", Role.STREAM_SYNC),
    _call(r"EventSynchronize", Role.EVENT_SYNC),
    _call(r"StreamWaitEvent", Role.STREAM_WAIT),
    _call(r"EventRecord(WithFlags)?", Role.EVENT_RECORD),
    _call(r"(Event|Stream)Query", Role.QUERY),
    _call(r"(Ext|Host)?Malloc\w*|Host(Alloc|Register)|Mem(Alloc\w*|Create|Map)", Role.ALLOCATION),
    _call(r"Free\w*|Host(Free|Unregister)|Mem(Release|Unmap)", Role.FREE),
)
