"""The plugins that come inside the core's distribution, if that was built from the root folder.

A plugin that is also installed on its own takes the place of the bundled one.
"""

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_FOLDER = os.path.normpath(f"{__file__}/../../../stepscope_bundled")


def put_on_path() -> None:
    """Make the bundled plugins importable, where Python has not read their .pth file.

    That is so after `pip install --target`, and in a notebook that has just installed them.
    """
    if _FOLDER not in sys.path and os.path.isdir(_FOLDER):  # noqa: PTH112
        sys.path.append(_FOLDER)


def entry_points(group: str) -> "list[EntryPoint]":
    """Return the installed plugins by name, without each bundled one that another replaces."""
    from importlib import metadata

    found = sorted(metadata.entry_points(group=group), key=lambda entry: entry.name)
    # Only where a name repeats is it worth reading the distributions' metadata.
    names = [entry.name for entry in found]
    own = {one.name for one in found if names.count(one.name) > 1 and not _is_bundled(one)}
    return [entry for entry in found if not (entry.name in own and _is_bundled(entry))]


def _is_bundled(entry: "EntryPoint") -> bool:
    return entry.dist is not None and entry.dist.name == "stepscope-core"
