from faults import clocks
from faults.layouts import laid_out
from faults.outcomes import CALL, KERNEL, OPERATOR, US, changed, job, partial, table_of
from trace_file import column, rows

SECTION = "Bad times"

_SECOND_KERNEL = job()[KERNEL + 5]


def left_out(**times):
    extra = [_SECOND_KERNEL | {"name": f"broken {n}", **times} for n in range(len(job()))]
    return partial(laid_out(job() + extra), job(), "invalid_times", len(extra))


def zeros_in_a_trace_that_starts_early(bench):
    early = [one | {"ts": one["ts"] - job()[0]["ts"] + 500} for one in job()]
    content = laid_out([*early, _SECOND_KERNEL | {"ts": 0, "dur": 0}])
    partial(content, early, "invalid_times")(bench)


def no_duration_is_valid(bench):
    kernels, found = table_of("kernels", changed(KERNEL, dur=0))

    assert rows(kernels, "calls", "total_ns") == [(2, 400 * US)]
    assert "invalid_times" not in found


def twins_with_other_args(bench):
    twin = job()[OPERATOR] | {"name": "aten::to", "dur": 0}
    operators, found = table_of(
        "operators", [*job(), twin | {"args": {"n": 1}}, twin | {"args": {}}]
    )

    assert column(operators, "calls")["aten::to"] == 2
    assert "duplicate_events" not in found


def overrun(bench):
    events = changed(KERNEL, name="long", dur=1300)  # from 200 to 1500, and the next 1200 to 1600

    kernels, found = table_of("kernels", events)

    assert column(kernels, "overruns") == {"long": 1, "gemm": 0}
    assert column(table_of("launches", events)[0], "overruns") == {"long": True, "gemm": False}
    assert table_of("devices", events)[0]["busy_ns"].tolist() == [1400 * US]
    assert found["overrunning_work"] == 1
    assert "! overrunning_work" in bench.command("kernels", bench.write(laid_out(events))).err


def tiny_overlap(bench):
    kernels, found = table_of("kernels", changed(KERNEL, dur=1004))

    assert kernels["overruns"].tolist() == [0]
    assert "overrunning_work" not in found


def early_kernel(bench):
    launches, found = table_of("launches", changed(KERNEL, ts=job()[CALL]["ts"] - 50))

    assert rows(launches, "operator", "delay_ns") == [("aten::mm", 0), ("aten::mm", 50 * US)]
    assert found["work_before_launch"] == 1


def late_call(bench):
    operators, found = table_of("operators", changed(CALL, dur=150))  # to 270, and its op to 200

    assert column(operators, "device_self_ns")["aten::mm"] == 800 * US
    assert column(operators, "host_self_ns")["aten::mm"] == (20 + 70) * US
    assert found["outlasts_parent"] == 1


def late_operator(bench):
    start = job()[OPERATOR]["ts"]
    events = changed(OPERATOR, dur=890)
    events.append(events[OPERATOR] | {"name": "aten::t", "ts": start + 60, "dur": 835, "args": {}})

    operators, found = table_of("operators", events)

    assert operators["host_self_ns"].min() >= 0
    assert found["outlasts_parent"] == 1
    assert bench.command("critical-path", bench.write(laid_out(events))).status == 0


def unfinished(bench):
    events = changed(OPERATOR + 5, dur=900, args={"finished": False})

    result = bench.command("operators", bench.write(laid_out(events)), columns=999)

    assert column(table_of("operators", events)[0], "host_total_ns")["aten::mm"] == 1000 * US
    assert "! unfinished_operators" in result.err
    assert "not their own: aten::mm." in result.err


ROWS = [
    {
        "half the file at 0": left_out(ts=0, dur=0),
        "zeros in a trace that starts early": zeros_in_a_trace_that_starts_early,
        "a lost start": left_out(ts=0, dur=job()[0]["ts"]),
        "negative durations": left_out(dur=-5),
        "a 32-bit counter that wrapped": left_out(dur=2**32 - 3),
        "a 64-bit counter that wrapped": left_out(dur=(2**64 - 3) / 1000),
        "no duration is valid": no_duration_is_valid,
    },
    {"a kernel far past the next": overrun, "a tiny overlap": tiny_overlap},
    {
        "a kernel before its launch": early_kernel,
        "a call that outlasts its operator": late_call,
        "an operator that outlasts its parent": late_operator,
    },
    clocks.CASES,
]

MORE = {
    "exact duplicates": partial(laid_out(job() + job()[3:]), job(), "duplicate_events", 7),
    "twins with other args": twins_with_other_args,
    "an unfinished operator": unfinished,
}
