"""Checks that two Python environments give the same results on some traces.

    .venv/bin/python benchmarks/same_tables.py .venv-lowest/bin/python tests/data/recordings/*

It compares the events, each table with each of its options in each format, the summary and the
report. With --exports, each environment also exports the traces, and reads the exports of both.
"""

import argparse
import difflib
import io
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import attrs
import pandas as pd
import pyarrow.parquet as pq

import stepscope
from stepscope.output.records import EXPORTS
from stepscope.output.table_views import requests_for, view_of
from stepscope.output.terminal import as_text, print_table
from stepscope.session.request import Request, Selection, offered
from stepscope.session.runner import run

SIDES = ("this", "other")
EXTENSIONS = ("json", "xplane.pb", "parquet")
# The report holds the installed plotly.js, and its hash.
PLOTLY = re.compile(r"<script>/\*\*\s*\* plotly\.js.*?</script>|'sha256-[^']*'", re.S)


def kinds_of(table: pd.DataFrame) -> str:
    """Return each column's dtype. The versions of pandas name the dtype of text differently."""
    kinds = ("text" if dtype == stepscope.TEXT else dtype for dtype in table.dtypes)
    return "".join(f"{name}: {kind}\n" for name, kind in zip(table, kinds, strict=True))


def variants(request: Request) -> Iterator[dict[str, object]]:
    yield {}
    for option in request.analysis.options:
        values = [not option.default] if isinstance(option.default, bool) else option.choices
        yield from ({option.name: value} for value in values if value != option.default)


def table_texts(traces: stepscope.TraceCollection, request: Request) -> Iterator[str]:
    try:
        requests = {**requests_for(request, traces.session.hooks), "sums": request}
        results = run(traces.session, requests, Selection())
    except stepscope.StepscopeError as error:
        yield f"{error}\n"
        return
    outcome = results.outcome("sums")
    table, view = outcome.table, view_of(results, results.outcome("table"), Selection())
    yield kinds_of(table)
    yield EXPORTS["json"](table).decode()
    yield EXPORTS["json"](outcome.shown).decode()
    yield as_text(lambda console: print_table(console, results.tables["table"], view=view))
    top = table.iloc[:100]  # the JSON has every value, and these formats are slow
    formats = ["csv", "markdown", *(["folded"] if "stack" in table else [])]
    yield from (EXPORTS[format](top).decode() for format in formats)
    parquet = pq.read_table(io.BytesIO(EXPORTS["parquet"](top)))
    yield "".join(f"{field.name}: {field.type}\n" for field in parquet.schema)
    yield "".join(f"{row}\n" for row in parquet.to_pylist())


def trace_texts(traces: stepscope.TraceCollection) -> Iterator[str]:
    for trace in traces.values():
        for table in (trace.steps, trace.events):
            yield kinds_of(table) + table.to_csv(na_rep="null")


def write_results(paths: list[Path], folder: Path, exports: bool) -> None:
    """Write what each trace gives into `results`, and its exports into `exports`."""
    for number, path in enumerate(paths):
        name = f"{number}-{path.name}"
        (results := folder / "results" / name).mkdir(parents=True)
        try:
            traces = stepscope.load(path)
        except stepscope.StepscopeError as error:
            (results / "refused").write_text(str(error))
            continue
        # With all ranks in memory, each is read once.
        traces = stepscope.TraceCollection(attrs.evolve(traces.session, ranks=dict(traces)))
        hooks = traces.session.hooks
        for table, request in offered(hooks).items():
            for options in variants(request):
                texts = table_texts(traces, request.with_options(options, hooks))
                words = [table, *(f"{key}={value}" for key, value in options.items())]
                (results / "-".join(words)).write_text("".join(texts))
        (results / "summary").write_text(stepscope.summary(traces))
        stepscope.report(traces, page := folder / "report.html")
        (results / "report").write_text(PLOTLY.sub("", page.read_text()).replace(",", ",\n"))
        (folder / "exports").mkdir(exist_ok=True)
        for extension in EXTENSIONS if exports else ():
            stepscope.export(traces, folder / "exports" / f"{name}.{extension}")
        # Last, so that it shows if anything above has changed the trace.
        (results / "trace").write_text("".join(trace_texts(traces)))


def read_exports(root: Path, folder: Path) -> None:
    for export in sorted(root.glob("*/exports/*")):
        name = f"{export.name} from {export.parents[1].name}"
        (folder / "results" / name).write_text("".join(trace_texts(stepscope.load(export))))


def differences(root: Path) -> Iterator[str]:
    """Yield, for each result, the first lines that differ. That is "" if none does."""
    folders = [root / side / "results" for side in SIDES]
    names = {file.relative_to(one) for one in folders for file in one.rglob("*") if file.is_file()}
    for name in sorted(names):
        ours, theirs = (
            (one / name).read_text().splitlines() if (one / name).exists() else ["missing"]
            for one in folders
        )
        if ours == theirs:
            yield ""
            continue
        first = next(at for at in range(len(ours) + 1) if ours[at : at + 1] != theirs[at : at + 1])
        around = slice(max(first - 2, 0), first + 8)
        lines = difflib.unified_diff(ours[around], theirs[around], n=1, lineterm="")
        yield "\n".join([str(name), *(line[:300] for line in islice(lines, 3, None))])


def compare(python: str, exports: bool, root: Path) -> int:
    for stage in ("write", "read") if exports else ("write",):
        processes = [
            subprocess.Popen([one, *sys.argv, f"--{stage}", root / side])
            for one, side in zip((sys.executable, python), SIDES, strict=True)
        ]
        statuses = [process.wait() for process in processes]
        if any(statuses):
            return 1
    results = list(differences(root))
    different = list(filter(None, results))
    print(*different, f"{len(different):,} of {len(results):,} results differ.", sep="\n\n")
    return 1 if different else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="the other environment's interpreter")
    parser.add_argument("paths", type=Path, nargs="+", help="each is a trace or a job's folder")
    parser.add_argument("--exports", action="store_true", help="also exchange exports")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", stepscope.StepscopeWarning)
    if arguments.write:
        write_results(arguments.paths, arguments.write, arguments.exports)
    elif arguments.read:
        read_exports(arguments.read.parent, arguments.read)
    else:
        with tempfile.TemporaryDirectory() as root:
            return compare(arguments.python, arguments.exports, Path(root))
    return 0


if __name__ == "__main__":
    sys.exit(main())
