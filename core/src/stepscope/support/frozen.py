"""`attrs.frozen`, but quicker to apply, as each start makes about two hundred such classes.

attrs writes and compiles `__repr__`, `__eq__` and `__hash__` anew for each class. Here all classes
share one of each, which gives the same answers.
"""

from functools import cached_property, partial
from reprlib import recursive_repr
from typing import TYPE_CHECKING, Any

import attrs

if TYPE_CHECKING:
    from attrs import frozen as frozen  # which type checkers know
else:

    def frozen(cls=None, /, *, eq=True, repr=True, **options):
        if cls is None:
            return partial(frozen, eq=eq, repr=repr, **options)
        # Slots cost a second class. They are needed only to keep caches out of a pickle.
        options.setdefault("slots", any(type(one) is cached_property for one in vars(cls).values()))
        cls = attrs.frozen(cls, eq=False, repr=False, **options)
        if repr:
            _add_repr(cls)
        if eq:
            _add_equality(cls)
        return cls


def _add_repr(cls: Any) -> None:
    shown = [field.name for field in attrs.fields(cls) if field.repr]

    def describe(self: object) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__qualname__.rpartition('>.')[2]}({fields})"

    cls.__repr__ = recursive_repr()(describe)


def _add_equality(cls: Any) -> None:
    compared = [field.name for field in attrs.fields(cls) if field.eq]
    hashed = [field.name for field in attrs.fields(cls) if field.eq and field.hash is not False]

    def equals(self: object, other: object) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in compared)

    cls.__eq__ = equals
    cls.__hash__ = lambda self: hash(tuple(getattr(self, name) for name in hashed))
