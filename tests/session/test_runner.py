"""Every table is an `Analysis`, and a plugin's can do all that a built-in one does."""

import ast
import importlib.util
import inspect
import json
import operator
import os
import threading

import attrs
import pandas as pd
import pytest

import stepscope
from made_up_plugins import install, only, plugin
from places import RECORDINGS
from stepscope import Analysis, Diagnostic, Option, PluginError, Registry, Result, algebra
from stepscope.analysis.tables import stragglers
from stepscope.session import computing, opening, runner
from stepscope.session.request import Request, Selection
from stepscope.support import processes
from trace_file import rows

JOB = RECORDINGS / "gloo" / "slow_loader"


def declaring(*analyses):
    return plugin(analyses=lambda self: list(analyses))


def table_of(analysis, source=JOB, **options):
    traces = stepscope.load(source, registry=only(declaring(analysis)))
    return stepscope.table(analysis.name, traces, **options)


def codes(table):
    return [one["code"] for one in table.attrs["diagnostics"]]


def test_every_built_in_table_is_a_plain_analysis():
    assert {type(one) for one in Registry().analyses.values()} == {Analysis}


def test_stragglers_imports_only_public_names_and_works_from_a_plugin():
    source = inspect.getsource(stragglers)
    imports = [one for one in ast.walk(ast.parse(source)) if isinstance(one, ast.ImportFrom)]
    spec = importlib.util.spec_from_file_location("acme_stragglers", stragglers.__file__)
    spec.loader.exec_module(moved := importlib.util.module_from_spec(spec))

    found = table_of(attrs.evolve(moved.STRAGGLERS, name="late"))

    assert "import stepscope" not in source
    assert {one.module for one in imports} == {"stepscope"}
    assert {name.name for one in imports for name in one.names} <= set(stepscope.__all__)
    assert rows(found.head(1), "rank", "is_straggler", "cause") == [(1, True, "input")]


def counting_ranks(**more):
    def reduce(job):
        table = pd.DataFrame({"rank": list(job.by_rank), "of": len(job.by_rank)})
        return Result(table, [Diagnostic("counted", 1, "Ranks were counted.")])

    return Analysis("count", "", lambda trace: trace.rank, reduce=reduce, **more)


def test_a_selected_rank_is_read_alone_unless_the_table_compares_ranks():
    alone = table_of(counting_ranks(), rank=2)
    compared = table_of(counting_ranks(compares_ranks=True), rank=2)

    assert rows(alone, "rank", "of") == [(2, 1)]
    assert rows(compared, "rank", "of") == [(2, 3)]


def test_the_command_python_and_the_report_show_the_same_caveats(command, monkeypatch, tmp_path):
    def caveats(table):
        return [Diagnostic("few_ranks", len(table), "There are few ranks.")]

    analysis = counting_ranks(caveats=caveats, needs=("no_stacks",))
    install(monkeypatch, acme=lambda: declaring(analysis))

    in_python = table_of(analysis).attrs["diagnostics"]
    printed = command("count", JOB).err
    stepscope.report(stepscope.load(JOB), tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    section = page[page.index('id="plugins"') : page.index('id="diagnostics"')]
    own = [one for one in in_python if one["code"] in ("counted", "no_stacks", "few_ranks")]
    assert len({one["code"] for one in own}) == 3
    for one in own:
        assert one["message"] in printed
        # The page lists the warnings about the job once, and not under each table.
        assert one["message"][:19] in (page if one["code"] == "counted" else section)


def test_a_trace_without_modules_says_so_in_python(file):
    file.operator("aten::mm", 0, 10)

    assert "no_modules" in codes(file.table("modules"))


def test_what_two_tables_use_is_computed_once_on_each_rank():
    seen = []
    shared = Analysis(
        "shared", "", lambda trace: seen.append(trace.rank) or pd.DataFrame({"n": [1]})
    )
    first = Analysis("first", "", reduce=lambda job: job.result(shared), uses=[shared])
    second = Analysis(
        "second",
        "",
        reduce=lambda job: job.result(first).merge(job.result(shared)),
        uses=[first, shared],
    )

    assert rows(table_of(second), "rank", "n") == [(0, 1), (1, 1), (2, 1)]
    assert seen == [0, 1, 2]


def test_a_table_that_asks_for_the_scope_gets_the_whole_trace(file):
    for number in (1, 2, 3):
        file.step(number, 100 * number, 100 * number + 100)
        file.operator("aten::mm", 100 * number + 10, 100 * number + 90)

    def plain(trace):
        return pd.DataFrame({"steps": [len(trace.steps)]})

    def scoped(trace, scope):
        return pd.DataFrame({"steps": [len(trace.steps)], "held": scope.holds(trace.steps).sum()})

    def own_option(trace, scope):
        return pd.DataFrame({"steps": [len(trace.steps)], "scope": scope})

    def computed(compute, **more):
        return table_of(Analysis("mine", "", compute, **more), file.write(), steps=range(2, 3))

    assert rows(computed(plain), "steps") == [(1,)]
    assert rows(
        computed(lambda trace, scope="all": own_option(trace, scope)), "steps", "scope"
    ) == [(1, "all")]
    assert computed(operator.attrgetter("steps"))["step"].tolist() == [2]
    assert rows(computed(scoped), "steps", "held") == [(3, 1)]
    options = (Option("scope", "", "all"),)
    assert rows(computed(own_option, options=options), "steps", "scope") == [(1, "all")]


@pytest.mark.parametrize(("reads", "length"), [("events", 0), ("totals", 1), ("timelines", 1)])
def test_a_table_that_reads_events_has_no_rows_for_totals(file, reads, length):
    file.operator("aten::mm", 0, 10)
    analysis = Analysis("mine", "", lambda trace: pd.DataFrame({"n": [1]}), reads=reads)
    totals = algebra.aggregate(file.load(registry=only(declaring(analysis))))

    found = stepscope.table("mine", totals)

    assert totals.is_aggregated
    assert (len(found), "needs_timeline" in codes(found)) == (length, length == 0)


def fail(*_, **__):
    raise KeyError("lost")


def empty(trace):
    return pd.DataFrame({"n": []})


FAULTY = {
    "reduce": Analysis("mine", "", reduce=fail),
    "no table": Analysis("mine", "", reduce=lambda job: 3),
    "uses": Analysis("mine", "", empty, uses=fail),
    "uses itself": Analysis("mine", "", empty, uses=["mine"]),
    "uses no table": Analysis("mine", "", empty, uses=["nothing"]),
    "uses a faulty one": Analysis(
        "mine", "", reduce=lambda job: job.result("part"), uses=[Analysis("part", "", fail)]
    ),
    "not declared": Analysis("mine", "", reduce=lambda job: job.result("steps")),
    "caveats": Analysis("mine", "", empty, caveats=fail),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_a_fault_in_any_part_names_the_plugin_and_leaves_the_report_standing(file, tmp_path, fault):
    file.operator("aten::mm", 0, 10)
    trace = file.load(registry=only(declaring(FAULTY[fault])))

    with pytest.raises(PluginError, match="the plugin 'acme' failed in the table"):
        stepscope.table("mine", trace)
    stepscope.report(trace, tmp_path / "report.html")

    assert "failed in the table" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_ranks_in_memory_are_shared_among_forks_and_give_the_same_results(monkeypatch):
    for module in (computing, opening):  # they also load side by side
        monkeypatch.setattr(module, "MANY_EVENTS", 0)
    monkeypatch.setattr(processes, "_owns_the_process", True)  # as in the command, which forks
    ranks = [one.read_bytes() for one in sorted((RECORDINGS / "gloo" / "slow_loader").iterdir())]
    alone, shared = (stepscope.load(ranks, jobs=jobs) for jobs in (1, 2))
    where = Analysis(
        "where", "The process of each rank.", lambda _: pd.DataFrame({"pid": [os.getpid()]})
    )

    found = runner.run_one(shared.session, Request(where), Selection()).table

    assert found["rank"].tolist() == [0, 1, 2]
    assert (found["pid"] == os.getpid()).tolist() == [True, True, False]
    assert stepscope.summary(shared) == stepscope.summary(alone)


@pytest.mark.parametrize(("states", "count"), [({}, 1), ({"STEPSCOPE_THREAD_SAFE": True}, 2)])
def test_only_a_plugin_that_allows_it_is_called_from_threads(file, monkeypatch, states, count):
    monkeypatch.setattr(opening, "MANY_EVENTS", 0)
    file.operator("aten::mm", 0, 10)
    content, threads = json.loads(file.write().read_bytes()), set()
    ranks = [json.dumps(content | {"distributedInfo": {"rank": one}}).encode() for one in (0, 1)]
    acme = plugin(detect_framework=lambda self: threads.add(threading.get_ident()))
    vars(acme).update(states)

    stepscope.load(ranks, jobs=2, registry=Registry([acme]))  # beside ours, which all allow it

    assert len(threads) == count
