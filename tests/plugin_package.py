"""Runs a plugin's own tests as its author would, without installing anything."""

import os
import re
import subprocess
import sys
import tomllib


def as_if_installed(package, site):
    """Write the package's metadata into a folder, and return the path that installs it."""
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    info = site / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir(parents=True)
    entries = "".join(f"{a} = {b}\n" for a, b in project["entry-points"]["stepscope"].items())
    (info / "entry_points.txt").write_text(f"[stepscope]\n{entries}")
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    return [site, package / "src"]


def run_module(*arguments, cwd, path=()):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    result = subprocess.run(
        [sys.executable, "-m", *map(str, arguments)],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def passed_tests(*folders, cwd, path=()):
    """Return the tests that ran. All must pass: none may fail, skip or warn."""
    flags = ["-v", "-W", "error", "--import-mode=importlib", f"--rootdir={cwd}"]
    output = run_module("pytest", *flags, *folders, cwd=cwd, path=path)
    assert re.search(r"= \d+ passed in ", output), output
    return re.findall(r"(?m)^(\S+) PASSED", output)
