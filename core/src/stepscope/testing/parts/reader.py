"""What a reader must do: take only its format, bear a cut-off file, and agree with its header."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from stepscope.api.loading import load
from stepscope.api.registry import Registry
from stepscope.api.writing import export
from stepscope.formats.source import open_source
from stepscope.hooks.declarations import FileFacts, Header
from stepscope.model.raw import RawTrace
from stepscope.pipeline.reading import event_fields, header_of
from stepscope.session.inputs import sort_inputs
from stepscope.support.errors import PluginError, TraceError
from stepscope.testing.parts.base import DoesNotApplyError, Part, check
from stepscope.testing.samples import Known, Source, as_known, trace_of_no_framework
from stepscope.testing.subject import explaining

_CUTS = (0.02, 0.3, 0.6, 0.97)
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_FROM_HEAD = "Return None unless `source.head` has something that only its own format writes."


class ReaderPart(Part):
    @check("read_trace", "read_header", "describe_file")
    def test_it_takes_no_file_of_another_format(self, tmp_path: Path) -> None:
        subject = self._subject
        files = dict(_files_of_other_formats(tmp_path))
        for other, source in subject.samples_of_others():
            # A framework's sample may well be in this reader's format.
            if other in subject.installed.hooks.implementers("detect_vendor"):
                files |= {f"the sample of {other!r}": one for one in _files_of(source, tmp_path)}
        for what, file in files.items():
            with explaining(what):
                try:
                    taken = bool(self._traces_in(file)), bool(self._headers_of(file))
                    facts = subject.hooks.describe_file(file)
                except TraceError as error:
                    raise AssertionError(f"It refuses {what}: {error} {_FROM_HEAD}") from error

            assert not taken[0], f"Its reader takes {what}. {_FROM_HEAD}"
            assert not taken[1], f"It gives a header for {what}. {_FROM_HEAD}"
            assert facts in (FileFacts(), subject.without.hooks.describe_file(file)), (
                f"It describes {what}. Return None for a file outside its profiler's folders."
            )

    @check("read_trace")
    def test_a_cut_off_file_is_read_or_refused(self, sample: Known, tmp_path: Path) -> None:
        file, *_ = self._own_files(sample, tmp_path)
        with open_source(file) as source:
            content = b"".join(source.chunks)
        (tmp_path / "cut").mkdir()
        cut = tmp_path / "cut" / (file.stem if file.suffix in _COMPRESSED else file.name)
        for size in (int(share * len(content)) for share in _CUTS):
            cut.write_bytes(content[:size])
            try:
                with suppress(TraceError):
                    self._headers_of(cut)
                with suppress(TraceError):
                    self._traces_in(cut)  # a load would go on to the next reader
                    self._subject.load(cut, steps_only=True)
            except PluginError as error:
                raise AssertionError(
                    f"On its sample, cut off after {size:,} of {len(content):,} bytes, {error}. "
                    "Keep the whole records and add a `truncated` Diagnostic, or raise TraceError."
                ) from error

    @check("read_header")
    def test_its_header_agrees_with_its_reader(self, sample: Known, tmp_path: Path) -> None:
        for file in self._own_files(sample, tmp_path):
            stated, read = self._headers_of(file), list(map(header_of, self._traces_in(file)))
            same_ranks = Counter(one.rank for one in stated) == Counter(one.rank for one in read)
            sizes = {one.world_size for one in stated} - {None}

            assert not stated or (same_ranks and sizes <= {one.world_size for one in read}), (
                f"Its header disagrees with its reader on {file.name}: {stated}, and then {read}. "
                "Give a Header for each RawTrace, with the same rank and world size, or give None."
            )

    def _own_files(self, sample: Known, folder: Path) -> list[Path]:
        found = []
        for file in _files_of(as_known(sample).source, folder):
            with suppress(TraceError):  # a sample's folder may hold files that are no traces
                found += [file] if self._traces_in(file) else []
        if not found:
            raise DoesNotApplyError("another reader reads this sample")
        return found

    def _reads_a_sample(self, folder: Path) -> bool:
        for sample in self._subject.samples:
            with suppress(DoesNotApplyError):
                return bool(self._own_files(sample, folder))
        return False

    def _traces_in(self, file: Path) -> list[RawTrace]:
        hooks = self._subject.hooks
        with open_source(file) as source:
            answers = hooks.read_trace(source, event_fields(hooks), [self._subject.name])
        return [raw for _, raw in answers]

    def _headers_of(self, file: Path) -> list[Header]:
        with open_source(file) as source:
            return self._subject.hooks.read_header(source, [self._subject.name])


def _files_of(source: Source, folder: Path) -> list[Path]:
    """Return the files of a source. Its bytes are written into the folder."""
    files = list(sort_inputs(source).files)
    for number, one in enumerate(source if isinstance(source, list) else [source]):
        if isinstance(one, bytes | bytearray | memoryview):
            files.append(folder / f"sample{number}")
            files[-1].write_bytes(one)
    return files


def _files_of_other_formats(folder: Path) -> Iterator[tuple[str, Path]]:
    for what, name, content in (
        ("a trace in Chrome's JSON", "trace.json", trace_of_no_framework()),
        ("a JSON file that is no trace", "settings.json", b'{"colour": "green"}'),
        ("a CSV file that is no trace", "prices.csv", b"fruit,price\napple,3\n"),
    ):
        (folder / name).write_bytes(content)
        yield what, folder / name
    with closing(sqlite3.connect(folder / "prices.db")) as database, database:
        database.execute("CREATE TABLE prices (fruit, price)")
    yield "a database that is no trace", folder / "prices.db"
    traces = load(trace_of_no_framework(), registry=Registry(discover=False), steps_only=True)
    for what, name in {"Parquet": "export.parquet", "XPlane": "export.xplane.pb"}.items():
        export(traces, folder / name, align_clocks=False)
        yield f"an export in {what}", folder / name
