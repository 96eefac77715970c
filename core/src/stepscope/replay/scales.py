"""The `--scale WHAT=FACTOR` option: its syntax, the events it selects, and near matches."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

import attrs
import numpy as np
import pandas as pd

from stepscope.analysis.call_tree import call_tree
from stepscope.analysis.transfers import hold_up_their_calls
from stepscope.model.columns import among, has_role, ints, matching, narrow_ints, on_device, present
from stepscope.model.host_time import communicates_on_host, stalls
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import (
    CATEGORIES,
    OPERATOR_ROLES,
    SYNC_ROLES,
    TREE_ROLES,
    WORK_ROLES,
    EventType,
    Family,
    Role,
)
from stepscope.replay.changes import Change
from stepscope.spans.nesting import holds_at
from stepscope.spans.sets import NO_LINK, Mask
from stepscope.support.errors import StepscopeError
from stepscope.support.frozen import frozen

Given = str | Iterable[str] | Mapping[str, float]

SYNCS = "syncs"
CATEGORY, FAMILY, NAME, UNDER, FRAME = "", "family", "name", "under", "frame"
FORMS = f"a category, {SYNCS}, family:NAME, name:REGEX, under:REGEX or frame:REGEX"
_FAMILIES = [family.value for family in Family]

# Where host events of several scaled categories nest, the first here wins, as in the breakdown.
_BY_PRIORITY = ("input", "host_prepare", "device_collectives", "compile", "host_compute")
_NO_HOST_COMPUTE = ("input", "compile")

_SUGGESTED = 5
_COMPARED = 3000
_LONGEST = 70


@frozen
class Scale:
    kind: str
    value: str
    factor: float
    ranks: frozenset[int] = frozenset()  # the only ranks that it applies to, or none for all

    @property
    def what(self) -> str:
        return f"{self.kind}:{self.value}" if self.kind else self.value


def scales_of(given: Given) -> list[Scale]:
    if isinstance(given, Mapping):
        given = [f"{what}={factor}" for what, factor in given.items()]
    scales = [_on_ranks(str(text)) for text in ([given] if isinstance(given, str) else given)]
    for one, other in combinations(scales, 2):
        if one.what == other.what and (one.ranks & other.ranks or not (one.ranks and other.ranks)):
            raise StepscopeError(f"--scale names {one.what!r} twice. Give it one factor on a rank.")
    return scales


def _on_ranks(text: str) -> Scale:
    """Read a scale that may end in ranks, as in `device_compute=0.5@0,2-3`."""
    scale, _, listed = text.rpartition("@")
    if "=" not in scale or "=" in listed:  # a pattern may hold an @
        return _scale(text)
    ranks: set[int] = set()
    for part in listed.split(","):
        found = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", part, re.ASCII)
        if not (found and (named := range(int(found[1]), int(found[2] or found[1]) + 1))):
            raise StepscopeError(f"--scale takes ranks such as @1 or @0,2-3, not {text!r}.")
        ranks.update(named)
    return attrs.evolve(_scale(scale), ranks=frozenset(ranks))


def _scale(text: str) -> Scale:
    what, _, number = text.rpartition("=")
    try:
        factor = float(number)
    except ValueError:
        factor = math.nan
    if not what or not 0 <= factor <= 1e6:
        raise StepscopeError(
            f"--scale takes WHAT=FACTOR with a factor from 0 to a million, such as input=0 or "
            f"device_compute=0.5, not {text!r}."
        )
    kind, _, value = what.partition(":")
    if kind in (NAME, UNDER, FRAME) and value:
        try:
            re.compile(value)
        except re.error as error:
            raise StepscopeError(f"{value!r} is not a regular expression: {error}.") from None
        return Scale(kind, value, factor)
    if kind == FAMILY and value in _FAMILIES:
        return Scale(kind, value, factor)
    if what == SYNCS and factor:
        raise StepscopeError("a wait cannot be scaled, only taken out: write syncs=0.")
    if what == "collectives":  # as a job with no device shows that category
        what = "device_collectives"
    if what == SYNCS or what in CATEGORIES:
        return Scale(CATEGORY, what, factor)
    raise StepscopeError(_unknown(what))


def _unknown(what: str) -> str:
    known = {one: one for one in (*CATEGORIES, SYNCS)} | {one: f"family:{one}" for one in _FAMILIES}
    word = what.removeprefix("family:").lower()
    near = [one for one in known if word and word in one] or difflib.get_close_matches(word, known)
    hint = f"Near matches: {', '.join(map(known.__getitem__, near))}. " if near else ""
    if what.startswith("family:"):
        return f"there is no {what}. {hint}The families: {', '.join(_FAMILIES)}."
    return (
        f"{what!r} is nothing that can be scaled. {hint}For events so named, write name:{what}. "
        f"WHAT is {FORMS}. The categories: {', '.join(CATEGORIES)}."
    )


def scales_on(trace: Trace, given: Given) -> list[Scale]:
    """Return the scales that apply to the trace's rank."""
    return [one for one in scales_of(given) if not one.ranks or trace.rank in one.ranks]


def changes_of(trace: Trace, scales: Sequence[Scale]) -> list[Change]:
    scaled = [scale.value for scale in scales if scale.kind == CATEGORY]
    return [_change(trace, scale, scaled) for scale in scales]


def _change(trace: Trace, scale: Scale, scaled: Sequence[str]) -> Change:
    """Return the change for one scale. `scaled` has all the categories that are being scaled."""
    events, spared = trace.shared_events, None
    is_stall = stalls(events) & has_role(events, Role.OVERHEAD)
    own = np.flatnonzero(is_stall & among(events, "type", CATEGORIES.get(scale.what, ())))
    if scale.what == "other":
        typed = np.flatnonzero(present(events, "type"))
        return Change(typed[:0], scale.factor, typed, whole_host=True, stalls=own)
    if scale.what in _BY_PRIORITY:
        above = set(_BY_PRIORITY[: _BY_PRIORITY.index(scale.what)]).intersection(scaled)
        above.update(_NO_HOST_COMPUTE if scale.what == "host_compute" else ())
        types = [one for category in above for one in CATEGORIES[category]]
        spared = np.flatnonzero(among(events, "type", types) | is_stall)
    rows = np.flatnonzero(selected(trace, scale))
    return Change(rows, scale.factor, spared, unblocks=scale.what == SYNCS, stalls=own)


def selected(trace: Trace, scale: Scale) -> Mask:
    events = trace.shared_events
    is_work = has_role(events, *WORK_ROLES)
    on_host = has_role(events, *TREE_ROLES) & on_device(events, None)
    if scale.kind == NAME:
        return (is_work | on_host) & matching(events, "name", scale.value)
    if scale.kind == FRAME:
        return has_role(events, Role.PYTHON_FRAME) & matching(events, "name", scale.value)
    if scale.kind == UNDER:
        return _launched_under(trace, scale.value)
    if scale.kind == FAMILY:
        # A family scales kernels and not their operators, unless the trace has no device.
        found = among(events, "family", [scale.value]) & (is_work if trace.devices else on_host)
        if scale.value == Family.COLLECTIVE:
            return (found & is_work) | communicates_on_host(events)
        return found
    if scale.value == SYNCS:
        return syncs_and_reads(trace)
    on_host |= has_role(events, Role.PYTHON_FRAME, Role.OVERHEAD)
    return (is_work | on_host) & among(events, "type", CATEGORIES[scale.value])


def syncs_and_reads(trace: Trace) -> Mask:
    """Return the syncs, and the copies to the host that are waited for, with their calls."""
    events = trace.shared_events
    found = has_role(events, *SYNC_ROLES)
    launch = narrow_ints(events, "launch")
    is_read = has_role(events, Role.COPY) & among(events, "type", [EventType.DEVICE_TO_HOST])
    reads = np.flatnonzero(is_read)
    reads = reads[~holds_at(has_role(events, Role.LAUNCH, Role.GRAPH_LAUNCH), launch[reads])]
    reads = reads[launch[reads] != NO_LINK]
    parent = narrow_ints(events, "parent")
    around = parent[launch[reads]]
    in_operator = holds_at(has_role(events, Role.OPERATOR), around)
    if found.any():
        returned_ns = ints(events, "end_ns")[launch[reads]]
        blocks = hold_up_their_calls(trace, reads, returned_ns)
        blocks |= has_role(events, Role.BLOCKING_COPY)[launch[reads]]
        reads = reads[blocks | (in_operator & np.isin(around, parent[found]))]
    else:  # with no sync recorded, the operator of any read may have waited for it
        found[around[in_operator]] = True
    found[np.r_[reads, launch[reads]]] = True
    return found


def _launched_under(trace: Trace, pattern: str) -> Mask:
    events = trace.shared_events
    tree = call_tree(trace, has_role(events, Role.PYTHON_FRAME) & matching(events, "name", pattern))
    around = tree.around_work(tree.innermost(matching(tree.nodes, "name", pattern)))
    found = np.zeros(len(events), bool)
    found[tree.work.index[around != NO_LINK]] = True
    return found


def near_matches(trace: Trace, scale: Scale) -> list[str]:
    """Return other WHATs that do match events in this trace, the most alike first."""
    if scale.kind in (CATEGORY, FAMILY):
        values = CATEGORIES if scale.kind == CATEGORY else _FAMILIES
        others = [Scale(scale.kind, value, 0) for value in values]
        return [one.what for one in others if selected(trace, one).any()]
    others = [Scale(kind, scale.value, 0) for kind in (NAME, FRAME) if kind != scale.kind]
    elsewhere = [one.what for one in others if selected(trace, one).any()]
    roles = {NAME: (*TREE_ROLES, *WORK_ROLES), UNDER: OPERATOR_ROLES, FRAME: [Role.PYTHON_FRAME]}
    events = trace.shared_events
    counts = events["name"][has_role(events, *roles[scale.kind])].value_counts(sort=False)
    names = counts.sort_values(ascending=False, kind="stable").head(_COMPARED)
    return [*elsewhere, *(f"{scale.kind}:{one}" for one in _alike(scale.value, names[names > 0]))]


def _alike(pattern: str, names: "pd.Series[int]") -> list[str]:
    """Return the words in `names` that are most like the pattern. Whole names are too long."""
    words = {
        word.lower(): word
        for name in map(str, names.index)
        for word in re.findall(r"[\w#.]+(?:::?[\w#.]+)*", name)[:4]
        if len(word) <= _LONGEST
    }
    wanted = re.sub(r"[\\^$*+?()\[\]]", "", pattern).lower()
    holding = [word for word in words if wanted in word]
    close = difflib.get_close_matches(wanted, words, _SUGGESTED, cutoff=0)
    return [words[word] for word in dict.fromkeys([*holding, *close])][:_SUGGESTED]
