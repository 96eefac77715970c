"""Whole numbers that are read eight digits at a time are the ones that Python reads."""

from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepscope.formats.kineto.digits import whole_numbers


def read(texts, before=b'{"ts": 9'):
    """Each text has digits as its neighbours, which must not count."""
    starts = np.array([*accumulate((len(one) + 1 for one in texts[:-1]), initial=len(before))])
    ends = starts + [len(one) for one in texts]
    found = whole_numbers(before + b"9".join(texts), starts, ends)
    return None if found is None else found.tolist()


@given(st.lists(st.text("0123456789", min_size=1, max_size=16), min_size=1))
def test_up_to_sixteen_digits_are_read(texts):
    assert read([one.encode() for one in texts]) == list(map(int, texts))


@pytest.mark.parametrize("length", [1, 8, 9, 16])
def test_any_other_byte_at_any_place_is_refused(length):
    others = [bytes([one]) for one in range(256) if one not in b"0123456789"]
    texts = [b"1" * at + one + b"1" * (length - at - 1) for at in range(length) for one in others]

    assert [one for one in texts if read([b"12", one]) is not None] == []


def test_longer_numbers_and_those_at_the_start_of_the_text_are_left_to_another_reader():
    assert read([b"1", b"1" * 17]) is None
    assert read([b"12", b"3456789012"], before=b"[") is None
