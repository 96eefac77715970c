"""Where a training or serving step's time went, on any accelerator.

The names in `__all__` are the public API. The sub-packages are private, except `testing`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import_module("stepscope.support.bundle").put_on_path()

if TYPE_CHECKING:
    from stepscope.api.public import *  # noqa: F403
else:
    # Imported on first use, so that `stepscope --help` does not wait for pandas.
    def __getattr__(name: str) -> object:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(name)
        public = import_module("stepscope.api.public")
        if name != "__all__" and name not in public.__all__:
            raise AttributeError(f"module 'stepscope' has no attribute {name!r}")
        return getattr(public, name)

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))
