"""Installs into clean environments, outside the checkout. It needs git and a package index."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata

import pytest

from places import RECORDINGS, ROOT
from simulation.dialects import as_cuda
from simulation.run import Run

PLUGINS = sorted(file.parent.name for file in ROOT.glob("plugins/*/pyproject.toml"))
PACKAGES = {"core": "core"} | {name: f"plugins/{name}" for name in PLUGINS}
CONSTRAINTS = ROOT / "constraints.txt"
BUNDLED = dict.fromkeys(PLUGINS, "stepscope-core 0.1.0+src")


def run(*command, cwd, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment |= {key: str(value) for key, value in variables.items()}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def origins(*command, cwd, **variables):
    """Return the distribution of each installed plugin that this `stepscope` command finds."""
    rows = json.loads(run(*command, "plugins", "--format", "json", cwd=cwd, **variables))
    assert [row for row in rows if row["problem"]] == []
    return {row["name"]: row["origin"] for row in rows if row["origin"].startswith("stepscope-")}


class Environment:
    def __init__(self, folder):
        self.folder = folder
        run(sys.executable, "-m", "venv", "env", cwd=folder)
        (folder / "trace.json").write_text(as_cuda(Run()))

    def run(self, program, *arguments):
        return run(self.folder / "env" / "bin" / program, *arguments, cwd=self.folder)

    def install(self, *requirements):
        self.run("pip", "install", "--no-compile", "-c", CONSTRAINTS, *requirements)

    def remove_ours(self):
        names = (f"stepscope-{name}" for name in (*PACKAGES, "acme", "mtia"))
        self.run("pip", "uninstall", "--yes", *names)

    def reinstall_what_is_frozen(self):
        (self.folder / "frozen.txt").write_text(self.run("pip", "freeze"))
        self.remove_ours()
        self.install("--no-cache-dir", "-r", "frozen.txt")

    def origins(self):
        return origins(self.folder / "env" / "bin" / "stepscope", cwd=self.folder)

    def device(self):
        (row,) = json.loads(self.run("stepscope", "devices", "trace.json", "--format", "json"))
        return row


def copy_source(copy):
    for name in ("core", "plugins"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """The root's wheel and those of the parts, each from its sdist. Their checkout is gone."""
    pytest.importorskip("build.env")  # a folder named build would pass for the package itself
    pytest.importorskip("hatchling")
    source, built = copy_source(tmp_path_factory.mktemp("source")), {}
    for name, folder in (PACKAGES | {"root": "."}).items():
        output = tmp_path_factory.mktemp(name)
        run(sys.executable, "-m", "build", "-n", "-o", output, folder, cwd=source)
        (built[name],) = output.glob("*.whl")
    shutil.rmtree(source)
    return built


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    source = copy_source(tmp_path_factory.mktemp("repository"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", *identity, *arguments, cwd=source)
    return f"git+file://localhost{source}"  # an old pip cannot read a frozen URL that has no host


@pytest.fixture(scope="module")
def common_environment(tmp_path_factory):
    """The tests share it, so that the dependencies install once."""
    return Environment(tmp_path_factory.mktemp("environment"))


@pytest.fixture
def environment(common_environment):
    common_environment.remove_ours()
    return common_environment


def test_from_built_wheels_one_plugin_at_a_time(wheels, environment):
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

    environment.install(*(wheels[name] for name in PLUGINS))
    environment.reinstall_what_is_frozen()
    assert environment.origins() == {name: f"stepscope-{name} 0.1.0+src" for name in PLUGINS}
    assert "rocm: Simulated" in environment.run("stepscope", "demo", "rocm")
    assert "IteratorGetNext" in environment.run("stepscope", "summary", RECORDINGS / "jax")
    typed = environment.folder.glob("env/lib/*/site-packages/stepscope*/py.typed")
    assert len(list(typed)) == len(PACKAGES)


def test_a_plugin_of_its_own_replaces_the_bundled_one_until_it_is_removed(wheels, environment):
    where = "import stepscope_xpu; print(stepscope_xpu.__file__)"
    environment.install(wheels["root"])
    environment.reinstall_what_is_frozen()

    environment.install(wheels["xpu"])
    assert environment.origins() == BUNDLED | {"xpu": "stepscope-xpu 0.1.0+src"}
    assert "stepscope_bundled" not in environment.run("python", "-c", where)

    environment.run("pip", "uninstall", "--yes", "stepscope-xpu")
    assert environment.origins() == BUNDLED
    assert "stepscope_bundled" in environment.run("python", "-c", where)


def test_from_a_git_url_and_again_from_what_is_frozen(git_url, environment):
    environment.install(git_url)
    environment.reinstall_what_is_frozen()

    environment.run("stepscope", "report", "trace.json", "-o", "report.html")

    assert "cuda: Simulated" in (environment.folder / "report.html").read_text(encoding="utf-8")
    assert "xpu: Simulated" in environment.run("stepscope", "demo", "xpu")
    assert environment.origins() == BUNDLED


def test_from_a_checkout_that_then_goes_and_with_a_generated_plugin(environment, tmp_path):
    environment.install(source := copy_source(tmp_path / "source"))
    shutil.rmtree(source)
    environment.run("stepscope", "new-plugin", "acme")
    example = shutil.copytree(ROOT / "examples" / "mtia", environment.folder / "mtia")

    environment.install("./stepscope-acme[test]", example)

    sample = "stepscope-acme/src/stepscope_acme/sample.json"
    winner, *_ = json.loads(
        environment.run("stepscope", "plugins", "--explain", sample, "--format", "json")
    )
    assert (winner["plugin"], winner["chosen"]) == ("acme", True)
    assert re.search(r"= \d\d passed in ", environment.run("pytest", "stepscope-acme"))
    assert "stream-waits" in environment.run("stepscope", "tables")
    assert BUNDLED.items() < environment.origins().items()


def test_the_root_offers_the_cores_extras(wheels, environment):
    wanted = f"{wheels['root']}[dask]"

    plan = environment.run("pip", "install", "--dry-run", "-c", CONSTRAINTS, wanted)

    assert "distributed-" in plan.splitlines()[-1]


def test_the_root_brings_duckdb_and_the_core_alone_does_not(wheels):
    def required(wheel):
        (found,) = metadata.distributions(path=[str(wheel)])
        return [one for one in found.requires if "duckdb" in one and "extra" not in one]

    assert (len(required(wheels["root"])), required(wheels["core"])) == (1, [])


def test_into_a_folder_whose_pth_files_python_does_not_read(wheels, environment, tmp_path):
    environment.install("--no-deps", "--target", tmp_path, wheels["root"])
    python = environment.folder / "env" / "bin" / "python"

    found = origins(python, "-m", "stepscope", cwd=environment.folder, PYTHONPATH=tmp_path)

    assert found == BUNDLED


def test_an_editable_install_runs_the_checkouts_files(environment, tmp_path):
    environment.install("-e", source := copy_source(tmp_path / "source"))
    where = "import stepscope, stepscope_xpu; print(stepscope.__file__, stepscope_xpu.__file__)"

    assert environment.run("python", "-c", where).count(str(source)) == 2
    assert environment.origins() == BUNDLED


TOOLS = {
    "pipx": ("pipx", "install", "--backend=pip", f"--pip-args=--no-compile -c {CONSTRAINTS}"),
    "uv": ("uv", "tool", "install", "-c", CONSTRAINTS),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_as_a_tool_from_a_wheel_and_from_a_git_url(tool, wheels, git_url, tmp_path):
    pytest.importorskip(tool)
    places = {
        **dict.fromkeys(["PIPX_HOME", "UV_TOOL_DIR"], tmp_path / "tools"),
        **dict.fromkeys(["PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"], tmp_path / "bin"),
        "XDG_DATA_HOME": tmp_path / "data",
        "UV_PYTHON_DOWNLOADS": "never",
    }
    command = tmp_path / "bin" / "stepscope"

    for source in (wheels["root"], git_url):
        install = (*TOOLS[tool], "--force", "--python", sys.executable, source)
        run(sys.executable, "-m", *install, cwd=tmp_path, **places)

        assert origins(command, cwd=tmp_path) == BUNDLED
        (record,) = tmp_path.glob("tools/**/stepscope_core-*/direct_url.json")
        assert ("vcs_info" in record.read_text()) == (source == git_url)
    assert "xpu: Simulated" in run(command, "demo", "xpu", cwd=tmp_path)
