"""`--plugin FILE.py`, and the commands that plugins add."""

import pickle
import subprocess
import sys

import pytest

import stepscope
from simulated_job import MS, SimulatedJob

HEAD = "import pandas as pd\nimport stepscope as ss\nSTEPSCOPE_API = 1\n"
FRAMEWORK = """
@ss.hookimpl
def stepscope_detect_framework():
    return ss.Claim(1, "a test")

@ss.hookimpl
def stepscope_classify_events(kinds):
    return ss.apply_rules([ss.Rule("^gemm", ss.Family.FFT)], kinds)

class Count(int):
    pass

def reduce(job):
    return pd.DataFrame({"events": [int(one) for one in job.by_rank.values()]})

@ss.hookimpl
def stepscope_analyses():
    return [ss.Analysis("sizes", "", lambda trace: Count(len(trace.steps)), reduce=reduce)]
"""
COMMANDS = """
def tally(traces, scale, unit):
    print(len(ss.table("kernels", traces)) * scale, unit)

def refuse():
    raise ss.StepscopeError("not today.")

@ss.hookimpl
def stepscope_commands():
    options = ss.Option("scale", "", 1), ss.Option("unit", "", "a", choices=("a", "b"))
    return [
        ss.Command("tally", "Counts.", tally, options=options),
        ss.Command("echo", "Repeats.", lambda words: print(*words) or len(words), takes="words"),
        ss.Command("refuse", "", refuse, takes="nothing"),
        ss.Command("crash", "", lambda: {}["key"], takes="nothing"),
        ss.Command("summary", "", lambda traces: print("mine")),
    ]
"""


@pytest.fixture
def written(tmp_path):
    def write(code, name="mine"):
        (path := tmp_path / f"{name}.py").write_text(HEAD + code)
        return path

    return write


@pytest.fixture
def trace(file):
    file.run("aten::mm", 0, 10, "gemm", 20, 30)
    return file.write()


@pytest.fixture
def job(tmp_path):
    job = SimulatedJob(tmp_path / "job", 2)
    for step in range(3):
        with job.step(step):
            job.compute(MS)
    return job.write()


def test_a_file_is_a_plugin_with_the_files_name(command, written, trace):
    flags = "--plugin", written(FRAMEWORK), "--format", "json"

    assert command("kernels", trace, *flags).json[0]["family"] == "fft"
    assert command("plugins", *flags).json[-1]["name"] == "mine"
    assert (
        command("kernels", trace, *flags, "--disable-plugin", "mine").json[0]["family"] == "matmul"
    )


def test_every_command_takes_the_flag(command, written, trace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        *([name, trace] for name in ("summary", "report", "pies", "steps", "idle", "sizes")),
        *(["diff", trace, trace], ["export", trace, "-o", "out.json"], ["new-plugin", "acme"]),
        *([name] for name in ("demo", "plugins", "tables", "cache")),
    ]

    results = [command(*line, f"--plugin={written(FRAMEWORK)}") for line in lines]

    assert [one.err for one in results if one.status] == []
    assert " fft " in results[0].out


def test_the_flag_may_come_before_the_command(command, written, trace):
    assert command("--plugin", written(COMMANDS), "tally", trace).out == "1 a\n"


def test_a_change_to_the_file_counts_at_once(command, written, trace):
    def family(code):
        return command("kernels", trace, "--plugin", written(code), "--format", "json").json[0][
            "family"
        ]

    assert [family(FRAMEWORK), family(FRAMEWORK.replace("FFT", "SORT"))] == ["fft", "sort"]


def test_a_file_runs_once_and_hides_no_module(command, written, trace):
    path = written(f"print('running')\n{FRAMEWORK}", name="pandas")

    assert command("sizes", trace, "--plugin", path).out.count("running") == 1
    assert hasattr(sys.modules["pandas"], "DataFrame")


def test_workers_get_the_files_code(written, job):
    line = ["sizes", job, "--plugin", written(FRAMEWORK), "--jobs", "2", "--format", "csv"]

    result = subprocess.run(
        [sys.executable, "-m", "stepscope", *line], capture_output=True, text=True
    )

    assert result.stdout.split() == ["events", "3", "3"], result.stderr


def test_a_registry_takes_a_file_and_can_be_pickled(written, trace):
    registry = pickle.loads(pickle.dumps(stepscope.Registry([str(written(FRAMEWORK))])))

    assert stepscope.load(trace, registry=registry)[0].frameworks == ("mine", "pytorch")


@pytest.mark.parametrize("code", ["def broken(:", "import no_such_module", "raise SystemExit(3)"])
def test_a_file_that_fails_is_set_aside_by_name(command, written, trace, code):
    result = command("summary", trace, "--plugin", written(code), columns=300)

    assert result.status == 0
    assert "The plugin 'mine' is off: it failed to import" in result.out
    assert "gemm" in result.out
    assert "failed to import" in command("tally", trace, "--plugin", written(code)).err


def test_a_missing_file_is_refused(command, trace):
    result = command("summary", trace, "--plugin", "nowhere.py")

    assert (result.status, "nowhere.py: the plugin cannot be read" in result.err) == (2, True)


def test_no_output_replaces_the_plugin(command, written, trace):
    path = written(FRAMEWORK)

    assert command("steps", trace, "--plugin", path, "-o", path, "--format", "csv").status == 2
    assert path.read_text().startswith(HEAD)


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        (["tally", "TRACE", "--scale", "3", "--unit", "b"], 0, "3 b\n"),
        (["tally", "TRACE", "--unit", "c"], 2, "takes a, b, not 'c'"),
        (["tally", "--help"], 0, "--step-marker"),
        (["echo", "x", "y"], 2, "x y\n"),
        (["echo", "-x"], 1, "-x\n"),
        (["echo"], 0, "\n"),
        (["refuse"], 2, "error: not today.\n"),
        (["crash"], 2, "the plugin 'mine' failed in the command 'crash': KeyError"),
        (["summary", "TRACE"], 0, "Kernels"),
        (["plugins"], 0, "Repeats."),
    ],
)
def test_a_plugins_command(command, written, trace, line, status, said):
    result = command(
        *(trace if one == "TRACE" else one for one in line), "--plugin", written(COMMANDS)
    )

    assert (result.status, said in result.out + result.err) == (status, True)


def test_a_command_warns_of_a_rank_that_is_cut_off(command, written, job):
    (job / "1.json").write_bytes((job / "1.json").read_bytes()[:-200])

    result = command("tally", job, "--plugin", written(COMMANDS), "--strict", "--jobs", "1")

    assert (result.status, "truncated" in result.err) == (1, True)


@pytest.mark.parametrize("hook", ["commands", "analyses"])
def test_a_plugin_that_fails_to_declare_blocks_no_other_command(command, written, trace, hook):
    faulty = written(f"@ss.hookimpl\ndef stepscope_{hook}():\n    1 / 0", "faulty")
    flags = "--plugin", faulty, "--plugin", written(COMMANDS)
    said = f"'faulty' failed in stepscope_{hook}"

    idle, tally, listed = (
        command(*line, *flags, columns=300)
        for line in (["idle", trace], ["tally", trace], ["plugins"])
    )

    assert (idle.status, tally.out) == (0, "1 a\n")
    assert said in idle.err
    assert said in listed.out
    assert hook == "analyses" or said in tally.err


def test_a_flag_after_two_dashes_is_a_word(command, written):
    result = command("--plugin", written(COMMANDS), "echo", "--", "--plugin", "nowhere.py")

    assert result.out == "--plugin nowhere.py\n"


def test_a_command_warns_of_a_plugin_that_fails_in_a_table_which_it_asks_for(
    command, written, trace
):
    faulty = written("@ss.hookimpl\ndef stepscope_findings():\n    1 / 0", "faulty")
    asking = written(COMMANDS.replace('"kernels"', '"findings"'))

    result = command("tally", trace, "--plugin", faulty, "--plugin", asking, columns=300)

    assert (result.status, "'faulty' failed in stepscope_findings" in result.err) == (0, True)
