"""The finding `unfused`: chains of memory-bound kernels that one kernel could replace."""

import numpy as np
import pandas as pd

from stepscope.advice.evidence import Evidence
from stepscope.advice.finders.kernels.piece_costs import PieceCosts
from stepscope.advice.finders.kernels.pieces import Explained, Pieces
from stepscope.advice.finders.subject import Proposal
from stepscope.model.columns import among, codes, has_role, present
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term
from stepscope.model.vocabulary import MATRIX_FAMILIES, Family, Role
from stepscope.spans.sets import NO_LINK, Floats, Ints, Mask
from stepscope.support.frozen import frozen
from stepscope.support.wording import duration, shortened

FUSABLE = (
    *(Family.ELEMENTWISE, Family.REDUCTION, Family.DATA_MOVEMENT),
    *(Family.RANDOM, Family.SOFTMAX, Family.LOSS),
)
# What a library launches around the main kernel of such an operator is not the program's to fuse.
_OF_LIBRARIES = (*MATRIX_FAMILIES, Family.NORMALISATION, Family.EMBEDDING, Family.SORT)
# A result may be read this many kernels later, as when two branches meet.
_REACH = 4
# A chain's bytes count as known if they are for this share of its time. If one kernel has it,
# there is nothing to fuse.
_MOSTLY = 0.9
# With no shapes: what stays of a kernel with two inputs, when its result is neither written nor
# read again, and when it is still written. Nothing stays of a kernel with one input.
_STAYS, _STAYS_AT_MOST = 1 / 3, 2 / 3
_CHAINS_NAMED, _LINKS_NAMED, _KERNEL_WIDTH = 2, 10, 32


@frozen(eq=False, repr=False)
class _Chains:
    """`links` are the pieces in chains, and `first` is the position there of each chain's first."""

    links: Ints
    first: Ints

    @property
    def length(self) -> Ints:
        return np.diff(self.first, append=len(self.links))

    @property
    def number(self) -> Ints:
        return np.repeat(np.arange(len(self.first)), self.length)

    def sums(self, values: Floats | Ints | Mask) -> Floats:
        return np.add.reduceat(values.astype(np.float64), self.first)

    def only(self, kept: Mask) -> "_Chains":
        length = self.length[kept]
        return _Chains(self.links[kept[self.number]], np.cumsum(length) - length)


def unfused(pieces: Pieces, costs: PieceCosts, taken: Mask) -> Explained | None:
    """Propose to run each chain as one kernel. The pieces that are `taken` are in none."""
    if (chains := _chains(pieces, taken)) is None:
        return None
    chains, (stays, at_most, at_least), is_costed = _fused(pieces, costs, chains)
    in_chain = np.zeros(len(pieces), bool)
    in_chain[chains.links] = True
    # If only the host's time would be saved, the finding is `launch_bound`.
    saved_ns = pieces.time_ns[chains.links] * (1 - stays[chains.number])
    counts = pieces.subject.in_steps[pieces.rows[chains.links]]
    if not pieces.subject.is_much(pieces.subject.a_step(saved_ns[counts].sum())):
        return None
    gone = in_chain.copy()
    gone[chains.links[chains.first]] = False
    calls = pieces.without_calls(gone)
    change, slowest, fastest = (
        pieces.scaled(chains.links, one[chains.number]) for one in (stays, at_most, at_least)
    )
    caveat = "It depends on which results are needed later, as by a backward pass."
    if not is_costed:
        caveat = "It depends on the bytes that fusing saves, which only input shapes would show."
    caveat += " The gain includes the host's time for the calls that go away." * bool(calls)
    proposal = Proposal(
        "unfused",
        pieces.subject.in_full(_evidence, pieces, chains, in_chain),
        change,
        also=calls,
        least=[slowest, *calls],
        most=[fastest, *calls],
        upper_bound=False,
        caveat=caveat,
        is_overhead=bool(calls),
        remedies=[_remedy(pieces)],
        command="sequences" if _recur(pieces, chains) else "kernels",
    )
    return Explained(proposal, in_chain)


def _chains(pieces: Pieces, taken: Mask) -> _Chains | None:
    """Return the runs of fusable kernels that are of several calls, and do not only convert."""
    fusable = pieces.are(*FUSABLE) & has_role(pieces.table, Role.KERNEL) & ~taken
    if not pieces.is_much(fusable & (np.roll(fusable, 1) | np.roll(fusable, -1))):
        return None
    fusable &= ~pieces.is_compiled & pieces.fused_by.isna().to_numpy() & ~pieces.updates
    fusable &= ~(among(pieces.operators, "family", _OF_LIBRARIES) & pieces.has_own_operator)
    fusable &= (pieces.conversion != "channels").to_numpy()
    links = np.flatnonzero(fusable)
    if not len(links):
        return None
    joins = (np.diff(links, prepend=NO_LINK - 1) == 1) & pieces.follows[links]
    runs = _Chains(links, np.flatnonzero(~joins))
    # One operation over and over works on one tensor after another.
    names = np.array([codes(one, "name")[links] for one in (pieces.table, pieces.operators)])
    differs = joins & np.diff(names, prepend=NO_LINK).any(axis=0) & pieces.begins_a_call[links]
    computes = pieces.conversion.isna().to_numpy()[links]
    chains = runs.only((runs.sums(differs) > 0) & (runs.sums(computes) > 0))
    time_ns = pieces.subject.time_of(pieces.rows[chains.links])
    return chains if pieces.subject.is_much(time_ns) else None


def _fused(pieces: Pieces, costs: PieceCosts, chains: _Chains) -> tuple[_Chains, Floats, bool]:
    """Return the chains that pass results on, and whether the bytes of most of them are known.

    Between the two is the share of each one's time that stays: likely, at most, and at least.
    """
    links, time_ns = chains.links, pieces.time_ns[chains.links]
    total_ns = chains.sums(time_ns).clip(min=1)
    longest = np.maximum.reduceat(time_ns, chains.first) / total_ns
    # A call's bytes are shared among its kernels by their time.
    part = (time_ns / costs.of_calls("work_ns")[links].clip(min=1)).clip(max=1)
    moved = costs.of_calls("bytes")[links] * part
    written, read = costs.tensors(links)
    is_known = ~np.isnan(moved)
    passed_on = np.where(is_known & _feeds(pieces, chains, written, read), written * part, 0)
    saved = chains.sums(passed_on) / chains.sums(np.nan_to_num(moved)).clip(min=1)
    is_costed = chains.sums(time_ns * is_known) >= _MOSTLY * total_ns

    # A result that is passed on is no longer written, nor read again.
    stays = np.where(is_costed, 1 - 2 * saved, longest + (1 - longest) * _STAYS)
    at_most = np.where(is_costed, 1 - saved, longest + (1 - longest) * _STAYS_AT_MOST)
    shares = np.array([np.maximum(stays, longest), np.maximum(at_most, longest), longest])
    kept = (~is_costed | (saved > 0)) & (longest < _MOSTLY)
    return chains.only(kept), shares[:, kept], total_ns[is_costed].sum() > total_ns.sum() / 2


def _feeds(pieces: Pieces, chains: _Chains, written: Floats, read: Floats) -> Mask:
    """Return the links whose result is the size of an input of one of the next in their chain."""
    number, name = chains.number, codes(pieces.table, "name")[chains.links]
    converts = pieces.conversion.notna().to_numpy()[chains.links]
    found = np.zeros(len(number), bool)
    for ahead in range(1, min(_REACH + 1, len(number))):
        own, later = slice(-ahead), slice(ahead, None)
        fits = (read[later] == written[own, None]).any(axis=1) | np.isnan(read[later, 0])
        fits &= ~(converts[own] & (name[own] == name[later]))  # no tensor is converted twice
        found[own] |= fits & (number[own] == number[later])
    return found


def _remedy(pieces: Pieces) -> Remedy:
    if pieces.is_compiled.any():
        return Remedy.FUSE_THE_REST
    has_compiler = pieces.subject.trace.terms.rows(pieces.subject.events, Term.COMPILED_CALL).any()
    return Remedy.FUSING_BACKEND if has_compiler else Remedy.FUSE


def _kinds(pieces: Pieces, chains: _Chains) -> Ints:
    """Number the chains, alike if they have the same kernels in the same order."""
    place = np.arange(len(chains.links)) - chains.first[chains.number]
    name = codes(pieces.table, "name")[chains.links].astype(np.int64)
    hashes = pd.util.hash_array((place << 32) + name)
    return pd.factorize(np.add.reduceat(hashes, chains.first))[0]


def _recur(pieces: Pieces, chains: _Chains) -> bool:
    return bool(np.bincount(_kinds(pieces, chains)).max() > 1)


def _evidence(pieces: Pieces, chains: _Chains, in_chain: Mask) -> Evidence:
    subject = pieces.subject
    is_kernel = has_role(pieces.table, Role.KERNEL) & subject.in_steps[pieces.rows]
    elementwise_ns = pieces.time_ns[is_kernel & pieces.are(Family.ELEMENTWISE)].sum()
    share = elementwise_ns / max(pieces.time_ns[is_kernel].sum(), 1)
    kind = _kinds(pieces, chains)
    total_ns = np.bincount(kind, chains.sums(pieces.time_ns[chains.links]))
    costliest = np.argsort(-total_ns, kind="stable")[:_CHAINS_NAMED]
    named = [_in_words(pieces, chains.only(kind == one)) for one in costliest]
    took, first = subject.in_words(pieces.time_of(in_chain)), named[0].facts
    return Evidence.of(
        f"{share:.0%} of kernel time is elementwise, and chains of memory-bound kernels take "
        f"{took}. The costliest is {'. The next is '.join(map(str, named))}.",
        took,
        module=first.get("module"),
        source=first.get("source"),
        elementwise_share=share,
        chains=[one.facts for one in named],
    )


def _in_words(pieces: Pieces, alike: _Chains) -> Evidence:
    """Describe chains of one kind by the one with the most operators recorded."""
    example = int(alike.sums(present(pieces.operators, "name")[alike.links]).argmax())
    links = alike.links[alike.number == example]
    calls = links[pieces.begins_a_call[links] | (links == links[0])]
    labels = [_label(pieces, one) for one in calls[:_LINKS_NAMED]]
    names = " -> ".join(shortened(one, _KERNEL_WIDTH) for one in labels)
    more = f" and {len(calls) - _LINKS_NAMED:,} more" if len(calls) > _LINKS_NAMED else ""
    place = pieces.place_of(links[pieces.time_ns[links].argmax()])
    time_ns = pieces.subject.time_of(pieces.rows[alike.links])
    often = pieces.how_often(alike.links[alike.first])
    text = f"{names}{more}{place}, {often} a step for {duration(time_ns)}"
    return Evidence.of(text, often, place, time_ns=time_ns, links=labels, length=len(calls))


def _label(pieces: Pieces, piece: int) -> str:
    terms = pieces.subject.trace.terms
    operator, kernel = pieces.operators["name"].iloc[piece], pieces.table["name"].iloc[piece]
    if isinstance(conversion := pieces.conversion.iloc[piece], str):
        return conversion
    is_own = isinstance(operator, str) and terms.search(Term.OWN_OPERATOR, operator)
    if not is_own and (found := terms.search(Term.KERNEL_OPERATION, kernel)):
        return found[found.lastindex or 0]
    return str(operator if isinstance(operator, str) else kernel)
