"""A pluggy wrapper sees what the other plugins answered, and what it returns counts."""

import re

import attrs
import pytest

import stepscope
from made_up_plugins import claiming, failures, only, plugin
from stepscope import Claim, Cost, Family, PluginError, Rule, apply_rules, hookimpl


def wrapping(style="wrapper", **hooks):
    marked = {f"stepscope_{hook}": hookimpl(**{style: True})(one) for hook, one in hooks.items()}
    return type("outer", (), {"STEPSCOPE_NAME": "outer", "STEPSCOPE_API": 1, **marked})()


@pytest.fixture
def launched(file):
    file.kernel("mystery", 10, 30, file.call(0, 5))
    return file


def test_a_wrapper_sees_every_answer_in_the_order_of_asking(launched):
    seen = []

    def watch(self):
        seen.append(claims := (yield))
        return claims

    registry = only(wrapping(detect_vendor=watch), claiming(30, "first"), claiming(70, "second"))

    assert launched.load(registry=registry).vendor == "second"
    assert [claim.strength for claim in seen[0]][:2] == [30, 70]


def test_an_answer_that_a_wrapper_changes_stays_that_of_its_plugin(launched):
    def favour_the_weak(self):
        return [Claim(90, "favoured") if one.strength == 30 else one for one in (yield)]

    plugins = claiming(70, "strong"), wrapping(detect_vendor=favour_the_weak), claiming(30, "weak")

    assert launched.load(registry=only(*plugins)).vendor == "weak"


def test_a_wrapper_may_drop_an_answer_or_add_its_own(launched):
    def drop(self):
        return [one for one in (yield) if one.strength != 70]

    def add(self):
        return [*(yield), Claim(99, "mine")]

    others = claiming(70, "strong"), claiming(30, "weak")

    assert launched.load(registry=only(wrapping(detect_vendor=drop), *others)).vendor == "weak"
    assert launched.load(registry=only(wrapping(detect_vendor=add), *others)).vendor == "outer"


def test_a_wrapper_takes_part_where_only_the_vendor_is_asked(launched):
    def first(self, kinds):
        return [apply_rules([Rule("mystery", Family.MATMUL)], kinds), *(yield)]

    registry = only(wrapping(classify_events=first), claiming(70))

    assert stepscope.table("kernels", launched.load(registry=registry))["family"].tolist() == [
        "matmul"
    ]


@pytest.mark.parametrize("style", ["wrapper", "hookwrapper"])
def test_where_the_first_answer_counts_a_wrapper_gets_that_one(file, style):
    def double(self):
        cost = yield
        return attrs.evolve(cost, flops=2 * cost.flops)

    def double_the_old_way(self):
        outcome = yield
        outcome.force_result(attrs.evolve(outcome.get_result(), flops=200))

    file.operator("acme::op", 0, 10, args={"Input Dims": [[4]], "Input type": ["float"]})
    outer = wrapping(style, operator_costs=double if style == "wrapper" else double_the_old_way)
    registry = only(outer, plugin(operator_costs=lambda self: Cost(100, 16)))

    assert file.table("roofline", registry=registry)["flops"].tolist() == [200]


def test_a_wrapper_may_handle_the_error_of_another_plugin(launched):
    def fail(self):
        raise RuntimeError("broken")

    def shield(self):
        try:
            return (yield)
        except PluginError:
            return []

    registry = only(wrapping(findings=shield), plugin(findings=fail))

    assert "code" in stepscope.table("findings", launched.load(registry=registry))


def raising(self):
    yield
    raise KeyError("lost")


def forgetting_to_return(self):
    yield


def giving_text(self):
    return [*(yield), "mine"]


@pytest.mark.parametrize("faulty", [raising, forgetting_to_return, giving_text])
def test_a_faulty_wrapper_is_named(launched, faulty):
    found = launched.load(registry=only(wrapping(detect_vendor=faulty), claiming(70)))

    assert re.search("'outer' failed in stepscope_detect_vendor", failures(found))


def test_a_hook_under_another_name_is_asked_only_when_its_plugin_is(launched):
    @hookimpl(specname="stepscope_classify_events")
    def stepscope_mine(self, kinds):
        return apply_rules([Rule("mystery", Family.MATMUL)], kinds)

    def vendor(strength):
        base = type(claiming(strength, "mine"))
        return type("Mine", (base,), {"stepscope_mine": stepscope_mine})()

    def families(strength):
        registry = only(vendor(strength), claiming(50, "rival"))
        return stepscope.table("kernels", launched.load(registry=registry))["family"].tolist()

    assert families(70) == ["matmul"]
    assert families(30) != ["matmul"]


def test_a_wrapper_that_does_not_yield_once_is_named(launched):
    def twice(self):
        yield
        yield

    found = launched.load(registry=only(wrapping(detect_vendor=twice), claiming(70)))

    assert re.search("'outer' failed in stepscope_detect_vendor", failures(found))


def test_with_every_claim_dropped_the_vendor_is_generic(launched):
    def drop_all(self):
        yield
        return []

    registry = only(wrapping(detect_vendor=drop_all), claiming(70))

    assert launched.load(registry=registry).vendor == "generic"


def test_plugins_that_give_the_same_object_keep_their_own_names(launched):
    def watch(self):
        return (yield)

    claim = Claim(70, "shared")
    first, second = (plugin(name, detect_vendor=lambda self: claim) for name in ("one", "two"))
    registry = only(wrapping(detect_vendor=watch), first, second)

    assert launched.load(registry=registry).vendor == "one"


def test_a_hook_may_give_its_argument_a_default(launched):
    def detect(self, raw=None):
        return Claim(70, "mine")

    assert launched.load(registry=only(plugin("mine", detect_vendor=detect))).vendor == "mine"


def test_a_plugin_with_two_functions_for_a_hook_gives_each_answer_once():
    @hookimpl(specname="stepscope_analyses")
    def stepscope_more(self):
        return []

    base = type(plugin("mine", analyses=lambda self: []))
    registry = only(type("Mine", (base,), {"stepscope_more": stepscope_more})())

    assert registry.hooks.analyses(["mine"]) == [("mine", []), ("mine", [])]
