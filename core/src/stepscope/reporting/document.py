"""Puts the template, styles, scripts and data of a page into one file."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import msgspec
import numpy as np
from markupsafe import Markup

from stepscope.reporting.blocks import Section, filled_in
from stepscope.support.markup import render

_HERE = Path(__file__).parent
_STYLES = ("overview", "page", "grid", "timeline")
# These are joined into one script, in which each file may use those before it.
_SCRIPTS = (
    *("dom", "theme", "grid", "charts"),
    *("timeline_drawing", "timeline_input", "timeline", "start"),
)


def document(template: str, sections: Sequence[Section], **values: object) -> str:
    from plotly.offline import get_plotlyjs

    by_key = {block.key: block.data for block in filled_in(sections)}
    data = msgspec.json.encode(by_key, enc_hook=np.generic.item).decode()
    scripts = {"own": _joined("scripts", _SCRIPTS, "js"), "plotly": Markup(get_plotlyjs())}
    return render(
        _HERE,
        template,
        sections=sections,
        style=_joined("styles", _STYLES, "css"),
        scripts=scripts,
        script_hashes=list(map(_hash, scripts.values())),
        # No "<" is left that could end the element or open a comment in it.
        data=Markup(data.replace("<", "\\u003c")),
        version=metadata.version("stepscope-core"),
        **values,
    )


def fragment(template: str, **values: object) -> str:
    """Return a part of the first screen for a notebook, with its style and no script."""
    return render(_HERE, template, style=_joined("styles", _STYLES[:1], "css"), **values)


def _joined(folder: str, names: Iterable[str], extension: str) -> Markup:
    files = (_HERE / folder / f"{name}.{extension}" for name in names)
    return Markup("\n".join(file.read_text(encoding="utf-8") for file in files))


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
