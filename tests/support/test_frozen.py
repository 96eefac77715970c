"""Our `frozen` gives the classes that attrs' own would."""

import pickle
from functools import cached_property

import attrs
import pytest

from stepscope.support.frozen import frozen


@frozen
class Kept:
    size: int


@frozen
class Cached:
    size: int

    @cached_property
    def doubled(self):
        return str(self.size) * 2


@pytest.mark.parametrize("options", [{}, {"eq": False}, {"repr": False}, {"kw_only": True}])
def test_it_compares_hashes_and_shows_as_attrs_does(options):
    def behaviour(decorate):
        @decorate(**options)
        class Base:
            _size: object
            hidden: object = attrs.field(default=0, repr=False)
            ignored: object = attrs.field(default=0, eq=False)
            unhashed: object = attrs.field(factory=list, hash=False)

        @decorate(**options)
        class Derived(Base):
            more: str = "a"

        changes = [{}, {}, {"size": 2}, {"hidden": 1}, {"ignored": 1}, {"unhashed": [1]}]
        made = [kind(**{"size": 1} | change) for kind in (Base, Derived) for change in changes]
        pairs = [(one == other, one != other) for one in made for other in [*made, None]]
        return pairs, len(set(made)), [repr(one).partition(" at 0x")[0] for one in made]

    assert behaviour(frozen) == behaviour(attrs.frozen)


def test_it_is_frozen_and_can_be_copied():
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        Kept(1).size = 2
    assert pickle.loads(pickle.dumps(attrs.evolve(Kept(1), size=2))) == Kept(2)


def test_a_cached_property_is_not_pickled():
    assert (cached := Cached(3)).doubled == "33"
    assert b"33" not in pickle.dumps(cached)
