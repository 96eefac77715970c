"""What a page can link to, such as a kernel or a finding, and the catalogue that numbers them."""

import hashlib
from enum import StrEnum, auto
from itertools import islice

import numpy as np

from stepscope.output.short_names import told_apart
from stepscope.support.markup import bytes_in_page, whole_name
from stepscope.support.wording import printable, short_name, shortened

LABEL_WIDTH = 64
_MOST_TOLD_APART = 400  # telling names apart is slow, and those that come first are read most
_BYTES_BESIDE_A_NAME = 32


class Kind(StrEnum):
    KERNEL = auto()  # any device work
    OPERATOR = auto()  # any host event
    MODULE = auto()
    BLOCK = auto()
    LAYER = auto()
    COLLECTIVE = auto()
    GAP = auto()
    FINDING = auto()
    RANK = auto()
    STEP = auto()
    EVENT = auto()  # any other bar of the timeline


class Entity:
    """A thing that has details. It is no attrs class, which msgspec would write out as it is."""

    __slots__ = ("kind", "name")

    def __init__(self, kind: Kind, name: str) -> None:
        self.kind, self.name = kind, name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entity) and (self.kind, self.name) == (other.kind, other.name)

    def __hash__(self) -> int:
        return hash((self.kind, self.name))

    @property
    def id(self) -> str:
        """What stands for it in the address: none of the trace's text, and alike in any report."""
        name = self.name.encode(errors="backslashreplace")
        return f"{self.kind}-{hashlib.blake2s(name, digest_size=6).hexdigest()}"

    @property
    def size(self) -> int:
        """About the bytes that it takes in the page."""
        name = whole_name(self.name)
        label = name[:LABEL_WIDTH] * (len(name) > LABEL_WIDTH)
        return bytes_in_page(name + label) + _BYTES_BESIDE_A_NAME


def size_in_page(shown: object) -> int:
    """Return about the bytes that an entity or a plain value takes in the page."""
    return shown.size if isinstance(shown, Entity) else bytes_in_page(shown)


def rank_entity(rank: int) -> Entity:
    return Entity(Kind.RANK, f"Rank {rank}")


def step_entity(step: int) -> Entity:
    return Entity(Kind.STEP, f"Step {step}")


def gap_entity(place: int) -> Entity:
    """Return the gap that has this place among the longest, counting from 0."""
    return Entity(Kind.GAP, f"Gap {place + 1}")


def block_entity(device: int, block: int) -> Entity:
    return Entity(Kind.BLOCK, f"Block {block} on device {device}")


def layer_entity(device: int, block: int, layer: int) -> Entity:
    return Entity(Kind.LAYER, f"Layer {layer} of block {block} on device {device}")


class Catalogue:
    """Numbers the entities in a page's data, so that the page holds each name once."""

    def __init__(self) -> None:
        self._numbers: dict[Entity, int] = {}

    def encoded(self, value: object) -> object:
        """Return what JSON has for a value that it lacks a type for."""
        if isinstance(value, Entity):
            return self._numbers.setdefault(value, len(self._numbers))
        if isinstance(value, np.generic):
            return value.item()
        raise NotImplementedError(type(value))

    def rows(self) -> list[list[str]]:
        """Return each entity's id and whole name, and a short label if the name will not do."""
        names = (one.name for one in self._numbers if one.kind == Kind.KERNEL)
        short = {name: printable(short_name(name)) for name in islice(names, _MOST_TOLD_APART)}
        told = told_apart(short.values(), (), LABEL_WIDTH, "…")
        rows = []
        for one in self._numbers:
            name, label = whole_name(one.name), shortened(one.name, LABEL_WIDTH)
            label = told[short[one.name]] if one.name in short else label
            is_only_cut = one.name not in short and name.startswith(label.removesuffix("…"))
            rows.append([one.id, name, *([] if is_only_cut or label == name else [label])])
        return rows
