"""Finds the blocks of one device's steps, and gives each kernel its block, layer and place."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.blocks.chains import Alphabet, Chain, likeness, paired, shared
from stepscope.analysis.blocks.cutting import stacks_of
from stepscope.analysis.blocks.stretches import ALIKE
from stepscope.analysis.collectives.facts import operation_in
from stepscope.model.columns import codes, ints
from stepscope.model.terms import Terms
from stepscope.model.vocabulary import CollectiveKind
from stepscope.spans.sets import NO_LINK, Ints, Mask
from stepscope.support.frozen import frozen

# `run` numbers the passes. `place` is the position in the block's usual layer. A kernel that the
# usual layer lacks has the place of the kernel before it, and is the `extra`-th after that one.
LABELS = ("block", "run", "layer", "place", "extra")
_BLOCK, _RUN, _LAYER, _PLACE, _EXTRA = range(len(LABELS))
_LEFT_OVER = -2
_MESSAGES = (CollectiveKind.SEND, CollectiveKind.RECV, CollectiveKind.SEND_RECV)
# A compiler numbers its kernels, and may give each layer its own.
_NUMBER = re.compile(r"([_.]\d+)+$")
_SAME_IN_ANOTHER_STEP = 0.8


@frozen(eq=False, repr=False)
class Block:
    """A stack of `depth` layers, of which the commonest has the kernels `usual`."""

    usual: Ints
    depth: int


@frozen(eq=False, repr=False)
class Found:
    """The `blocks`, and the `kernels` in their layers, with the `LABELS` and a numbered `name`.

    `row` is a kernel's index among those given. `left_over` counts the kernels of passes that
    the edge of a step has cut short.
    """

    alphabet: Alphabet
    blocks: list[Block]
    kernels: pd.DataFrame
    left_over: int


def blocks_in(kernels: pd.DataFrame, terms: Terms) -> Found:
    """Return the blocks among these kernels, each of which must have a step."""
    order = np.lexsort([ints(kernels, key) for key in ("start_ns", "stream", "step", "device")])
    kernels = kernels.iloc[order]
    name, distinct = pd.factorize(codes(kernels, "name"))
    names = kernels["name"].cat.categories[distinct].tolist()
    found = _labelled(kernels, name, names, terms)
    if 2 * (len(found.kernels) + found.left_over) < len(kernels):
        stem, stems = pd.factorize(pd.Index([_NUMBER.sub("", one) for one in names]))
        if 3 * len(stems) < 2 * len(names):
            other = _labelled(kernels, stem[name], stems.tolist(), terms)
            return max(found, other, key=lambda one: len(one.kernels))
    return found


def _labelled(kernels: pd.DataFrame, name: Ints, names: list[str], terms: Terms) -> Found:
    family = np.full(len(names), NO_LINK)
    np.maximum.at(family, name, codes(kernels, "family").astype(np.int64))
    alphabet = Alphabet(names, family)
    is_message = np.zeros(len(names), bool)
    for one in np.flatnonzero(alphabet.is_collective):
        is_message[one] = operation_in(names[one], terms) in _MESSAGES
    search = _Search(alphabet, is_message)
    device, step, *columns = (
        ints(kernels, key) for key in ("device", "step", "stream", "start_ns", "launch", "sent_ns")
    )
    labels = np.empty((len(kernels), len(LABELS)), np.int32)
    begins = np.flatnonzero((np.diff(step) != 0) | (np.diff(device) != 0)) + 1
    runs = 0
    for start, end in pairwise([0, *begins, len(kernels)] if len(kernels) else []):
        own = search.labels_of(_Step(name[start:end], *(one[start:end] for one in columns)))
        labels[start:end] = own
        labels[start:end, _RUN] += runs
        runs += own[:, _RUN].max() + 1
    is_in = labels[:, _BLOCK] >= 0
    table = pd.DataFrame(labels[is_in], columns=list(LABELS)).assign(
        row=kernels.index[is_in],
        name=name[is_in],
        device=device[is_in],
        step=step[is_in],
        record=ints(kernels, "record")[is_in],
        time_ns=ints(kernels, "duration_ns")[is_in],
    )
    return Found(alphabet, search.blocks, table, int((labels[:, _BLOCK] == _LEFT_OVER).sum()))


@frozen(eq=False, repr=False)
class _Step:
    """One device's kernels in a step, by stream and start. `sent_ns` is the time of the launch."""

    name: Ints
    stream: Ints
    start_ns: Ints
    launch: Ints
    sent_ns: Ints


@frozen(eq=False, repr=False)
class _Pass:
    """The positions in the step of a pass's kernels, and the edges of its layers among them."""

    rows: Ints
    edges: Ints
    block: Block
    is_at_an_end: bool


@frozen(eq=False, repr=False)
class _Search:
    """Searches steps, and remembers the answers: most steps run the same kernels."""

    alphabet: Alphabet
    is_message: Mask
    blocks: list[Block] = attrs.field(factory=list)
    _by_order: dict[bytes, Ints] = attrs.field(factory=dict)
    _by_contents: dict[bytes, Ints] = attrs.field(factory=dict)
    _by_chain: dict[bytes, list[Ints]] = attrs.field(factory=dict)
    _places: dict[tuple[int, bytes], Ints] = attrs.field(factory=dict)

    def labels_of(self, step: _Step) -> Ints:
        streams = np.split(np.arange(len(step.name)), np.flatnonzero(np.diff(step.stream)) + 1)
        key = np.r_[step.name, [rows[0] for rows in streams]].tobytes()
        if key in self._by_order:
            return self._by_order[key]
        # A collective with a stream of its own runs beside the layers, and not in them.
        lanes = [rows for rows in streams if not self.alphabet.is_collective[step.name[rows]].all()]
        together = self._together(step, lanes)
        # Parallel streams race, so their kernels are known by name and count, and not by order.
        by_name = together[np.argsort(step.name[together], kind="stable")]
        contents = step.name[by_name].tobytes()
        if contents in self._by_contents:
            labels = np.full((len(step.name), len(LABELS)), NO_LINK)
            labels[by_name] = self._by_contents[contents]
            return labels
        passes = [one for rows in lanes for one in self._passes(step, rows)]
        joint = list(self._passes(step, together)) if len(together) else []
        if joint and _regular(step, joint) >= _regular(step, passes):
            labels = self._labels(step, joint)
            self._by_contents[contents] = labels[by_name]
            return labels
        self._by_order[key] = self._labels(step, passes)
        return self._by_order[key]

    def _together(self, step: _Step, lanes: Sequence[Ints]) -> Ints:
        """Return the lanes' kernels by start if a layer may span several lanes, or else none."""
        multiplying = sum(self.alphabet.may_be_product[step.name[rows]].any() for rows in lanes)
        launches = np.concatenate([[NO_LINK], *(np.unique(step.launch[rows]) for rows in lanes)])
        launches = launches[launches != NO_LINK]
        if multiplying < 2 and len(np.unique(launches)) == len(launches):
            return np.empty(0, np.int64)
        rows = np.concatenate(lanes)
        return rows[np.argsort(step.start_ns[rows], kind="stable")]

    def _passes(self, step: _Step, rows: Ints) -> Iterator[_Pass]:
        name = step.name[rows]
        after_message = np.zeros(len(rows) + 1, bool)
        sent_ns = np.maximum.accumulate(step.sent_ns[rows])
        after_message[np.searchsorted(sent_ns, step.sent_ns[self.is_message[step.name]])] = True
        if (key := name.tobytes() + after_message.tobytes()) not in self._by_chain:
            stacks = stacks_of(Chain(self.alphabet, name, after_message[:-1]))
            self._by_chain[key] = [edges for stack in stacks for edges in stack.passes]
        for edges in self._by_chain[key]:
            layers = Counter(name[start:end].tobytes() for start, end in pairwise(edges))
            # On a tie the later layer wins, as a first layer is the likeliest to differ.
            usual = np.frombuffer(max(reversed(layers), key=layers.__getitem__), name.dtype)
            beyond = name[: edges[0]], name[edges[-1] :]
            # Before a whole pass lies a model's stem, and after it its head.
            is_at_an_end = any(
                len(one) < len(usual) and np.isin(one, usual).all() for one in beyond
            )
            yield _Pass(rows, edges, Block(usual, len(edges) - 1), is_at_an_end)

    def _labels(self, step: _Step, passes: list[_Pass]) -> Ints:
        labels = np.full((len(step.name), len(LABELS)), NO_LINK)
        groups: list[list[_Pass]] = []
        for one in sorted(passes, key=lambda one: -one.block.depth):
            same = [group for group in groups if _is_the_same(group[0].block, one.block)]
            if same:
                same[0].append(one)
            elif any(self._is_cut_from(one, group[0].block) for group in groups):
                labels[one.rows[one.edges[0] : one.edges[-1]], _BLOCK] = _LEFT_OVER
            else:
                groups.append([one])
        taken: list[int] = []
        runs = 0
        for group in groups:
            taken.append(block := self._known_as(group[0].block, taken))
            for one in group:
                rows = one.rows[one.edges[0] : one.edges[-1]]
                layers = (step.name[one.rows[start:end]] for start, end in pairwise(one.edges))
                labels[rows, _BLOCK], labels[rows, _RUN] = block, runs
                labels[rows, _LAYER] = np.repeat(np.arange(one.block.depth), np.diff(one.edges))
                labels[rows, _PLACE:] = np.concatenate([self._placed(block, of) for of in layers])
                runs += 1
        return labels

    def _is_cut_from(self, one: _Pass, block: Block) -> bool:
        jobs = (self.alphabet.job[of.usual] for of in (one.block, block))
        return one.is_at_an_end and one.block.depth < block.depth and _likeness(*jobs) >= ALIKE

    def _known_as(self, block: Block, taken: list[int]) -> int:
        """Return the number of the block. Another batch size changes only its variants."""
        alphabet, best = self.alphabet, (_SAME_IN_ANOTHER_STEP / 2, len(self.blocks))
        for number, known in enumerate(self.blocks):
            if known.depth != block.depth or number in taken:
                continue
            # Prefill and decode differ in their attention, and so do forward and backward.
            one, other = (set(of[alphabet.is_attention[of]]) for of in (known.usual, block.usual))
            common = (paired(alphabet, known.usual, block.usual) != NO_LINK).sum()
            in_order = likeness(common, len(known.usual), len(block.usual))
            # The number of experts that run, and so of kernels, changes from step to step.
            least = _SAME_IN_ANOTHER_STEP * (2 / 3 if one and one == other else 1)
            if (one & other or one == other) and in_order >= least:
                best = max(best, (_likeness(known.usual, block.usual), number))
        if best[1] == len(self.blocks):
            self.blocks.append(block)
        return best[1]

    def _placed(self, block: int, layer: Ints) -> Ints:
        """Return the `place` and `extra` of each of a layer's kernels."""
        if (key := (block, layer.tobytes())) not in self._places:
            place = paired(self.alphabet, self.blocks[block].usual, layer)
            at = np.arange(len(layer))
            last = np.maximum.accumulate(np.where(place == NO_LINK, NO_LINK, at))
            self._places[key] = np.column_stack([np.maximum.accumulate(place), at - last])
        return self._places[key]


def _is_the_same(one: Block, other: Block) -> bool:
    return one.depth == other.depth and _likeness(one.usual, other.usual) >= ALIKE


def _likeness(one: Ints, other: Ints) -> float:
    return float(likeness(shared(one, other), len(one), len(other)))


def _regular(step: _Step, passes: list[_Pass]) -> int:
    """Return the kernels in layers that run the same ones as another layer of their pass."""
    total = 0
    for one in passes:
        name = step.name[one.rows]
        kinds = Counter(tuple(np.sort(name[start:end])) for start, end in pairwise(one.edges))
        total += sum(len(kind) * (count - 1) for kind, count in kinds.items())
    return total
