"""Simulated files. They follow unitrace's source, and the start of two published traces."""

import pytest
from pandas.testing import assert_frame_equal

import stepscope
from simulation.dialects import KERNELS, as_new_xpu
from simulation.run import Run
from stepscope import table
from trace_file import column, counts, load_one, recorded
from unitrace_file import UnitraceFile, as_unitrace


@pytest.mark.slow
@pytest.mark.parametrize("names_last", [False, True])
def test_a_simulated_run_gives_the_tables_of_its_pytorch_trace(names_last):
    run = Run()

    ours = load_one(as_unitrace(run, KERNELS).content(names_last))
    theirs = load_one(as_new_xpu(run).encode())

    # unitrace records no input types, so the precision of most kernels is not known.
    unknown = ["device", "compute_16_ns", "compute_32_ns", "precision", "grid", "block"]
    for name in ("steps", "kernels"):
        assert_frame_equal(
            *(table(name, one).drop(columns=unknown, errors="ignore") for one in (ours, theirs))
        )
    assert_frame_equal(
        *(
            table("operators", one).query("kind == 'operator'").reset_index(drop=True)
            for one in (ours, theirs)
        )
    )
    assert set(table("kernels", ours)["block"]) == {"[256, 1, 1]"}
    assert ours.events["bytes"].sum() == theirs.events["bytes"].sum()
    assert (ours.vendor, ours.devices) == ("xpu", (1,))
    assert ours.describe_device(1) == "Intel(R) Arc(TM) Pro B60 Graphics"
    assert not [one for one in ours.diagnostics if one.warning]


def test_one_call_may_submit_many_commands_and_a_barrier_is_no_work():
    file = UnitraceFile()
    file.on_host("urEnqueueKernelLaunch", 0, 900)
    ids = file.on_host("zeCommandQueueExecuteCommandLists", 0, 500, submits=3)
    file.command("Tile #0: gemm_kernel[SIMD16 {8; 1; 1} {64; 1; 1}]", 1000, 2000, ids[0])
    file.command("zeCommandListAppendBarrier", 2000, 7000, ids[1])
    file.command("zeCommandListAppendMemoryCopy(M2D)[4]", 7000, 7250, ids[2])

    trace = load_one(file.content())

    events = recorded(trace)
    work = events.query("launch >= 0")
    assert column(work, "type") == {"gemm_kernel": 140, "zeCommandListAppendMemoryCopy(M2D)": 80}
    assert set(events["name"][work["launch"]]) == {"zeCommandQueueExecuteCommandLists"}
    assert work["long_name"].iloc[0] == "Tile #0: gemm_kernel[SIMD16 {8; 1; 1} {64; 1; 1}]"
    assert table("devices", trace)["busy_ns"].tolist() == [1250]


def test_a_file_of_the_device_alone_names_the_option_that_records_calls():
    file = UnitraceFile(device="0:29:0:0 #0.1")
    file.command("gemm_kernel", 250, 1000)

    trace = load_one(file.content())

    (unlinked,) = (one for one in trace.diagnostics if one.code == "unlinked_device_events")
    assert "--chrome-call-logging" in unlinked.message
    assert table("devices", trace)[["device", "busy_ns"]].to_numpy().tolist() == [[0, 750]]


@pytest.fixture
def ranks():
    files = {rank: UnitraceFile(rank) for rank in (5, 2)}
    for rank, file in files.items():
        (id,) = file.on_host("zeCommandListAppendLaunchKernel", 0, 500, submits=1)
        file.command("gemm_kernel", 1000, 1000 + rank, id)
    return files


def test_ranks_come_from_the_names_of_processes(ranks, tmp_path):
    for name, file in zip("ab", ranks.values(), strict=True):
        (tmp_path / f"python.{name}.json").write_bytes(file.content(names_last=name == "a"))

    assert column(table("devices", stepscope.load(tmp_path)), "busy_ns", by="rank") == {2: 2, 5: 5}


def test_a_merged_file_gives_its_ranks_back(ranks):
    ranks[5].lines += [*ranks[2].names, *ranks[2].lines]

    traces = stepscope.load(ranks[5].content())

    assert column(table("devices", traces), "busy_ns", by="rank") == {2: 2, 5: 5}
    assert all("unlinked_device_events" not in counts(trace) for trace in traces.values())


@pytest.mark.parametrize("format", ["json", "xplane.pb"])
def test_its_export_is_read_as_an_export(tmp_path, format):
    trace = load_one(as_unitrace(Run(1), KERNELS).content())

    stepscope.export(trace, path := tmp_path / f"export.{format}")

    assert_frame_equal(table("steps", load_one(path)), table("steps", trace))
