import numpy as np
import pytest

from stepscope.spans.lanes import lanes_of
from stepscope.spans.sets import Spans


def lanes(spans, lines=None):
    start, end = np.array(spans, np.int64).reshape(-1, 2).T
    return lanes_of(Spans(start, end), np.array(lines or [0] * len(spans), np.int64)).tolist()


def test_a_span_takes_the_first_lane_in_which_it_nests():
    spans = [(0, 10), (2, 12), (3, 11), (4, 9), (5, 13), (10, 20)]

    assert lanes(spans) == [0, 1, 1, 0, 2, 0]


def test_no_spans_have_no_lanes():
    assert lanes([]) == []


def test_spans_that_all_cross_get_a_lane_each():
    assert lanes([(n, 5000 + n) for n in range(5000)]) == list(range(5000))


@pytest.mark.parametrize("seed", range(20))
def test_lanes_are_those_of_trying_each_lane_in_turn(seed):
    random = np.random.default_rng(seed)
    starts, lines = random.integers(0, 40, 120).tolist(), random.integers(0, 2, 120).tolist()
    spans = [(start, start + int(random.integers(0, 2 + seed))) for start in starts]
    expected = {}
    for at in sorted(range(120), key=lambda at: (spans[at][0], -spans[at][1])):
        start, end = spans[at]
        crossed = {
            lane
            for other, lane in expected.items()
            if lines[other] == lines[at] and start < spans[other][1] < end
        }
        expected[at] = min(set(range(120)) - crossed)

    assert lanes(spans, lines) == [expected[at] for at in range(120)]
