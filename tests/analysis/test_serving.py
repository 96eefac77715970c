"""`serving`, and the captures of replayed graphs."""

import pytest
from pandas.testing import assert_frame_equal

import stepscope
from places import STORED_EXPORTS
from stepscope import table
from trace_file import TraceFile, column, counts, load_one, rows


@pytest.mark.parametrize(
    ("marker", "batch"),
    [
        ("execute_context_2(6144)_generation_3(3)", ("mixed", 5, 6147)),
        ("execute_context_1(888_788544)_generation_0(0)", ("prefill", 1, 888)),
        ("execute_8_context_0(sq0sk0)_generation_8(sq8sk900)", ("decode", 8, 8)),
        ("execute_context_0(0)_generation_0(0)", ("idle", 0, 0)),
        ("step[DECODE bs=64]", ("decode", 64, 64)),
        ("step[DECODE bs=64 g_sq=128 g_sk=900]", ("decode", 64, 128)),
        ("step[EXTEND bs=2 toks=900]", ("prefill", 2, 900)),
        ("step[TARGET_VERIFY bs=2]", ("target_verify", 2, None)),
    ],
)
def test_a_marker_tells_the_phase_and_the_batch(file, marker, batch):
    file.annotation(marker, 0, 100)

    assert rows(file.table("serving", by="step"), "phase", "batch_size", "tokens") == [batch]


@pytest.mark.parametrize("inside_a_numbered_step", [False, True])
def test_percentiles_are_of_the_windows_of_each_phase(file, inside_a_numbered_step):
    if inside_a_numbered_step:
        file.step(4, 0, 20_000)
    file.annotation("step[EXTEND bs=1 toks=500]", 0, 1000)
    for step in range(1, 12):
        file.annotation(f"step[DECODE bs={step}]", step * 1000, step * 1000 + 50)
        if step < 10:
            call = file.call(step * 1000 + 5, step * 1000 + 9)
            file.kernel("k", step * 1000 + 20, step * 1100, call)
    columns = ("phase", "steps", "batch_size", "p50_ns", "p90_ns", "max_ns", "tokens")

    # The decode windows: 50, 50, and 100 to 900.
    assert rows(file.table("serving"), *columns) == [
        ("decode", 11, 6, 400, 800, 900, 66),
        ("prefill", 1, 1, 1000, 1000, 1000, 500),
    ]
    assert len(file.table("serving", by="batch")) == 12


def test_without_markers_it_says_how_to_add_them(command, file):
    file.step(0, 0, 10)

    assert "record_function" in command("serving", file.write()).err


def matrices(rows):
    return {"Input Dims": [[rows, 8], [8, 8]], "Input type": ["c10::Half"] * 2}


def capture(file, start=0, *, batch=4, kernels=(None, None), forks=False):
    """A linear layer and an activation. ROCm's calls name their kernels."""
    file.annotation("capture", start, start + 100)
    file.call(start + 1, start + 2, "cudaStreamBeginCapture")
    file.frame("nn.Module: Linear_0", start + 5, start + 50)
    file.operator("aten::linear", start + 10, start + 45)
    file.operator("aten::mm", start + 15, start + 40, args=matrices(batch))
    file.operator("aten::relu", start + 60, start + 80)
    for at, kernel in zip((20, 65), kernels, strict=False):
        file.launch(start + at, start + at + 5, args={"kernel": kernel} if kernel else {})
    if forks:
        file.call(start + 55, start + 56, "cudaStreamWaitEvent")
    file.call(start + 90, start + 91, "cudaStreamEndCapture")
    return file.write()


def replay(file, start=0, kernels=("zz", "elementwise"), nodes=(0, 0)):
    call = file.call(start, start + 5, "cudaGraphLaunch")
    for at, name, node in zip((10, 50, 70), kernels, (*nodes, 0), strict=False):
        length = 30 if name == "zz" else 7
        file.kernel(name, start + at, start + at + length, call, args={"graph node id": node})
    return file


@pytest.fixture
def other(tmp_path):
    return TraceFile(tmp_path / "capture.json")


def owners(trace):
    found = table("operators", trace)
    return column(found[found["device_self_ns"] > 0], "device_self_ns")


def test_each_replay_gets_the_operators_shapes_and_modules_of_its_capture(file, other):
    trace = replay(replay(file), 200).load(graph_capture=capture(other))
    operators = table("operators", trace).set_index("name")

    assert owners(trace) == {"aten::mm": 60, "aten::relu": 14}
    assert rows(operators.loc[["aten::linear"]], "calls", "device_total_ns") == [(2, 60)]
    assert "capture" not in operators.index
    assert rows(table("roofline", trace), "name", "flops")[0] == ("aten::mm", 2 * 2 * 4 * 8 * 8)
    assert rows(table("modules", trace), "name", "calls", "device_total_ns") == [
        ("Linear_0", 2, 60)
    ]
    assert rows(table("kernels", trace), "family", "precision")[0] == ("matmul", "fp16")
    assert set(table("launches", trace)["call"]) == {"cudaGraphLaunch"}
    assert counts(trace)["capture_unverified"] == 2
    assert "graph_replay" not in counts(trace)


@pytest.mark.parametrize(
    ("captured", "replayed", "reason"),
    [
        ({}, ("zz", "elementwise", "more"), "3 device events, and the nearest graph 2"),
        ({"kernels": ("zz", "gelu")}, ("zz", "elementwise"), "event 2 .* has 'gelu'"),
        ({}, ("zz", "memset32"), "event 2 .* has a kernel"),
        ({}, ("elementwise", "zz"), "would get no kernel of that kind"),
        ({}, ("zz", "ncclDevKernel_AllReduce"), "AllReduce' would go to 'aten::relu'"),
        ({}, ("zz", "volta_sgemm"), "sgemm' would go to 'aten::relu'"),
        ({"forks": True}, ("zz", "elementwise"), "has branches"),
        ({"kernels": ()}, ("zz", "elementwise"), "no launches"),
    ],
)
def test_a_capture_that_does_not_match_is_reported_and_not_used(
    file, other, captured, replayed, reason
):
    trace = replay(file, kernels=replayed).load(graph_capture=capture(other, **captured))
    warnings = table("diagnostics", trace).set_index("code")["message"]

    assert set(owners(trace)) == {"(unattributed)"}
    assert warnings[["capture_mismatch"]].str.contains(reason).all()


def test_graphs_that_differ_only_in_their_shapes_are_not_guessed_between(file, other):
    capture(other, batch=4)
    trace = replay(file).load(graph_capture=capture(other, 200, batch=8))

    assert set(owners(trace)) == {"(unattributed)"}
    assert "capture_mismatch" in counts(trace)


def test_kernel_names_choose_among_graphs_and_each_replay_is_judged_alone(file, other):
    capture(other, batch=4, kernels=("zz", "other"))
    path = capture(other, 200, batch=8, kernels=("zz", "elementwise"))

    trace = replay(replay(file), 200, ("zz",)).load(graph_capture=path)

    assert table("roofline", trace)["input_shapes"][0] == "[[8, 8], [8, 8]]"
    assert (counts(trace)["capture_mismatch"], counts(trace)["graph_replay"]) == (1, 1)


@pytest.mark.parametrize(
    ("kernels", "nodes"), [(("zz", "elementwise"), (0, 0)), ((None, None), (9, 8))]
)
def test_branches_are_put_in_order_by_names_or_node_ids(file, other, kernels, nodes):
    replay(file, kernels=("elementwise", "zz"), nodes=nodes)

    trace = file.load(graph_capture=capture(other, kernels=kernels, forks=True))

    assert owners(trace) == {"aten::mm": 30, "aten::relu": 7}


@pytest.mark.parametrize("ending", ["json", "xplane.pb", "parquet"])
def test_an_export_keeps_the_capture(file, other, tmp_path, ending):
    trace = replay(file).load(graph_capture=capture(other))

    stepscope.export(trace, tmp_path / f"export.{ending}")

    for name in ("operators", "roofline", "modules", "kernels", "diagnostics"):
        assert_frame_equal(table(name, load_one(tmp_path / f"export.{ending}")), table(name, trace))


def test_a_stored_capture_of_format_version_1_opens_whole():
    """It is an export of `replay` with `capture`, and is never written again."""
    trace = load_one(STORED_EXPORTS / "version_1_captured.json")

    assert owners(trace) == {"aten::mm": 30, "aten::relu": 7}
    assert table("roofline", trace)["flops"][0] == 2 * 4 * 8 * 8
    assert table("modules", trace)["name"].tolist() == ["Linear_0"]


def test_a_real_decode_step_with_its_capture(shared, command):
    decode, captured = (shared / f"rocm/sglang_decode{end}.json.gz" for end in ("", "_capture"))
    trace = load_one(decode, graph_capture=captured)
    printed = command("operators", decode, "--graph-capture", captured, "--format", "json").json

    assert trace.events["captured_calls"].count() == 544
    assert (printed[0]["name"], printed[0]["device_self_ns"]) == ("aten::mm", 5_782_257)
    assert not [one for one in trace.diagnostics if one.warning]
    assert rows(table("serving", trace), "phase", "batch_size") == [("decode", 32)]


def test_a_real_capture_with_no_launch_records_is_matched_through_its_warm_up(shared):
    path = shared / "cuda/graph_replay.json.gz"
    before, after = owners(load_one(path)), owners(load_one(path, graph_capture=path))

    assert after["aten::mm"] == before["aten::mm"] + before["(unattributed)"]
