import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepscope
from stepscope import NO_LINK, algebra
from trace_file import TraceFile, column, recorded
from xplane_file import field


@pytest.fixture
def trace(file):
    file.metadata["baseTimeNanoseconds"] = 1_000
    for number, start in enumerate((100, 200)):
        file.step(number, start, start + 100)
        file.operator("outer", start + 10, start + 60)
        file.operator("inner", start + 20, start + 40 + 10 * number, args={"n": number})
        call = file.call(start + 25, start + 30)
        file.kernel("gemm", start + 40, start + 90, call, device=number, args={"bytes": 8})
    return file.load(steps_only=True)


def named(trace, name):
    return trace.events.index[trace.events["name"] == name].tolist()


def test_planes_and_lines_are_found(trace):
    plane = algebra.find_plane(trace, "device 1")
    stream, steps = plane.lines

    assert algebra.find_plane(trace, "device 2") is None
    assert [one.device for one in algebra.find_planes(trace, prefix="device")] == [0, 1]
    assert [one.device for one in algebra.find_planes(trace, ["host", "device 1"])] == [None, 1]
    assert (algebra.find_line(plane, stream.id), algebra.find_line(plane, "Steps")) == (
        stream,
        steps,
    )
    assert algebra.find_line(plane, "stream 8") is None


def test_a_plane_is_added_once(trace):
    grown, plane = algebra.find_or_add_plane(trace, "notes")

    assert algebra.find_or_add_plane(grown, "notes") == (grown, plane)
    assert (len(trace.planes), len(grown.planes)) == (3, 4)
    assert algebra.drop_empty(grown).planes == trace.planes


def test_a_stat_is_set_on_those_events_of_the_new_trace_only(trace):
    first, second = named(trace, "gemm")

    changed = algebra.set_stat(algebra.set_stat(trace, first, "bytes", 99), [first], "note", "slow")

    assert changed.args([first]) == [trace.args([first])[0] | {"bytes": 99, "note": "slow"}]
    assert changed.events.loc[[first, second], "bytes"].tolist() == [99, 8]
    assert trace.events.loc[first, "bytes"] == trace.args([first])[0]["bytes"] == 8


def test_an_orphan_gets_its_grandparent_and_links_follow_their_rows(trace):
    smaller = algebra.remove_events(trace, lambda events: events["name"] == "inner")

    device_ns = column(stepscope.table("operators", smaller), "device_self_ns")
    assert (device_ns["outer"], "inner" in device_ns) == (100, False)


def test_removing_a_plane_or_line_removes_its_events(trace):
    without_plane = algebra.remove_planes(trace, ["device 0"])
    without_host = algebra.remove_lines(trace, trace.planes[0].lines)

    assert (without_plane.devices, len(named(without_plane, "gemm"))) == ((1,), 1)
    assert set(without_host.events["launch"]) == {NO_LINK}
    with pytest.raises(stepscope.StepscopeError, match="no plane 'gpu'"):
        algebra.remove_planes(trace, ["gpu"])


def test_selection_by_time_keeps_whole_events_and_cuts_the_windows(trace):
    part = algebra.select_time(trace, 260, 280)

    assert set(part.events["name"]) == {"ProfilerStep#1", "gemm"}
    assert stepscope.table("steps", part)["device_compute_ns"].tolist() == [0, 20]


def test_a_trace_with_nothing_left_is_empty_and_has_no_start(trace):
    nothing = algebra.select(trace, lambda events: events["bytes"] > 8)

    assert (algebra.is_empty(nothing), algebra.is_empty(trace)) == (True, False)
    assert (algebra.start_time(nothing), algebra.start_time(trace)) == (None, 1_100)
    assert algebra.drop_empty(nothing).planes == ()
    assert all(stepscope.table(name, nothing).empty for name in ("kernels", "operators"))


def test_selected_steps_keep_their_breakdown_when_the_host_runs_ahead(file):
    file.step(0, 0, 10)
    file.kernel("late", 50, 60, file.call(1, 2))
    file.step(1, 10, 70)
    file.operator("ahead", 20, 45)

    first = algebra.select_steps(file.load(), 0, 1)

    assert stepscope.table("steps", first)["host_compute_ns"].tolist() == [25]
    assert "ahead" not in set(stepscope.table("operators", first)["name"])


def test_merged_planes_share_the_targets_device_and_equal_lines(trace):
    merged = algebra.merge_planes(trace, "device 1", "device 0")

    assert stepscope.table("devices", merged)[["device", "busy_ns"]].to_numpy().tolist() == [
        [0, 100]
    ]
    assert [line.name for line in merged.planes[1].lines] == ["stream 7", "Steps"]


def test_a_later_capture_of_one_rank_continues_its_steps(trace, file):
    file.metadata["baseTimeNanoseconds"] = 6_000

    merged = algebra.merge(trace, file.load(steps_only=True))

    assert merged.steps["start_ns"].tolist() == [100, 200, 5_100, 5_200]
    assert merged.steps["step"].tolist() == [0, 1, 2, 3]
    assert merged.devices == (0, 1)
    assert merged.events["correlation"].nunique() == 4


def test_another_ranks_planes_stay_apart(trace, file):
    file.metadata["distributedInfo"] = {"rank": 5}

    merged = algebra.merge(trace, file.load())

    assert [plane.name for plane in merged.planes[3:]] == [
        "host [rank 5]",
        "device 0 [rank 5]",
        "device 1 [rank 5]",
    ]
    assert stepscope.table("devices", merged)["busy_ns"].tolist() == [50] * 4
    assert len(merged.steps) == 2


def test_flows_come_from_launches_and_producers(xplane):
    xplane.host("give", 0, 5, _pt=1, _p=7)
    xplane.host("take", 10, 30, "worker", _ct=1, _c=7)
    xplane.kernel("k", 20, 25, xplane.call(11, 12, thread="worker"))

    events = algebra.add_flows(xplane.load()).events

    flows = events[events["flow"] != NO_LINK]
    assert column(flows.assign(origin=flows["flow"].map(events["name"])), "origin") == {
        "take": "give",
        "k": "cuLaunchKernel",
    }


def test_a_fingerprint_tells_programs_apart_and_not_runs(file):
    for device, names in enumerate((["a", "b"], ["b", "a", "b"], ["a", "c"])):
        for position, name in enumerate(names):
            file.kernel(name, 10 * position, 10 * position + device + 1, device=device)
    trace = file.load()

    host, first, again, other = (algebra.fingerprint(trace, plane) for plane in trace.planes)

    assert host is None
    assert first == again != other


def test_the_containing_and_the_overlapping_event(trace):
    (line,) = trace.planes[0].lines

    assert algebra.containing_event(trace, line, 132, 138) == named(trace, "inner")[0]
    assert algebra.containing_event(trace, line, 132, 145) == named(trace, "outer")[0]
    assert algebra.containing_event(trace, line, 190, 210) is None
    assert algebra.overlapping_event(trace, line, 195, 208) == named(trace, "ProfilerStep#1")[0]
    assert algebra.overlapping_event(trace, line, 300, 400) is None


def test_an_aggregate_has_count_total_minimum_and_self_time_under_its_parent(trace):
    events = algebra.aggregate(trace, "host").events

    events["total_ns"] = events["end_ns"] - events["start_ns"]
    events["inside"] = events["parent"].map(events["name"].astype("str")).fillna("")
    columns = ["name", "inside", "occurrences", "total_ns", "min_ns", "self_ns"]
    assert events[columns].to_numpy().tolist() == [
        ["ProfilerStep*", "", 2, 200, 100, 100],
        ["outer", "ProfilerStep*", 2, 100, 50, 50],
        ["inner", "outer", 2, 50, 20, 40],
        ["cudaLaunchKernel", "inner", 2, 10, 5, 10],
    ]


@st.composite
def traces(draw):
    """A trace of nested operators that launch kernels, and what was written into it."""

    def add_operators(start, end, tid, depth):
        edges = sorted(draw(st.sets(st.integers(start, end), max_size=4)))
        for first, last in zip(edges[::2], edges[1::2], strict=False):
            args = {"at": first, "depth": depth}  # an exact duplicate would count once
            file.operator(draw(st.sampled_from("abc")), first, last, thread=tid, args=args)
            if depth < 2:
                add_operators(first, last, tid, depth + 1)

    with tempfile.TemporaryDirectory() as folder:
        file = TraceFile(Path(folder, "trace.json"))
        base_ns = draw(st.integers(0, 500))
        file.metadata = {
            "baseTimeNanoseconds": base_ns,
            "distributedInfo": {"rank": draw(st.integers(0, 1))},
        }
        file.step(draw(st.integers(0, 1)), 0, 300)
        for tid in (1, 2):
            add_operators(1, 200, tid, 0)
        for start in draw(st.sets(st.integers(0, 20), max_size=3)):
            call = file.call(210 + 2 * start, 211 + 2 * start)
            name, device = draw(st.sampled_from("ka")), draw(st.integers(0, 1))
            file.kernel(
                name, 260 + 5 * start, 264 + 5 * start, call, device=device, args={"at": start}
            )
        written = [
            (
                event["name"],
                base_ns + round(event["ts"] * 1000),
                round(event["dur"] * 1000),
                repr(event["args"]),
            )
            for event in file.events
        ]
        return file.load(), written


def contents(trace):
    events = recorded(trace)
    starts, lengths = events["start_ns"] + trace.base_time_ns, events["end_ns"] - events["start_ns"]
    return Counter(
        zip(events["name"], starts, lengths, map(repr, trace.args(events.index)), strict=True)
    )


def links(trace):
    events = trace.events
    identity = events["name"].astype("str") + (events["start_ns"] + trace.base_time_ns).astype(
        "str"
    )
    linked = [events[link].map(identity).fillna("") for link in ("parent", "launch")]
    return Counter(zip(identity, *linked, strict=True))


@pytest.mark.slow
@given(traces(), traces())
def test_a_merge_loses_no_event_time_arg_or_link(first, second):
    merged = algebra.merge(first[0], second[0])

    assert contents(merged) == Counter(first[1] + second[1])
    assert links(merged) == links(first[0]) + links(second[0])
    device_of = {line.id: plane.device for plane in merged.planes for line in plane.lines}
    devices = [None if pd.isna(device) else device for device in merged.events["device"]]
    assert [device_of[line] for line in merged.events["line"]] == devices


@pytest.mark.slow
@given(traces())
def test_an_aggregate_keeps_the_totals(made):
    trace, written = made

    events = algebra.aggregate(trace).events.query("role != 'derived'")

    total_ns = events["end_ns"] - events["start_ns"]
    for name in "abck":
        lengths = [length for own, _, length, _ in written if own == name]
        rows = events["name"] == name
        assert (events["occurrences"][rows].sum(), total_ns[rows].sum()) == (
            len(lengths),
            sum(lengths),
        )
    assert events["self_ns"].sum() == total_ns[events["parent"] == NO_LINK].sum()


@pytest.mark.slow
@given(traces(), st.none() | st.integers(0, 1_000))
def test_sorting_and_normalising_change_only_order_and_base(made, base_ns):
    trace, written = made

    once = algebra.normalize_timestamps(algebra.sort(trace), base_ns)
    twice = algebra.normalize_timestamps(algebra.sort(once), base_ns)

    order = list(zip(once.events["start_ns"], -once.events["end_ns"], strict=True))
    assert order == sorted(order)
    assert once.base_time_ns == (min(event[1] for event in written) if base_ns is None else base_ns)
    assert (contents(once), links(once)) == (Counter(written), links(trace))
    pd.testing.assert_frame_equal(once.events, twice.events)
    pd.testing.assert_frame_equal(stepscope.table("steps", once), stepscope.table("steps", trace))


def test_a_stat_takes_a_mask_and_refuses_what_cannot_be_stored(trace):
    marked = algebra.set_stat(trace, trace.events["name"] == "gemm", "bytes", 1)

    assert marked.events.index[marked.events["bytes"].isin([1])].tolist() == named(trace, "gemm")
    for rows, value in ((999, 1), (0, object())):
        with pytest.raises(stepscope.StepscopeError, match="cannot set"):
            algebra.set_stat(trace, rows, "note", value)


def test_two_hosts_stay_apart_though_neither_states_a_rank(xplane):
    xplane.kernel("k", 0, 5)
    hosts = []
    for name in "ab":
        xplane.tail = field(4, name)
        hosts.append(xplane.load())

    assert algebra.merge(*hosts).devices == (0, 1)


def test_totals_can_be_aggregated_again(trace):
    totals = algebra.aggregate(trace)

    twice = algebra.aggregate(algebra.merge_planes(totals, "device 1", "device 0"))

    assert stepscope.table("kernels", twice)[["calls", "total_ns"]].to_numpy().tolist() == [
        [2, 100]
    ]
