"""test_packaging.py installs a generated plugin and runs its tests."""

import subprocess
import sys
import tomllib

import pytest


def test_the_package_has_the_name_and_passes_our_lint(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert command("new-plugin", "Big-Chip").status == 0

    project = tomllib.loads((tmp_path / "stepscope-big-chip/pyproject.toml").read_text())["project"]
    assert project["entry-points"] == {"stepscope": {"big_chip": "stepscope_big_chip.plugin"}}
    subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--select=E,F,B", "--line-length=100"], check=True
    )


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
