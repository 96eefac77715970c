import numpy as np
import pandas as pd

from stepscope import TEXT
from stepscope.model.args import ArgStore, TableBlock


def test_args_that_came_as_a_table_give_the_distinct_values_of_some_keys():
    halves = [pd.Series(half, dtype=TEXT) for half in (["a", None], ["a", "b"])]
    table = pd.DataFrame(
        {
            "size": pd.array([1, None, 1, 2], "Int8"),
            "text": pd.concat(halves, ignore_index=True),
            "label": pd.Series(["x", None, "x", "y"], dtype=TEXT).astype("category"),
        }
    )
    store = ArgStore((TableBlock.of(table),))

    rows, values = store.distinct(np.array([3, 0, 1, 2]), ["label", "absent", "size", "text"])

    assert values.iloc[rows].to_numpy().tolist() == [
        ["y", None, 2, "b"],
        ["x", None, 1, "a"],
        [None, None, None, None],
        ["x", None, 1, "a"],
    ]
    assert len(values) == 3
