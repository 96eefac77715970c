"""Many short texts in one buffer, as Arrow arrays that make no Python object for each."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

_Ints = npt.NDArray[np.integer[Any]]


def slices_of(text: Any, edges: _Ints) -> Any:
    """Return what lies between each edge and the next, with no copy. Edges have 32 or 64 bits."""
    kind = pa.binary() if edges.dtype == np.int32 else pa.large_binary()
    return pa.Array.from_buffers(kind, len(edges) - 1, [None, *map(pa.py_buffer, (edges, text))])


def distinct(texts: Any) -> tuple[_Ints, list[bytes]]:
    """Return each text's index into the distinct texts, and those texts."""
    encoded = texts.dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_numpy(False).tolist()
