"""A table that a user or a plugin gets is theirs to change."""

import pandas as pd
import pytest

import stepscope
from made_up_plugins import only, plugin

TABLES = list(stepscope.Registry(discover=False).analyses)


@pytest.fixture
def stepping(file):
    for number in range(2):
        at = number * 1000
        file.step(number, at, at + 1000)
        file.run("aten::mm", at + 10, at + 50, "gemm", at + 60, at + 200)
        file.run("nccl:all_reduce", at + 300, at + 350, "ncclKernel_AllReduce", at + 360, at + 600)
    return file


def overwrite(table):
    """Write another value into the first row of each column, in place."""
    for at, dtype in enumerate(table.dtypes if len(table) else []):
        if dtype.kind == "b":
            table.iloc[0, at] = not table.iloc[:1, at].any()
        else:
            table.iloc[0, at] = 77 if dtype.kind in "iuf" else None


def test_writing_into_every_table_changes_no_later_one(stepping):
    trace = stepping.load()
    tables = {name: stepscope.table(name, trace) for name in TABLES}
    expected = {name: table.to_csv() for name, table in tables.items()}
    assert len(tables["collectives"])

    for table in tables.values():
        overwrite(table)

    assert {name: stepscope.table(name, trace).to_csv() for name in TABLES} == expected


def test_a_plugin_may_write_into_the_counted_steps(stepping):
    def compute(trace, scope):
        overwrite(steps := scope.counted(trace))
        return pd.DataFrame({"steps": [len(steps)]})

    mine = stepscope.Analysis("mine", "Writes into its steps.", compute)
    trace = stepping.load(registry=only(plugin(analyses=lambda self: [mine])))

    assert stepscope.table("mine", trace)["steps"].tolist() == [2]
    assert trace.steps["end_ns"].tolist() == [1000, 2000]
