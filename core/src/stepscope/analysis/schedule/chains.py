"""The ranks of each pipeline in order, found from how a step begins on each.

A step fills a pipeline from its first stage. That stage computes and then sends. Each later stage
has little to do until it receives, and computes before it sends anything on. Ranks in a ring or a
halo exchange send and receive at the same point of the program, so they form no such chain.
"""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from stepscope.analysis.collectives.messages import messages_in
from stepscope.model.columns import ints
from stepscope.spans.sets import NO_LINK
from stepscope.support.frozen import frozen
from stepscope.support.pandas_versions import with_dtypes

_STEP = ["rank", "step"]
_NEVER = np.iinfo(np.int64).max
# A later stage does at most this share of its step's compute before its first receive.
_BEFORE_ITS_INPUT = 1 / 3
# A stage's first pass takes at least this share of its mean compute for a message.
_A_PASS = 0.05


@frozen
class Chain:
    """The ranks of one pipeline, from stage `first` on, which is None if not known.

    A rank with no file is listed too, if its neighbour names it.
    """

    ranks: tuple[int, ...]
    first: int | None


@frozen
class _Opening:
    """How a rank begins most of its steps. A peer that it lacks or does not name is NO_LINK."""

    leads: bool  # it computes and sends, before it receives anything
    upstream: int
    downstream: int
    is_clear: bool  # its own file is evidence enough of a pipeline


def messages_of_steps(calls: pd.DataFrame) -> pd.DataFrame:
    """Return `messages_in(calls)` that lie in a step, each with its call's `place`."""
    messages = messages_in(calls).join(calls["place"], on="call")
    messages = messages.sort_values(["rank", "place"], kind="stable", ignore_index=True)
    return with_dtypes(messages[messages["step"].notna()], {"step": "int64"})


def chains_of(
    calls: pd.DataFrame, messages: pd.DataFrame, bursts: pd.DataFrame, present: Collection[int]
) -> list[Chain]:
    """Return the pipelines, going by a rank's complete steps if it has any."""
    is_whole = calls["complete"][messages["call"]].to_numpy()
    messages = messages[is_whole | ~messages["rank"].isin(messages["rank"][is_whole]).to_numpy()]
    openings = dict(_openings(messages.join(calls[["start_ns", "end_ns"]], on="call"), bursts))
    feeds = Counter(one.upstream for one in openings.values() if one.upstream != NO_LINK)
    after = {one.upstream: rank for rank, one in openings.items() if feeds[one.upstream] == 1}
    for rank, one in openings.items():
        if one.downstream != NO_LINK and one.downstream not in present:
            after.setdefault(rank, one.downstream)
    found = []
    for head in sorted({*openings, *after} - set(after.values())):
        ranks = [head]
        while ranks[-1] in after and len(ranks) <= len(after):
            ranks.append(after[ranks[-1]])
        if _is_pipeline(ranks, openings, present) and all(feeds[rank] < 2 for rank in ranks):
            leads = head in openings and openings[head].leads
            found.append(Chain(tuple(ranks), 0 if leads else _first_stage(ranks, calls, messages)))
    # A rank that gathers from several others looks like the stage after one of them.
    outside = set(present).difference(*(one.ranks for one in found))
    gathers = set(messages["rank"][messages["peer"].isin(outside & set(openings))].tolist())
    return [one for one in found if gathers.isdisjoint(one.ranks)]


def _is_pipeline(ranks: list[int], openings: dict[int, _Opening], present: Collection[int]) -> bool:
    own = [openings.get(rank) for rank in ranks if rank in present]
    if not own or None in own:
        return False
    if len(own) > 1:
        return True
    (one,) = filter(None, own)
    # With all files given, a neighbour that it names would have been in its chain.
    return one.is_clear and one.upstream not in present and one.downstream not in present


def _openings(messages: pd.DataFrame, bursts: pd.DataFrame) -> Iterator[tuple[int, _Opening]]:
    steps = _steps(with_dtypes(messages, {"step": "int64"}), bursts)
    has_pass = steps["turn_ns"] > 0
    has_pass &= steps["turn_ns"] * steps["messages"] >= _A_PASS * steps["busy_ns"]
    is_fed = steps["fed_at"] != NO_LINK
    is_idle = steps["before_ns"] < _BEFORE_ITS_INPUT * steps["busy_ns"]
    # Alone, a first stage shows itself by the gradients that come back, or by a run of sends.
    is_clear = np.where(
        is_fed,
        steps["bursts"] + (steps["sent_at"] != _NEVER) > 1,
        np.where(steps["asked_at"] == _NEVER, steps["bursts"] > 2, steps["gets_gradients"]),
    )
    votes = steps[["rank", "upstream", "downstream"]].assign(leads=~is_fed, is_clear=is_clear)
    votes = votes[has_pass & (is_idle | ~is_fed)]
    counts = votes.groupby(list(votes), as_index=False).size()
    counts = counts[2 * counts["size"] > counts["rank"].map(steps["rank"].value_counts())]
    for rank, upstream, downstream, leads, clear, _ in counts.to_numpy(np.int64).tolist():
        yield rank, _Opening(bool(leads), upstream, downstream, bool(clear))


def _steps(messages: pd.DataFrame, bursts: pd.DataFrame) -> pd.DataFrame:
    """Return for each rank's step its first messages, and the compute around them.

    `sent_at` and `asked_at` are the places of its first send and receive. `fed_at` is that of a
    receive that ended before any send. `turn_ns` is the compute between that and the first send.
    """

    def first(rows: pd.DataFrame, **names: str) -> pd.DataFrame:
        found = rows.drop_duplicates(_STEP).set_index(_STEP)[list(names.values())]
        return found.set_axis(list(names), axis=1).astype("Int64")

    steps = messages.groupby(_STEP).size().to_frame("messages")
    sends, receives = messages[messages["is_sent"]], messages[~messages["is_sent"]]
    steps = steps.join(first(sends, sent_at="place", sent_ns="start_ns")).fillna(_NEVER)
    steps = steps.join(first(receives, asked_at="place")).fillna(_NEVER)
    receives = receives.join(steps, on=_STEP)
    is_first = (receives["place"] < receives["sent_at"]) & (
        receives["end_ns"] <= receives["sent_ns"]
    )
    steps = steps.join(first(receives[is_first], fed_at="place", upstream="peer")).fillna(NO_LINK)
    sends = sends.join(steps, on=_STEP)
    onward = sends[sends["peer"] != sends["upstream"]]
    # A ring beside the pipeline sends and receives in one call.
    onward = onward.iloc[onward["call"].isin(receives["call"]).argsort(kind="stable")]
    steps = steps.join(first(onward, downstream="peer")).fillna(NO_LINK).astype("int64")

    rows = bursts.join(steps, on=_STEP, how="inner")
    cut, is_backward = rows["cut"], rows["is_backward"]
    keys = [rows["rank"], rows["step"]]
    backward_at = cut.where(is_backward, _NEVER).groupby(keys).transform("min")
    is_forward = (cut > rows["asked_at"]) & (cut < backward_at)
    sums = (
        pd.DataFrame(
            {
                "busy_ns": rows["busy_ns"],
                "before_ns": rows["busy_ns"] * (cut <= rows["fed_at"]),
                "turn_ns": rows["busy_ns"] * ((cut > rows["fed_at"]) & (cut <= rows["sent_at"])),
                "forward_ns": rows["busy_ns"] * is_forward,
                "backward_ns": rows["busy_ns"] * (is_backward & (cut == backward_at)),
                "bursts": (cut > rows["fed_at"]) & ~rows.duplicated([*_STEP, "cut"]),
            }
        )
        .groupby(keys)
        .sum()
    )
    steps = steps.join(sums).fillna(0)
    gets_gradients = steps["forward_ns"] < _A_PASS * steps["backward_ns"]
    return steps.assign(gets_gradients=gets_gradients).reset_index()


def _first_stage(ranks: list[int], calls: pd.DataFrame, messages: pd.DataFrame) -> int | None:
    """Return the stage of a chain's first rank, which has no file, if the ranks' numbers tell."""
    if len(ranks) < 2 or (stride := ranks[1] - ranks[0]) <= 0:
        return None
    own = calls[calls["rank"] == ranks[1]]
    sent = messages[(messages["rank"] == ranks[1]) & (messages["peer"] == ranks[0])]
    if sent.empty:
        return None
    link, world = calls.loc[sent["call"].iloc[0]], int(own["world"].iloc[0])
    lowest = str(link["group_key"]).split("/")[-1]
    if lowest.isdecimal() and pd.notna(link["group_size"]) and link["group_size"] < world:
        stage, rest = divmod(ranks[0] - int(lowest), stride)  # the pipeline has its own group
        return stage if not rest and 0 <= stage < link["group_size"] else None
    has_subgroups = own["in_several_groups"].any() or (ints(own, "group_size", world) < world).any()
    if ranks[0] < stride or (stride == 1 and not has_subgroups):
        return ranks[0] // stride
    return None
