import pytest

from stepscope import (
    Collective,
    EventType,
    MarkerKind,
    StepDetails,
    StepMap,
    StepMarker,
    Transfers,
    TypedSpan,
)


def host(start, end, kind=MarkerKind.EXPLICIT_HOST):
    return StepMarker(start, end, kind, "step")


def device(start, end):
    return StepMarker(start, end, MarkerKind.DEVICE, "step")


@pytest.fixture
def two_devices(file):
    file.step(3, 0, 100)
    file.copy("HtoD", 10, 20, file.call(1, 2), args={"bytes": 64})
    file.copy("HtoD", 20, 25, file.call(3, 4), args={"bytes": 16}, device=1)
    file.copy("DtoH", 30, 32, file.call(5, 6))
    file.kernel("ncclKernel_AllReduce", 40, 130, file.call(7, 8), device=1)
    return file.load()


@pytest.mark.parametrize(
    ("markers", "step_time"),
    [
        ([], None),
        ([host(0, 10), host(20, 50, MarkerKind.IMPLICIT_HOST)], (20, 50)),
        ([device(5, 9)], (5, 9)),
        ([host(0, 10), device(0, 10), device(9, 12)], (0, 10)),
        ([host(0, 10), device(2, 8)], (0, 10)),
        ([host(0, 100), device(95, 101)], (95, 101)),
    ],
)
def test_step_time_is_the_host_marker_only_if_it_contains_the_device_marker(markers, step_time):
    assert StepDetails("step", markers).step_time == step_time


def test_non_overlapping_spans_go_by_priority_and_fill_gaps():
    spans = [
        TypedSpan(0, 30, EventType.HOST_COMPUTE),
        TypedSpan(10, 20, EventType.DEVICE_COMPUTE_32),
        TypedSpan(40, 50, EventType.DEVICE_TO_HOST),
    ]

    assert StepDetails("step", spans=spans).non_overlapping().spans == (
        (0, 10, EventType.HOST_COMPUTE),
        (10, 20, EventType.DEVICE_COMPUTE_32),
        (20, 30, EventType.HOST_COMPUTE),
        (30, 40, EventType.UNKNOWN_TIME),
        (40, 50, EventType.DEVICE_TO_HOST),
    )
    assert StepDetails("empty").non_overlapping() == StepDetails("empty")


def test_a_trace_gives_markers_collectives_and_transfers(two_devices):
    details = two_devices.step_details()[3]

    assert details.name == "ProfilerStep#3"
    assert [marker[:3] for marker in details.markers] == [
        (0, 100, MarkerKind.EXPLICIT_HOST),
        (10, 32, MarkerKind.DEVICE),
        (20, 130, MarkerKind.DEVICE),
    ]
    assert details.collectives == {1: (Collective(40, 130, "ncclKernel_AllReduce"),)}
    assert details.transfers == {
        EventType.HOST_TO_DEVICE: Transfers(count=2, bytes=80, time_ns=15),
        EventType.DEVICE_TO_DEVICE: Transfers(count=0, bytes=0, time_ns=0),
        EventType.DEVICE_TO_HOST: Transfers(count=1, bytes=None, time_ns=2),
    }


def test_combining_the_devices_gives_the_whole(two_devices):
    first, second = two_devices.step_details(0), two_devices.step_details(1)

    assert first != second
    assert first.combine(second) == second.combine(first) == two_devices.step_details()
    assert (first.step_times, second.step_times) == ({3: (0, 100)}, {3: (20, 130)})


def test_a_map_keeps_steps_that_only_one_side_has():
    twice = [TypedSpan(0, 5, EventType.HOST_COMPUTE), TypedSpan(2, 9, EventType.HOST_COMPUTE)]

    combined = StepMap({2: StepDetails("b", spans=twice)}).combine({1: StepDetails("a")})

    assert list(combined) == [1, 2]
    assert combined.non_overlapping()[2].spans == ((0, 9, EventType.HOST_COMPUTE),)


def test_details_print(two_devices):
    lines = str(two_devices.step_details()).splitlines()

    assert lines[0] == "step 3 'ProfilerStep#3': 110 ns"
    assert "  collectives on device 1: 1, 90 ns" in lines
    assert "  HOST_TO_DEVICE copies: 2, 15 ns, 80 bytes" in lines
    assert "  DEVICE_TO_HOST copies: 1, 2 ns, size not recorded" in lines
