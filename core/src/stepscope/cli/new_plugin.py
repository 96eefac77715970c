"""What the `new-plugin` command does."""

import re
import shlex
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from string import Template

from stepscope.api.registry import Registry
from stepscope.hooks.specs import HOOK_API
from stepscope.output.files import filling
from stepscope.support.errors import StepscopeError
from stepscope.support.wording import printable

_TEMPLATES = Path(__file__).with_name("plugin_template")
_PLACES = {
    "pyproject.toml": ".",
    "README.md": ".",
    "__init__.py": "src/$package",
    "plugin.py": "src/$package",
    "rules.py": "src/$package",
    "sample.json": "src/$package",
    "py.typed": "src/$package",
    "test_plugin.py": "tests",
}


def new_plugin(given: str, folder: Path | None) -> str:
    """Write the package, and return what to do next."""
    name = _checked(given)
    project = f"stepscope-{name.replace('_', '-')}"
    folder = folder or Path(project)
    words = {
        "name": name,
        "title": name.title().replace("_", ""),
        "project": project,
        "package": f"stepscope_{name}",
        "api": HOOK_API,
        "core": metadata.version("stepscope-core"),
    }
    try:
        with suppress(FileNotFoundError):
            if any(folder.iterdir()):
                raise StepscopeError(f"{folder}: this folder is not empty. Give another with -o.")
        with filling(folder):
            for file, place in _PLACES.items():
                text = (_TEMPLATES / f"{file}.template").read_text(encoding="utf-8")
                target = folder / Template(place).substitute(words) / file
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_text(Template(text).substitute(words), encoding="utf-8")
    except OSError as error:
        raise StepscopeError(f"{folder}: cannot write there: {error.strerror}.") from None
    shown = printable(folder)
    return (
        f"Wrote the plugin {name!r} to {shown}. To try it:\n\n"
        f"  cd {shlex.quote(shown)}\n  pip install -e '.[test]'\n  pytest\n"
        f"  stepscope demo {name}\n\nIts README says what to change."
    )


def _checked(given: str) -> str:
    name = given.lower().replace("-", "_").removeprefix("stepscope_")
    if not re.fullmatch(r"[a-z](_?[a-z0-9])*", name):
        raise StepscopeError(
            f"{given!r} cannot name a plugin. Start with a letter, and go on with letters, digits "
            "and single hyphens or underscores."
        )
    for status in Registry().plugins:
        if status.name == name:
            raise StepscopeError(f"there is already a plugin {name!r} ({status.origin}).")
    if name == "core":
        raise StepscopeError("stepscope-core is the name of stepscope itself.")
    return name
