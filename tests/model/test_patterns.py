"""Remembered and sieved matches are those of Python's `re`."""

import random
import re

import numpy as np
import pandas as pd
import pytest

import stepscope as ss
from stepscope.builtin.generic.kernels import GUESSES, KERNEL_RULES
from stepscope.model import patterns
from stepscope.model.patterns import NO_MATCH, Names, Patterns

ATOMS = (
    *("a", "b", "K", "s", "_", " ", "1", ".", r"\.", r"\d", r"\D", r"\w", r"\W", r"\s", r"\S"),
    *("[a-k]", "[^a-k]", "[^K]", r"[^\W_]", "[Z-a]", "[a-\u017f]", "\u212a", "[^\u212a]", r"\n"),
)
PLACES = ("^", "$", r"\b", r"\B", r"\A", r"\Z", "(?<!a)", "(?<=b)")
GROUPS = ("(", "(?:", "(?i:", "(?-i:", "(?=", "(?!", "(?>", "(?s:", "(?m:", "(?x:", "(?a:")
REPEATS = ("", "", "", "*", "+", "?", "*?", "++", "{2}", "{,2}", "{1,1500}")
LETTERS = "aaabbABkKsS_1. \n\x1c\u212a\u017f\u0663"


def by_re(expressions, texts):
    def first(text):
        return next((at for at, one in enumerate(expressions) if re.search(one, text)), NO_MATCH)

    return [first(text) for text in texts]


def by_us(found: Patterns, texts):
    matched, first = found.matches(Names(np.array(texts, object)))
    by_position = dict(zip(matched.tolist(), first.tolist(), strict=True))
    return [by_position.get(at, NO_MATCH) for at in range(len(texts))]


def random_pattern(rng: random.Random, depth: int = 2) -> str:
    def part() -> str:
        if rng.random() < 0.15:
            return rng.choice(PLACES)
        if depth and rng.random() < 0.3:
            inside = "|".join(random_pattern(rng, depth - 1) for _ in range(rng.randint(1, 2)))
            return f"{rng.choice(GROUPS)}{inside}){rng.choice(('', '', '?', '{2}'))}"
        return rng.choice(ATOMS) + rng.choice(REPEATS)

    return "".join(part() for _ in range(rng.randint(1, 3)))


@pytest.fixture(params=[0, 50, 10_000], ids=["sieved", "forgetful", "remembered"])
def _each_way(request, monkeypatch):
    monkeypatch.setattr(patterns, "_MOST_REMEMBERED", request.param)


@pytest.mark.usefixtures("_each_way")
def test_random_patterns_match_as_they_do_in_python():
    rng = random.Random(1)
    texts = ["".join(rng.choices(LETTERS, k=rng.randint(0, 5))) for _ in range(120)]
    for _ in range(150):
        pair = [rng.choice(("", "(?i)")) + random_pattern(rng) for _ in range(2)]
        try:
            expected = by_re(pair, texts)
        except re.error:  # such as a repeat of a space that (?x) ignores
            continue
        found = Patterns(pair)

        for start in (0, 20, 40, 70):
            assert by_us(found, texts[start : start + 50]) == expected[start : start + 50], pair
        assert [found.first_in(text) for text in texts] == expected, pair


@pytest.mark.usefixtures("_each_way")
def test_what_re2_cannot_take_is_left_to_python():
    found = Patterns([r"^(\w)\1$", r"^(a{900}){2}", r"(x)?(?(1)y|z)"])

    assert by_us(found, ["bb", "ab", "a" * 1800, "xy", "z"]) == [0, NO_MATCH, 1, 2, 2]
    assert by_us(found, ["bb", "\ud800z", "\ud800"]) == [0, 2, NO_MATCH]


@pytest.mark.usefixtures("_each_way")
def test_the_rules_for_kernels_match_as_they_do_in_python():
    expressions = [*(rule.name for rule in KERNEL_RULES), *map(re.compile, GUESSES)]
    words = sorted({word for one in expressions for word in re.findall(r"\w{2,}", one.pattern)})
    texts = [form.format(word) for word in words for form in ("{}", "void x::a{}<float>(int)")]

    assert by_us(Patterns(expressions), texts) == by_re(expressions, texts)


@pytest.mark.usefixtures("_each_way")
@pytest.mark.parametrize("dtype", [object, ss.TEXT, "category"])
def test_one_name_has_its_own_answer_in_each_category_and_table(dtype):
    columns = {"category": ["kernel", "cpu_op", "kernel"], "name": ["mm", "mm", "add"]}
    kinds = pd.DataFrame(columns, dtype=dtype)
    products = [ss.Rule("mm", ss.Family.MATMUL, category="kernel")]
    sorts = [ss.Rule("mm", ss.Family.SORT), *products]

    for _ in range(2):
        assert ss.apply_rules(products, kinds)["family"].tolist() == ["matmul", None, None]
        assert ss.apply_rules(sorts, kinds)["family"].tolist() == ["sort", "sort", None]
