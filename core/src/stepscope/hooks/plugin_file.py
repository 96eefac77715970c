"""Loads a single Python file as a plugin."""

import hashlib
import sys
from pathlib import Path
from types import ModuleType

import cloudpickle

from stepscope.support.errors import StepscopeError


def source_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StepscopeError(f"{path}: the plugin cannot be read: {error.strerror}.") from None


def module_of(path: Path, source: bytes) -> ModuleType:
    """Run a file's source, unless that was done before. Its plugin is named after the file."""
    # The file's own name might hide a module, as with a plugin in triton.py.
    digest = hashlib.sha256(bytes(path.absolute()) + source).hexdigest()
    if (name := f"_stepscope_plugin_{digest[:16]}") in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__file__=str(path.absolute()), STEPSCOPE_NAME=path.stem)
    try:
        exec(compile(source, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    cloudpickle.register_pickle_by_value(module)  # a worker could not import it
    return module
