"""The short cuts to a cost change no cost."""

import re

from stepscope.builtin.costs import _MODELS, _pattern_for, stepscope_operator_costs
from stepscope.hooks.declarations import OperatorCall


def softmax(rows, half_to_float):
    return OperatorCall(
        "aten::_softmax",
        ([rows, 5], [], []),
        types=("c10::Half", "Scalar", "Scalar"),
        values=(None, 1, half_to_float),
    )


def test_calls_that_python_finds_equal_keep_their_own_costs():
    calls = [softmax(2, True), softmax(2, 1), softmax(2, False), softmax(2.0, False)]

    for _ in range(2):
        assert [stepscope_operator_costs(call).bytes for call in calls] == [60, None, 40, None]


def test_the_model_of_a_name_is_the_first_whose_pattern_matches():
    words = {word for names in _MODELS for word in re.findall(r"\w+", names)}
    forms = ("{}", "aten::{}", "aten::_{}", "aten::_foreach_{}_", "aten::x_{}", "_C::{}")
    patterns = [re.compile(names) for names in _MODELS]

    for name in (form.format(word) for word in words for form in forms):
        first = next((one.pattern for one in patterns if one.fullmatch(name)), None)
        assert _pattern_for(name) == first
