import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepscope
from stepscope import TimelineBuilder
from xplane_file import spans


def built(builder):
    events = builder.build().events[["level", "name", "start_ns", "end_ns"]]
    return list(events.itertuples(index=False, name=None))


def test_the_same_event_grows_and_another_closes_the_deeper_levels():
    builder = TimelineBuilder("Scopes", 0)
    builder.add(["a", "x"], 0, 10)
    builder.add(["a", "x"], 20, 30)
    builder.add(["b", "x"], 30, 40)

    assert built(builder) == [(0, "a", 0, 30), (1, "x", 0, 30), (0, "b", 30, 40), (1, "x", 30, 40)]


def test_a_key_a_step_or_a_reset_tells_equal_names_apart():
    builder = TimelineBuilder("Scopes", 0)
    builder.add(["a", ("x", 1)], 0, 1)
    builder.add(["a", ("x", 2)], 1, 2)
    builder.reset(1)
    builder.add(["a", ("x", 2)], 2, 3)
    builder.add(["a"], 3, 4, step=7)

    assert [event[1:] for event in built(builder)] == [
        ("a", 0, 3),
        ("x", 0, 1),
        ("x", 1, 2),
        ("x", 2, 3),
        ("a", 3, 4),
    ]


def test_a_builder_refuses_what_would_mislead():
    builder = TimelineBuilder("Scopes", None)

    with pytest.raises(TypeError, match="one for each level"):
        builder.add("name", 0, 1)
    with pytest.raises(ValueError, match="before its start"):
        builder.add(["name"], 5, 1)
    assert built(builder) == []


ENTRIES = st.lists(
    st.tuples(
        st.sampled_from("mn"),
        st.lists(st.sampled_from("ab"), max_size=3),
        st.integers(0, 3),  # the gap before it
        st.integers(1, 5),  # its length
        st.none() | st.integers(0, 3),  # a level to reset first
    ),
    max_size=25,
)


def build_both(entries):
    ops = TimelineBuilder("Ops", 0)
    modules = TimelineBuilder("Modules", 0, [ops])
    end = 0
    for module, path, gap, length, reset in entries:
        start, end = end + gap, end + gap + length
        if reset is not None:
            ops.reset(reset)
        modules.add([module], start, end)
        ops.add(path, start, end)
    return built(modules), built(ops)


@pytest.mark.slow
@given(ENTRIES)
def test_a_child_lies_in_exactly_one_parent_and_siblings_do_not_overlap(entries):
    modules, ops = build_both(entries)

    events = modules + [(level + 1, *rest) for level, *rest in ops]
    for level, _, start, end in events:
        around = [
            one for one in events if one[0] == level - 1 and one[2] <= start and end <= one[3]
        ]
        beside = [one for one in events if one[0] == level and one[2] < end and start < one[3]]
        assert (len(around), len(beside)) == (min(level, 1), 1)


@pytest.mark.slow
@given(ENTRIES)
def test_the_builder_does_what_the_rule_says_one_event_at_a_time(entries):
    expected, last, end, last_module = [], [], 0, None
    for module, path, gap, length, reset in entries:
        start, end = end + gap, end + gap + length
        last = last[:reset] if module == last_module else []
        last_module = module
        for level, name in enumerate(path):
            if level < len(last) and last[level][1] == name:
                last[level][3] = end
            else:
                expected.append([level, name, start, end])
                last[level:] = [expected[-1]]

    assert build_both(entries)[1] == list(map(tuple, expected))


def run_module(file, start, **stats):
    for offset, op in ((0, "fusion.1"), (10, "while::dot.2")):
        call = file.call(start + offset, start + offset + 1)
        where = {"hlo_op": op, "hlo_module": "jit_f", "program_id": 3, "tf_op": "XlaModule:"}
        file.kernel(
            f"kernel of {op}", start + offset + 2, start + offset + 8, call, **where, **stats
        )


PROGRAM = {
    "fusion.1": ("jit(f)/mlp/add", "f.py", 4),
    "dot.2": ("jit(f)/mlp/dot_general", "f.py", 5),
}


def test_xla_kernels_feed_every_timeline_from_the_files_program(xplane):
    xplane.program("jit_f(3)", PROGRAM)
    run_module(xplane, 0)

    trace = xplane.load()

    assert spans(trace, "XLA Modules") == [(0, "jit_f(3)", 2, 18)]
    assert spans(trace, "XLA Ops") == [
        (0, "fusion.1", 2, 8),
        (0, "while", 12, 18),
        (1, "dot.2", 12, 18),
    ]
    assert spans(trace, "Name Scopes") == [(0, "jit(f)", 2, 18), (1, "mlp", 2, 18)]
    assert spans(trace, "Source") == [(0, "f.py:4", 2, 8), (0, "f.py:5", 12, 18)]
    assert trace.timeline("Framework Ops")["name"].tolist() == [op for op, *_ in PROGRAM.values()]
    assert trace.timeline("Launch Summary")["count"].tolist() == [2]


@pytest.mark.parametrize("stats", [{}, {"run_id": -1}])
def test_two_runs_of_a_module_stay_apart_with_their_scopes(xplane, stats):
    xplane.program("jit_f(3)", PROGRAM)
    run_module(xplane, 0, **stats)
    run_module(xplane, 20, **stats)

    trace = xplane.load()

    assert [span[2:] for span in spans(trace, "XLA Modules")] == [(2, 18), (22, 38)]
    assert [span[2:] for span in spans(trace, "Name Scopes")] == [(2, 18)] * 2 + [(22, 38)] * 2


@pytest.mark.parametrize("by_id", [True, False])
def test_a_loop_within_one_known_run_does_not_split_it(xplane, by_id):
    if not by_id:
        xplane.host("jit_f:XLA GPU module", 0, 40)
    for start in (0, 20):
        run_module(xplane, start, **({"run_id": 1} if by_id else {}))

    assert spans(xplane.load(), "XLA Modules") == [(0, "jit_f(3)", 2, 38)]


def test_a_resolver_names_ops_and_the_file_names_the_rest(xplane):
    xplane.program("jit_f(3)", PROGRAM)
    run_module(xplane, 0)
    run_module(xplane, 20)
    asked = []

    def resolver(module, op):
        asked.append((module, op))
        return "mine/product:MatMul" if op == "dot.2" else None

    trace = xplane.load(symbol_resolver=resolver)

    assert asked == [("jit_f", "fusion.1"), ("jit_f", "dot.2")]
    assert set(trace.timeline("Framework Ops")["name"]) == {"jit(f)/mlp/add", "mine/product:MatMul"}
    assert "mine" in set(trace.timeline("Name Scopes")["name"])


def test_steps_only_derives_nothing_else(xplane, command):
    run_module(xplane, 0)

    result = command("timelines", xplane.write(), "--steps-only", "--format", "json")

    assert [(row["plane"], row["timeline"]) for row in result.json] == [("/device:GPU:0", "Steps")]


def test_pytorch_has_operators_as_ops_and_annotations_and_modules_as_scopes(file):
    file.step(1, 0, 100)
    file.annotation("forward", 1, 60)
    file.event("python_function", "train.py(9): step", 0, 90)
    file.event("python_function", "nn.Module: Linear_0", 2, 50)
    file.event("python_function", "torch/nn/linear.py(1): forward", 3, 49)
    for start in (10, 30, 70):
        file.operator("aten::mm", start, start + 10)
        file.kernel("gemm", 100 + start, 105 + start, file.call(start + 1, start + 2))
    file.kernel("split_k", 116, 118, file.call(13, 14))
    file.copy("HtoD", 190, 195, file.call(75, 76, "cudaMemcpyAsync"))

    trace = file.load()

    assert spans(trace, "Name Scopes") == [(0, "forward", 110, 135), (1, "Linear_0", 110, 135)]
    assert spans(trace, "Framework Ops") == [
        (0, "aten::mm", 110, 118),
        (0, "aten::mm", 130, 135),
        (0, "aten::mm", 170, 175),
    ]
    assert spans(trace, "Source") == [(0, "train.py(9): step", 110, 175)]
    assert stepscope.table("devices", trace)["busy_ns"].tolist() == [22]
