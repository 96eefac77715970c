"""Args that are integers and differ from event to event, such as addresses, read as columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stepscope.model.args import ArgStore
from stepscope.spans.sets import Ints
from stepscope.support.pandas_versions import table_of


def integer_args(
    meanings: Mapping[str, str], store: ArgStore, records: Ints, fields: Sequence[str]
) -> pd.DataFrame | None:
    """Return a row for each record, with the first of its args that means each of the fields.

    Return None where `ArgStore.integers` does. `Terms.distinct` then reads any kind of value.
    """
    keys = [key for key, field in meanings.items() if field in fields]
    if (arrays := store.integers(records, keys)) is None:
        return None
    found: dict[str, pd.arrays.IntegerArray] = {}
    for key, values in zip(keys, arrays, strict=True):
        first = found.setdefault(meanings[key], values)
        first[first.isna()] = values[first.isna()]
    nothing = pd.arrays.IntegerArray(np.zeros(len(records), np.int64), np.ones(len(records), bool))
    return table_of({field: found.get(field, nothing) for field in fields})
