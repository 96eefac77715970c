"""Steps of traces that have no markers. Each action of these programs takes 1 ms."""

import gzip
import json
import re

import pytest

import stepscope
from simulated_job import MS, SimulatedJob
from trace_file import TraceFile, counts, load_one, rows

NAMES = {
    "fetch": "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
    "adam": "Optimizer.step#Adam.step",
    "sgd": "Optimizer.step#SGD.step",
    "zero": "Optimizer.zero_grad#SGD.zero_grad",
}
BACKWARD = "autograd::engine::evaluate_function: "
OPERATORS = {
    "back": f"{BACKWARD}AddmmBackward0",
    "unrelu": f"{BACKWARD}ReluBackward0",
    "attend": "aten::scaled_dot_product_attention",
    "norm": "aten::layer_norm",
    "send": "c10d::send",
    "recv": "c10d::recv_",
}
LAYER = "norm linear attend linear add norm linear gelu linear add "
MODEL = f"embedding {LAYER * 4} linear "


class Program(TraceFile):
    """Writes a word for each action. `name{` and `}` wrap them in an annotation or a module."""

    now = 0

    def do(self, words):
        opened = []
        for word in words.split():
            if word.endswith("{"):
                opened.append((word[:-1], self.now))
            elif word == "}":
                self._wrap(*opened.pop())
            else:
                self._act(word, self.now + 10, self.now + MS - 10)
                self.now += MS
        return self

    def _wrap(self, name, start):
        if name.startswith("@"):
            self.frame(f"nn.Module: {name[1:]}", start + 5, self.now - 5)
        else:
            self.annotation(NAMES.get(name, name), start + 5, self.now - 5)

    def _act(self, word, start, end):
        if word in NAMES:
            self.annotation(NAMES[word], start, end)
        elif word == "sync":
            self.call(start, end, "cudaDeviceSynchronize")
        elif word == "graph":
            self.kernel("gemm", start + 100, end, self.call(start, end, "cudaGraphLaunch"))
        elif word != "sleep":
            self.operator(OPERATORS.get(word, f"aten::{word}"), start, end)


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path / "trace.json")


def windows(trace):
    """Return each step's window in ms. That of an incomplete step ends with `incomplete`."""
    return [
        (round(start / MS), round(end / MS), *["incomplete"] * (step in trace.incomplete_steps))
        for step, start, end in rows(trace.steps, "step", "start_ns", "end_ns")
    ]


def message(trace):
    (found,) = [one for one in trace.diagnostics if one.code == "inferred_steps"]
    assert found.warning
    return found.message


@pytest.mark.parametrize(
    ("iteration", "evidence"),
    [
        ("zero linear back sgd item", "optimiser"),
        ("linear back sgd zero sleep item", "optimiser"),
        ("fetch linear back fetch linear back sgd zero", "optimiser"),
        ("linear back adam zero mul_ sgd zero", "optimiser"),
        ("linear back adam linear linear back unrelu back adam", "optimiser"),
        ("linear back adam linear back adam linear back sgd", "optimiser"),
        ("linear back adam{ sgd }", "optimiser"),
        ("adam{ zero linear back linear back add_ } item", "optimiser"),
        ("linear back sgd back sgd", "optimiser"),
        ("linear back _fused_adam_", "optimiser"),
        ("fetch to linear relu", "loader"),
        ("fetch fetch linear linear", "loader"),
        ("iteration_7{ linear relu sleep }", "annotations such as 'iteration_7'"),
        ("to predict{ linear relu } argmax", "annotations such as 'predict'"),
        ("@Net_0{ @Linear_0{ linear } relu linear linear linear } linear", "module Net_0"),
        ("linear linear back back sub_", "backward passes"),
        ("linear send linear send recv back recv back div_", "backward passes"),
        (f"{'recv linear back send ' * 3} div_", "backward passes"),
        (f"{MODEL} argmax", "embedding"),
        ("copy_ graph", "graph"),
        ("linear graph argmax", "graph"),
        ("linear relu linear relu sync", "wait for the device"),
        ("randn linear relu linear", "new input"),
        ("linear relu linear sum item", "result"),
        ("conv2d relu conv2d relu flatten linear", "whole model"),
        ("linear relu linear relu linear", "whole model"),
        ("linear relu linear argmax", "whole model"),
        (f"{LAYER * 2} norm", "whole model"),
    ],
)
def test_each_iteration_is_a_step(program, iteration, evidence):
    trace = program.do(f"{iteration} " * 4).load()

    length = program.now // MS // 4
    assert windows(trace) == [(length * step, length * (step + 1)) for step in range(4)]
    assert evidence in message(trace)
    assert "no_steps" not in counts(trace)


@pytest.mark.parametrize(
    "words",
    [
        MODEL,
        LAYER * 8,
        "linear relu " * 8,
        "linear relu linear " * 8,
        "conv2d batch_norm relu conv2d batch_norm add relu " * 8,
        f"{LAYER * 8} sum item",
        f"embedding {f'{LAYER} sync ' * 8} linear",
        f"embedding {'norm linear item linear linear add ' * 8} linear",
        f"embedding {'norm linear embedding attend linear add ' * 8}",
        f"embedding {'graph attend ' * 8} graph",
        "linear add norm linear attend " * 8,
        " ".join(f"h.{number}{{ {LAYER} }}" for number in range(8)),
        f"TransformerBlock{{ {LAYER} }} " * 8,
        " ".join(f"@Block_{number}{{ {LAYER} }}" for number in range(8)),
        f"@Net_0{{ {'randn linear relu linear ' * 8} }}",
        f"{MODEL} {'back unrelu ' * 8}",
        "embedding lstm_cell linear " * 8,
        f"{'@Cell_0{ linear linear add sigmoid } ' * 8} {'back ' * 8}",
        f"{'fetch linear back ' * 4} sgd",
        "linear back adam linear unrelu back adam",
        f"{'recv linear back send ' * 6} div_",
        f"{'forward{ linear send } ' * 6} {'recv back ' * 6}",
        "recv linear relu linear send sync " * 6,
        "select to item add_ " * 8,
        "linear zero " * 4,
    ],
    ids=range(25),
)
def test_one_pass_or_one_update_stays_one_step(program, words):
    trace = program.do(words).load()

    assert len(trace.steps) == 1
    assert "no_steps" in counts(trace)


@pytest.mark.parametrize(("width", "steps"), [(10, 4), (32, 1)])
def test_shapes_tell_a_model_from_a_layer_that_feeds_the_next(program, width, steps):
    program.do("linear relu linear " * 4)
    for position, event in enumerate(program.events):
        shapes = [[[8, 32], [64, 32]], [[8, 64]], [[8, 64], [width, 64]]][position % 3]
        event["args"]["Input Dims"] = shapes

    assert len(program.load().steps) == steps


def test_the_set_up_and_the_tail_are_in_no_step_and_the_warning_says_so(program):
    loop = "fetch linear back sgd " * 3
    trace = program.do(f"uniform_ linear sleep {loop} fetch linear sleep sleep sum").load()

    assert windows(trace) == [(3, 7), (7, 11), (11, 15)]
    assert message(trace) == (
        "The trace has no step markers, so 3 steps were inferred from the optimiser's updates. "
        "The 3.00 ms before and the 5.00 ms after them are in no step. "
        "To override this, name an event that marks them with --step-marker."
    )


def test_the_empty_fetch_that_ends_an_epoch_is_no_step(program):
    trace = program.do(f"{'fetch linear ' * 2} fetch " * 2).load()

    assert windows(trace) == [(0, 2), (2, 4), (4, 7), (7, 9)]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "back sgd linear back sgd linear back sgd linear",
            [(0, 2, "incomplete"), (2, 5), (5, 8)],
        ),
        (
            "linear back sgd fetch linear back sgd fetch linear back sgd",
            [(0, 3, "incomplete"), (3, 7), (7, 11)],
        ),
        (
            "linear back sgd adam linear back sgd adam linear back sgd",
            [(0, 4), (4, 8), (8, 11, "incomplete")],
        ),
        (
            "linear fetch linear linear fetch linear linear fetch linear",
            [(1, 4), (4, 7), (7, 9, "incomplete")],
        ),
    ],
)
def test_a_partial_iteration_counts_in_no_mean(program, words, expected):
    trace = program.do(words).load()

    assert windows(trace) == expected
    assert counts(trace)["incomplete_step"] == 1


def test_a_recording_that_begins_in_a_gan_s_iteration_starts_its_steps_at_the_fetch(program):
    generator = "linear unrelu back adam "
    trace = program.do(generator + f"fetch linear back adam {generator}" * 3).load()

    assert windows(trace) == [(0, 4, "incomplete"), (4, 12), (12, 20), (20, 28)]


@pytest.mark.parametrize("start", [0, 1])
def test_unrecorded_time_goes_to_the_side_on_which_the_recording_has_it(program, start):
    program.do("sleep linear back sgd " * 3)
    program.event("Trace", "PyTorch Profiler (0)", start * MS, (start + 12) * MS)

    assert windows(program.load()) == [(start + 4 * n, start + 4 * n + 4) for n in range(3)]


def test_the_backward_pass_may_have_a_thread_and_work_stretches_the_window(file):
    for start in (0, 100, 200):
        file.run("aten::mm", start, start + 20, "gemm", start + 20, start + 70)
        file.run(OPERATORS["back"], start + 30, start + 60, "gemm", start + 70, start + 120, 2)
        file.annotation(NAMES["sgd"], start + 70, start + 100)

    assert rows(file.load().steps, "start_ns", "end_ns") == [(0, 120), (120, 220), (220, 320)]


def test_a_first_step_that_waits_for_the_set_up_s_work_is_incomplete(program):
    program.run("aten::fill_", 0, 100, "fill", 100, 3 * MS)
    program.now = MS

    assert windows(program.do("linear back sgd " * 3).load())[0] == (1, 4, "incomplete")


def test_kernels_alone_show_the_optimiser(file):
    for position, name in enumerate(["gemm", "gemm", "fused_adam", "fused_adam"] * 3):
        file.kernel(name, position * MS, (position + 1) * MS)

    assert windows(file.load()) == [(0, 4), (4, 8), (8, 12)]


def test_markers_come_before_inference(program):
    program.do(f"outer{{ {'linear back sgd ' * 4} }}")
    assert windows(program.load(step_marker="outer")) == [(0, 12)]

    program.step(0, 0, 12 * MS)
    assert windows(program.load()) == [(0, 12)]


@pytest.mark.parametrize("name", ["export.json", "export.xplane.pb"])
def test_an_export_keeps_the_inferred_steps(program, tmp_path, name):
    trace = program.do(f"outer{{ back sgd {'linear back sgd ' * 2} }}").load()
    stepscope.export(trace, tmp_path / name)

    again = load_one(tmp_path / name)

    assert windows(again) == [(0, 2, "incomplete"), (2, 5), (5, 8)]
    assert again.diagnostics == trace.diagnostics
    marked = counts(load_one(tmp_path / name, step_marker="outer"))
    assert not {"inferred_steps", "incomplete_step"} & marked.keys()


def train(job, lengths_ms):
    for length_ms in lengths_ms:
        job.compute(length_ms * MS, extra={1: 30 * MS})
        job.collective()
        job.compute(MS, operator="aten::_fused_adam_")


def test_the_steps_of_a_job_s_ranks_line_up(tmp_path):
    train(job := SimulatedJob(tmp_path, 2), [10] * 4)

    found = job.table("stragglers").head(1)

    assert rows(found, "rank", "is_straggler", "delay_caused_ns") == [(1, True, 120 * MS)]
    assert [len(trace.steps) for trace in job.load().values()] == [4, 4]


def test_ranks_that_began_in_different_iterations_are_still_matched_by_time(tmp_path):
    job = SimulatedJob(tmp_path, 2, clocks={1: -3000 * MS})
    train(job, [17])
    job.files[1].events.clear()
    train(job, [10, 50, 20, 90, 15, 35, 70, 25, 60, 12, 44, 81])

    assert rows(job.table("clocks"), "offset_ns") == [(0,), (-3000 * MS,)]


MARKER = re.compile(r"ProfilerStep#|execute_.*context_|step\[")


def without_markers(path, folder):
    document = json.loads(gzip.decompress(path.read_bytes()))
    events = document["traceEvents"]
    document["traceEvents"] = [one for one in events if not MARKER.match(one.get("name", ""))]
    stripped = folder / path.name.removesuffix(".gz")
    stripped.write_text(json.dumps(document))
    return stripped


def test_real_traces_have_the_same_steps_without_their_markers(shared, tmp_path):
    known = json.loads((shared / "expected.json").read_text())
    marked = {name: one["step_duration_ns"] for name, one in known.items()}
    serving = ("cuda/b200_vllm", "rocm/vllm_decode_graph", "rocm/sglang_decode")
    for name in [*filter(marked.get, marked), *(f"{one}.json.gz" for one in serving)]:
        trace = load_one(path := without_markers(shared / name, tmp_path))
        path.unlink()

        # The second marker of this one is a stub.
        expected = marked[name][:1] if "mi250" in name else marked[name]
        assert len(trace.steps) == max(len(expected), 1), name
        if len(expected) > 1:
            found = (trace.steps["end_ns"] - trace.steps["start_ns"]).mean()
            assert found == pytest.approx(sum(expected) / len(expected), rel=0.03), name
            assert not trace.incomplete_steps, name


@pytest.mark.parametrize(("name", "step_ms"), [("gpipe_uneven", 817.8), ("fsdp_slow_rank", 493.8)])
def test_real_jobs_have_the_same_steps_and_gains_without_markers(shared, tmp_path, name, step_ms):
    folder = shared.parent / "workloads" / "cpu" / name
    for path in folder.iterdir():
        without_markers(path, tmp_path)

    steps = stepscope.table("steps", stepscope.load(tmp_path))

    assert steps["step"].tolist() == [0, 1, 2, 3] * 3
    assert steps["duration_ns"].mean() == pytest.approx(step_ms * MS, rel=0.01)
    found, marked = (stepscope.table("findings", stepscope.load(one)) for one in (tmp_path, folder))
    assert found["code"].tolist() == marked["code"].tolist()
    assert found["gain_share"].tolist() == pytest.approx(marked["gain_share"].tolist(), abs=0.02)
