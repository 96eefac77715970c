"""The span arithmetic, against versions that look at every instant and every pair."""

from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stepscope.spans import nesting, sets
from stepscope.spans.nesting import ancestor_sums, enclosing, nearest, nest, paths, subtree_sums
from stepscope.spans.sets import GAP, NO_LINK, Spans, sweep, won_within

span = st.tuples(st.integers(-5, 40), st.integers(0, 20)).map(lambda s: (s[0], s[0] + s[1]))
spans = st.lists(span, max_size=12)


def ints(values):
    return np.array(list(values), np.int64)


def as_spans(pairs):
    return Spans(ints(start for start, _ in pairs), ints(end for _, end in pairs))


def pairs_of(found):
    return list(zip(found.start.tolist(), found.end.tolist(), strict=True))


def instants(pairs):
    return {instant for start, end in pairs for instant in range(start, end)}


@st.composite
def forests(draw):
    """Parents of up to 20 nodes, numbered in any order."""
    order = draw(st.permutations(range(draw(st.integers(0, 20)))))
    parent = [NO_LINK] * len(order)
    for position, node in enumerate(order):
        parent[node] = draw(st.sampled_from([*reversed(order[:position]), NO_LINK]))
    return parent


def lineage(parent, node):
    return [] if node == NO_LINK else [node, *lineage(parent, parent[node])]


@given(spans)
def test_a_union_is_the_same_instants_in_the_fewest_spans(pairs):
    union = pairs_of(as_spans(pairs).union())
    edges = [edge for pair in union for edge in pair]

    assert instants(union) == instants(pairs)
    assert edges == sorted(set(edges))
    assert as_spans(pairs).covered() == len(instants(pairs))


@given(spans, spans)
def test_covered_within_counts_the_shared_instants(pairs, windows):
    covered = as_spans(pairs).covered_within(as_spans(windows))

    assert covered.tolist() == [len(instants(pairs) & instants([window])) for window in windows]


@given(spans, st.lists(st.integers(-10, 70)))
def test_containing_finds_a_span_whenever_there_is_one(pairs, asked):
    for instant, found in zip(asked, as_spans(pairs).containing(ints(asked)), strict=True):
        holders = [row for row, (start, end) in enumerate(pairs) if start <= instant < end]

        assert found in (holders or [NO_LINK])


@given(st.lists(st.tuples(span, st.integers(1, 4)), max_size=12))
def test_the_sweep_gives_each_instant_to_the_highest_priority(typed):
    pairs = [pair for pair, _ in typed]
    covered = instants(pairs)
    expected = [
        (at, max((level for (start, end), level in typed if start <= at < end), default=GAP))
        for at in (range(min(covered), max(covered) + 1) if covered else ())
    ]

    flat, winners = sweep(as_spans(pairs), ints(level for _, level in typed))

    pieces = zip(pairs_of(flat), winners, strict=True)
    assert [(at, level) for pair, level in pieces for at in range(*pair)] == expected
    assert np.diff(winners).all()


@given(st.lists(st.tuples(span, st.integers(0, 1)), max_size=14))
def test_nesting_equals_a_walk_with_a_stack(placed):
    expected = [NO_LINK] * len(placed)
    stacks = {0: [], 1: []}
    ends = [end for (_, end), _ in placed]
    for row in sorted(range(len(placed)), key=lambda row: (placed[row][0][0], -ends[row])):
        (start, end), line = placed[row]
        stack = stacks[line]
        while stack and (start >= ends[stack[-1]] or end > ends[stack[-1]]):
            stack.pop()
        expected[row] = stack[-1] if stack else NO_LINK
        stack.append(row)

    found = nest(as_spans([pair for pair, _ in placed]), ints(line for _, line in placed))

    assert found.tolist() == expected


@given(st.lists(st.tuples(span, st.integers(0, 1)), max_size=30), st.integers(1, 4))
def test_nesting_in_parts_equals_nesting_at_once(placed, part_rows):
    coarse = as_spans([(start // 4, end // 4) for (start, end), _ in placed])
    line = ints(line for _, line in placed)

    with (
        mock.patch.object(sets, "PART_ROWS", part_rows),
        mock.patch.multiple(nesting, _FEW_SPANS=1, _ROUNDS_TOGETHER=part_rows),
    ):
        in_parts = nesting.nest_and_cross(coarse, line)

    assert np.array_equal(in_parts, nesting.nest_and_cross(coarse, line))


@given(spans)
def test_a_span_crosses_the_last_that_is_open_at_its_start_if_it_outlasts_that(pairs):
    order = sorted(range(len(pairs)), key=lambda row: (pairs[row][0], -pairs[row][1]))
    expected = [NO_LINK] * len(pairs)
    for position, row in enumerate(order):
        still_open = [one for one in order[:position] if pairs[one][1] > pairs[row][0]]
        if still_open and pairs[still_open[-1]][1] < pairs[row][1]:
            expected[row] = still_open[-1]

    _, crossed = nesting.nest_and_cross(as_spans(pairs), np.zeros(len(pairs), np.int64))

    assert crossed.tolist() == expected


def test_spans_too_far_apart_for_one_sorting_key_are_still_ordered(monkeypatch):
    monkeypatch.setattr(nesting, "_FEW_SPANS", 1)
    far = as_spans([(2**61, 2**61 + 1), (-(2**61), 0), (5, 6)])

    assert nesting.outer_first(far, ints([3, 3, 0])).tolist() == [2, 1, 0]


def test_the_way_out_of_a_deep_nest_has_a_span_at_each_level():
    levels = np.arange(3000)
    outer = Spans(levels, 10_000 - 2 * levels)
    leaving = Spans(outer.end - 2, outer.end - 1)
    line = np.zeros(len(levels), np.int64)

    parent = nest(outer.joined(leaving), np.r_[line, line])

    assert parent.tolist() == [*(levels - 1), *levels]
    assert enclosing(outer, line, leaving, line).tolist() == levels.tolist()


@given(st.lists(spans, max_size=4), spans)
def test_each_instant_is_won_by_the_first_set_that_has_it(ranked, windows):
    taken, expected = set(), []
    for pairs in ranked:
        expected.append([len((instants(pairs) - taken) & instants([one])) for one in windows])
        taken |= instants(pairs)

    won = won_within(map(as_spans, ranked), as_spans(windows))

    assert [one.tolist() for one in won] == expected


@given(forests(), st.sets(st.integers(0, 19)))
def test_nearest_is_the_first_wanted_node_on_the_way_up(parent, wanted):
    nodes = range(len(parent))

    found = nearest(ints(parent), np.array([node in wanted for node in nodes], bool))

    assert found.tolist() == [
        next((above for above in lineage(parent, node) if above in wanted), NO_LINK)
        for node in nodes
    ]


@given(forests())
def test_a_subtree_sum_counts_each_descendant_once(parent):
    nodes = range(len(parent))

    sums = subtree_sums(ints(parent), ints(4**node for node in nodes))

    assert sums.tolist() == [
        sum(4**below for below in nodes if node in lineage(parent, below)) for node in nodes
    ]


@given(st.integers(1, 40), st.dictionaries(st.integers(0, 39), st.integers(-9, 9), max_size=4))
def test_a_few_values_reach_the_top_of_a_deep_chain(depth, given_values):
    values = [given_values.get(node, 0) for node in range(depth)]

    sums = subtree_sums(ints([NO_LINK, *range(depth - 1)]), ints(values))

    assert sums.tolist() == [sum(values[node:]) for node in range(depth)]


def test_only_chosen_values_with_a_group_are_summed_across_parts():
    rng, size = np.random.default_rng(0), 2 * sets.PART_ROWS + 5
    groups, values = rng.integers(NO_LINK, 3, size), rng.integers(0, 100, size)
    chosen = rng.random(size) < 0.5

    sums = nesting.sum_by(groups, values, 3, chosen)

    assert sums.tolist() == [values[chosen & (groups == one)].sum() for one in range(3)]


@given(forests())
def test_ancestor_sums_add_up_each_lineage(parent):
    values = [3**node for node in range(len(parent))]
    expected = [sum(values[one] for one in lineage(parent, node)) for node in range(len(parent))]
    assert ancestor_sums(ints(parent), ints(values)).tolist() == expected


@given(spans)
def test_spans_in_turn_wait_for_all_earlier_ones(pairs):
    expected = []
    for start, end in pairs:
        earlier = [one for _, one in expected]
        expected.append((max([start, *earlier]), max([end, *earlier])))
    assert pairs_of(as_spans(pairs).in_turn()) == expected


@given(spans, spans)
def test_splitting_by_windows_keeps_the_shared_instants(pairs, others):
    windows = as_spans(others).union()

    parts, of_span, of_window = as_spans(pairs).split_by(windows)

    assert list(zip(pairs_of(parts), of_span, of_window, strict=True)) == [
        ((max(start, opens), min(end, closes)), span, window)
        for span, (start, end) in enumerate(pairs)
        for window, (opens, closes) in enumerate(pairs_of(windows))
        if max(start, opens) < min(end, closes)
    ]


@given(spans, spans)
def test_the_span_that_overlaps_most(pairs, others):
    chosen = as_spans(pairs).most_overlapping(as_spans(others))

    for other, position in zip(others, chosen, strict=True):
        overlaps = [len(instants([one]) & instants([other])) for one in pairs]
        assert [*overlaps, 0][position] == max(overlaps, default=0)


@given(spans, st.lists(st.tuples(span, st.integers(0, 1)), max_size=6))
def test_the_enclosing_span_is_the_last_to_start_on_the_line(pairs, inner):
    line = ints(range(len(pairs))) % 2

    found = enclosing(
        as_spans(pairs), line, as_spans([s for s, _ in inner]), ints(n for _, n in inner)
    )

    for ((start, end), own), position in zip(inner, found, strict=True):
        around = [
            (opens, -closes)
            for (opens, closes), number in zip(pairs, line, strict=True)
            if number == own and opens <= start and closes >= max(end, start + 1)
        ]
        chosen = None if position == NO_LINK else (pairs[position][0], -pairs[position][1])
        assert chosen == max(around, default=None)


@given(forests())
def test_nodes_share_a_path_if_their_kinds_from_the_root_agree(parent):
    kinds = [tuple(one % 2 for one in lineage(parent, node)) for node in range(len(parent))]

    path, examples = paths(ints(parent), ints(range(len(parent))) % 2)

    assert [kinds[node] for node in examples[path]] == kinds
    assert len(examples) == len(set(kinds))
