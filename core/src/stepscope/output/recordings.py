"""Tells whether an existing file may be a recording, which no output replaces.

A recording cannot be made again, so a file is protected if in doubt: it may be cut off or damaged,
and the plugin that reads it may be missing. What we write ourselves is text, Parquet, or an export
that starts with its manifest.
"""

import codecs
import io
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from stepscope.formats.source import OpenFile, open_source
from stepscope.formats.xplane import is_xplane
from stepscope.hooks.blame import SourceUsedUpError
from stepscope.hooks.declarations import Source
from stepscope.hooks.manager import BUILT_IN, Hooks
from stepscope.model.stored import MANIFEST_KEY
from stepscope.support.errors import PluginError, StepscopeError

_A_TRACE = "it is a trace that stepscope did not write"
_CUT_OFF = "it is JSON that is cut off, and may be a trace"
_PARQUET = b"PAR1"
_BINARY = re.compile(rb"[\0-\x06\x0e-\x1a]")  # a log may have bells, backspaces and escapes
_JSON = re.compile(rb'\s*(\[\s*)?\{\s*("|$)')
_KEY_OF_A_TRACE = re.compile(
    rb'"(traceEvents"\s*:|ph"\s*:\s*"\w"|(schemaVersion|deviceProperties|distributedInfo)"\s*:)'
)
_SEAM = 256


def why_protected(file: Path, given: Hooks | None = None) -> str | None:
    """Return why this regular file must stay, or None. `given` may have further readers."""
    if not file.stat().st_size:
        return None
    try:
        # As an open file, its content tells its compression: a table named x.gz is plain text.
        with (
            file.open("rb") as stream,
            open_source(OpenFile(file, stream), may_be_empty=True) as source,
        ):
            if _is_our_export(source):
                return None
            if reason := _by_content(source):
                return reason
        # Ask every installed plugin, since disabling one must not expose its recordings.
        installed = Hooks()
        installed.discover(unless=())
        is_taken = any(_a_plugin_reads(file, hooks) for hooks in (given, installed) if hooks)
        return _A_TRACE if is_taken else None
    except OSError as error:
        return f"it cannot be read to tell whether it is a trace: {error.strerror}"
    except StepscopeError as error:
        cause = str(error).removeprefix(f"{file}: ").split(". ")[0].rstrip(".")
        return f"it may be a trace ({cause})"


def _is_our_export(source: Source) -> bool:
    """Whether the file starts with our manifest. One that another tool saved again does not."""
    key = MANIFEST_KEY.encode()
    return source.head.startswith(b'{"%b": ' % key) or (
        is_xplane(source) and key in source.head[:32]
    )


def _by_content(source: Source) -> str | None:
    head = source.head.removeprefix(codecs.BOM_UTF8)
    if head.startswith(_PARQUET):
        return None
    if is_xplane(source):
        return _A_TRACE
    if _BINARY.search(head):
        return "it is a binary file that stepscope did not write, and may be a trace"
    is_json = _JSON.match(head) is not None
    # Our other formats show a trace's names as they are, and those may look like its keys.
    if not is_json and ".json" not in source.path.name.lower():
        return None
    text = b""
    for chunk in source.chunks:
        if _KEY_OF_A_TRACE.search(text := text[-_SEAM:] + chunk):
            return _A_TRACE
    return _CUT_OFF if is_json and not text.rstrip().endswith((b"}", b"]")) else None


def _a_plugin_reads(file: Path, hooks: Hooks) -> bool:
    # The built-in readers take any JSON or Parquet, and so also our tables.
    readers = {*hooks.implementers("read_header"), *hooks.implementers("read_trace")}
    for plugin in sorted(readers - {one.name for one in hooks.statuses if one.origin == BUILT_IN}):
        try:
            with file.open("rb") as stream:
                if _takes(hooks, plugin, OpenFile(file, stream)):
                    return True
        except PluginError:
            # If the reader fails only on this file, it is a damaged trace in the plugin's format.
            with suppress(StepscopeError):
                _takes(hooks, plugin, OpenFile(Path("table"), io.BytesIO(b"no trace")))
                return True
    return False


def _takes(hooks: Hooks, plugin: str, given: OpenFile) -> bool:
    for read in (hooks.read_header, partial(hooks.read_trace, fields=[])):
        given.file.seek(0)
        with open_source(given, may_be_empty=True) as source, suppress(SourceUsedUpError):
            if read(source, only=[plugin]):
                return True
    return False
