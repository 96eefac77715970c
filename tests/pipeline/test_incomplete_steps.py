"""Steps that are not whole count in no mean, gain or gate. Most traces are simulated."""

import gzip
import json
import shutil

import pytest

import stepscope
from places import RECORDINGS
from report_page import report_of
from trace_file import TraceFile, counts, load_one, rows

US, MS = 1_000, 1_000_000
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def training(path, step_ms, steps, rank=None, wait_ms=0, devices=True):
    """Each step waits for data, and then runs four products of a millisecond."""
    file = TraceFile(path)
    if rank is not None:
        file.metadata["distributedInfo"] = {"rank": rank, "world_size": 3}
    for number in range(steps):
        start = number * step_ms * MS
        file.step(number + 1, start, start + step_ms * MS)
        if wait_ms:
            file.annotation(LOADER, start, start + wait_ms * MS)
        for at in range(start + wait_ms * MS, start + (wait_ms + 4) * MS, MS):
            if devices:
                file.run("aten::mm", at, at + 20 * US, "gemm", at + 20 * US, at + MS)
            else:
                file.operator("aten::mm", at, at + MS)
    return file


def with_stub(file, holding="nothing"):
    """Add the marker that the last prof.step() opens, with what follows a loop."""
    markers = [one for one in file.events if one["name"].startswith("ProfilerStep")]
    start = sum(round(one["dur"] * US) for one in markers)
    file.step(len(markers) + 1, start, start + 300 * US)
    if holding == "the loader's end":
        file.annotation(LOADER, start + 10 * US, start + 200 * US)
        file.operator("aten::randperm", start + 20 * US, start + 90 * US)
    elif holding == "a read of the loss":
        file.operator("aten::detach", start + 2 * US, start + 8 * US)
        file.operator("detach", start + 3 * US, start + 7 * US)
        file.operator("aten::item", start + 10 * US, start + 90 * US)
        file.copy(
            "DtoH",
            start + 40 * US,
            start + 42 * US,
            file.call(start + 20 * US, start + 50 * US, "cudaMemcpyAsync"),
        )
    elif holding == "a print of the loss":
        for at in range(start + 10 * US, start + 250 * US, 8 * US):
            file.operator("aten::masked_select", at, at + 3 * US)
            file.operator("aten::item", at + 4 * US, at + 6 * US)
    elif holding == "the profiler's sync":
        file.call(start + 10 * US, start + 200 * US, "cudaDeviceSynchronize")
    return file


def complete(trace):
    return stepscope.table("steps", trace)["complete"].tolist()


def cut_before(file, is_lost):
    """Write the file as far as its first lost event."""
    first = next(at for at, event in enumerate(file.events) if is_lost(event))
    whole = bytes(file)
    file.path.write_bytes(whole[: whole.index(json.dumps(file.events[first]).encode()) + 20])
    return file.path


def by_sections(file):
    """PyTorch writes the host's operators first, and the runtime's and device's events after."""
    file.events.sort(key=lambda event: event["cat"] in ("cuda_runtime", "kernel"))
    file.metadata["deviceProperties"] = [{"id": 0, "name": "NVIDIA H100"}]
    return file


@pytest.mark.parametrize("whole", [0, 1, 2, 4])
@pytest.mark.parametrize(
    "holding",
    [
        *("nothing", "the loader's end", "the profiler's sync"),
        *("a read of the loss", "a print of the loss"),
    ],
)
def test_the_stub_after_the_loop_is_incomplete(tmp_path, whole, holding):
    file = with_stub(training(tmp_path / "t.json", 10, whole), holding)

    assert complete(file.load()) == [True] * whole + [False]


def test_a_step_after_a_warm_up_with_far_more_events_is_complete(file):
    file.step(1, 0, 900 * MS)
    for at in range(0, 100 * MS, MS):
        file.operator("aten::zeros", at, at + 10 * US)
    file.step(2, 900 * MS, 905 * MS)
    file.operator("aten::mm", 900 * MS, 904 * MS)

    assert complete(file.load()) == [True, True]


def test_a_step_that_replays_a_graph_is_complete(tmp_path):
    file = training(tmp_path / "t.json", 10, 2)
    file.step(3, 20 * MS, 25 * MS)
    replay = file.call(20 * MS, 20 * MS + 20 * US, "cudaGraphLaunch")
    for at in range(20 * MS + 100 * US, 24 * MS, 500 * US):
        file.kernel("gemm", at, at + 400 * US, replay)

    assert complete(file.load()) == [True] * 3


def test_a_last_step_with_a_smaller_batch_is_complete(file):
    for number, passes in enumerate([8, 9, 3]):
        file.step(number + 1, start := number * 10 * MS, start + passes * MS)
        for at in range(start, start + passes * MS, MS):
            file.operator("aten::mm", at, at + MS)

    assert complete(file.load()) == [True] * 3


def test_a_lone_step_of_plain_python_is_complete(file):
    file.step(5, 0, 200 * MS)

    assert complete(file.load()) == [True]


def test_a_stub_does_not_get_a_slower_run_through_the_gate(tmp_path, command):
    base = training(tmp_path / "base.json", 21, 3).write()
    slower = with_stub(training(tmp_path / "slower.json", 38, 1)).write()

    result = command("diff", base, slower, "--fail-above", 5, "--format", "json")

    assert (result.status, result.json[0]["new_ns"]) == (1, 38 * MS)


def test_a_stub_counts_in_no_mean_or_gain(tmp_path):
    whole = training(tmp_path / "whole.json", 10, 2, wait_ms=5).load()
    trace = with_stub(training(tmp_path / "stub.json", 10, 2, wait_ms=5)).load()

    for name, options in [
        ("findings", {}),
        ("whatif", {"scale": {"input": 0}}),
        ("critical-path", {}),
        ("idle", {"by": "cause"}),
        ("queue", {"by": "stream"}),
    ]:
        assert stepscope.table(name, trace, **options).equals(
            stepscope.table(name, whole, **options)
        )
    assert rows(stepscope.table("findings", trace), "code", "gain_ns")[0] == ("input", 5 * MS)
    assert "mean step's 10.0 ms" in stepscope.summary(trace)
    assert "1 incomplete step left out" in stepscope.summary(trace)


def test_with_only_a_stub_nothing_is_known(tmp_path, command):
    stub = with_stub(TraceFile(tmp_path / "stub.json")).write()
    base = training(tmp_path / "base.json", 10, 2).write()

    gate = command("diff", base, stub, "--fail-above", 5)

    assert (gate.status, gate.out) == (2, "")
    assert "no complete step" in gate.err
    assert "time not known" in command("summary", stub).out
    assert "not known" in command("findings", stub).out
    assert "Mean step Not known" in report_of(stepscope.load(stub), tmp_path).text


@pytest.mark.parametrize("suffix", [".json", ".parquet", ".xplane.pb"])
def test_an_export_keeps_which_steps_are_complete(tmp_path, suffix):
    trace = with_stub(training(tmp_path / "t.json", 10, 2)).load()

    stepscope.export(trace, tmp_path / f"export{suffix}")

    assert complete(load_one(tmp_path / f"export{suffix}")) == [True, True, False]


def test_an_export_that_does_not_list_its_incomplete_steps_is_judged(tmp_path):
    stepscope.export(with_stub(training(tmp_path / "t.json", 10, 1)).load(), tmp_path / "e.json")
    content = json.loads((tmp_path / "e.json").read_bytes())
    del content["stepscopeExport"]["ranks"][0]["incomplete_steps"]
    (tmp_path / "e.json").write_text(json.dumps(content))

    assert complete(load_one(tmp_path / "e.json")) == [True, False]


@pytest.mark.parametrize(
    ("category", "expected"),
    [("cpu_op", [False] * 3), ("kernel", [True, True, False, False])],
)
def test_a_step_that_a_cut_off_file_lost_part_of_is_incomplete(tmp_path, category, expected):
    file = by_sections(training(tmp_path / "t.json", 10, 4))

    trace = load_one(cut_before(file, lambda one: one["cat"] == category and one["ts"] > 22_000))

    assert complete(trace) == expected
    assert counts(trace)["cut_off_steps"] == expected.count(False)


def test_a_step_whose_collective_was_on_a_lost_thread_is_incomplete(tmp_path):
    file = training(tmp_path / "t.json", 10, 4, devices=False)
    for start in range(0, 40 * MS, 10 * MS):
        file.operator("c10d::allreduce_", start + 5 * MS, start + 6 * MS)
        thread = 2 if start % (20 * MS) else 0
        file.annotation("gloo:all_reduce", start + 6 * MS, start + 9 * MS, thread=thread)
    file.events.sort(key=lambda event: (event["tid"], event["ts"]))

    trace = load_one(cut_before(file, lambda one: one["tid"] == 1 and one["ts"] > 32_000))

    assert complete(trace) == [True, False, True, False]


def test_a_step_whose_kernels_ran_after_the_recording_is_incomplete(tmp_path):
    file = training(tmp_path / "t.json", 10, 3)
    file.events = [one for one in file.events if one["cat"] != "kernel" or one["ts"] < 22_000]

    assert complete(file.load()) == [True, True, False]


@pytest.mark.parametrize("share", [0.62, 0.7, 0.78, 0.9])
def test_a_real_gpu_file_that_is_cut_off_has_no_complete_step_with_less_work(tmp_path, share):
    whole = RECORDINGS / "h100" / "precision_before.json.gz"
    content = gzip.decompress(whole.read_bytes())
    (tmp_path / "cut.json").write_bytes(content[: int(share * len(content))])

    steps, left = (
        stepscope.table("steps", load_one(one)) for one in (whole, tmp_path / "cut.json")
    )

    columns = ["step", "duration_ns", "device_compute_ns"]
    assert not left["complete"].all()
    assert set(rows(left[left["complete"]], *columns)) <= set(rows(steps, *columns))


def test_a_file_that_is_cut_off_after_its_events_has_lost_no_step(tmp_path):
    file = training(tmp_path / "t.json", 10, 2)
    file.path.write_bytes(bytes(file)[:-1] + b', "traceName": "t')

    assert complete(load_one(file.path)) == [True, True]


def test_a_cut_off_side_shows_no_gain(tmp_path, command):
    base = by_sections(training(tmp_path / "base.json", 10, 4)).write()
    new = by_sections(training(tmp_path / "new.json", 10, 4))
    cut_before(new, lambda one: one["cat"] == "kernel" and one["ts"] > 22_000)

    result = command("diff", base, new.path, "--fail-above", 5, "--format", "json")

    assert result.status == 0
    assert {row["change_ns"] for row in result.json} == {0}


def job(folder, ranks, step_ms=20):
    folder.mkdir()
    for rank in ranks:
        training(folder / f"rank{rank}.json", step_ms, 3, rank, 9 if rank == 1 else 0).write()
    return folder


@pytest.mark.parametrize("swapped", [False, True])
def test_a_side_that_lacks_a_rank_shows_no_change_and_passes_no_gate(tmp_path, command, swapped):
    sides = [job(tmp_path / "whole", [0, 1, 2]), job(tmp_path / "lacking", [0, 2])]

    result = command("diff", *sides[:: -1 if swapped else 1], "--fail-above", 5, "--format", "json")

    assert result.status == 2
    assert "has no complete step of rank 1" in result.err
    assert {row["change_ns"] for row in result.json} == {0}


def test_the_ranks_that_are_there_can_fail_the_gate(tmp_path, command):
    base, new = job(tmp_path / "base", [0, 1, 2]), job(tmp_path / "new", [0, 2], step_ms=30)

    assert command("diff", base, new, "--fail-above", 5).status == 1


def test_two_runs_that_record_the_same_ranks_can_pass_the_gate(tmp_path, command):
    base, new = job(tmp_path / "base", [0]), job(tmp_path / "new", [0])

    assert command("diff", base, new, "--fail-above", 5).status == 0


def test_a_device_that_does_almost_nothing_keeps_its_rows_and_counts_in_no_mean(tmp_path):
    base, file = (training(tmp_path / name, 10, 2) for name in ("base.json", "new.json"))
    file.fill(5 * MS, 5 * MS + US, device=1)
    trace = file.load()

    assert stepscope.table("steps", trace)["device"].tolist() == [0, 1, 0, 1]
    assert set(stepscope.diff(base.load(), trace)["change_ns"]) == {0}
    assert "Almost nothing ran on device 1" in stepscope.summary(trace)
    assert "Device idle 6.08 ms" in stepscope.summary(trace)


def test_files_of_different_runs_pass_no_gate(tmp_path, command):
    whole, mixed = RECORDINGS / "gloo" / "slow_loader", tmp_path / "mixed"
    shutil.copytree(whole, mixed)
    shutil.copy(RECORDINGS / "gloo" / "balanced" / "rank1.json.gz", mixed)

    result = command("diff", whole, mixed, "--fail-above", 5)

    assert (result.status, result.out) == (2, "")


def test_one_ranks_file_is_compared_with_that_rank_of_a_whole_job(tmp_path, command):
    whole = job(tmp_path / "whole", [0, 1, 2])

    result = command("diff", whole, whole / "rank0.json", "--format", "json")

    assert {row["change_ns"] for row in result.json} == {0}


def test_a_device_that_does_almost_nothing_stretches_no_window(tmp_path):
    file = training(tmp_path / "t.json", 10, 2)
    file.fill(
        500 * MS, 500 * MS + US, file.call(15 * MS, 15 * MS + US, "cudaMemsetAsync"), device=1
    )

    assert set(file.table("steps")["duration_ns"]) == {10 * MS}
