"""Runs the examples in the docs."""

import re
import shlex
import shutil
import subprocess
import sys
from types import ModuleType

import pytest

import stepscope
from places import RECORDINGS, ROOT
from simulation.dialects import as_cuda
from simulation.run import Run
from stepscope.hooks import specs
from trace_file import counts, rows


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return "".join(re.findall(rf"(?s)```{language}\n(.*?)```", page(name)))


def test_the_examples_of_the_hooks_make_a_working_plugin(tmp_path):
    plugin = ModuleType("acme")
    plugin.__file__ = str(tmp_path / "plugin.py")
    exec(blocks("hooks.md", "python"), vars(plugin))
    for path in (plugin.stepscope_sample().path, tmp_path / "second.csv"):
        path.write_text(blocks("hooks.md", "csv"))
    registry = stepscope.Registry([plugin])

    traces = stepscope.load(tmp_path, registry=registry)

    (step,) = stepscope.table("steps", traces, rank=0).itertuples()
    found = stepscope.table("findings", traces, registry=registry)
    assert {name for name in vars(specs) if name.startswith("stepscope_")} <= set(vars(plugin))
    assert (step.host_prepare_ns, step.compute_16_ns, step.other_ns) == (100, 800, 50)
    assert (traces[0].vendor, traces[0].describe_device(0)) == ("acme", "Acme One")
    assert counts(traces[0])["heartbeats"] == 1
    assert traces[0].timeline("Tiles")["tiles"].tolist() == [64]
    assert traces[0].timeline("Launch Summary")["longest_ns"].tolist() == [100]
    assert stepscope.table("tiles", traces, registry=registry)["tiles"].tolist() == [64, 64]
    assert (
        plugin.stepscope_operator_costs(stepscope.OperatorCall("acme::square", ([2, 3],))).flops
        == 6
    )
    assert rows(found, "code", "gain_ns", "fix") == [("few_tiles", 400, "Double the batch.")]
    assert re.search(plugin.stepscope_device_specs()[0].matches, traces[0].describe_device(0))


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "rank0.json").write_text(as_cuda(Run()))

    exec(blocks("python.md", "python"), {})

    assert "'ProfilerStep#4'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "printed"), [("algebra.md", "train"), ("timelines.md", "products")]
)
def test_the_examples_on_a_jax_profile_run(tmp_path, monkeypatch, capsys, name, printed):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RECORDINGS / "jax", tmp_path / "logs")

    exec(blocks(name, "python"), {})

    assert printed in capsys.readouterr().out


def test_the_example_for_a_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RECORDINGS / "tensorflow_loop", tmp_path / "logs")

    exec(blocks("report.md", "python"), {})

    assert "Mean step" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_example_of_an_executor_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RECORDINGS / "gloo" / "slow_loader", tmp_path / "logs")

    exec(blocks("scaling.md", "python"), {"__name__": "__main__"})

    assert re.search(r"\n0 +1 +True ", capsys.readouterr().out)


def test_the_guide_quotes_the_example_plugin_and_its_tests_pass(tmp_path):
    *quotes, tests = re.findall(r"(?s)```python\n(.*?)```", page("plugins.md"))
    example = ROOT / "examples" / "mtia"
    (tmp_path / "test_guide.py").write_text(tests)

    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-o", f"pythonpath={shlex.quote(str(example))}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert len(quotes) == 5
    assert [one for one in quotes if one not in (example / "stepscope_mtia.py").read_text()] == []
    assert re.search(r"= 1\d passed in ", result.stdout), result.stdout


def test_the_examples_of_embedding_run(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)

    exec(blocks("embedding.md", "python"), {})

    printed = capsys.readouterr()
    assert "aten::mm" in printed.err
    assert "mine: model not recorded" in printed.out
    assert len(stepscope.load("logs/step5")[0].steps) == 3


def test_every_operation_of_the_algebra_is_documented():
    assert [
        name for name in stepscope.algebra.__all__ if f"`{name}(" not in page("algebra.md")
    ] == []


def test_every_public_name_is_documented():
    text = page("python.md") + page("hooks.md")

    assert [name for name in stepscope.__all__ if not re.search(rf"`{name}\b", text)] == []


def test_every_diagnostic_is_documented():
    sources = [*ROOT.glob("core/src/**/*.py"), *ROOT.glob("plugins/*/src/**/*.py")]
    code = "".join(source.read_text(encoding="utf-8") for source in sources)

    documented = set(re.findall(r"(?m)^\| `(\w+)`", page("diagnostics.md")))

    assert set(re.findall(r'Diagnostic\(\s*"(\w+)"', code)) == documented
