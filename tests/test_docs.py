"""Runs the examples in the docs, and checks their links."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from types import ModuleType

import pytest

import stepscope
from made_up_plugins import only, plugin
from places import RECORDINGS, ROOT
from simulated_job import MS, SimulatedJob
from simulation.dialects import as_cuda
from simulation.run import Run
from stepscope.advice.verdict import VERDICTS
from stepscope.builtin.generic.fixes import FIXES
from stepscope.hooks import specs
from trace_file import counts, rows

DOCS = ROOT / "docs"
PACKAGES = [ROOT, ROOT / "core", *(one.parent for one in ROOT.glob("plugins/*/pyproject.toml"))]
PAGES = [*DOCS.rglob("*.md"), ROOT / "CONTRIBUTING.md", *(one / "README.md" for one in PACKAGES)]
# A command goes on to the next line inside double quotes.
_COMMAND_AND_OUTPUT = r'(?m)^\$ ((?:[^"\n]|"[^"]*")*)\n((?:(?!\$ ).*\n)*)'


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def blocks(name, language):
    return "".join(re.findall(rf"(?s)```{language}\n(.*?)```", page(name)))


def pages_with_commands():
    names = sorted(path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md"))
    return [name for name in names if name.startswith("guides/") or blocks(name, "console")]


def as_shown(printed, shown):
    """Return `shown` if it stands for `printed`, and else `printed`, for pytest to compare.

    A line of `...` stands for any lines, and `...` within a line for any part of that line.
    """
    printed = "".join(f"{line.rstrip()}\n" for line in printed.splitlines())
    pattern = "".join(
        r"(?:.*\n)+" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown.splitlines()
    )
    return shown if re.fullmatch(pattern, printed) else printed


def prose(path):
    return re.sub(r"(?s)```.*?```", "", path.read_text(encoding="utf-8"))


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(path):
    """Yield the file and the anchor of each relative link."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(path)):
        file, _, anchor = link.partition("#")
        yield (path.parent / file if file else path).resolve(), anchor


@pytest.mark.parametrize("name", pages_with_commands())
def test_a_command_prints_what_its_page_shows(name, command, tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RECORDINGS, tmp_path / RECORDINGS.relative_to(ROOT))
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples" / "quilt_plugin.py", tmp_path / "examples")
    for text, file in re.findall(r"(?s)```\w+\n(# (\w+\.\w+)\n.*?)```", page(name)):
        (tmp_path / file).write_text(text, encoding="utf-8")
    runs = re.findall(_COMMAND_AND_OUTPUT, blocks(name, "console"))
    status = 0

    for line, shown in runs:
        match shlex.split(line):
            case ["echo", "$?"]:
                printed, status = str(status), 0
            case _ if status:
                break
            case ["python", script]:
                runpy.run_path(script)
                printed = capsysbinary.readouterr().out.decode()
            case ["stepscope", *arguments]:
                result = command(*arguments, columns=100)
                printed, status = result.out + result.err, result.status
            case _:
                pytest.fail(f"This test cannot run: {line}")
        assert as_shown(printed, shown) == shown, line

    assert runs, "A guide needs a command and its output."
    assert status == 0, "A command failed, and the page does not show that with `echo $?`."


def test_every_relative_link_and_anchor_resolves():
    broken = [
        f"{path.relative_to(ROOT)}: {file.name}#{anchor}"
        for path in PAGES
        for file, anchor in links(path)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]

    assert broken == []


def test_the_index_lists_every_page():
    listed = {file for file, _ in links(DOCS / "README.md")}

    assert {path.resolve() for path in DOCS.glob("*/**/*.md")} - listed == set()


def test_the_examples_of_the_hooks_make_a_working_plugin(tmp_path):
    plugin = ModuleType("acme")
    plugin.__file__ = str(tmp_path / "plugin.py")
    exec(blocks("reference/hooks.md", "python"), vars(plugin))
    for path in (plugin.stepscope_sample().path, tmp_path / "second.csv"):
        path.write_text(blocks("reference/hooks.md", "csv"))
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
    assert traces[0].frameworks == ("acme",)
    assert plugin.stepscope_describe_file(tmp_path / "acme_rank_3" / "a.csv").rank == 3
    assert plugin.stepscope_commands()[0].run(traces) == 0
    stepscope.report(traces, tmp_path / "report.html")
    assert "Tiles in use" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert traces[0].terms.search(stepscope.Term.QUEUED_FREE, "acmeFreeLater")
    assert plugin.stepscope_describe_batch("acme_decode_8").batch_size == 8
    assert rows(found, "code", "gain_ns", "fix") == [("few_tiles", 400, "Double the batch.")]
    assert re.search(plugin.stepscope_device_specs()[0].matches, traces[0].describe_device(0))


def test_the_examples_of_larger_tables_give_the_simulated_times(file, tmp_path):
    exec(blocks("reference/analyses.md", "python"), names := {})
    registry = only(plugin(analyses=lambda self: [names["BUSY"], names["WAITS"]]))
    job = SimulatedJob(tmp_path / "job", 2)
    for step in range(3):
        with job.step(step):
            job.compute(MS, {1: (step + 1) * MS})
            job.collective()
        file.step(step, 100 * step, 100 * step + 100)
        file.run("aten::mm", 100 * step, 100 * step + 10, "gemm", 100 * step + 20, 100 * step + 50)

    busy = stepscope.table("busy", file.load(registry=registry), steps=range(1, 3))
    waits = stepscope.table("waits", job.load(), steps=range(1, 3), registry=registry)

    assert rows(busy, "operator", "busy_ns") == [("aten::mm", 60)]
    assert rows(waits, "rank", "wait_ns") == [(0, 5 * MS), (1, 0)]


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "rank0.json").write_text(as_cuda(Run()))

    exec(blocks("reference/python.md", "python"), {})

    assert "'ProfilerStep#4'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "printed"), [("reference/algebra.md", "train"), ("reference/timelines.md", "products")]
)
def test_the_examples_on_a_jax_profile_run(tmp_path, monkeypatch, capsys, name, printed):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RECORDINGS / "jax", tmp_path / "logs")

    exec(blocks(name, "python"), {})

    assert printed in capsys.readouterr().out


def test_the_guide_to_sql_has_ten_queries_and_its_script_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)

    exec(blocks("guides/sql.md", "python"), {})

    assert blocks("guides/sql.md", "console").count("$ stepscope sql") == 10
    assert re.search(r"(?s)matmul.*Sequential_0", capsys.readouterr().out)


def test_the_keys_of_the_summary_and_the_columns_of_work_are_documented():
    traces = stepscope.load(RECORDINGS / "h100" / "item_before.json.gz")
    summary = json.loads(stepscope.summary(traces, format="json"))
    within = [summary["steps"], *(summary[key][0] for key in ("plan", "utilization", "kernels"))]

    assert set(re.findall(r"(?m)^\| `(\w+)`", page("reference/summary.md"))) == set(summary)
    assert set().union(*within) <= set(re.findall(r"`(\w+)`", page("reference/summary.md")))
    assert set(stepscope.table("work", traces)) <= set(
        re.findall(r"`(\w+)`", page("reference/sql.md"))
    )


def test_the_example_for_a_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RECORDINGS / "tensorflow_loop", tmp_path / "logs")

    exec(blocks("reference/report.md", "python"), {})

    assert "Mean step" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_example_of_an_executor_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RECORDINGS / "gloo" / "slow_loader", tmp_path / "logs")

    exec(blocks("reference/scaling.md", "python"), {"__name__": "__main__"})

    assert re.search(r"\n0 +1 +True ", capsys.readouterr().out)


def test_the_plugin_guide_quotes_all_the_code_of_its_example():
    _, *quotes = re.findall(r"(?s)```python\n(.*?)```", page("guides/plugin.md"))

    assert (ROOT / "examples" / "quilt_plugin.py").read_text().endswith("\n\n".join(quotes))


def test_the_guide_quotes_the_example_plugin_and_its_tests_pass(tmp_path):
    *quotes, tests = re.findall(r"(?s)```python\n(.*?)```", page("guides/vendor.md"))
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
    assert re.search(r"= \d\d passed in ", result.stdout), result.stdout


@pytest.mark.torch
def test_the_examples_of_embedding_run(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RECORDINGS, tmp_path / RECORDINGS.relative_to(ROOT))

    exec(blocks("guides/embed.md", "python"), {})

    printed = capsys.readouterr()
    assert "aten::mm" in printed.err
    assert "mine: model not recorded" in printed.out
    assert len(stepscope.load("logs/step5")[0].steps) == 3


def test_every_operation_of_the_algebra_is_documented():
    assert [
        name
        for name in stepscope.algebra.__all__
        if f"`{name}(" not in page("reference/algebra.md")
    ] == []


def test_every_public_name_is_documented():
    text = page("reference/python.md") + page("reference/hooks.md")
    text += page("reference/analyses.md")

    assert [name for name in stepscope.__all__ if not re.search(rf"`{name}\b", text)] == []


def test_every_term_is_documented():
    documented = re.findall(r"(?m)^\| `(\w+)`", page("reference/terms.md"))

    assert documented == [term.name for term in stepscope.Term]


def test_every_diagnostic_is_documented():
    sources = [*ROOT.glob("core/src/**/*.py"), *ROOT.glob("plugins/*/src/**/*.py")]
    code = "".join(source.read_text(encoding="utf-8") for source in sources)

    documented = set(re.findall(r"(?m)^\| `(\w+)`", page("reference/diagnostics.md")))

    assert {*re.findall(r'Diagnostic\(\s*"(\w+)"', code), *VERDICTS} == documented


def test_every_remedy_is_documented_and_has_general_words():
    pages = "".join(one.read_text() for one in DOCS.glob("reference/findings*/*.md"))
    pages += page("reference/findings.md")

    assert set(re.findall(r"`Remedy\.(\w+)`", pages)) == {one.name for one in stepscope.Remedy}
    assert {fix.code for fix in FIXES} == set(stepscope.Remedy)
