"""Installs the other tools of the comparison, each in an environment of its own under .work."""

import sys
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import HERE, WORK, Command, measure

RELEASE = "3f83a36"


def peer_python(requirement: str) -> Command:
    environment = WORK / requirement.partition("=")[0]
    if not _has(environment, requirement):
        _install(environment, requirement, requirement)
    return _python_of(environment)


def release_python() -> Command:
    """Return a Python that has stepscope as of `RELEASE`, with the versions that it pinned."""
    environment = WORK / f"stepscope_{RELEASE}"
    if not _has(environment, RELEASE):
        with TemporaryDirectory(dir=WORK) as folder:
            source, archive = Path(folder).absolute(), Path(folder, "source.tar").absolute()
            measure("install", "git", "-C", HERE.parent, "archive", "-o", archive, RELEASE)
            measure("install", "tar", "-xf", archive, "-C", source)
            packages = [source / "core", *sorted(source.glob("plugins/*"))]
            _install(environment, RELEASE, "-c", source / "constraints.txt", *packages)
    return _python_of(environment)


def _has(environment: Path, what: str) -> bool:
    return (environment / f"has {what}").exists()


def _install(environment: Path, what: str, *arguments: str | Path) -> None:
    print(f"Installing {what}", file=sys.stderr)
    if not (environment / "bin" / "pip").exists():
        venv.create(environment, with_pip=True)
    measure("install", *_python_of(environment), "-m", "pip", "install", *arguments)
    (environment / f"has {what}").touch()


def _python_of(environment: Path) -> Command:
    # With -E, no PYTHONPATH can put today's code in the place of what is installed there.
    return environment / "bin" / "python", "-E"
