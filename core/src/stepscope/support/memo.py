"""Results that are kept for as long as the object that they were computed from."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

Owner = TypeVar("Owner")
Value = TypeVar("Value")


def once_for_each(compute: Callable[[Owner], Value]) -> Callable[[Owner], Value]:
    """Remember a function's result for each immutable object. It must not refer to that object."""
    known: WeakKeyDictionary[Owner, Value] = WeakKeyDictionary()

    @wraps(compute)
    def remembered(owner: Owner, /) -> Value:
        if owner not in known:
            known[owner] = compute(owner)
        return known[owner]

    return remembered
