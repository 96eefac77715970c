"""A cost is remembered only for the very same call."""

from stepscope.builtin.costs import stepscope_operator_costs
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
