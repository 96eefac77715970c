"""The roles of Unified Runtime (ur*), plugin interface (pi*) and Level Zero (ze*) calls."""

from functools import partial

from stepscope import Role, Rule
from stepscope_xpu.trace import INNER_DRIVER, LAUNCHING_CATEGORIES

_launch = partial(Rule, category="|".join(LAUNCHING_CATEGORIES))
_call = partial(Rule, category="|".join([*LAUNCHING_CATEGORIES, INNER_DRIVER]))

CALL_RULES = (
    _launch(r"^(ur|pi|piext)Enqueue(Cooperative)?KernelLaunch", Role.LAUNCH),
    _launch(r"^zeCommandListAppendLaunch\w*Kernel|^clEnqueueNDRangeKernel", Role.LAUNCH),
    _launch(r"^urEnqueue(CommandBuffer|Graph)Exp", Role.GRAPH_LAUNCH),
    _launch(r"^zeCommandListImmediateAppendCommandLists", Role.GRAPH_LAUNCH),
    _launch(r"^(urEnqueueUSM|piextUSMEnqueue)Memcpy", Role.COPY_LAUNCH),
    _launch(r"^(ur|pi)EnqueueMemBuffer(Read|Write|Copy)", Role.COPY_LAUNCH),
    _launch(r"^zeCommandListAppend(Memory|Image)Copy", Role.COPY_LAUNCH),
    _launch(r"^(urEnqueueUSM|piextUSMEnqueue)(Fill|Memset)", Role.FILL_LAUNCH),
    _launch(r"^((ur|pi)EnqueueMemBuffer|zeCommandListAppendMemory)Fill", Role.FILL_LAUNCH),
    _call(r"^zeDeviceSynchronize", Role.DEVICE_SYNC),
    _call(r"^zeCommand(ListHost|Queue)Synchronize|^(ur|pi)QueueFinish|^clFinish", Role.STREAM_SYNC),
    _call(
        r"^ze(Event|Fence)HostSynchronize|^urEventWait|^piEventsWait|^clWaitFor", Role.EVENT_SYNC
    ),
    _call(r"^zeCommandListAppend(\w*Barrier|WaitOnEvents)|^urEnqueueEventsWait", Role.STREAM_WAIT),
    _call(r"^zeCommandListAppendSignalEvent", Role.EVENT_RECORD),
    _call(r"^ze(Event|Fence)QueryStatus", Role.QUERY),
    _call(r"^(ur|piext)USM(Device|Host|Shared)Alloc|^zeMemAlloc", Role.ALLOCATION),
    _call(r"^(ur|piext)USMFree|^zeMemFree", Role.FREE),
)
