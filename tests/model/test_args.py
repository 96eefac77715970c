"""Reading many records' args at once."""

import json
import random

import numpy as np
import pandas as pd
import pytest

from stepscope.analysis.integer_args import integer_args
from stepscope.model import arg_endings
from stepscope.model.args import ArgStore, JsonBlock, TableBlock

RECORDS = np.array([2, -1, 0, 1])


def store_with(*texts):
    blocks = [b'{"a": 1, "b": -5, "other": [0.5]}', b""], texts
    return ArgStore(tuple(map(JsonBlock.of_texts, blocks)))


def test_integers_are_read_across_blocks_and_are_null_where_missing():
    a, b = store_with(b'{"b": 9223372036854775807, "in": {"a": 3}}').integers(RECORDS, ["a", "b"])

    assert a.tolist() == [pd.NA, pd.NA, 1, pd.NA]
    assert b.tolist() == [2**63 - 1, pd.NA, -5, pd.NA]


@pytest.mark.parametrize(
    "value", [b"1.0", b'"1"', b"true", b"null", b"9223372036854775808", b"-9223372036854775808"]
)
def test_one_value_that_is_no_plain_integer_leaves_all_to_the_general_way(value):
    assert store_with(b'{"a": %s}' % value).integers(RECORDS, ["a"]) is None


def test_args_that_are_not_json_are_left_to_the_general_way():
    store = ArgStore((TableBlock.of(pd.DataFrame({"a": [1]})),))

    assert store.integers(np.array([0]), ["a"]) is None


def test_of_two_args_with_one_meaning_the_first_counts():
    meanings = {"b": "size", "a": "size", "other": "unasked"}

    table = integer_args(meanings, store_with(b'{"a": 7}'), RECORDS, ["size", "unnamed"])

    assert table["size"].tolist() == [7, pd.NA, -5, pd.NA]
    assert table["unnamed"].isna().all()


def test_a_record_that_needs_the_slow_decoder_does_not_spoil_its_neighbours():
    store = ArgStore((JsonBlock.of_texts([b'{"a": 1e999}', b"null", b'{"a": 2}']),))

    assert store.get(np.arange(3)) == [{"a": float("inf")}, {}, {"a": 2}]


def random_args(draw):
    """Return an object in which the wanted keys come in any order, nested, escaped or as values."""
    keys = ['"id"', '"grid"', '"block"', '"gr\\u0069d"', '"x\\"grid"', '"grid2"']
    values = ["1", "2", '"grid"', '{"grid": 1}', '{"block": 2}', "[1, 1]"]
    usual = [f'"id": {draw.randrange(100)}', f'"grid": {draw.choice(values)}', '"block": 1']
    if draw.random() < 0.2:
        usual = draw.sample(usual, draw.randrange(4))
        usual.insert(draw.randrange(4), f"{draw.choice(keys)}: {draw.choice(values)}")
    return ("{" + ", ".join(usual) + "}").encode()


@pytest.mark.parametrize("remembered", [5, 1000])
def test_args_that_end_alike_share_a_row_only_if_their_values_do(monkeypatch, remembered):
    monkeypatch.setattr(arg_endings, "_MOST_REMEMBERED", remembered)
    monkeypatch.setattr(arg_endings, "_FEWEST_TEXTS", 1)
    draw = random.Random(1)
    texts = [random_args(draw) for _ in range(3000)]
    store = ArgStore(tuple(JsonBlock.of_texts(texts[at : at + 3]) for at in range(0, 3000, 3)))

    row, values = store.distinct(np.arange(3000), ["grid", "block"])

    wanted = [[json.loads(text).get(key) for key in ("grid", "block")] for text in texts]
    assert values.to_numpy()[row].tolist() == wanted
    assert len(values) == len({"[None, None]", *map(str, wanted)})


@pytest.mark.parametrize("others", [[], [b"null", b'{"a1": 7}', b'{"a2": 7}', b'{"a2": 8}']])
def test_many_records_with_no_args_or_with_keys_that_differ_in_a_digit(others):
    texts = [b"", *others] * 3000
    store = ArgStore((JsonBlock.of_texts(texts),))

    row, values = store.distinct(np.arange(len(texts)), ["a2"])

    assert values["a2"][row].tolist() == [None, None, None, 7, 8][: len(others) + 1] * 3000
