"""The values of one key in many events, taken from the text without an object for each."""

from contextlib import suppress
from typing import Any

import attrs
import msgspec
import numpy as np
import pyarrow as pa

from stepscope.timeline.spans import Ints


@attrs.frozen
class Written:
    """`rows` are the events that have the key, of `size` in all, and `texts` their JSON."""

    size: int
    rows: Ints
    texts: Any

    @classmethod
    def at(cls, text: bytes, starts: Ints, lengths: Ints) -> "Written":
        """A length of 0 stands for an event without the key."""
        rows = np.flatnonzero(lengths)
        edges = np.zeros(2 * len(rows) + 1, np.int32)
        edges[1::2] = starts = starts[rows]
        edges[2::2] = starts + lengths[rows]
        gaps_and_values = slices_of(text, edges)
        return cls(len(lengths), rows, gaps_and_values.take(np.arange(1, len(edges), 2)))

    def spread(self, values: Ints, absent: int) -> Ints:
        """Return a value for every event, from those of the rows."""
        if len(values) == self.size:
            return values
        spread = np.full(self.size, absent, values.dtype)
        spread[self.rows] = values
        return spread

    def joined(self) -> tuple[memoryview, Ints]:
        """Return all the texts, and the length of each event's."""
        _, edges, content = self.texts.buffers()
        offsets: Ints = np.frombuffer(edges, np.int32, len(self.rows) + 1)
        return memoryview(content), self.spread(offsets[1:] - offsets[:-1], 0)

    def numbers(self, kind: type[np.int64] | type[np.float64]) -> Any:
        """Return the texts as an array of this kind, or None if one is anything else."""
        wanted = pa.from_numpy_dtype(kind)
        with suppress(pa.ArrowInvalid):
            self.texts[:1].cast(wanted)  # Arrow is slow to fail on many
            return self.texts.cast(wanted).to_numpy()
        return None

    def decoded(self, kind: Any) -> list[Any]:
        return decode_each(self.texts.to_numpy(False).tolist(), kind)


def distinct(texts: Any) -> tuple[Ints, list[bytes]]:
    """Return the position of each text of an Arrow array among the distinct ones, and those."""
    encoded = texts.dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_numpy(False).tolist()


def decode_each(texts: list[bytes], kind: Any) -> list[Any]:
    return msgspec.json.decode(b"[%b]" % b",".join(texts), type=list[kind], strict=False)


def slices_of(text: Any, edges: Ints) -> Any:
    """Return what lies between each edge and the next as an Arrow array, without copying it."""
    buffers = [None, pa.py_buffer(edges.astype(np.int32, copy=False)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers)
