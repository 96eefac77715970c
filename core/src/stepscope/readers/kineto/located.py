"""Events whose values are known by their place in the text."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import accumulate

import attrs
import numpy as np

from stepscope.readers.kineto.written import Written
from stepscope.timeline.spans import Ints

LABELS = ("ph", "cat", "name", "pid", "tid")
KEYS = (*LABELS, "ts", "dur", "id", "args")


class Kind(IntEnum):
    # In PyTorch's traces, flows only repeat what correlation ids and sequence numbers say.
    NOT_KEPT = 0
    WITHOUT_PHASE = 1
    POINT = 2
    SPAN = 3


@attrs.frozen
class Located:
    """`starts` has each event's place in `text`, and `layout` its row of `layouts`.

    A layout is pairs: its kind and whether it is unfinished, and then an offset and a length for
    each of KEYS and of `args`. The places of the labels hold runs of them, with their keys.
    """

    text: bytes
    starts: Ints
    layout: Ints
    layouts: Ints
    args: Sequence[str]

    @classmethod
    def joined(cls, parts: Sequence["Located"]) -> "Located":
        sizes = accumulate((len(one.text) for one in parts), initial=0)
        counts = accumulate((len(one.layouts) for one in parts), initial=0)
        return cls(
            b"".join([one.text for one in parts]),
            np.concatenate([one.starts + size for one, size in zip(parts, sizes, strict=False)]),
            np.concatenate([one.layout + rows for one, rows in zip(parts, counts, strict=False)]),
            np.concatenate([one.layouts for one in parts]),
            parts[0].args,
        )

    def __len__(self) -> int:
        return len(self.layout)

    @property
    def kind(self) -> Ints:
        return self.layouts[:, 0, 0].take(self.layout)

    @property
    def unfinished(self) -> Ints:
        return np.flatnonzero(self.layouts[:, 0, 1].take(self.layout))

    def only(self, rows: Ints) -> "Located":
        return attrs.evolve(self, starts=self.starts[rows], layout=self.layout[rows])

    def labels(self) -> Iterator[Written]:
        """Yield runs of keys and values, which together hold all of an event's labels."""
        return self._occurring(range(1, 1 + len(LABELS)))

    def of_key(self, key: str) -> Written:
        return self._written(1 + KEYS.index(key))

    def of_args(self, args: Sequence[str]) -> Iterator[Written]:
        return self._occurring([1 + len(KEYS) + self.args.index(arg) for arg in args])

    def _occurring(self, pairs: Sequence[int]) -> Iterator[Written]:
        return (self._written(pair) for pair in pairs if self.layouts[:, pair, 1].any())

    def _written(self, pair: int) -> Written:
        offset, length = (self.layouts[:, pair, side].take(self.layout) for side in (0, 1))
        return Written.at(self.text, self.starts + offset, length)
