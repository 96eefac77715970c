"""The finding `python`. Each step here takes 100 ms, of which a product takes the first 20."""

import pytest

import stepscope
from trace_file import column, rows

US, MS = 1000, 1_000_000
MORE = " `stepscope stacks --by host` shows more."


def found(file, *frames):
    file.step(0, 0, 100 * MS)
    file.frame("train.py(30): <module>", 0, 100 * MS)
    file.operator("aten::mm", 0, 20 * MS)
    for name, start, end in frames:
        file.frame(name, int(start * MS), int(end * MS))
    table = file.table("findings")
    return rows(table[table["code"] == "python"], "gain_ns", "evidence")


def test_it_names_the_function_its_place_and_its_gain_without_its_operators(file):
    file.operator("aten::sort", 50 * MS, 60 * MS)

    assert found(file, ("train.py(7): log", 20, 80), ("train.py(12): save", 80, 100)) == [
        (
            50 * MS,
            "log at train.py:7 takes 50.0 ms a step (50.0%) outside operators. "
            "Next is save at train.py:12, with 20.0 ms." + MORE,
        )
    ]


def test_a_function_answers_for_the_library_that_it_calls(file):
    library = ("wandb/run.py(90): log", 22, 100), ("<built-in method send of socket>", 30, 100)

    ((gain_ns, evidence),) = found(file, ("train.py(7): report", 20, 100), *library)

    assert gain_ns == 80 * MS
    assert evidence.startswith("report at train.py:7 takes 80.0 ms")
    assert evidence.endswith("most of it in log > send." + MORE)


def test_the_scripts_callback_is_named_and_not_the_trainer_that_calls_it(file):
    frames = ("trainer/events.py(5): call", 20, 100), ("train.py(7): on_step_end", 21, 100)

    ((gain_ns, evidence),) = found(file, *frames)

    assert gain_ns == 79 * MS
    assert evidence.startswith("on_step_end at train.py:7")
    assert evidence.endswith("It is called by call at trainer/events.py:5." + MORE)


def test_a_wrapper_gives_way_to_its_one_callee_but_a_loop_not_to_its_many(file):
    calls = [("train.py(2): tiny", 20 + at / 20, 20 + (at + 1) / 20) for at in range(1600)]

    ((_, evidence),) = found(
        file, ("train.py(9): finish", 20, 100), ("train.py(5): count", 20, 100), *calls
    )

    assert evidence.startswith("count at train.py:5")


def test_a_program_given_on_the_command_line_is_the_users(file):
    file.step(0, 0, 100 * MS)
    file.frame("<string>(9): <module>", 0, 100 * MS)
    file.frame("<string>(2): log", 20 * MS, 100 * MS)

    assert file.table("findings")["evidence"][0].startswith("log at <string>:2 takes 80.0 ms")


def test_code_at_the_top_level_gains_only_its_own_time(file):
    backward = ("torch/_tensor.py(5): backward", 20, 60)

    ((gain_ns, evidence),) = found(file, backward, ("<built-in function sleep>", 60, 100))

    assert gain_ns == 40 * MS
    assert evidence.startswith("the top level of train.py takes 40.0 ms")


@pytest.mark.parametrize(
    "frame",
    [
        "torch/autograd/graph.py(8): _engine_run_backward",
        "<built-in method wait of PyCapsule object at 0x7f00>",
        "<built-in function collect>",
    ],
)
def test_time_in_the_framework_or_the_collector_is_not_the_functions(file, frame):
    assert found(file, ("train.py(7): finish", 20, 100), (frame, 20, 100)) == []


def test_a_slow_dataset_is_input_and_an_idle_thread_no_cause(file):
    file.annotation(
        "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 20 * MS, 100 * MS
    )
    file.frame("monitor.py(3): watch", 0, 100 * MS, thread=9)

    assert found(file, ("train.py(7): __getitem__", 21, 99)) == []


def test_a_wait_for_a_thread_that_runs_operators_is_no_slow_python(file):
    file.operator("aten::mm", 21 * MS, 99 * MS, thread=9)
    waits = ("train.py(7): collect", 20, 100), ("<built-in method acquire of lock>", 20, 100)

    assert found(file, *waits) == []


def test_the_glue_between_many_small_operators_is_no_slow_python(file):
    for at in range(20 * MS, 100 * MS, 16 * US):
        file.operator("aten::add", at, at + 8 * US)

    assert found(file, ("train.py(7): add_up", 20, 100)) == []


def test_python_that_the_device_hides_gains_nothing(file):
    file.kernel("gemm", 2 * MS, 100 * MS, file.call(MS, 2 * MS))

    assert found(file, ("train.py(7): log", 20, 100)) == []


def test_the_known_gain_of_a_real_slow_function(shared, command):
    path = shared.parent / "workloads" / "cpu" / "slow_host_both.json.gz"

    gains = column(stepscope.table("findings", stepscope.load(path)).head(2), "gain_ns", by="code")

    assert gains["python"] == pytest.approx(60 * MS, rel=0.02)
    assert "python: log_metrics at train.py:83" in command("summary", path, columns=80).out


@pytest.mark.parametrize(
    ("frame", "gains_ms"),
    [("torch/serialization.py(9): save", [80]), ("torch/profiler/profiler.py(9): step", [])],
)
def test_a_long_call_into_the_framework_is_the_callers_unless_it_is_the_profiler(
    file, frame, gains_ms
):
    gains = found(file, ("train.py(7): finish", 20, 100), (frame, 20.001, 100))

    assert [gain_ns / MS for gain_ns, _ in gains] == gains_ms


def test_the_plan_goes_on_to_the_next_function(file):
    found(file, ("train.py(7): log", 20, 70), ("train.py(12): save", 70, 100))

    plan = file.table("plan")

    assert rows(plan, "code", "step_ns") == [("python", 50 * MS), ("python", 20 * MS)]
    assert plan["evidence"][1].startswith("save at train.py:12")


@pytest.mark.parametrize(("name", "gains_ms"), [("aten::select", [80]), ("aten::addmm", [])])
def test_hundreds_of_tiny_operators_in_a_row_are_a_loop_over_elements(file, name, gains_ms):
    for start in range(20 * MS, 100 * MS, 100 * US):
        file.operator(name, start, start + 100 * US)

    assert [gain_ns / MS for gain_ns, _ in found(file)] == gains_ms
