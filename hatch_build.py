"""Builds the root's wheel from core/ and plugins/*/: the core, with every plugin bundled.

One wheel that needs no other of ours is what pipx, uv and `pip freeze` can install again. It is
named stepscope-core, since that is what a plugin requires, and no index has it.

The plugins go into a folder of their own, so they share no file with a plugin's own distribution.
That folder is last on the import path, so a plugin that is also installed on its own wins.
"""

import tempfile
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

BUNDLE = "stepscope_bundled"


def _plugins(root: str) -> list[Path]:
    return sorted(file.parent for file in Path(root).glob("plugins/*/pyproject.toml"))


def _project(folder: Path) -> dict[str, Any]:
    text = (folder / "pyproject.toml").read_text(encoding="utf-8")
    project: dict[str, Any] = tomllib.loads(text)["project"]
    return project


def _packages(folder: Path) -> list[Path]:
    return sorted(file.parent for file in folder.glob("src/*/__init__.py"))


class Metadata(MetadataHookInterface):
    """Takes the dependencies, the command and the entry points from the parts."""

    def update(self, metadata: dict[str, Any]) -> None:
        core = _project(Path(self.root, "core"))
        plugins = list(map(_project, _plugins(self.root)))
        needed = {one for part in (core, *plugins) for one in part["dependencies"]}
        needed.update(core["optional-dependencies"]["sql"])
        metadata["dependencies"] = sorted(one for one in needed if not one.startswith("stepscope-"))
        for key in ("version", "requires-python", "optional-dependencies", "scripts"):
            metadata[key] = core[key]
        entries = (plugin["entry-points"]["stepscope"].items() for plugin in plugins)
        metadata["entry-points"] = {"stepscope": dict(one for own in entries for one in own)}


class Files(BuildHookInterface[Any]):
    """Adds the parts' packages, and the .pth file that puts them on the import path."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        core, plugins = Path(self.root, "core"), _plugins(self.root)
        self._scratch = tempfile.TemporaryDirectory()
        files = {(paths := Path(self._scratch.name, "paths")): f"{BUNDLE}.pth"}
        if version == "editable":
            folders = [str(part / "src") for part in (core, *plugins)]
        else:
            folders = [BUNDLE]
            files |= {one: one.name for one in _packages(core)}
            files |= {one: f"{BUNDLE}/{one.name}" for part in plugins for one in _packages(part)}
        paths.write_text("".join(f"{folder}\n" for folder in folders), encoding="utf-8")
        build_data["force_include"] |= {str(source): name for source, name in files.items()}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
