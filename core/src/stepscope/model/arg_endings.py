"""Spares decoding the JSON args that end as earlier ones did.

A profiler writes an event's ids first, and then what repeats, such as a kernel's grid. Two objects
whose texts are equal from the first wanted key on have equal values for all wanted keys. That key
is at the same offset in all texts that differ only in digits.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import attrs
import msgspec
import numpy as np

from stepscope.spans.sets import Ints
from stepscope.support.arrow_texts import distinct, slices_of

_ZERO = np.uint8(ord("0"))
_FEWEST_TEXTS, _MOST_REMEMBERED = 2**11, 2**14


@attrs.define(eq=False, repr=False, slots=False)
class Endings:
    """Numbers JSON objects as `decode` does, whose numbers must depend only on the `keys`."""

    keys: Sequence[str]
    decode: Callable[[Sequence[bytes]], list[int]]
    _offsets: dict[bytes, int] = attrs.field(factory=dict, init=False)
    _known: dict[bytes, int] = attrs.field(factory=dict, init=False)

    def numbers(self, texts: Any) -> Ints:
        """Number the texts of an Arrow array of large binaries, which is no slice of another."""
        # Where the texts are few or seldom repeat, looking them up only adds time.
        is_full = max(len(self._known), len(self._offsets)) > _MOST_REMEMBERED
        if is_full or len(texts) < _FEWEST_TEXTS:
            return np.array(self.decode(_listed(texts)), np.int32)
        _, offsets, content = texts.buffers()
        edges = np.frombuffer(offsets, np.int64, len(texts) + 1)
        pattern, patterns = distinct(slices_of(_blanked(content), edges))
        for one in set(patterns).difference(self._offsets):
            self._offsets[one] = self._offset_in(one)
        offset = np.array([*map(self._offsets.__getitem__, patterns)])[pattern]

        cuts = edges.repeat(2)[:-1]
        cuts[1::2] += offset
        halves = slices_of(content, cuts)
        ending, endings = distinct(halves.take(np.arange(1, len(halves), 2)))
        if new := [at for at, one in enumerate(endings) if one not in self._known]:
            example = np.empty(len(endings), np.int64)
            example[ending] = np.arange(len(ending))
            numbers = self.decode(_listed(texts.take(example[new])))
            self._known.update(zip(map(endings.__getitem__, new), numbers, strict=True))
        found: Ints = np.array([*map(self._known.__getitem__, endings)], np.int32)[ending]
        return found

    def _offset_in(self, pattern: bytes) -> int:
        """Return where the first key may begin. After a backslash, that is anywhere."""
        first = min((at for key in self._signs if (at := pattern.find(key)) >= 0), default=None)
        head = pattern[:first]
        return 0 if self._backslash in head else len(head)

    @cached_property
    def _signs(self) -> list[bytes]:
        return [_blanked(msgspec.json.encode(key)).tobytes() for key in self.keys]

    @cached_property
    def _backslash(self) -> bytes:
        return bytes(_blanked(b"\\"))


def _blanked(text: Any) -> Any:
    """Return a code for each byte, which is the same for all digits."""
    codes = np.frombuffer(text, np.uint8) - _ZERO
    return np.maximum(codes, np.full_like(codes, 9), out=codes)  # faster than with a scalar


def _listed(texts: Any) -> list[bytes]:
    return [one or b"{}" for one in texts.to_numpy(False).tolist()]
