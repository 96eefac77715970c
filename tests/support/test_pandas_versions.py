"""These hold on every version of pandas. Most can fail only on pandas 2: see `make lowest`."""

import ast
import subprocess
import sys

import pandas as pd
import pytest

import same_tables
import stepscope
from made_up_plugins import only, plugin
from places import ROOT
from stepscope import TEXT
from stepscope.support.pandas_versions import concatenated


@pytest.fixture
def trace(file):
    file.run("aten::mm", 0, 10, "gemm", 20, 30)
    return file.load()


def test_a_null_stays_null_as_text():
    texts = pd.Series(["a", None, float("nan"), 1], dtype=object).astype(TEXT)

    assert texts.fillna("null").tolist() == ["a", "null", "null", "1"]
    assert (texts == "a").tolist() == [True, False, False, False]


@pytest.mark.parametrize("part", ["events", "steps"])
def test_writing_into_a_traces_table_leaves_the_trace_as_it_is(trace, part):
    table = getattr(trace, part)
    before = table.copy()

    table.loc[0, "start_ns"] = 999
    table.loc[0, "step"] = 7
    table["end_ns"] += 1

    pd.testing.assert_frame_equal(getattr(trace, part), before)


def test_a_plugins_table_has_text_where_it_gave_strings(trace):
    rows = {"name": ["a", None], "mixed": ["a", 1]}
    own = stepscope.Analysis("own", "A table.", lambda trace: pd.DataFrame(rows))

    table = stepscope.table("own", trace, registry=only(plugin(analyses=lambda self: [own])))

    assert table.dtypes.tolist() == ["int64", TEXT, object]


def test_a_part_with_no_values_counts_towards_the_common_dtype():
    numbers, nulls = pd.DataFrame({"a": [0.5]}), pd.DataFrame({"a": [None]}, dtype="Int64")

    assert concatenated([numbers, nulls])["a"].dtype == "Float64"
    assert concatenated([numbers, nulls.iloc[:0]])["a"].dtype == "Float64"


def test_the_library_sets_no_option_of_pandas(file):
    file.run("aten::mm", 0, 10, "gemm", 20, 30)
    program = """
import copy, sys
from pandas._config.config import _global_config as options
before = copy.deepcopy(options)
import stepscope
stepscope.summary(stepscope.load(sys.argv[1]))
assert options == before
"""
    subprocess.run([sys.executable, "-c", program, file.write()], check=True)


def calls_of(method):
    """Yield the place and the node of each call of a method, in the core and the plugins."""
    for file in (*ROOT.glob("core/src/**/*.py"), *ROOT.glob("plugins/*/src/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == method:
                yield f"{file.relative_to(ROOT)}:{node.lineno}", node


def test_each_sort_by_one_column_is_stable():
    """Otherwise the order of ties depends on NumPy's version, and on the processor."""

    def is_stable(call):
        by_several = call.args and len(getattr(call.args[0], "elts", ())) > 1
        return by_several or "kind='stable'" in ast.unparse(call.keywords)

    assert [place for place, call in calls_of("sort_values") if not is_stable(call)] == []


def test_no_column_is_cast_to_what_pandas_2_calls_str():
    casts = calls_of("astype")

    assert [place for place, call in casts if "'str'" in ast.unparse(call.args)] == []


def test_the_comparison_of_environments_shows_a_changed_and_a_missing_result(tmp_path):
    sides = {"this": {"a": "1\n2", "b": "x", "c": "y"}, "other": {"a": "1\n3", "b": "x"}}
    for side, results in sides.items():
        (folder := tmp_path / side / "results").mkdir(parents=True)
        for name, text in results.items():
            (folder / name).write_text(text)

    assert list(same_tables.differences(tmp_path)) == ["a\n 1\n-2\n+3", "", "c\n-y\n+missing"]
