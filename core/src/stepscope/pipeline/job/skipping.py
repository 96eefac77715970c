"""Says which files were skipped, and tells a lost trace from a job's logs and checkpoints."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from stepscope.errors import TraceError
from stepscope.model.diagnostics import Diagnostic
from stepscope.pipeline.job.ranks import listed
from stepscope.readers.source import open_source

_NAME_OF_A_TRACE = re.compile(
    r"(?i)((rank|worker|trace).*\.json|\.xplane\.pb|\.sqlite)(\.\w+)?$|\.json\.(gz|bz2|xz|zst)$"
)
_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")
_KEY_OF_A_TRACE = re.compile(rb'"(traceEvents|deviceProperties|distributedInfo)"|"ph"\s*:\s*"\w"')


def skipped(errors: Mapping[Path, TraceError], exports: Sequence[Path]) -> list[Diagnostic]:
    traces = dict.fromkeys(filter(_looks_like_a_trace, errors))
    # A damaged rank must not get lost among the others. An error's first sentence names the
    # file and the cause.
    paths = sorted(errors, key=lambda path: path not in traces)
    causes = [str(errors[path]).split(". ")[0].rstrip(".") for path in paths]
    causes += [f"{path}: it is an export, and the ranks' own files are here" for path in exports]
    return [
        Diagnostic("skipped_files", len(causes), f"Files were skipped: {listed(causes)}."),
        Diagnostic(
            "skipped_traces",
            len(traces),
            f"Of the skipped files, these look like traces: {listed(map(str, traces))}.",
            warning=False,
        ),
    ]


def _looks_like_a_trace(path: Path) -> bool:
    """JSON is judged by its keys, as metrics_rank0.json is no trace. Else only the name tells."""
    head = _head_of(path)
    if _JSON.match(head) and _KEY_OF_A_TRACE.search(head):
        return True
    is_other_json = _JSON.match(head) and head.rstrip().endswith((b"}", b"]"))
    return not is_other_json and bool(_NAME_OF_A_TRACE.search(path.name))


def _head_of(path: Path) -> bytes:
    if not path.is_file():  # a pipe would wait for another writer
        return b""
    try:
        with open_source(path) as source:
            return source.head
    except TraceError:
        return b""
