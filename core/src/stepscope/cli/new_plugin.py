"""What the `new-plugin` command does."""

import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from string import Template

from stepscope.api.registry import Registry
from stepscope.hooks.specs import HOOK_API
from stepscope.output.files import filling
from stepscope.session.request import declared_commands
from stepscope.support.errors import StepscopeError
from stepscope.support.wording import printable

# The files at the top are for every kind, and each kind has a folder with the rest.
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
_DESCRIPTIONS = {
    "vendor": "$title support for stepscope",
    "framework": "$title support for stepscope",
    "table": "The table $table for stepscope",
}
_TRIALS = {
    "vendor": "stepscope demo $name",
    "framework": "stepscope demo $name",
    "table": "stepscope $table src/$package/sample.json",
}


def new_plugin(given: str, folder: Path | None, kind: str, commands: Collection[str]) -> str:
    """Write the package, and return what to do next. `commands` are stepscope's own."""
    registry = Registry()
    name = _checked(given, registry)
    table = name.replace("_", "-")
    if kind == "table":
        _check_free(table, commands, registry)
    project = f"stepscope-{table}"
    folder = folder or Path(project)
    words = {
        "name": name,
        "title": name.title().replace("_", ""),
        "project": project,
        "package": f"stepscope_{name}",
        "api": HOOK_API,
        "table": table,
        # PEP 440 allows no local part, such as +src, after >=.
        "core": metadata.version("stepscope-core").partition("+")[0],
    }
    words["description"] = Template(_DESCRIPTIONS[kind]).substitute(words)
    words["trial"] = Template(_TRIALS[kind]).substitute(words)
    try:
        with suppress(FileNotFoundError):
            if any(folder.iterdir()):
                raise StepscopeError(f"{folder}: this folder is not empty. Give another with -o.")
        with filling(folder):
            for source in (*_TEMPLATES.glob("*.template"), *_TEMPLATES.glob(f"{kind}/*.template")):
                text = source.read_text(encoding="utf-8")
                target = folder / Template(_PLACES[source.stem]).substitute(words) / source.stem
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_text(Template(text).substitute(words), encoding="utf-8")
    except OSError as error:
        raise StepscopeError(f"{folder}: cannot write there: {error.strerror}.") from None
    shown = printable(folder)
    return (
        f"Wrote the plugin {name!r} to {shown}. To try it:\n\n"
        f"  cd {shlex.quote(shown)}\n  pip install -e '.[test]'\n  pytest\n"
        f"  {words['trial']}\n\nIts README says what to change."
    )


def _check_free(table: str, commands: Collection[str], registry: Registry) -> None:
    if table in {*commands, *registry.analyses, *declared_commands(registry.hooks.isolating())}:
        raise StepscopeError(f"there is already a table or command {table!r}. Give another name.")


def _checked(given: str, registry: Registry) -> str:
    name = given.lower().replace("-", "_").removeprefix("stepscope_")
    if not re.fullmatch(r"[a-z](_?[a-z0-9])*", name):
        raise StepscopeError(
            f"{given!r} cannot name a plugin. Start with a letter, and go on with letters, digits "
            "and single hyphens or underscores."
        )
    for status in registry.plugins:
        if status.name == name:
            raise StepscopeError(f"there is already a plugin {name!r} ({status.origin}).")
    if name == "core":
        raise StepscopeError("stepscope-core is the name of stepscope itself.")
    return name
