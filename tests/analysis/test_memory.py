import subprocess
import sys

import pytest

from stepscope import table
from trace_file import counts, load_one, rows

KNOWN_ALLOCATIONS = """
import sys, torch
with torch.profiler.profile(profile_memory=True) as profiler:
    first = torch.empty(1_000_000, dtype=torch.uint8)
    second = torch.ones(500_000)
    del first
    third = second * 2
    fourth = torch.empty(100, dtype=torch.uint8)
    del second, third
    fifth = torch.zeros(3_000_000, dtype=torch.uint8)
profiler.export_chrome_trace(sys.argv[1])
"""


@pytest.mark.torch
def test_the_peak_of_a_recording_with_known_allocations(tmp_path):
    # In a process of its own, as the host's total outlives each profiler.
    subprocess.run([sys.executable, "-c", KNOWN_ALLOCATIONS, tmp_path / "t.json"], check=True)
    trace = load_one(tmp_path / "t.json")

    assert table("memory", trace)["allocated_bytes"].max() == 4_000_100
    assert rows(table("memory", trace, by="peak"), "device", "peak_bytes", "last_bytes") == [
        (None, 4_000_100, 3_000_100)
    ]
    assert rows(table("memory", trace, by="alive"), "operator", "bytes") == [
        ("aten::ones", 2_000_000),
        ("aten::mul", 2_000_000),
        ("aten::empty", 100),
    ]


def change(file, at, size, address=None, total=None, device=0, name="[memory]"):
    args = {"Device Type": 1, "Device Id": device, "Bytes": size}
    if address is not None:
        args |= {"Addr": address, "Total Allocated": total, "Total Reserved": 4096}
    file.event("cpu_instant_event", name, at, at, args=args)
    file.events[-1]["ph"] = "i"


@pytest.fixture
def two_steps(file):
    file.step(0, 0, 100)
    file.operator("aten::mm", 10, 30)
    file.operator("aten::empty", 12, 18)
    change(file, 15, 300, 2**63 + 1, 1300)
    change(file, 20, 900, 2**63 + 2, 2200)
    change(file, 25, -900, 2**63 + 2, 1300)
    change(file, 40, 50, 7, 50, device=1)
    file.step(1, 100, 200)
    file.operator("aten::add", 110, 130)
    change(file, 115, 200, 2**63 + 2, 1500)
    change(file, 120, 10**9, 0, 1500, name="[OutOfMemory]")
    change(file, 150, -300, 2**63 + 1, 1200)
    return file


def test_each_device_has_its_own_peak(two_steps):
    columns = ("device", "peak_bytes", "reserved_bytes", "first_bytes", "start_ns", "operator")

    assert rows(two_steps.table("memory", by="peak"), *columns) == [
        (0, 2200, 4096, 1000, 20, "aten::mm"),
        (1, 50, 4096, 0, 40, None),
    ]
    assert counts(two_steps.load())["out_of_memory"] == 1


def test_blocks_from_earlier_steps_are_alive_at_a_later_steps_peak(two_steps):
    alive = two_steps.table("memory", by="alive", steps=range(1, 2)).query("device == 0")

    assert rows(alive, "operator", "bytes", "step") == [
        ("(before the recording)", 1000, None),
        ("aten::mm", 300, 0),
        ("aten::add", 200, 1),
    ]


def test_a_step_with_no_allocation_has_the_level_that_it_inherits(two_steps):
    peaks = two_steps.table("memory", by="peak", steps=range(1, 2))

    assert rows(peaks, "device", "peak_bytes", "operator") == [
        (0, 1500, "aten::add"),
        (1, 50, None),
    ]


def test_allocations_by_operator(two_steps):
    columns = ("operator", "allocations", "allocated_bytes", "freed_bytes", "at_peak_bytes")

    assert rows(two_steps.table("memory", by="operator").query("device == 0"), *columns) == [
        ("aten::mm", 2, 1200, 900, 1200),
        ("aten::add", 1, 200, 0, 0),
        (None, 0, 0, 300, 0),
    ]


def test_the_peak_may_be_the_level_that_the_recording_began_with(file):
    file.operator("aten::mm", 0, 30)
    change(file, 10, -500, 1, 500)
    change(file, 20, 100, 2, 600)

    assert rows(file.table("memory", by="peak"), "peak_bytes", "operator") == [(1000, None)]
    assert rows(file.table("memory", by="alive"), "bytes") == [(1000,)]


def test_without_totals_they_are_counted_and_said_to_be_relative(command, file):
    file.operator("aten::mm", 0, 40)
    for at, size in ((10, 100), (20, 50), (30, -100)):
        change(file, at, size)

    assert file.table("memory")["allocated_bytes"].tolist() == [100, 150, 50]
    assert rows(file.table("memory", by="alive"), "operator") == [("(no addresses recorded)",)]
    assert "relative_memory" in command("memory", file.write()).err


@pytest.mark.parametrize("view", ["time", "peak", "alive", "operator"])
def test_without_memory_events_the_option_is_named(command, file, view):
    file.operator("aten::mm", 0, 40)

    result = command("memory", file.write(), "--by", view, "--format", "json")

    assert result.json == []
    assert "profile_memory=True" in result.err


def test_a_tpus_peak_is_the_one_that_its_allocator_reports(shared):
    trace = load_one(shared / "xplane/jax_tpu_v6e.xplane.pb")
    reported = {}
    for args in trace.args(trace.events.query("role == 'memory'").index):
        device = args["index_on_host"]
        reported[device] = max(reported.get(device, 0), args["peak_bytes_in_use"])

    assert dict(rows(table("memory", trace, by="peak"), "device", "peak_bytes")) == reported
