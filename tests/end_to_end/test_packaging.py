"""Installs into clean environments, outside the checkout. It needs git and a package index."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from places import RECORDINGS, ROOT
from simulation.dialects import as_cuda
from simulation.run import Run

PACKAGES = {"core": "core"} | {name: f"plugins/{name}" for name in ("cuda", "rocm", "tpu", "xpu")}


def run(*command, cwd):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Environment:
    def __init__(self, folder):
        self.folder = folder
        run(sys.executable, "-m", "venv", "env", cwd=folder)
        (folder / "trace.json").write_text(as_cuda(Run()))

    def run(self, program, *arguments):
        return run(self.folder / "env" / "bin" / program, *arguments, cwd=self.folder)

    def install(self, *requirements):
        self.run("pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", *requirements)

    def remove_ours(self):
        names = ["stepscope", *(f"stepscope-{name}" for name in (*PACKAGES, "acme", "mtia"))]
        self.run("pip", "uninstall", "--yes", *names)

    def device(self):
        (row,) = json.loads(self.run("stepscope", "devices", "trace.json", "--format", "json"))
        return row


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in ("core", "plugins"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The tests share it, so that the dependencies install once."""
    return Environment(tmp_path_factory.mktemp("environment"))


def test_from_built_wheels_one_plugin_at_a_time(source, environment, tmp_path):
    pytest.importorskip("build.env")  # a folder named build would pass for the package itself
    pytest.importorskip("hatchling")
    wheels = {}
    for name, folder in PACKAGES.items():
        run(sys.executable, "-m", "build", "-n", "-o", tmp_path / name, folder, cwd=source)
        (wheels[name],) = (tmp_path / name).glob("*.whl")
    environment.remove_ours()

    environment.install(wheels["core"], wheels["xpu"])
    without_plugin = environment.device()
    assert without_plugin["vendor"] == "generic"
    assert "no_plugin" in environment.run("stepscope", "summary", "trace.json")
    assert "xpu: Simulated" in environment.run("stepscope", "demo", "xpu")
    assert "enumerate(DataLoader)" in environment.run("stepscope", "demo")

    environment.install(wheels["cuda"])
    with_plugin = environment.device()
    assert (with_plugin["vendor"], with_plugin["busy_ns"]) == ("cuda", without_plugin["busy_ns"])
    assert "cuda: Simulated" in environment.run("stepscope", "summary", "trace.json")

    environment.install(wheels["tpu"], wheels["rocm"])
    assert "rocm: Simulated" in environment.run("stepscope", "demo", "rocm")
    assert "stepscope-tpu" in environment.run("stepscope", "plugins")
    assert "IteratorGetNext" in environment.run("stepscope", "summary", RECORDINGS / "jax")
    assert len(list(environment.folder.glob("env/lib/*/site-packages/stepscope*/py.typed"))) == 5


@pytest.fixture(scope="module")
def from_git(source, environment):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", *identity, *arguments, cwd=source)
    environment.remove_ours()
    environment.install(f"git+{source.as_uri()}")
    return environment


def test_from_a_git_url(from_git):
    from_git.run("stepscope", "report", "trace.json", "-o", "report.html")

    assert "cuda: Simulated" in (from_git.folder / "report.html").read_text(encoding="utf-8")
    assert "xpu: Simulated" in from_git.run("stepscope", "demo", "xpu")


def test_a_generated_plugin_and_the_example_install_and_work(from_git):
    from_git.run("stepscope", "new-plugin", "acme")
    example = shutil.copytree(ROOT / "examples" / "mtia", from_git.folder / "mtia")

    from_git.install("./stepscope-acme[test]", example)

    sample = "stepscope-acme/src/stepscope_acme/sample.json"
    winner, *_ = json.loads(
        from_git.run("stepscope", "plugins", "--explain", sample, "--format", "json")
    )
    assert (winner["plugin"], winner["chosen"]) == ("acme", True)
    assert re.search(r"= 1\d passed in ", from_git.run("pytest", "stepscope-acme"))
    assert "stream-waits" in from_git.run("stepscope", "tables")
