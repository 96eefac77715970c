"""Makes columns of text as categoricals, with each distinct text made only once."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stepscope import TEXT


def labels_at(positions: NDArray[np.integer], texts: "pd.Series[str]") -> pd.Categorical:
    """Return `texts[positions]`. The texts may repeat or be null."""
    codes, distinct = pd.factorize(texts.astype(TEXT))
    narrow = pd.Categorical.from_codes(codes, distinct)
    return narrow.take(positions)


def label_for_all(text: str, rows: pd.DataFrame) -> pd.Categorical:
    return labels_at(np.zeros(len(rows), np.intp), pd.Series([text]))


def labels_from(
    rows: pd.DataFrame, make: Callable[[pd.DataFrame], "pd.Series[str]"]
) -> pd.Categorical:
    """Return `make(rows)`, from a call on only the distinct rows."""
    numbers = rows.groupby(list(rows), sort=False, dropna=False).ngroup().to_numpy()
    examples = np.zeros(numbers.max(initial=-1) + 1, np.intp)
    examples[numbers] = np.arange(len(rows))
    return labels_at(numbers, make(rows.iloc[examples]))
