"""Which file is which rank, and which process has which device."""

import stepscope
from faults.looking import device_time, held, one_step, said, shown, warned, words
from simulated_job import MS, SimulatedJob

SECTION = "Files, ranks and devices"


def odd_names(bench):
    folder = bench.folder / "läufe [2]" / "a b"
    folder.mkdir(parents=True)
    one_step(bench.file(folder / "runa.json"), 55).write()  # what run[a].json matches as a glob

    for name in ("run[a].json", "no extension", "*.txt"):
        path = one_step(bench.file(folder / name)).write()
        assert shown("kernels", held(path), "rank", "name", "total_ns") == [(0, "gemm", 30)]


def folder_with_brackets(bench):
    (folder := bench.folder / "run[a]").mkdir()
    one_step(bench.file(folder / "x")).write()

    result = bench.command("kernels", folder, "--format", "json")

    assert (result.status, result.err, result.json[0]["total_ns"]) == (0, "", 30)


def lone_file_without_a_rank(bench):
    result = bench.command("steps", one_step(bench.file()).write(), "--format", "json")

    assert (result.status, result.err) == (0, "")
    assert [(row["rank"], row["duration_ns"]) for row in result.json] == [(0, 100)]


def content_beats_the_name(bench):
    one_step(bench.file("a-TP-0.json"), 30, rank=1, world_size=2).write()
    one_step(bench.file("b-rank1-TP-0.json"), 40, rank=0, world_size=2).write()

    traces = held(bench.folder)

    assert shown("devices", traces, "rank", "busy_ns") == [(0, 40), (1, 30)]
    assert warned(traces) == {}


def group_ranks_in_names_only(bench):
    one_step(bench.file("DP-0-TP-0.json"), 30).write()
    one_step(bench.file("DP-1-TP-0.json"), 40).write()

    traces = held(bench.folder)

    assert shown("devices", traces, "rank", "busy_ns") == [(0, 30), (1, 40)]
    assert warned(traces) == {"assumed_ranks": 2}


def half_a_job(bench):
    for rank in (0, 2):
        one_step(bench.file(f"{rank}.json"), 30 + rank, rank=rank, world_size=4).write()

    result = bench.command("devices", bench.folder, "--format", "json", "--jobs", 1)

    assert result.status == 0
    assert [(row["rank"], row["busy_ns"]) for row in result.json] == [(0, 30), (2, 32)]
    assert "missing_ranks (2): The job has 4 ranks" in result.err
    assert "no readable file: 1, 3." in words(result.err)


def one_rank_twice(bench):
    one_step(bench.file("first.json"), 30, rank=0, world_size=1).write()
    one_step(bench.file("second.json"), 40, rank=0, world_size=1).write()

    latest, other = held(bench.folder), stepscope.load(bench.folder, capture="first.json")

    assert shown("kernels", latest, "rank", "calls", "total_ns") == [(0, 1, 40)]
    assert shown("kernels", other, "rank", "calls", "total_ns") == [(0, 1, 30)]
    assert warned(latest) == {"other_captures": 1}
    message = said(latest)["other_captures"]["message"]
    assert "first.json" in message
    assert "second.json" in message


def busy_and_idle_gpu(bench):
    file = one_step(bench.file(), 80)
    file.kernel("gemm", 30, 35, file.call(22, 24), device=1)

    traces = held(file.write())

    idle = stepscope.table("idle", traces).groupby("device")["idle_ns"].sum()
    assert shown("steps", traces, "device", "device_compute_ns") == [(0, 80), (1, 5)]
    assert shown("devices", traces, "device", "busy_ns") == [(0, 80), (1, 5)]
    assert idle.to_dict() == {0: 20, 1: 95}
    assert "from 5.0% (rank 0, device 1) to 80.0% (rank 0, device 0)" in stepscope.summary(traces)


def _process(file, process, device, launches):
    """`launches` has the id, the operator's name and start, and its kernel's start and end."""
    for id, name, start, *kernel in launches:
        if name:
            file.operator(name, start, start + 8, process=process)
            args = {"correlation": id}
            call = ("cuda_runtime", "cudaLaunchKernel", start + 2, start + 4)
            file.event(*call, process=process, args=args)
        if kernel:
            file.kernel("gemm", *kernel, id, device=device)


def _merged(bench, second_device):
    """Both calls of an id come before both kernels, so time cannot tell them apart."""
    file = bench.file()
    _process(file, 100, 0, [(1, "aten::mm", 0, 50, 60), (2, "aten::mm", 20, 100, 110)])
    _process(
        file, 200, second_device, [(1, "aten::bmm", 10, 60, 90), (2, "aten::bmm", 30, 110, 140)]
    )
    return file


def _is_linked_within_processes(path):
    traces = held(path)

    assert device_time(traces) == {"aten::mm": 20, "aten::bmm": 60}
    assert warned(traces) == {"no_steps": 1, "ambiguous_links": 4}


def merged_with_a_gpu_each(bench):
    file = _merged(bench, 1)
    file.events.sort(key=lambda event: event["ts"])
    stepscope.export(file.load(), export := bench.folder / "export.json")

    _is_linked_within_processes(file.path)
    _is_linked_within_processes(export)


def merged_with_one_gpu_number(bench):
    _is_linked_within_processes(_merged(bench, 0).write())


def merged_with_losses(bench):
    file = _merged(bench, 1)
    _process(file, 100, 0, [(3, "aten::mm", 200), (4, "aten::mm", 210, 220, 225)])
    _process(file, 200, 1, [(3, None, 0, 230, 237), (5, "aten::bmm", 200, 240, 241)])

    traces = held(file.write())

    assert device_time(traces) == {"aten::mm": 25, "aten::bmm": 61, "(unattributed)": 7}
    assert {"launches_without_work": 1, "unlinked_device_events": 1}.items() <= warned(
        traces
    ).items()


def external_ids_of_their_own(bench):
    job = SimulatedJob(bench.folder, 2)
    with job.step(0):
        job.compute(MS, extra={1: 3 * MS})
        job.collective(transfer_ns=MS)
        job.compute(MS, extra={0: 2 * MS})
        job.collective(transfer_ns=2 * MS)
    for rank, file in enumerate(job.files):
        for position, event in enumerate(file.events[:: -1 if rank else 1]):
            event["args"]["External id"] = 1 + position

    found = shown("collectives", job.load(), "rank", "wait_ns", "transfer_ns")

    assert sorted(found) == [(0, 0, 2 * MS), (0, 3 * MS, MS), (1, 0, MS), (1, 2 * MS, 2 * MS)]


ROWS = [
    {"odd file names": odd_names, "brackets in a folder's name": folder_with_brackets},
    {"a file that states no rank": lone_file_without_a_rank},
    {
        "names that contradict the metadata": content_beats_the_name,
        "tensor-parallel numbers in names": group_ranks_in_names_only,
    },
    {"half of a job's files": half_a_job},
    {"one rank recorded twice": one_rank_twice},
    {"a busy and an idle device": busy_and_idle_gpu},
    {
        "merged processes with a device each": merged_with_a_gpu_each,
        "merged processes that both have device 0": merged_with_one_gpu_number,
        "merged processes that lost a call and a kernel": merged_with_losses,
    },
    {"each rank numbers its operators differently": external_ids_of_their_own},
]
