"""The agent's rules, which need no PyTorch: what ends a step, and which steps are recorded."""

import ast
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from stepscope import recording
from stepscope.recording import narration
from stepscope.recording.agent import messages
from stepscope.recording.agent.capture import _cut_at, devices_in_use, wait_for_devices
from stepscope.recording.agent.messages import Report, Settings
from stepscope.recording.agent.plan import Plan
from stepscope.recording.agent.steps import StepFinder
from stepscope.recording.folder import Progress, new_folder, tidy


class Optimiser:
    pass


def ends(program, optimisers=""):
    """Run a program of letters, and return it with `|` at each end of a step, or `!` to start over.

    A and B are optimisers, x and y loaders, and - the fetch that finds x empty. M is a large model,
    T one in training, and r a small module.
    """
    finder, made, marked = StepFinder(), {one: Optimiser() for one in optimisers}, ""
    for one in made.values():
        finder.optimiser_made(one)
    for letter in program.replace(" ", ""):
        if letter in made:
            end = finder.optimiser_stepped(made[letter])
        elif letter in "xy-":
            end = finder.fetching(letter.replace("-", "x"))
            if letter != "-":
                finder.fetched(letter)
        else:
            end = finder.called(letter, letter, {"r": 0}.get(letter, 9).__int__, letter == "T")
        mark = "" if end is None else "!" if end.is_new else "|"
        marked += mark + letter if letter in "xy-" else letter + mark
    return marked


@pytest.mark.parametrize(
    ("program", "optimisers", "expected"),
    [
        ("xTA xTA", "A", "xTA|xTA|"),
        ("xTxTxTA xTxTxTA", "A", "xTxTxTA|xTxTxTA|"),
        ("TAB TAB", "AB", "TAB|TAB|"),
        ("TATB TATB", "AB", "TATB|TATB|"),
        # An optimiser that never steps is given up, and waited for again if it does step.
        ("TA TA TA", "AB", "TATA|TA|"),
        ("AAAB AAAB AAAB", "AB", "AA|A|B!AAAB|AAAB|"),
        ("xMM xMM xMM", "", "xMM|!xMM|xMM"),
        ("xM xM - xM xM", "", "xM|xM|-xM|xM"),
        ("xM xM - yM yM", "", "xM|xM|-yM|yM"),
        ("xyM xyM xyM", "", "xyM|xyM|xyM"),
        ("Mr Mr Mr", "", "M|rM|rM|r"),
        ("rrM rrM rrM", "", "r|r|Mr|r|M!rrM|"),
        # A pass over the data, and an evaluation, before the training.
        ("xxx- MMM", "", "x|x|x|-M!M|M|"),
        ("xM xM - TA TA", "A", "xM|xM|-TA!TA|"),
        ("TA xM xM TA", "A", "TA|xMxMTA|"),
    ],
)
def test_what_ends_a_step(program, optimisers, expected):
    assert ends(program, optimisers) == expected


def test_calls_take_over_when_the_optimiser_is_no_longer_seen_as_in_a_replayed_graph():
    assert ends("TA" + "M" * 1003, "A").endswith("MM!M|M|")


def test_calls_take_over_from_an_optimiser_that_is_never_used():
    assert ends("T" * 34, "A") == "T" * 32 + "T|T|"


def test_replays_take_over_at_once_from_an_optimiser_that_was_captured_in_their_graph():
    finder, optimiser = StepFinder(), Optimiser()
    finder.optimiser_made(optimiser)
    finder.optimiser_stepped(optimiser)
    finder.optimiser_captured(optimiser)

    end = finder.called("graph", "a graph", int, trains=False)

    assert (end.is_new, end.source.turns, finder.expects_optimiser) == (True, 1, False)


class Store(dict):
    def compare_set(self, key, expected, wanted):
        if self.get(key, "") == expected:
            self[key] = wanted
        return self[key].encode()


def plan(store=None, **flags):
    group = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        distributed_c10d=SimpleNamespace(_get_default_store=lambda: store),
    )
    return Plan(Settings(Path(), **flags), SimpleNamespace(distributed=group))


def test_ranks_agree_on_the_latest_start_and_on_whole_bursts_of_workers():
    store = Store()
    compiles, loads = plan(store), plan(store)
    compiles.compiled_in(3)
    loads.loader_may_lag(workers=4, queued=8)

    for one in (compiles, loads, compiles):
        one.agree()

    assert [(one.start, one.steps) for one in (compiles, loads)] == [(3 + 5 + 8, 8)] * 2


def test_the_users_steps_are_kept_and_compiling_without_end_is_recorded():
    given, endless = plan(skip=2, steps=3), plan()
    given.loader_may_lag(workers=4, queued=8)
    for step in range(100):
        given.compiled_in(step)
        endless.compiled_in(step)

    assert (given.start, given.steps, endless.start) == (2, 3, 29 + 5)


def test_only_a_device_that_the_program_has_set_up_is_recorded():
    used, unused = (SimpleNamespace(is_initialized=answer.__bool__) for answer in (True, False))
    kinds = SimpleNamespace(__members__={"CPU": 0, "XPU": 1, "CUDA": 2, "PrivateUse1": 3})
    profiler = SimpleNamespace(ProfilerActivity=kinds)

    assert devices_in_use(SimpleNamespace(profiler=profiler, cpu=used, xpu=unused, cuda=used)) == {
        2: used
    }


def test_a_rank_waits_for_the_device_that_holds_its_tensors_and_not_the_current_one():
    waited_for = []
    device = SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 4,
        current_device=lambda: 0,
        memory_reserved=lambda number: 1024 * (number == 2),
        synchronize=waited_for.append,
    )
    profiler = SimpleNamespace(ProfilerActivity=SimpleNamespace(__members__={"CPU": 0, "CUDA": 2}))

    wait_for_devices(SimpleNamespace(profiler=profiler, cuda=device))

    assert waited_for == [2]


def test_the_ending_is_cut_off_but_not_the_work_that_the_last_step_launched(tmp_path):
    events = [
        {"name": "launch", "ts": 1, "args": {"correlation": 7}},
        {"name": "kernel", "ts": 12, "args": {"correlation": 7}},
        {"name": "flow", "cat": "ac2g", "ts": 12, "id": 7},
        {"name": "thread_name", "ph": "M", "ts": 20},
        {"name": "ProfilerStep#3", "ts": 10},
        {"name": "launch", "ts": 11, "args": {"correlation": 8}},
        {"name": "kernel", "ts": 13, "args": {"correlation": 8}},
    ]
    (file := tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))

    _cut_at(file, "ProfilerStep#3")

    assert json.loads(file.read_text())["traceEvents"] == events[:4]


def test_a_process_that_only_runs_a_model_beside_the_training_is_set_aside(tmp_path):
    settings = Settings(new_folder(tmp_path))
    for stem, source in {"trainer": messages.OPTIMISER, "pool": messages.CALLS}.items():
        phase = messages.DONE if stem == "trainer" else messages.LIGHT
        Report(stem, phase=phase, source=source, recorded=5).send(settings)
        (settings.folder / f"{stem}.pt.trace.json.gz").touch()

    progress = Progress.of(settings)
    aside = tidy(settings, progress)

    assert progress.is_over
    assert [one.name for one in settings.folder.glob("[!.]*")] == ["trainer.pt.trace.json.gz"]
    assert [one.name for one in aside.iterdir()] == ["pool.pt.trace.json.gz"]


def test_of_two_programs_in_turn_only_the_second_is_reported(tmp_path):
    settings = Settings(new_folder(tmp_path))
    for stem in ("first", "second"):
        Report(stem, source=messages.OPTIMISER, recorded=5).send(settings)

    assert [one.stem for one in Progress.of(settings).ranks] == ["second"]


def times(**mean_and_fastest_ms):
    return {stretch: [1e6 * ms for ms in pair] for stretch, pair in mean_and_fastest_ms.items()}


@pytest.mark.parametrize(
    ("step_ns", "expected"),
    [
        (times(light=(11, 11), unprofiled=(10, 10)), "cost 10%: a step took 11.0 ms with"),
        # One of the recorded steps wrote a checkpoint.
        (times(light=(30, 10), unprofiled=(10, 10)), "no measurable cost: the fastest step"),
        (times(light=(90, 90), unprofiled=(10, 10), detailed=(12, 12)), "cost not known, as the"),
        # The recorded steps missed the validation.
        (times(light=(10, 10), unprofiled=(30, 10)), "cost not known, as the steps differ"),
        # The host runs ahead of the device, which decides the step.
        (times(light=(10, 3), unprofiled=(10, 2)), "no measurable cost: a step took 10.0"),
        (times(light=(10, 10)), "cost not known, as too few"),
    ],
)
def test_the_profilers_cost_is_what_it_adds_to_every_step(step_ns, expected):
    progress = Progress([Report(recorded=5, step_ns=step_ns)], [], frozenset())

    assert narration.cost_of_profiling(progress).startswith(expected)


def test_a_program_that_ends_during_warm_up_is_told_what_to_skip():
    report = Report(phase=messages.DONE, finished=4, first_step=5)

    assert narration.why_nothing(Progress([report], [], frozenset())).endswith(
        "after 4 steps, and recording was to begin with step 5. Give --skip 2 to begin earlier"
    )


def test_the_agent_is_python_3_8_and_imports_nothing_of_ours():
    files = list(Path(recording.__file__).parent.glob("*/*.py"))
    trees = [ast.parse(file.read_text(), feature_version=(3, 8)) for file in files]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    imported = {one.name for node in nodes if isinstance(node, ast.Import) for one in node.names}
    imported |= {one.module for one in nodes if isinstance(one, ast.ImportFrom) and not one.level}

    assert "threading" in imported
    assert {name.split(".")[0] for name in imported} <= sys.stdlib_module_names
