"""The plugin that reads stepscope's own exports, and their record of lost input files."""

import re
from collections.abc import Iterable, Sequence

import attrs
import msgspec

from stepscope.formats.kineto import envelope
from stepscope.formats.xplane import is_xplane
from stepscope.hooks.declarations import EventField, Header, Source
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.args import Args
from stepscope.model.diagnostics import LOST_FILES, Diagnostic
from stepscope.model.raw import RawTrace
from stepscope.model.stored import MANIFEST_KEY, RankManifest
from stepscope.model.trace import Trace
from stepscope.support.frozen import frozen

LOST_KEY = "stepscopeLostFiles"

STEPSCOPE_NAME = "exports"
STEPSCOPE_API = HOOK_API


@frozen
class ExportHeader(Header):
    lost: tuple[Diagnostic, ...] = ()


@frozen
class ArgsOfOtherRanks:
    """Stands in a rank's args for records that none of its events has, to keep the numbering."""

    records: int

    def get(self, positions: list[int]) -> list[Args]:
        return [{} for _ in positions]


def with_losses(traces: Sequence[Trace], of_the_job: Iterable[Diagnostic]) -> list[Trace]:
    """Return the traces to write, with the job's lost files in the first one's metadata."""
    first, *others = traces
    if lost := [attrs.asdict(one) for one in of_the_job if one.code in LOST_FILES]:
        first = attrs.evolve(first, metadata={**first.metadata, LOST_KEY: lost})
    return [first, *others]


@hookimpl
def stepscope_read_trace(source: Source, fields: Sequence[EventField]) -> list[RawTrace] | None:
    if (form := _format_of(source)) is None:
        return None
    from stepscope.formats.export.contents import split_ranks
    from stepscope.formats.export.files import READERS

    return split_ranks(source, READERS[form](source), fields)


@hookimpl
def stepscope_read_header(source: Source) -> list[Header] | None:
    if (form := _format_of(source)) is None:
        return None
    from stepscope.formats.export.files import READERS

    return [header_of(rank) for rank in READERS[form](source).manifest.ranks]


def is_export(source: Source) -> bool:
    return _format_of(source) is not None


def header_of(rank: RankManifest) -> ExportHeader:
    size = envelope.header_of(rank.metadata).world_size
    try:
        lost = msgspec.convert(rank.metadata.get(LOST_KEY, ()), tuple[Diagnostic, ...])
    except msgspec.ValidationError:
        lost = (Diagnostic("missing_ranks", 1, "Its list of lost files is damaged."),)
    lost = tuple(one for one in lost if one.code in LOST_FILES and 0 < one.count < 2**63)
    return ExportHeader(rank.rank, size, lost)


def _format_of(source: Source) -> str | None:
    key = MANIFEST_KEY.encode()
    if source.head.startswith(b"PAR1"):
        return "parquet"
    if is_xplane(source):
        return "xplane" if key in source.head[:32] else None
    signs = rb'"%b"\s*:|"stepscope"\s*:\s*\{[^{}]*"line"' % key
    return "chrome" if envelope.is_json(source) and re.search(signs, source.head) else None
