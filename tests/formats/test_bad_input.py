import gzip

import pytest

import stepscope
from simulation.dialects import as_cuda
from simulation.run import Run

GOOD = as_cuda(Run(steps=1)).encode()


BAD = {
    "missing.json": (None, "no such file"),
    "missing*.json": (None, "no file matches"),
    "empty.json": (b"", "is empty"),
    "blank.json": (b" \n", "is empty"),
    "empty.json.gz": (gzip.compress(b""), "is empty"),
    "notes.txt": (b"loss went down", "not a trace"),
    "picture.png": (b"\x89PNG\r\n\x1a\n\0\0", "not a trace"),
    "config.json": (b'{"lr": 0.1}', "not a profiler trace"),
    "numbers.json": (b"[1, 2]", "not a profiler trace"),
    "no_events.json": (b'{"traceEvents": []}', "nothing was recorded"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_exits_2_with_its_name_and_the_cause(command, tmp_path, name):
    content, cause = BAD[name]
    if content is not None:
        (tmp_path / name).write_bytes(content)

    result = command("summary", tmp_path / name)

    assert (result.status, result.out) == (2, "")
    assert f"{name}: " in result.err
    assert cause in result.err.partition(f"{name}: ")[2]


def test_an_empty_folder(command, tmp_path):
    result = command("steps", tmp_path)

    assert result.status == 2
    assert f"{tmp_path}: the folder holds no files" in result.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--steps", "one"], "--steps takes A:B"),
        (["--steps", "0:3"], "The steps: 3"),
        (["--rank", "4"], "no rank 4"),
        (["--top", "0"], "--top"),
        (["--step-marker", "("], "not a regular expression"),
        (["--format", "xml"], "xml"),
        (["-o", "no/such/folder.csv"], "folder does not exist"),
        (["-o", "good.json"], "among the inputs"),
    ],
)
def test_bad_usage_exits_2_and_leaves_the_input(command, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.json").write_bytes(GOOD)

    result = command("kernels", "good.json", *flags)

    assert result.status == 2
    assert cause in result.err
    assert (tmp_path / "good.json").read_bytes() == GOOD


@pytest.mark.parametrize("value", [2**64 - 2, -3, 1.5, "N/A", [1, {}], None])
def test_no_table_fails_on_an_odd_arg(file, value):
    keys = ["Sequence number", "Fwd thread id", "Input Dims", "Input type", "Concrete Inputs"]
    keys += ["grid", "registers per thread", "est. achieved occupancy %", "Call stack"]
    keys += ["Device Id", "Bytes", "Addr", "Total Allocated", "bytes_accessed", "flops"]
    args = dict.fromkeys(keys, value) | {"Device Type": 1}
    file.frame("nn.Module: Net_0", 0, 30)
    file.operator("aten::mm", 0, 20, args=args)
    file.operator("autograd::engine::evaluate_function: MmBackward0", 40, 50, args=args)
    file.kernel("gemm", 20, 30, file.call(5, 10), args=args)
    file.event("cpu_instant_event", "[memory]", 7, 7, args=args)
    trace = file.load()

    for name in ("modules", "phases", "roofline", "kernels", "memory"):
        assert len(stepscope.table(name, trace))
