"""test_packaging.py installs a generated vendor for real, and runs its tests."""

import re
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from plugin_package import as_if_installed, passed_tests, run_module

KINDS = ("vendor", "framework", "table")


def project_in(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_package_has_the_name_and_passes_ruff(command, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    package = tmp_path / "stepscope-big-chip"

    assert command("new-plugin", "Big-Chip", "--kind", kind).status == 0

    entries = project_in(package)["entry-points"]
    assert entries == {"stepscope": {"big_chip": "stepscope_big_chip.plugin"}}
    assert "Install stepscope first" in (package / "README.md").read_text()
    run_module("ruff", "check", "--select=E,W,F,I,B,UP", cwd=package)
    run_module("ruff", "format", "--check", cwd=package)


def test_the_default_is_a_vendor(command, tmp_path):
    command("new-plugin", "acme", "-o", tmp_path)

    assert "stepscope_detect_vendor" in (tmp_path / "src/stepscope_acme/plugin.py").read_text()


def test_it_accepts_this_core_and_later_ones(command, tmp_path):
    command("new-plugin", "acme", "-o", tmp_path)

    core, pandas = map(Requirement, project_in(tmp_path)["dependencies"])

    versions = [metadata.version(core.name), "0.1.1", "0.2.0+src", "3.0"]
    assert list(core.specifier.filter(["0.0.9", *versions])) == versions
    assert "2.2.0" in pandas.specifier


@pytest.mark.slow
def test_the_kinds_work_beside_each_other_and_pass_their_tests(command, tmp_path, monkeypatch):
    path, trials = [], {}
    for kind in KINDS:
        said = command("new-plugin", f"my-{kind}", "--kind", kind, "-o", tmp_path / kind).out
        trials[kind] = re.search(r"(?m)^  stepscope (.*)", said)[1].split()
        path += as_if_installed(tmp_path / kind, tmp_path / "site")

    passed = passed_tests("framework", "table", cwd=tmp_path, path=path)

    for folder in path:
        monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(tmp_path / "table")
    shown = {kind: command(*trials[kind]).out for kind in KINDS}
    assert {one.split("/")[0] for one in passed if "TestContract" in one} == {"framework", "table"}
    assert "my_vendor: Simulated" in shown["vendor"]
    assert "prefetch=2" in shown["framework"]
    assert re.search(r"aten::mm +3 +120 us +700 us", shown["table"])


@pytest.mark.parametrize("name", ["steps", "idle", "summary", "critical_path"])
def test_a_table_cannot_take_the_name_of_a_table_or_command(command, tmp_path, name):
    result = command("new-plugin", name, "--kind", "table", "-o", tmp_path)

    assert (result.status, "there is already" in result.err) == (2, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["../up", "3d", "a b", 'a"b', "cuda", "generic", "core", "a_"])
def test_a_name_that_cannot_work_writes_nothing(command, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)

    assert command("new-plugin", name).status == 2
    assert list(tmp_path.iterdir()) == []


def test_nothing_is_overwritten(command, tmp_path):
    (tmp_path / "README.md").write_text("mine")

    result = command("new-plugin", "acme", "-o", tmp_path)

    assert (result.status, "not empty" in result.err) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
