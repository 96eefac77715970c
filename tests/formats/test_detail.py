"""A light capture takes its frames and shapes from the detailed one beside it."""

import gzip

import pytest

import stepscope
from trace_file import TraceFile, column, counts, load_one, rows

US, MS = 1000, 1_000_000


class Captures:
    def __init__(self, folder):
        self.folder = folder
        self.light, self.detail = (
            TraceFile(folder / f"host_1.0.pt.{kind}.json.gz") for kind in ("trace", "detail")
        )

    def write(self, *files):
        for file in files or (self.light, self.detail):
            file.path.write_bytes(gzip.compress(bytes(file)))

    def load(self, **options):
        self.write()
        return load_one(self.folder, **options)

    def frames(self):
        """Return each frame's function, start and end, in microseconds."""
        events = self.load().events.query("role == 'python_frame'")
        found = rows(events, "name", "start_ns", "end_ns")
        return [(name.split(": ")[-1], start / US, end / US) for name, start, end in found]


@pytest.fixture
def captures(tmp_path):
    return Captures(tmp_path)


def step(file, number, start, gap, shape=None, operators=("aten::mm", "aten::relu")):
    """Add a step with a gap of `gap` between the first and the last operator, of 1 ms each."""
    file.step(number, start, start + gap + 2 * MS)
    args = shape and {"Input Dims": [shape, [8, 8]], "Input type": ["float", "float"]}
    file.operator(operators[0], start, start + MS, args=args)
    for at, name in enumerate(operators[1:-1], 1):
        file.operator(name, start + MS + at * MS, start + MS + at * MS + 100 * US)
    file.operator(operators[-1], start + MS + gap, start + gap + 2 * MS)


def detailed_steps(file, gap, *frames, shapes=([4, 8], [4, 8])):
    file.frame("train.py(1): main", 0, 10**10)
    for number, shape in enumerate(shapes):
        start = (number + 1) * 10**9
        step(file, 20 + number, start, gap, shape)
        for name, first, last in frames:
            file.frame(name, start + first, start + last)


def test_the_folder_gives_the_light_steps_once_with_the_detail_of_the_other(captures):
    for number in range(3):
        step(captures.light, number, number * 12 * MS, 10 * MS)
    detailed_steps(captures.detail, 10 * MS, ("train.py(5): log", MS, 11 * MS))

    trace = captures.load()

    assert rows(trace.steps, "step", "end_ns") == [(0, 12 * MS), (1, 24 * MS), (2, 36 * MS)]
    assert rows(stepscope.table("findings", trace), "code", "gain_ns", "caveat") == [
        ("python", 10 * MS, None)
    ]
    products = trace.events.index[trace.events["name"] == "aten::mm"]
    assert [one["Input Dims"] for one in trace.args(products)] == [[[4, 8], [8, 8]]] * 3
    assert {"no_stacks", "no_shapes", "other_captures"}.isdisjoint(counts(trace))
    assert counts(trace)["borrowed_detail"] == 1
    assert load_one(captures.detail.path).steps["step"].tolist() == [20, 21]


def test_the_cost_of_tracing_comes_off_the_function_that_makes_many_calls(captures):
    step(captures.light, 0, 0, 11 * MS)
    calls = [("a.py(9): tiny", 11 * MS + at * US, 11 * MS + at * US + 500) for at in range(5000)]
    sleeps = ("a.py(3): log", MS, 11 * MS), ("<built-in function sleep>", MS, 11 * MS)
    detailed_steps(captures.detail, 15 * MS, *sleeps, ("a.py(6): loop", 11 * MS, 16 * MS), *calls)

    spans = {name: (start, end) for name, start, end in captures.frames()}

    assert spans["log"] == (1000, pytest.approx(11_000, abs=5))
    assert spans["loop"] == (pytest.approx(11_000, abs=5), 12_000)


def test_time_that_the_detailed_steps_did_not_have_is_not_blamed_on_their_functions(captures):
    step(captures.light, 0, 0, 100 * MS)
    detailed_steps(captures.detail, 2 * MS, ("train.py(5): log", MS, 2 * MS))

    assert captures.frames() == [
        ("main", 0, 102_000),
        ("log", 1000, 2000),
        ("<not recorded>", 2000, 101_000),
    ]
    assert stepscope.table("findings", captures.load()).empty


@pytest.mark.parametrize(
    ("sampled", "expected"),
    [("train.py(5): log", ("log", 1000, 101_000)), ("train.py(9): save", ("save", 3000, 101_000))],
)
def test_samples_correct_the_frames_only_if_another_function_ran(captures, sampled, expected):
    step(captures.light, 0, 7 * MS, 100 * MS)
    calls = [[-MS, 200 * MS, "/src/train.py(30): main"], [3 * MS, 103 * MS, sampled]]
    captures.light.metadata["stepscopeSampledCalls"] = calls
    detailed_steps(captures.detail, 100 * MS, ("train.py(5): log", MS, 101 * MS))

    frames = [(name, start - 7000, end - 7000) for name, start, end in captures.frames()]

    assert frames == [("main", 0, 102_000), expected]
    assert "stepscopeSampledCalls" not in captures.load().metadata


def test_a_collectives_thread_takes_no_shapes_as_it_gets_its_work_in_any_order(captures):
    step(captures.light, 0, 0, MS)
    detailed_steps(captures.detail, MS)
    captures.light.annotation("gloo:all_gather", 0, MS, thread=2)
    sizes = {"Input Dims": [[64]], "Input type": ["float"]}
    for start in (10**9, 2 * 10**9):
        captures.detail.annotation("gloo:all_gather", start, start + MS, thread=2, args=sizes)

    shapes = dict(rows(captures.load().events, "name", "input_shapes"))

    assert (shapes["gloo:all_gather"], shapes["aten::mm"]) == (None, "[[4, 8], [8, 8]]")


def test_no_frame_is_put_around_an_operator_that_the_detailed_steps_lack(captures):
    step(captures.light, 0, 0, 10 * MS, operators=("aten::mm", "aten::sort", "aten::relu"))
    frames = ("a.py(2): forward", 0, MS), ("a.py(5): log", MS + US, 10 * MS)
    detailed_steps(captures.detail, 10 * MS, *frames)

    assert captures.frames() == [("main", 0, 12_000), ("forward", 0, 1000)]


def test_shapes_that_vary_are_not_known(captures):
    step(captures.light, 0, 0, MS)
    detailed_steps(captures.detail, MS, shapes=([4, 8], [5, 8]))

    trace = captures.load()

    (row,) = trace.events.index[trace.events["name"] == "aten::mm"]
    assert rows(trace.events.loc[[row]], "input_shapes") == [(None,)]
    assert {"Input type", "Input Dims"} & trace.args([row])[0].keys() == {"Input type"}


def test_a_sync_outside_any_operator_keeps_its_frame_and_the_device_its_times(captures):
    for file, starts, sync in ((captures.light, [0], 50 * MS), (captures.detail, [0, 10**9], MS)):
        for number, at in enumerate(starts):
            file.step(number, at, at + sync + 12 * MS)
            file.run("aten::mm", at, at + MS, "gemm", at + MS, at + MS + sync)
            file.call(at + MS, at + MS + sync, "cudaDeviceSynchronize")
            if file is captures.detail:
                file.frame("a.py(2): wait", at + MS, at + 2 * MS)
                file.frame("a.py(5): log", at + 2 * MS, at + 13 * MS)

    assert captures.frames() == [("wait", 1000, 51_000), ("log", 51_000, 62_000)]
    assert column(stepscope.table("kernels", captures.load()), "total_ns") == {"gemm": 50 * MS}


def test_a_damaged_detailed_capture_leaves_the_times_and_a_warning(captures):
    step(captures.light, 0, 0, MS)
    captures.write(captures.light)
    captures.detail.path.write_bytes(b"")

    trace = load_one(captures.folder)

    assert (len(trace.steps), counts(trace)["unusable_detail"]) == (1, 1)


def test_the_cache_notices_a_detailed_capture_that_arrives_later(captures, reads):
    step(captures.light, 0, 0, MS)
    detailed_steps(captures.detail, MS)
    captures.write(captures.light)
    assert "no_stacks" in counts(load_one(captures.folder, cache=True))

    captures.write(captures.detail)
    fresh, cached = (load_one(captures.folder, cache=True) for _ in range(2))

    assert len(reads) == 2
    assert "no_stacks" not in counts(cached)
    assert cached.args(cached.events.index) == fresh.args(fresh.events.index)
