"""Results that are kept for as long as the object that they were computed from."""

from collections.abc import Callable
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

Owner = TypeVar("Owner")
Value = TypeVar("Value")


class OnceForEach(Generic[Owner, Value]):
    """Remembers a function's result for each immutable object. It must not refer to that object."""

    def __init__(self, compute: Callable[[Owner], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__
        self.known: WeakKeyDictionary[Owner, Value] = WeakKeyDictionary()

    def __call__(self, owner: Owner, /) -> Value:
        if owner not in self.known:
            self.known[owner] = self._compute(owner)
        return self.known[owner]


class OnceForTheLatest(OnceForEach[Owner, Value]):
    """Remembers only the latest object's result, as a whole job's would take too much memory."""

    def __call__(self, owner: Owner, /) -> Value:
        if (value := self.known.get(owner)) is None:
            self.known = WeakKeyDictionary({owner: (value := self._compute(owner))})
        return value
