import pytest

import stepscope
from stepscope import TraceError, table
from trace_file import column

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")


def train(steps, **options):
    with torch.profiler.profile(record_shapes=True, **options) as profiler:
        for _ in range(steps):
            with torch.profiler.record_function('a "quoted" label'):
                torch.ones(8, 8) @ torch.ones(8, 8)
            profiler.step()
    return profiler


def in_cycles(handler, repeat=2):
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=2, repeat=repeat)
    return train(3 * repeat, schedule=schedule, on_trace_ready=handler, acc_events=True)


def test_a_profiler_gives_its_own_key_averages_and_stays_usable(tmp_path):
    profiler = train(3)

    first, second = (table("operators", stepscope.load(profiler)) for _ in range(2))
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))

    assert column(first, "calls") == {one.key: one.count for one in profiler.key_averages()}
    assert first.equals(second)
    assert first.equals(table("operators", stepscope.load(profiler)))


def test_a_profiler_that_has_not_finished_says_so():
    with pytest.raises(TraceError, match="no finished recording"):
        stepscope.load(torch.profiler.profile())
    with torch.profiler.profile() as running, pytest.raises(TraceError, match="no finished"):
        stepscope.load(running)


def test_the_handler_shows_a_summary_of_each_cycle(capsys):
    in_cycles(stepscope.trace_handler())

    assert capsys.readouterr().err.count("Where the mean step's") == 2


def test_the_handler_keeps_each_cycle_in_a_folder_and_calls_back(tmp_path, capsys):
    seen = []

    in_cycles(stepscope.trace_handler(tmp_path / "logs", callback=seen.append))

    assert [table("steps", traces)["step"].tolist() for traces in seen] == [[1, 2], [4, 5]]
    assert table("steps", stepscope.load(tmp_path / "logs" / "step6")).equals(
        table("steps", seen[1])
    )
    assert "mean step" not in capsys.readouterr().err


def test_a_recording_that_cannot_be_analysed_does_not_stop_the_job():
    with pytest.warns(RuntimeWarning, match="no event's name matches"):
        in_cycles(stepscope.trace_handler(step_marker="missing"), repeat=1)
    with pytest.raises(TypeError, match="stepmarker"):
        stepscope.trace_handler(stepmarker="missing")
    with pytest.raises(stepscope.StepscopeError, match="rules cannot be read"):
        stepscope.trace_handler(rules="missing.toml")


def test_a_callback_that_fails_does_not_stop_the_job():
    with pytest.warns(RuntimeWarning, match="skipped a recording: KeyError") as warned:
        in_cycles(stepscope.trace_handler(callback=lambda traces: {}["missing"]))

    assert sum(one.category is RuntimeWarning for one in warned) == 2
