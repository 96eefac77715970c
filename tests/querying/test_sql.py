"""SQL over the events and the tables."""

import gzip
import json
import sys
from collections import Counter

import pandas as pd
import pytest

import stepscope
from made_up_plugins import plugin
from places import RECORDINGS
from simulated_job import MS, SimulatedJob, with_a_slow_rank
from trace_file import rows


@pytest.fixture
def path(file):
    for step in (1, 2):
        at = 1000 * step
        file.step(step, at, at + 1000)
        args = {"Sequence number": step, "note": {"é": [1, "\ud800"]}}
        file.run("aten::mm", at, at + 10, "gemm", at + 20, at + 20 + 100 * step, args=args)
    return file.write()


def answer(query, traces, **options):
    table = stepscope.sql(query, traces, **options)
    return rows(table, *table)


def test_grids_agree_with_a_plain_reading_of_the_json():
    path = RECORDINGS / "h100" / "item_before.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    grids = Counter(one["args"]["grid"][0] for one in events if one.get("cat") == "kernel")

    query = "select grid_x, count(*) from work where role = 'kernel' group by 1"

    assert dict(answer(query, stepscope.load(path))) == grids
    assert len(grids) > 1


@pytest.mark.parametrize("name", ["item_before", "compiled", "graph_capture", "train_stack_memory"])
def test_a_query_for_few_columns_has_the_operators_of_the_whole_table(name):
    traces = stepscope.load(RECORDINGS / "h100" / f"{name}.json.gz")
    query = "select name, start_ns, operator, input_shapes from work"

    whole = rows(stepscope.table("work", traces), "name", "start_ns", "operator", "input_shapes")

    assert Counter(answer(query, traces)) == Counter(whole)
    assert any(operator for _, _, operator, _ in whole)


def test_tables_of_a_folder_join_on_the_rank(command, tmp_path):
    job = with_a_slow_rank(tmp_path / "job", steps=3)

    query = (
        "select rank, step from stragglers join steps using (rank) where is_straggler order by 2"
    )
    result = command("sql", query, job.write(), "--format", "json", "--jobs", 1)

    assert result.json == [{"rank": 1, "step": step} for step in range(3)]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_column_that_was_not_recorded_is_still_text(tmp_path, ranks):
    job = SimulatedJob(tmp_path / "job", ranks)
    job.compute(MS)
    query = "select count(*), count_if(module like 'a%' or source = 'b') from work"

    assert answer(query, stepscope.load(job.write())) == [(ranks, None)]


def test_args_can_be_queried_and_events_join_the_work(path):
    query = """
        select (operator.args ->> 'Sequence number')::int, work.duration_ns,
            operator.args ->> '$.note.é[0]'
        from work join events kernel using (rank, event)
        join events call on call.event = kernel.launch
        join events operator on operator.event = call.parent order by 1"""

    assert answer(query, stepscope.load(path)) == [(1, 100, "1"), (2, 200, "1")]


def test_sums_stay_integers_and_steps_narrow_every_table(path):
    query = """
        select sum(duration_ns), (select count(*) from steps), (select max(step) from events)
        from work"""

    table = stepscope.sql(query, stepscope.load(path), steps=range(1, 2))

    assert rows(table, *table) == [(100, 1, 1)]
    assert set(table.dtypes.astype(str)) == {"int64"}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select family, total_ns from kernels_by_family", [("matmul", 300)]),
        ('select count(*) > 0 from critical_path, "critical-path"', [(True,)]),
        ("with steps as (select 7) from steps", [(7,)]),
        ("with a as (from KERNELS) select calls from a -- from nowhere", [(2,)]),
        ("select count(*) from (select * from work) where operator = 'aten::mm'", [(2,)]),
        ("select w.operator from (select w from work w limit 1)", [("aten::mm",)]),
    ],
)
def test_the_ways_to_name_a_table(path, query, expected):
    assert answer(query, stepscope.load(path)) == expected


def test_only_the_tables_that_are_named_are_computed(path):
    def counting(name):
        def compute(trace):
            computed.append(name)
            return pd.DataFrame({"answer": [42]})

        return stepscope.Analysis(name, "", compute)

    computed, tables = [], [counting("mine"), counting("other")]
    registry = stepscope.Registry([plugin(analyses=lambda self: tables)])

    found = answer(
        "select rank, answer as other from mine", stepscope.load(path, registry=registry)
    )

    assert (found, computed) == ([(0, 42)], ["mine"])


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("selct 1", ["Parser Error"]),
        ("from kernls", ["Catalog Error", "nearest names: kernels"]),
        ("select grid from work", ["Binder Error", "grid_x"]),
        ("select name::int from work", ["Conversion Error"]),
        ("", ["SELECT"]),
        ("from information_schema.columns", ["describe TABLE"]),
    ],
)
def test_a_bad_query_exits_2_with_the_cause(command, path, query, said):
    result = command("sql", query, path)

    assert (result.status, result.out) == (2, "")
    assert [one for one in said if one not in result.err] == []


def test_an_unknown_table_is_refused_before_a_trace_is_read(command, path, reads):
    assert (command("sql", "from nothing", path).status, reads) == (2, [])


def test_a_query_reaches_no_file_and_no_extension(command, path, tmp_path):
    written = tmp_path / "written.csv"
    settings = (
        "('autoinstall_known_extensions', 'autoload_known_extensions', 'enable_external_access')"
    )

    for query in (
        f"copy (select 1) to '{written}'",
        f"from read_text('{path}')",
        "set enable_external_access = true; select 1",
    ):
        assert command("sql", query, path).status == 2

    assert not written.exists()
    assert answer(
        f"select value from duckdb_settings() where name in {settings}", stepscope.load(path)
    ) == 3 * [("false",)]


def test_without_duckdb_it_says_what_to_install(command, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)

    result = command("sql", "from work", path)

    assert result.status == 2
    assert "pip install './core[sql]'" in result.err


def test_a_cached_query_follows_the_file_and_the_columns(command, file, path):
    def total(columns):
        query = f"select {columns} from work"
        return list(command("sql", query, path, "--format", "json").json[0].values())

    assert total("sum(duration_ns)") == total("sum(duration_ns)") == [300]
    assert total("max(operator)") == ["aten::mm"]
    file.kernel("more", 2500, 2501)
    file.write()
    assert total("sum(duration_ns)") == [301]


def test_nested_numbers_and_intervals_are_written_as_plain_values(command, path, tmp_path):
    query = """-- a query from a file may begin with a comment
        select {'t': sum(duration_ns)} a, ['nan'::double, 0.5] b, interval 1 day c from work"""

    assert command("sql", query, path, "--format", "json").json == [
        {"a": {"t": 300}, "b": [None, 0.5], "c": "1 day"}
    ]
    assert command("sql", query, path, "-o", tmp_path / "out.parquet").status == 0


def test_the_terminal_cuts_no_text_of_a_query_and_draws_its_plan(command, path):
    words = " ".join(f"word{number}" for number in range(40))

    shown = command("sql", f"select '{words}' as advice, 1 as n", path, columns=80).out

    assert words in " ".join(shown.split())
    assert "\\n" not in (plan := command("sql", "explain from work", path).out)
    assert plan.count("\n") > 3


def test_json_has_null_for_what_it_cannot_hold(command, path):
    result = command("sql", "select 'inf'::double as a, 1.5 as b", path, "--format", "json")

    assert result.out == '[\n{"a": null, "b": 1.5}\n]\n'
