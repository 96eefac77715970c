import gzip
import json
import re

import pytest

import stepscope
from places import RECORDINGS
from trace_file import TraceFile, rows

US = 1000


def run(path, kernels_us, operator="aten::mm", inner=None, vendor="cuda", kernel="gemm"):
    """A step for each time, of which the kernel takes all but 10 us."""
    file, now = TraceFile(path), 0
    for number, kernel_us in enumerate(kernels_us):
        end = now + (10 + kernel_us) * US
        file.step(number, now, end)
        file.operator(operator, now, now + 10 * US)
        if inner:
            file.operator(inner, now + US, now + 9 * US)
        call = file.call(
            now + 2 * US,
            now + 8 * US,
            {"cuda": "cudaLaunchKernel", "rocm": "hipLaunchKernel"}[vendor],
        )
        file.kernel(kernel, now + 10 * US, end, call)
        now = end
    return file.write()


def diff(base, new):
    return stepscope.diff(stepscope.load(base), stepscope.load(new))


def test_runs_of_different_lengths_are_compared_by_their_mean_step(tmp_path):
    table = diff(run(tmp_path / "a.json", [90] * 2), run(tmp_path / "b.json", [100, 110, 120] * 2))

    changed = table[table["change_ns"] != 0]
    assert rows(changed, "kind", "name", "base_ns", "new_ns", "change_ns") == [
        ("step", "step", 100 * US, 120 * US, 20 * US),
        ("category", "device_compute", 90 * US, 110 * US, 20 * US),
        ("family", "matmul", 90 * US, 110 * US, 20 * US),
        ("kernel", "gemm", 90 * US, 110 * US, 20 * US),
        ("operator_device", "aten::mm", 90 * US, 110 * US, 20 * US),
    ]
    assert rows(changed.dropna(subset="base_calls"), "base_calls", "new_calls") == [
        (2, 6),
        *[(1, 1)] * 3,
    ]


def test_a_kernel_that_only_one_side_has_appeared_or_is_gone(tmp_path, command):
    base = run(tmp_path / "a.json", [90] * 2, kernel="old_gemm")
    new = run(tmp_path / "b.json", [30] * 3, kernel="new_gemm")

    table, shown = diff(base, new), command("diff", base, new).out

    assert rows(table[table["kind"] == "kernel"], "name", "base_ns", "new_ns", "status") == [
        ("old_gemm", 90 * US, 0, "gone"),
        ("new_gemm", 0, 30 * US, "appeared"),
    ]
    beside = shown.partition("Kernels of aten::mm")[2].splitlines()[1:3]
    assert [(line.split()[0], line.split()[-1]) for line in beside] == [
        ("old_gemm", "before"),
        ("new_gemm", "now"),
    ]


def test_across_vendors_a_kernel_is_listed_under_the_operator_that_both_have(tmp_path, command):
    base = run(tmp_path / "a.json", [90], "aten::conv", "aten::cudnn_conv", kernel="cudnn_k")
    new = run(tmp_path / "b.json", [30], "aten::conv", "aten::miopen_conv", "rocm", "miopen_k")

    beside = command("diff", base, new).out.partition("Kernels of aten::conv ")[2]

    assert [line.split()[0] for line in beside.splitlines()[1:3]] == ["cudnn_k", "miopen_k"]


def test_half_precision_brought_the_nvjet_kernels_to_our_h100(command):
    base, new = (RECORDINGS / f"h100/precision_{one}.json.gz" for one in ("before", "after"))
    events = json.loads(gzip.decompress(new.read_bytes()))["traceEvents"]
    names = {one["name"] for one in events if one.get("cat") == "kernel" and "nvjet" in one["name"]}

    table, shown = diff(base, new), command("diff", base, new, columns=200).out

    nvjet = table[table["name"].str.contains("nvjet")]
    assert set(rows(nvjet, "kind", "name", "status")) == {
        ("kernel", one, "appeared") for one in names
    }
    assert [bool(re.search(f"{one} .* appeared", shown)) for one in names] == [True] * 3
    for line, path in zip(shown.splitlines(), (base, new), strict=False):
        assert f"{path}; cuda: NVIDIA H100 80GB HBM3" in line


def test_the_margin_is_that_of_welchs_interval(tmp_path):
    """Each side has a variance of 100 in 3 steps, so t is that of 4 degrees of freedom."""
    table = diff(run(tmp_path / "a.json", [90, 100, 110]), run(tmp_path / "b.json", [95, 105, 115]))

    assert table["margin_ns"][0] == pytest.approx(2.776 * (200 / 3) ** 0.5 * US, abs=1)


@pytest.mark.parametrize(
    ("base", "new", "said"),
    [
        (
            [90, 100, 110],
            [95, 105, 115],
            "slower by 5.00 us (4.5%): 110 us to 115 us. That is within",
        ),
        (
            [99, 100, 101],
            [49, 50, 51],
            "faster by 50.0 us (45.5%): 110 us to 60.0 us. That is beyond",
        ),
        ([100], [100], "unchanged, at 110 us. With a single step"),
    ],
)
def test_the_change_is_set_against_the_spread(tmp_path, command, base, new, said):
    result = command(
        "diff", run(tmp_path / "a.json", base), run(tmp_path / "b.json", new), columns=200
    )

    assert result.status == 0
    assert said in result.out


def test_what_appeared_and_what_went_away_is_named(tmp_path):
    table = diff(run(tmp_path / "a.json", [90]), run(tmp_path / "b.json", [50], "aten::bmm"))

    assert rows(table[table["kind"] == "operator_device"], "name", "status", "change_ns") == [
        ("aten::mm", "gone", -90 * US),
        ("aten::bmm", "appeared", 50 * US),
    ]


def test_between_vendors_their_own_operators_count_under_the_shared_one(tmp_path):
    base = run(tmp_path / "a.json", [90], "aten::_convolution", "aten::cudnn_convolution")
    new = run(tmp_path / "b.json", [50], "aten::_convolution", "aten::miopen_convolution", "rocm")

    table = diff(base, new).query("kind.str.startswith('operator')")

    assert rows(table, "name", "base_ns", "new_ns", "base_calls", "status") == [
        ("aten::_convolution", 90 * US, 50 * US, 1, None),
        ("aten::_convolution", 10 * US, 10 * US, 1, None),
    ]
    assert set(table["includes"]) == {"aten::cudnn_convolution, aten::miopen_convolution"}


def test_device_time_that_was_not_recorded_is_not_zero(tmp_path, file, command):
    file.step(0, 0, 100 * US)
    file.operator("aten::mm", 0, 100 * US)
    base = run(tmp_path / "a.json", [90])

    table = diff(base, file.write()).query("kind == 'family'")

    assert rows(table, "base_ns", "new_ns", "status") == [(90 * US, None, None)]
    assert "new: no_device_events" in command("diff", base, file.path).err


def test_steps_with_nothing_in_them_are_compared_too(file):
    file.step(0, 0, 100)

    assert rows(diff(file.write(), file.path), "name", "change_ns") == [("step", 0), ("other", 0)]


@pytest.mark.parametrize(
    ("new_us", "limit", "status"), [(100, 5, 1), (100, "9.9%", 1), (100, 10, 0), (10, 0, 0)]
)
def test_the_gate_fails_only_above_its_percentage(tmp_path, command, new_us, limit, status):
    base, new = run(tmp_path / "a.json", [90] * 2), run(tmp_path / "b.json", [new_us] * 3)

    result = command("diff", base, new, "--fail-above", limit, "--format", "json")

    assert result.status == status
    assert result.json[0]["new_ns"] == (10 + new_us) * US


def test_each_side_can_have_its_own_steps(tmp_path, command):
    path = run(tmp_path / "a.json", [90, 140, 190])

    step, *_ = command(
        "diff", path, path, "--steps", 0, "--new-steps", "1:", "--format", "json"
    ).json

    assert (step["base_ns"], step["new_ns"]) == (100 * US, 175 * US)


def test_the_markdown_has_the_verdict_the_gate_and_names_as_text(tmp_path, command):
    base, new = (
        run(tmp_path / "a.json", [90] * 2),
        run(tmp_path / "b.json", [140] * 2, "<img>|@all"),
    )

    result = command("diff", base, new, "--fail-above", 5, "-o", tmp_path / "comment.md")

    text = (tmp_path / "comment.md").read_text()
    assert result.status == 1
    assert text.startswith("**The mean step got slower by 50.0 us (50.0%)")
    assert "Failed: the step got slower by more than 5%." in text
    assert r"| \<img\>\|\@all | 0 | 140 us | +140 us |" in text


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["--fail-above", "-1"], "a percentage"),
        (["--fail-above", "nan"], "a percentage"),
        (["--new-steps", "7"], "NEW: no step"),
    ],
)
def test_bad_usage_is_no_failed_gate(tmp_path, command, more, said):
    result = command("diff", path := run(tmp_path / "a.json", [90]), path, *more)

    assert (result.status, said in result.err) == (2, True)
