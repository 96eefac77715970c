"""Finds a program's main loop among its actions, from evidence that tells passes from layers.

A model's layers repeat just as its passes do, so repetition alone is never enough.
docs/internals/step-detection.md lists the evidence.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto

import numpy as np
import pandas as pd

from stepscope.model.columns import codes, has_role, ints, spans_of
from stepscope.model.terms import Term, Terms
from stepscope.model.vocabulary import Role
from stepscope.pipeline.actions import Actions, Hashes, found_in, hashed, sums
from stepscope.spans.nesting import nest
from stepscope.spans.sets import NO_LINK, Ints, Mask, Spans
from stepscope.support.frozen import frozen

_FEWEST_REPEATS = 3
_MOST = 0.8
_NEARLY_ALL = 0.9
# Iterations are alike if their numbers of matrix products differ by at most this share.
_TOLERANCE = 0.25
_LONGEST_CYCLE = 128
# One layer may attend three times: to itself, a text and an image. More is a stack of layers.
_STACK = 4

_NUMBER = re.compile(r"\d+")


class Sign(Enum):
    """What the evidence does: it opens an iteration, closes it, or only parts one from the next."""

    OPENS = auto()
    CLOSES = auto()
    PARTS = auto()


@frozen(eq=False, repr=False)
class Loop:
    """A loop's `edges`: the seams that lie between its iterations, at least two, in order.

    More iterations may lie before the first edge and after the last. Within a seam, an iteration
    starts after the actions `closers` and not after the actions `openers`. If the evidence
    `is_pattern`, it may as well lie in the middle of an iteration.
    """

    evidence: str
    edges: Ints
    sign: Sign
    openers: Mask | None = None
    closers: Mask | None = None
    is_pattern: bool = False


def loop_of(actions: Actions, events: pd.DataFrame, terms: Terms) -> Loop | None:
    if actions.has("update").any():
        # However much repeats before an update, such as microbatches, it is one step.
        return _by_optimiser(actions)
    if actions.share < _MOST:
        return None
    return next(_candidates(actions, events, terms), None)


def _candidates(actions: Actions, events: pd.DataFrame, terms: Terms) -> Iterator[Loop]:
    fetches = actions.has("fetch")
    edges = actions.seams_before(fetches)
    if (edges < len(actions.heavy)).sum() > 1 and not _are_microbatches(actions, edges):
        yield Loop("the data loader's fetches", edges, Sign.OPENS)
    rows, calls = _modules(actions, events, terms)
    is_one_pass = bool((_heavy_in(actions, calls) >= _MOST * len(actions.heavy)).any())
    yield from _by_annotation(actions, events, terms, only_steps=is_one_pass)
    if is_one_pass:
        return
    # A worker thread also waits for requests between its passes, so it takes surer evidence.
    if not actions.is_worker:
        yield from _by_module(actions, events, terms, rows, calls)
    yield from _by_landmark(actions)
    if not actions.is_worker:
        yield from _by_form(actions, events)


def _by_optimiser(actions: Actions) -> Loop | None:
    """End a step when each optimiser has made its update."""
    updates, is_backward = np.flatnonzero(actions.has("update")), actions.has("backward")
    # An optimiser may also run in the hooks of a backward pass, once for each parameter.
    begins_backward = is_backward & ~np.r_[False, (is_backward | actions.has("update"))[:-1]]
    is_pass = actions.has("graph") | (begins_backward if is_backward.any() else actions.is_forward)
    ends = updates[np.r_[sums(is_pass, updates[:-1] + 1, updates[1:] + 1) > 0, True]] + 1
    if len(ends) < 2:
        return None
    cycle = _turns_in_a_step(actions, ends, begins_backward)
    # The optimiser whose turn follows a fetch goes first, or else the one that the trace has first.
    fetches = sums(actions.has("fetch"), ends[:-1], ends[1:]) > 0
    first = int(fetches.argmax()) + 1 if not fetches.all() and fetches.any() else 0
    ends = ends[(first - 1) % cycle :: cycle]
    edges = np.searchsorted(actions.heavy, ends)
    return Loop("the optimiser's updates", edges, Sign.CLOSES) if len(ends) > 1 else None


def _turns_in_a_step(actions: Actions, ends: Ints, begins_backward: Mask) -> int:
    """Return after how many updates the optimisers have all had their turn, as a GAN's two do.

    A trace names only an optimiser's class. Two of one class differ in their backward passes.
    """
    starts = np.r_[0, ends[:-1]]
    name = actions.name[ends - 1].astype(np.int64)
    begun = np.r_[0, np.flatnonzero(begins_backward)]
    begun = np.maximum(begun[np.searchsorted(begun, ends) - 1], starts)
    backward = sums(actions.name * actions.has("backward"), begun, ends)
    has_forward = sums(actions.is_forward, starts, ends) > 0
    turn = name + backward + has_forward
    # The recording may have begun during the first backward pass.
    whole = turn if has_forward[0] else turn[1:]
    if len(whole) <= 2:  # too few to show a cycle, so compare the last two
        one, other = (
            actions.name[start:end][actions.has("backward")[start:end]]
            for start, end in zip(begun[-2:], ends[-2:], strict=True)
        )
        differ = found_in(one, other).sum() < _NEARLY_ALL * max(len(one), len(other))
        is_its_end = len(whole) == 1 and _continues(one[::-1], other[::-1])
        return 2 if name[-2] != name[-1] or (differ and not is_its_end) else 1
    cycle = _cycle(whole, fewest=1.5)
    if cycle <= 2:
        return max(cycle, _cycle(name, fewest=1.5))
    # One optimiser may get a further loss every few steps. Its updates are then all the same.
    update = name + actions.contents[ends - 1].astype(np.int64)
    return cycle if len(np.unique(update[-cycle:])) > 1 else 1


def _cycle(signatures: Ints, fewest: float = 2) -> int:
    """Return the shortest cycle that the signatures go through `fewest` times, or else 1."""
    longest = min(_LONGEST_CYCLE, int(len(signatures) / fewest))
    fits = [_agreement(signatures[: 16 * _LONGEST_CYCLE], lag) for lag in range(1, longest + 1)]
    if not fits or max(fits) < _NEARLY_ALL:
        return 1
    cycle = int(np.argmax(np.array(fits) >= max(fits) - 1 / (2 * _LONGEST_CYCLE))) + 1
    return cycle if _agreement(signatures, cycle) >= _NEARLY_ALL else 1


def _agreement(signatures: Ints, lag: int) -> float:
    return float(np.mean(signatures[lag:] == signatures[:-lag])) if len(signatures) > lag else 1


def _by_annotation(
    actions: Actions, events: pd.DataFrame, terms: Terms, only_steps: bool
) -> Iterator[Loop]:
    """Yield the loops in which an annotation wraps each iteration, those named as steps first."""
    is_annotation = has_role(events, Role.ANNOTATION)
    is_scope = has_role(events, Role.OPERATOR) & ~terms.rows(events, Term.LIBRARY_OPERATOR)
    is_scope[actions.row] = False
    rows, held = _holding(actions, events, is_annotation | is_scope)
    code, distinct = pd.factorize(codes(events, "name")[rows])
    stem, stems = pd.factorize(
        pd.Index([_NUMBER.sub("0", name) for name in events["name"].cat.categories[distinct]])
    )
    found = []
    for own, members in _wrappers(actions, stem[code], held):
        meaning = terms.meaning(Term.LABEL_EXTENT, stems[own])
        is_step = meaning == "step"
        # Layers are numbered too, so a number needs a word that says what it counts.
        is_plain = len(np.unique(code[members])) == 1 and is_annotation[rows[members]].all()
        if is_step or (is_plain and meaning != "other" and not only_steps):
            found.append((not is_step, len(members), own, members))
    for needs_more, _, _, members in sorted(found, key=lambda one: one[:3]):
        name = events["name"].iloc[rows[members[0]]]
        loop = _around(actions, held[members], f"annotations such as {name!r:.80}")
        if len(loop.edges) < 2 or _lacks(actions, loop.edges, "backward"):
            continue
        is_enough = len(members) >= _FEWEST_REPEATS and _are_passes(actions, loop.edges)
        if is_enough or not needs_more:
            yield loop


def _by_module(
    actions: Actions, events: pd.DataFrame, terms: Terms, rows: Ints, held: Spans
) -> Iterator[Loop]:
    """Yield the loops that call the same outermost module. Each layer is a module of its own."""
    for _, members in _wrappers(actions, codes(events, "name")[rows], held):
        name = terms.without(Term.MODULE_FRAME, events["name"].iloc[rows[members[0]]])
        loop = _around(actions, held[members], f"the calls of the module {name:.80}")
        is_enough = len(members) >= _FEWEST_REPEATS and not _is_recurrent(actions, loop.edges)
        if is_enough and _are_passes(actions, loop.edges):
            yield loop


def _modules(actions: Actions, events: pd.DataFrame, terms: Terms) -> tuple[Ints, Spans]:
    """Return the frames of the outermost modules, and their actions."""
    is_module = has_role(events, Role.PYTHON_FRAME) & terms.rows(events, Term.MODULE_FRAME)
    rows, held = _holding(actions, events, is_module)
    is_outermost = nest(spans_of(events)[rows], np.zeros(len(rows), np.int8)) == NO_LINK
    return rows[is_outermost], held[is_outermost]


def _holding(actions: Actions, events: pd.DataFrame, chosen: Mask) -> tuple[Ints, Spans]:
    """Return the main thread's chosen events that hold a heavy action, and their actions."""
    rows = np.flatnonzero(chosen & (ints(events, "line") == actions.line))
    spans = spans_of(events)[rows]
    held = Spans(*(np.searchsorted(actions.spans.start, edge) for edge in (spans.start, spans.end)))
    order = np.lexsort((-held.end, held.start))
    order = order[_heavy_in(actions, held)[order] > 0]
    return rows[order], held[order]


def _heavy_in(actions: Actions, held: Spans) -> Ints:
    return np.searchsorted(actions.heavy, held.end) - np.searchsorted(actions.heavy, held.start)


def _wrappers(actions: Actions, name: Ints, held: Spans) -> Iterator[tuple[int, Ints]]:
    """Yield each name whose events hold most heavy actions, with its outermost events."""
    count = _heavy_in(actions, held)
    for own in np.flatnonzero(2 * np.bincount(name, count) >= len(actions.heavy))[:_LONGEST_CYCLE]:
        members = np.flatnonzero(name == own)
        reach = np.maximum.accumulate(held.end[members])
        members = members[held.start[members] >= np.r_[0, reach[:-1]]]
        whole = Spans(held.start[members[:1]], held.end[members[-1:]])
        least = max(_MOST * _heavy_in(actions, whole)[0], len(actions.heavy) / 2)
        if len(members) > 1 and count[members].sum() >= least:
            yield int(own), members


def _around(actions: Actions, held: Spans, evidence: str) -> Loop:
    openers, closers = np.zeros((2, len(actions)), bool)
    openers[held.start], closers[held.end - 1] = True, True
    # If nothing follows the last one, the end of the recording may have closed it.
    is_bounded = held.end[-1] < len(actions)
    is_bounded &= not _heavy_in(actions, Spans(held.end[:-1], held.start[1:])).any()
    ends = held.end[-1:] if is_bounded else held.end[:0]
    edges = np.searchsorted(actions.heavy, np.append(held.start, ends))
    return Loop(evidence, edges, Sign.OPENS, openers, closers)


def _by_landmark(actions: Actions) -> Iterator[Loop]:
    """Yield the loops whose iterations are alike, and each hold what a pass has and no layer."""
    heavy, has = actions.heavy, actions.has
    is_backward = has("backward")[heavy]
    if is_backward.any():
        turns = np.flatnonzero(is_backward[:-1] & ~is_backward[1:]) + 1
        for edges in _regular(actions, turns):
            if _are_passes(actions, edges):
                yield Loop("the forward and backward passes", edges, Sign.PARTS, is_pattern=True)
        return

    only_embeds = has("embedding") & ~has("product")
    embeds = np.zeros(len(actions), bool)
    embeds[heavy] = has("embedding")[heavy] & ~np.r_[False, only_embeds[heavy][:-1]]
    # A layer may do any of these too, unless they are `sure`.
    for landmarks, is_sure, sign, what in (
        (embeds, False, Sign.OPENS, "start with an embedding"),
        (has("graph"), True, Sign.OPENS, "replay a graph"),
        (has("sync"), True, Sign.CLOSES, "end with a wait for the device"),
        (has("input") & ~actions.is_forward, False, Sign.OPENS, "start with a new input"),
        (has("result") & ~actions.is_forward, False, Sign.CLOSES, "end with a result"),
    ):
        for edges in _regular(actions, actions.seams_before(landmarks)):
            if not _are_passes(actions, edges) or _is_piecewise(actions, edges):
                continue
            attends = np.where(has("graph"), actions.counts["attention"], has("attention"))
            is_stack = _usual(actions, edges, attends) >= _STACK
            is_model = is_stack or _is_all_there_is(actions, edges)
            if is_sure or (is_model and not actions.is_worker):
                openers, closers = (landmarks, None) if sign == Sign.OPENS else (None, landmarks)
                evidence = f"repeating operators that {what}"
                yield Loop(evidence, edges, sign, openers, closers, is_pattern=True)


def _regular(actions: Actions, edges: Ints) -> Iterator[Ints]:
    """Yield the choices among these edges that give iterations which are alike, finest first."""
    if len(edges) < 2:
        return
    heavy, starts = actions.heavy, actions.seams.end[edges]
    of_heavy = sums(hashed(actions.name[heavy]), edges[:-1], edges[1:])
    weight = np.maximum(actions.counts["product"] * actions.has("graph"), 1)[heavy]
    cycle = _cycle(of_heavy)
    cycles = [1, cycle] if cycle == 1 or _agreement(of_heavy, 1) >= 1 / 2 else [cycle]
    # A pipeline's last stage runs the same passes throughout. Only light actions end its steps.
    of_all = sums(actions.name, starts[:-1], starts[1:])
    for every in dict.fromkeys([*cycles, _cycle(of_all, fewest=1.5)]):
        first = 0 if every == 1 or edges[0] == 0 else every - 1
        own = edges[first::every]
        if len(own) < 2:
            continue
        size = sums(weight, own[:-1], own[1:])
        usual = np.sort(size)[len(size) // 2]
        alike = np.flatnonzero(abs(size - usual) <= _TOLERANCE * usual)
        own = own[alike[0] : alike[-1] + 2]
        beside = sums(weight, np.r_[0, own[-1]], np.r_[own[0], len(heavy)])
        repeats = len(alike) + (beside >= (1 - _TOLERANCE) * usual).sum()
        is_main = 2 * (weight.sum() - np.maximum(beside - usual, 0).sum()) >= weight.sum()
        if repeats >= _FEWEST_REPEATS and len(alike) >= _MOST * (len(own) - 1) and is_main:
            yield own


def _usual(actions: Actions, edges: Ints, values: Ints | Mask) -> float:
    """Return the median over the iterations of the sum of their actions' values."""
    starts = actions.seams.end[edges]
    return float(np.median(sums(values, starts[:-1], starts[1:])))


def _lacks(actions: Actions, edges: Ints, *kinds: str) -> bool:
    """Whether the trace has any of these kinds of action and its usual iteration has not."""
    found = (actions.has(kind) for kind in kinds)
    return any(chosen.any() and not _usual(actions, edges, chosen) for chosen in found)


def _are_passes(actions: Actions, edges: Ints) -> bool:
    """Whether nothing shows the iterations to be layers or microbatches of one larger step."""
    if len(edges) < 2 or _are_microbatches(actions, edges):
        return False
    if _lacks(actions, edges, "backward", "embedding", "convolution"):
        return False
    # Layers have a model's stem before them, and its head after them.
    names = actions.name[actions.heavy]
    before, first = names[: edges[0]][::-1], names[edges[0] : edges[1]][::-1]
    after, last = names[edges[-1] :], names[edges[-2] : edges[-1]]
    return _continues(before, first) or _continues(after, last)


def _continues(names: Hashes, iteration: Hashes) -> bool:
    return np.array_equal(names, np.resize(iteration, len(names)))


def _are_microbatches(actions: Actions, edges: Ints) -> bool:
    """Whether each iteration is one forward pass of a pipeline's stage, between its messages."""
    is_message = actions.has("message")
    if not _usual(actions, edges, is_message):
        return False
    rows = np.flatnonzero(is_message | actions.is_forward)
    ends_a_pass = np.zeros(len(actions), bool)
    ends_a_pass[rows[1:]] = is_message[rows[1:]] & ~is_message[rows[:-1]]
    return _usual(actions, edges, ends_a_pass) < 2


def _is_piecewise(actions: Actions, edges: Ints) -> bool:
    """Whether each iteration is one layer's graph, with its attention outside the graph."""
    is_graph = actions.has("graph")
    is_outside = actions.has("attention") & actions.has("product") & ~is_graph
    return 0 < _usual(actions, edges, is_graph) < _STACK and _usual(actions, edges, is_outside) > 0


def _is_recurrent(actions: Actions, edges: Ints) -> bool:
    """Whether the iterations may be the time steps of a recurrent network."""
    others = actions.has("attention", "convolution", "normalisation") & ~actions.has("cell")
    return _usual(actions, edges, actions.has("cell")) > 0 and _usual(actions, edges, others) < 2


def _is_all_there_is(actions: Actions, edges: Ints) -> bool:
    """Whether the trace computes nothing but whole, equal iterations of several products."""
    names, size = actions.name[actions.heavy], int(edges[1] - edges[0])
    is_whole = not (len(names) % size or (edges % size).any()) and _continues(names, names[:size])
    is_model = size > 1 and bool(actions.has("product").any())
    return is_whole and is_model and not _is_recurrent(actions, edges)


def _by_form(actions: Actions, events: pd.DataFrame) -> Iterator[Loop]:
    """Yield the loop of a trace that only repeats one sequence, if that is no model's layer."""
    heavy, seams = actions.heavy, actions.seams
    if actions.has("backward").any():
        return
    shapes = codes(events, "input_shapes")[actions.row[heavy]]
    names = hashed(actions.name[heavy] + shapes.astype(np.uint64)).astype(np.int64)
    following = sums(actions.name, seams.start[1:], seams.end[1:])
    size = _period(names, following[:-1], _FEWEST_REPEATS)
    if size is None:
        return
    edges = np.arange(0, len(heavy) + 1, size)
    if not _is_all_there_is(actions, edges) or _are_microbatches(actions, edges):
        return
    if _is_a_model(actions, names[:size], following) or _is_no_layer(actions, events, size):
        yield Loop("repeating operators that form a whole model", edges, Sign.OPENS)


def _period(names: Ints, following: Ints, fewest: int) -> int | None:
    """Return the shortest run of heavy actions that all the others repeat, `fewest` times over."""
    sizes = np.arange(1, len(names) // fewest + 1)
    for size in sizes[len(names) % sizes == 0].tolist():
        if names[size] == names[0] and all(
            _agreement(one, size) == 1 for one in (names, following)
        ):
            return int(size)
    return None


def _is_no_layer(actions: Actions, events: pd.DataFrame, size: int) -> bool:
    """Whether a simple first iteration gives something that a next layer could not take."""
    first, last = int(actions.heavy[0]), int(actions.heavy[size - 1])
    # A recording may begin and end anywhere in a transformer's layer, even between its products.
    attends, normalises, convolves = (
        actions.has(kind)[first : last + 1].any()
        for kind in ("attention", "normalisation", "convolution")
    )
    if attends or (normalises and not convolves):
        return False
    if actions.has("reduction")[last + 1] and last + 1 < actions.heavy[size]:
        return True
    taken, given = (_dimensions(events, actions.row[at]) for at in (first, last))
    if not (taken and len(taken[0]) > 1 and len(given) > 1):
        return False
    return not set(taken[0][1:]) & set().union(*given[1:])


def _dimensions(events: pd.DataFrame, row: int) -> list[list[str]]:
    """Return the dimensions of each of an operator's tensors."""
    shapes = events["input_shapes"].iloc[row]
    tensors = [] if pd.isna(shapes) else re.findall(r"\[([\d, ]+)\]", shapes)
    return [_NUMBER.findall(tensor) for tensor in tensors]


def _is_a_model(actions: Actions, names: Ints, following: Ints) -> bool:
    """Whether the first iteration has a head, or is a stack of layers with some other ending."""
    size, last = len(names), int(actions.seams.start[-1])
    own, following = actions.heavy[:size], following[: size - 1]
    attends, convolves = actions.has("attention")[own], actions.has("convolution")[own]
    # A layer ends with an activation, a residual sum or a norm. A head ends with its product.
    after = last + np.flatnonzero(actions.has("operator", "kernel")[last:])[:1]
    is_reduced = len(after) > 0 and bool(actions.has("reduction", "result")[after].all())
    if (is_reduced or not len(after)) and not (attends[-1] or convolves[-1]):
        is_deep = size > 2 and following[0] != 0 and (following == following[0]).all()
        has_layers = any(
            (_period(names[stem:-1], following[stem:-1], 2) or 0) > 1 for stem in (0, 1)
        )
        if is_deep or has_layers or convolves[0] or attends.sum() >= _STACK:
            return True
    return bool(attends.any()) and _period(names, following, 2) is not None
