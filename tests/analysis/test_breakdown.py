"""The `steps` table, from file to figures, against a version that looks at every nanosecond."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from trace_file import TraceFile

# Category and name in the file, then priority and column.
ON_HOST = [
    ("cpu_op", "aten::mm", 10, "host_compute"),
    ("cuda_runtime", "cudaMalloc", 50, "host_compute"),
    ("user_annotation", "compile_inner (dynamo_timed)", 60, "compile"),
    ("user_annotation", "gloo:all_reduce", 70, "device_collectives"),
    ("cuda_runtime", "cudaLaunchKernel", 90, "host_prepare"),
    ("user_annotation", "enumerate(DataLoader)#_Iter.__next__", 110, "input"),
    ("user_annotation", "forward", 0, "other"),
    ("python_function", "train.py(1): main", 0, "other"),
]
ON_DEVICE = [
    ("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 80, "input"),
    ("kernel", "ncclDevKernel_AllReduce_Sum_bf16", 100, "device_collectives"),
    ("gpu_memcpy", "Memcpy DtoD (Device -> Device)", 120, "device_to_device"),
    ("gpu_memcpy", "Memcpy DtoH (Device -> Pinned)", 130, "output"),
    ("kernel", "volta_sgemm_128x64_nn", 140, "device_compute"),
    ("gpu_memset", "Memset (Device)", 140, "device_compute"),
    ("kernel", "ampere_bf16_s16816gemm", 150, "device_compute"),
]
OPERATOR, HOST_COLLECTIVE, LAUNCH = ON_HOST[0], ON_HOST[3], ON_HOST[4]

time, length = st.integers(0, 70), st.integers(0, 25)
gaps_and_lengths = st.lists(
    st.tuples(st.integers(0, 5), st.integers(1, 25)), min_size=1, max_size=4
)
host_events = st.lists(st.tuples(st.sampled_from(ON_HOST), time, length), max_size=10)
# The last two are the device, and how long before the event it was launched, if at all.
device_events = st.lists(
    st.tuples(st.sampled_from(ON_DEVICE), time, length, st.integers(0, 1), st.none() | length),
    max_size=10,
)


def windows_of(markers, launched):
    reached = 0
    for start, end in markers:
        last = max([end, reached, *(done for called, done in launched if start <= called < end)])
        yield max(start, reached), last
        reached = last


def covered(events):
    return {at for _, start, end in events for at in range(start, end)}


def computing(active):
    """Return the instants at which an operator or any of the devices computes."""
    events = [event for own in active.values() for event in own]
    return covered(one for one in events if one[0] == OPERATOR or one[0][3] == "device_compute")


def slow_breakdown(window, active, computes):
    row = Counter(duration_ns=window[1] - window[0])
    for at in range(*window):
        kinds = [kind for kind, start, end in active if start <= at < end]
        covering = [kind[2:] for kind in kinds if kind != HOST_COLLECTIVE or at not in computes]
        priority, category = max([(0, "other"), *covering])
        row[f"{category}_ns"] += 1
        row["compute_16_ns"] += priority == 150
        row["compute_32_ns"] += priority == 140
    return +row


@given(gaps_and_lengths, host_events, device_events)
def test_the_breakdown_equals_the_slow_version(tmp_path_factory, steps, on_host, on_devices):
    file = TraceFile(tmp_path_factory.getbasetemp() / "breakdown.json")
    file.metadata["cuda_runtime_version"] = 12080
    markers, launched, active = [], [], {None: []}
    for number, (gap, duration) in enumerate(steps):
        start = (markers[-1][1] if markers else 0) + gap
        markers.append((start, start + duration))
        file.step(number, *markers[-1])
    for kind, start, duration in on_host:
        file.event(*kind[:2], start, start + duration, thread=4 if kind == HOST_COLLECTIVE else 2)
        active[None].append((kind, start, start + duration))
    for kind, start, duration, device, lead in on_devices:
        call = None
        if lead is not None:
            call = file.call(start - lead, start - lead + 2, thread=3)
            active[None].append((LAUNCH, start - lead, start - lead + 2))
            launched.append((device, start - lead, start + duration))
        file.kernel(kind[1], start, start + duration, call, device=device, category=kind[0])
        active.setdefault(device, []).append((kind, start, start + duration))
    devices = sorted(active.keys() - {None}) or [None]
    # The work of a device that does almost nothing lengthens no window.
    busy = {device: len(covered(active[device])) for device in devices}
    launched = [times for device, *times in launched if 100 * busy[device] >= max(busy.values())]

    found = file.table("steps")

    assert found["step"].tolist() == [step for step in range(len(steps)) for _ in devices]
    assert [+Counter(row) for row in found.filter(like="_ns").to_dict("records")] == [
        slow_breakdown(window, active[None] + active[device], computing(active))
        for window in windows_of(markers, launched)
        for device in devices
    ]
