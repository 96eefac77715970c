"""Takes apart the text that `torch.autograd.profiler.emit_nvtx()` gives a range.

Nearly every text differs by its ids, and a regular expression on each is slow. The pattern treats
all digits alike, so it runs only on each distinct outline: a text with its digits made zeros.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stepscope import TEXT
from stepscope_cuda.nsight.labels import labels_at
from stepscope_cuda.nsight.pages import Ints, pieces_of

# After the name, each part that a text may have: what introduces it, and its pattern.
_PARTS = {
    "seq": (", seq = ", r"\d{1,18}"),
    "id": (", op_id = ", r"\d{1,18}"),
    "sizes": (", sizes = ", r"\[[\[\]\d, ]*\]"),
    "inputs": (", input_op_ids = ", r"\[.*\]"),
}
_OPTIONAL = "".join(f"(?:{lead}(?P<{part}>{form}))?" for part, (lead, form) in _PARTS.items())
_PATTERN = f"(?s)^(?P<name>.*?){_OPTIONAL}$"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_BATCH = 2**16


def parts_of(texts: "pd.Series[str]") -> pd.DataFrame:
    """Return each text's `name`, `seq`, `id`, `sizes` and `inputs`. A missing part is null."""
    whole = pa.table({"text": pa.array(texts, pa.large_string())})
    batches = [_taken_apart(one["text"]) for one in whole.to_batches(_BATCH) if len(one)]
    parts = pa.Table.from_batches(batches or [_taken_apart(pa.array([""], pa.large_string()))[:0]])
    names = parts["name"].unify_dictionaries().combine_chunks()
    types = {pa.int64(): pd.Int64Dtype(), pa.large_string(): TEXT}
    table: pd.DataFrame = parts.drop_columns("name").to_pandas(types_mapper=types.get)
    distinct = names.dictionary.to_pandas(types_mapper=types.get)
    return table.assign(name=labels_at(names.indices.to_numpy(), distinct)).set_axis(texts.index)


def _taken_apart(texts: Any) -> Any:
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    content, starts = bytes(memoryview(data)[starts[0] : starts[-1]]), starts - starts[0]
    zeroed = [None, pa.py_buffer(starts), pa.py_buffer(content.translate(_DIGITS_AS_ZEROS))]
    outlines = pa.Array.from_buffers(pa.large_string(), len(texts), zeroed).dictionary_encode()
    lengths = _lengths_in(outlines.dictionary)[outlines.indices.to_numpy()]
    bounds = np.concatenate([[0], lengths.cumsum()])
    firsts = np.arange(0, lengths.size, lengths.shape[1])

    def part(position: int, is_null: Any) -> Any:
        return pieces_of(np.frombuffer(content, np.uint8), bounds, firsts + position, is_null)

    seq, id, sizes, inputs = (part(at, lengths[:, at] == 0) for at in (2, 4, 6, 8))
    name = part(0, None).dictionary_encode()
    columns = [name, seq.cast(pa.int64()), id.cast(pa.int64()), sizes, inputs]
    return pa.RecordBatch.from_arrays(columns, ["name", *_PARTS])


def _lengths_in(texts: Any) -> Ints:
    """Return a row for each text, with the bytes of its name, and of each lead and its part."""
    name, *parts = (
        pc.binary_length(one).to_numpy() for one in pc.extract_regex(texts, _PATTERN).flatten()
    )
    columns = [name]
    for (lead, _), length in zip(_PARTS.values(), parts, strict=True):
        columns += [len(lead) * (length > 0), length]
    return np.column_stack(columns)
