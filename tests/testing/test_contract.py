"""The contract fits itself to the plugin, and lets its author say what it cannot know."""

import inspect
import threading

import attrs
import pandas as pd
import pytest

import plugin_samples
import stepscope_mtia
import stepscope_rocm
from made_up_plugins import plugin
from stepscope import Analysis, Claim, Command, Diagnostic, Role, Rule, apply_rules, hookimpl
from stepscope.testing import (
    ExtensionContract,
    FrameworkContract,
    Known,
    PluginContract,
    ReaderContract,
    TraceBuilder,
    VendorContract,
)


class Vendor:
    """It has no rule for its calls, and drops kernels but says so."""

    STEPSCOPE_NAME = "acme"
    STEPSCOPE_API = 1

    @hookimpl
    def stepscope_detect_vendor(self, kinds):
        return Claim(90, "its calls") if "acme_runtime" in set(kinds["category"]) else None

    @hookimpl
    def stepscope_classify_events(self, kinds):
        return apply_rules([Rule("", Role.KERNEL, category="task")], kinds)

    @hookimpl
    def stepscope_normalize_events(self, raw):
        short = raw.events["name"] == "short"
        said = Diagnostic("short", short.sum(), "They are the profiler's own.")
        return attrs.evolve(raw, events=raw.events[~short], diagnostics=(*raw.diagnostics, said))


def of_acme(name="own", linked=True):
    builder = TraceBuilder(runtime="acme_runtime")
    call = builder.launch(0, 5)
    builder.kernel("long", 10, 90, call if linked else None)
    builder.kernel("short", 90, 91)
    builder.kernel(name, 91, 99, category="task")
    return builder


def sizes(trace):
    return pd.DataFrame({"events": [len(trace.events)]})


ONLY_A_TABLE = plugin(analyses=lambda self: [Analysis("sizes", "How many events.", sizes)])


def contract_of(plugin, *samples, base=PluginContract, **more):
    return type("Contract", (base,), {"plugin": plugin, "samples": samples, **more})()


def collected(contract):
    return {name for name, _ in inspect.getmembers(contract, callable) if name.startswith("test_")}


@pytest.mark.slow
class TestAVendorWithFewRules(VendorContract):
    plugin = Vendor()
    samples = (Known(of_acme(), work=2, linked=1, busy_ns=88, diagnostics={"short": 1}),)


@pytest.mark.slow
class TestATableWithNoSample(VendorContract):
    plugin = ONLY_A_TABLE


def test_only_the_tests_that_fit_are_collected():
    of_table, of_vendor = collected(TestATableWithNoSample), collected(TestAVendorWithFewRules)

    assert "test_its_tables_are_pure" in of_table - of_vendor
    assert "test_work_is_linked_to_its_launches" in of_vendor - of_table
    assert "test_no_hook_raises_on_any_trace" in of_vendor & of_table


def test_a_subclass_with_another_plugin_gets_the_tests_of_that_one():
    contract = contract_of(Vendor(), of_acme(), base=TestATableWithNoSample)

    assert collected(contract) == collected(TestAVendorWithFewRules)


def test_an_author_can_leave_a_test_out():
    contract = contract_of(ONLY_A_TABLE, test_its_tables_are_pure=None)

    assert collected(TestATableWithNoSample) - collected(contract) == {"test_its_tables_are_pure"}


def test_a_sample_of_kernels_alone_needs_no_links_and_the_test_says_why(capsys):
    sample = plugin_samples.rocprof_of_kernels_only()
    contract = contract_of(stepscope_rocm.plugin, sample)

    contract.test_work_is_linked_to_its_launches(sample)

    assert "does not apply: the sample has no calls" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("figures", "message"),
    [
        ({"work": 3}, "work is 1, and known to be 3"),
        ({"linked": 0}, "linked is 1, and known to be 0"),
        ({"busy_ns": 80}, "busy_ns is 50, and known to be 80"),
        ({"steps": 2}, "steps is 1, and known to be 2"),
        ({"diagnostics": {"truncated": 1}}, "truncated is 0, and known to be 1"),
    ],
)
def test_a_known_figure_must_be_met(figures, message):
    sample = Known(plugin_samples.mtia(), **figures)

    with pytest.raises(AssertionError, match=message):
        contract_of(stepscope_mtia, sample).test_its_sample_has_the_known_figures(sample)


def test_a_sample_may_be_known_to_have_no_links():
    sample = of_acme(linked=False)
    contract = contract_of(Vendor(), sample)

    contract.test_work_is_linked_to_its_launches(Known(sample, linked=0))
    with pytest.raises(AssertionError, match="link to nothing"):
        contract.test_work_is_linked_to_its_launches(sample)


def test_a_name_may_be_exempt():
    sample = of_acme("record")

    contract_of(Vendor(), sample, exempt_names=["^record$"]).test_no_wait_counts_as_work(sample)
    with pytest.raises(AssertionError, match=r"Waits count as work.*'record'.*exempt_names"):
        contract_of(Vendor(), sample).test_no_wait_counts_as_work(sample)


def test_a_command_gets_the_words_given_or_is_not_run(tmp_path):
    got = []
    commands = [Command(name, "", got.append, takes="words") for name in ("greet", "serve")]
    words = {"greet": ["you"], "serve": None}
    contract = contract_of(plugin(commands=lambda self: commands), command_words=words)

    contract.test_its_commands_run_or_refuse_with_a_message(tmp_path)

    assert got == [["you"]]


def test_a_plugin_that_holds_a_lock_cannot_be_sent():
    locked = Vendor()
    locked.lock = threading.Lock()

    with pytest.raises(AssertionError, match="does not survive pickling"):
        contract_of(locked, of_acme()).test_the_plugin_can_be_sent_to_another_process()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", "it failed to import: ZeroDivisionError"),
        ("STEPSCOPE_API = 1", "It has no hooks"),
        ("from stepscope_mtia import *", "It has no sample"),
        ("from stepscope_mtia import *\ndef stepscope_terms(): ...", "are never called"),
    ],
)
def test_a_file_that_is_no_whole_plugin_fails(source, message, tmp_path):
    (tmp_path / "mine.py").write_text(source)

    with pytest.raises(AssertionError, match=message):
        contract_of(str(tmp_path / "mine.py")).test_the_plugin_loads_and_has_a_sample()


def test_the_contract_of_a_kind_needs_a_plugin_of_that_kind(tmp_path):
    framework, reader, extension = (
        contract_of(Vendor(), of_acme(), base=base)
        for base in (FrameworkContract, ReaderContract, ExtensionContract)
    )

    with pytest.raises(AssertionError, match="It is no framework"):
        framework.test_it_is_a_framework()
    with pytest.raises(AssertionError, match="reads none of its samples"):
        reader.test_it_reads_one_of_its_samples(tmp_path)
    with pytest.raises(AssertionError, match="It adds nothing"):
        extension.test_it_adds_something()
