"""Spares decoding the JSON args that end as earlier ones did.

A profiler writes an event's ids first, and then what repeats, such as a kernel's grid. Two objects
whose texts are equal from the first wanted key on have equal values for all wanted keys.
"""

from collections.abc import Callable, Sequence
from itertools import repeat

import attrs
import msgspec

_DIGITS = b"0123456789"
_FEWEST_TEXTS, _MOST_REMEMBERED = 32, 2**14


@attrs.define(eq=False, repr=False)
class Endings:
    """Numbers JSON objects as `decode` does, whose numbers must depend only on the `keys`."""

    keys: Sequence[str]
    decode: Callable[[Sequence[bytes]], list[int]]
    _known: dict[bytes, dict[bytes, int]] = attrs.field(factory=dict, init=False)

    def numbers(self, texts: Sequence[bytes]) -> list[int]:
        # Where the texts are few or seldom repeat, looking them up only adds time.
        is_full = sum(map(len, self._known.values())) > _MOST_REMEMBERED
        if is_full or len(texts) < _FEWEST_TEXTS or not self.keys:
            return self.decode(texts)
        quoted = [*map(msgspec.json.encode, self.keys)]
        first = min(quoted, key=lambda key: len(texts[0].partition(key)[0]))
        heads, _, endings = zip(*map(bytes.partition, texts, repeat(first)), strict=True)
        if _may_hold(heads, quoted):
            return self.decode(texts)
        known = self._known.setdefault(first, {})
        try:
            return [*map(known.__getitem__, endings)]
        except KeyError:
            new = {one: text for one, text in zip(endings, texts, strict=True) if one not in known}
            known.update(zip(new, self.decode([*new.values()]), strict=True))
            return [*map(known.__getitem__, endings)]


def _may_hold(heads: Sequence[bytes], keys: list[bytes]) -> bool:
    """Whether a key may be in one of these, even escaped. Most differ only in digits."""
    first, joined = (one.translate(None, _DIGITS) for one in (heads[0], b"\0".join(heads)))
    distinct = first if joined == first + (b"\0" + first) * (len(heads) - 1) else joined
    return b"\\" in distinct or any(key.translate(None, _DIGITS) in distinct for key in keys)
