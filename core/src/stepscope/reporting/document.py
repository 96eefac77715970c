"""Puts the template, styles, scripts and data of a page into one file."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from importlib import metadata
from pathlib import Path

import msgspec
from markupsafe import Markup

from stepscope.reporting.blocks import Section, Unseen, filled_in
from stepscope.reporting.entities import Catalogue
from stepscope.support.markup import render

_HERE = Path(__file__).parent
_STYLES = ("overview", "page", "grid", "details", "timeline")
_IMPORT = re.compile(r'^import \{[^}]*\} from "(.+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def document(
    template: str, sections: Sequence[Section], unseen: Sequence[Unseen], /, **values: object
) -> str:
    from plotly.offline import get_plotlyjs

    catalogue = Catalogue()
    blocks = {block.key: block.data for block in filled_in([*unseen, *sections])}
    encoded = msgspec.json.encode(blocks, enc_hook=catalogue.encoded)
    data = msgspec.json.encode({"blocks": msgspec.Raw(encoded), "entities": catalogue.rows()})
    scripts = {
        **{name: _bundled(_HERE / "scripts" / f"{name}.js") for name in ("first", "start")},
        "plotly": Markup(get_plotlyjs()),
    }
    return render(
        _HERE,
        template,
        sections=sections,
        style=_joined(_STYLES),
        scripts=scripts,
        script_hashes=list(map(_hash, scripts.values())),
        # No "<" is left that could end the element or open a comment in it.
        data=Markup(data.decode().replace("<", "\\u003c")),
        version=metadata.version("stepscope-core"),
        **values,
    )


def fragment(template: str, **values: object) -> str:
    """Return a part of the first screen for a notebook, with its style and no script."""
    return render(_HERE, template, style=_joined(_STYLES[:1]), **values)


def _joined(styles: Iterable[str]) -> Markup:
    files = (_HERE / "styles" / f"{name}.css" for name in styles)
    return Markup("\n".join(file.read_text(encoding="utf-8") for file in files))


def _bundled(entry: Path) -> Markup:
    """Return a module and all that it imports as one script, as a lone file can import nothing.

    The modules share one block, in which a name that is declared twice is a syntax error.
    """
    texts: dict[Path, str] = {}
    imports: dict[Path, list[Path]] = {}
    waiting = [entry]
    while waiting:
        if (file := waiting.pop()) not in texts:
            texts[file] = text = file.read_text(encoding="utf-8")
            imports[file] = [(file.parent / name).resolve() for name in _IMPORT.findall(text)]
            waiting += imports[file]
    joined = "\n".join(texts[one] for one in TopologicalSorter(imports).static_order())
    code = _EXPORT.sub("", _IMPORT.sub("", joined))
    return Markup(f'"use strict";\n{{\n{code}}}\n')


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
