"""The later columns of `kernels`, and `sequences` and `counters`."""

import pytest

from stepscope import table
from trace_file import column, load_one, rows

OCCUPANCY = "est. achieved occupancy %"


def test_a_kernel_has_its_spread_operators_and_main_launch_shape(file):
    small = {"grid": [2, 1, 1], "block": [64, 1, 1], OCCUPANCY: 10, "registers per thread": 32}
    large = small | {"grid": [900, 1, 1], OCCUPANCY: 60}
    for start, operator, length, args in [
        (0, "a", 10, small),
        (100, "a", 10, small),
        (200, "b", 80, large),
    ]:
        file.operator(operator, start, start + 9)
        file.kernel(
            "k", start + 10, start + 10 + length, file.call(start + 1, start + 5), args=args
        )

    found = file.table("kernels")

    assert rows(found, "min_ns", "median_ns", "p95_ns", "max_ns", "std_ns") == [
        (10, 10, 73, 80, 33)
    ]
    assert rows(found, "operators", "grid", "registers") == [("b, a", "[900, 1, 1]", 32)]
    assert found["occupancy"].tolist() == pytest.approx([0.5])


def test_an_occupancy_that_the_profiler_could_not_estimate_is_null(file):
    file.kernel("large", 0, 20, args={OCCUPANCY: 0, "warps per SM": 11.6})
    file.kernel("tiny", 30, 40, args={OCCUPANCY: 0, "warps per SM": 0.05})

    assert rows(file.table("kernels"), "occupancy") == [(None,), (0,)]


def test_the_launch_shape_may_be_on_the_call_or_in_a_stat(file, xplane):
    file.kernel("k", 10, 20, file.launch(0, 5, "hipLaunchKernel", args={"block": [128, 1, 1]}))
    xplane.kernel("k", 10, 20)

    assert file.table("kernels")["block"].tolist() == ["[128, 1, 1]"]
    assert rows(xplane.table("kernels"), "block", "registers") == [("[128, 1, 1]", 32)]


def test_by_family_keeps_kernels_that_have_none(command, file):
    for start, (name, length) in enumerate([("volta_sgemm", 10), ("nvjet_tst", 30), ("zzz", 5)]):
        file.kernel(name, start * 50 + 10, start * 50 + 10 + length, file.call(start, start + 1))

    assert rows(file.table("kernels", by="family"), "family", "total_ns", "tensor_core_share") == [
        ("matmul", 40, 0.75),
        (None, 5, None),
    ]
    assert "takes name, family, not 'size'" in command("kernels", "missing", "--by", "size").err


def in_a_row(file, names, stream=7):
    for position, name in enumerate(names.split()):
        file.kernel(name, position * 20, position * 20 + len(name), stream=stream)


def test_a_sequence_that_repeats_back_to_back_is_found_once(file):
    in_a_row(file, "a bb ccc " * 5)

    assert rows(file.table("sequences"), "kernels", "count", "total_ns", "fusable_ns") == [
        ("a -> bb -> ccc", 5, 30, 15)
    ]


def test_a_matrix_kernel_only_leads_and_a_stream_or_collective_ends_a_sequence(file):
    in_a_row(file, "gemm bias gemm bias all_reduce x all_reduce x y")
    in_a_row(file, "y z", stream=8)
    in_a_row(file, "z", stream=9)

    assert column(file.table("sequences"), "count", by="kernels") == {"gemm -> bias": 2}


def test_runs_of_one_kernel_do_not_overlap(file):
    in_a_row(file, "a " * 7)

    assert column(file.table("sequences"), "count", by="kernels") == {"a -> a": 3}


def test_counters_are_summed_by_kernel(file):
    for start, value in ((0, 3), (10, 5)):
        args = {"fma.sum": value, "correlation": 9, "unit": "none"}
        file.event("cuda_profiler_range", "gemm", start, start + 10, args=args)
    file.events.append({"ph": "C", "name": "power", "pid": "C", "ts": 0.005, "args": {"": 250}})

    assert rows(file.table("counters"), "name", "counter", "samples", "total", "max") == [
        ("gemm", "fma.sum", 2, 8, 5),
        ("power", "power", 1, 250, 250),
    ]


def test_the_counters_of_a_real_trace(shared):
    found = table("counters", load_one(shared / "cuda/a100_cupti_counters.json.gz"))

    assert found.groupby("counter")["samples"].sum().tolist() == [77] * 9


def test_without_counters_the_option_is_named(command, file):
    file.kernel("k", 0, 10)

    assert "profiler_metrics" in command("counters", file.write()).err
