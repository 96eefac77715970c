"""Faulty plugins, and the flags that choose among plugins."""

import pickle
import sys

import attrs
import numpy as np
import pandas as pd
import pytest

import stepscope
from made_up_plugins import claiming, install, only, plugin, problems
from stepscope import Analysis, Claim, EventField, Option, PluginError, Registry, Timeline
from trace_file import counts

LATER = pd.DataFrame({"name": ["a"], "start_ns": ["later"], "end_ns": [1]})


@pytest.fixture
def launched(file):
    file.kernel("gemm", 10, 30, file.call(0, 5))
    return file


def with_table(name, compute, *options):
    declared = Analysis("mine", "", compute, options=options)
    return lambda: plugin(name, analyses=lambda self: [declared])


def test_faulty_plugins_are_set_aside_with_their_cause(launched, monkeypatch):
    install(
        monkeypatch,
        broken=lambda: __import__("no_such_module"),
        exits=lambda: sys.exit("no licence"),
        future=lambda: plugin("future", api=99),
        misspelt=lambda: plugin("misspelt", classify_event=lambda self, kinds: None),
        wrong=lambda: claiming(100, "wrong", trace_class=lambda self, colour: None),
    )

    found, traces = problems(Registry()), stepscope.load(launched.write())

    assert "no_such_module" in found["broken"]
    assert "no licence" in found["exits"]
    assert "hook API 99" in found["future"]
    assert "stepscope_classify_event" in found["misspelt"]
    assert "colour" in found["wrong"]
    assert traces[0].vendor == "generic"
    assert [one.code for one in traces.diagnostics] == ["plugin_set_aside"] * 5


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"normalize_events": lambda self: 1 / 0}, "ZeroDivisionError"),
        ({"derive_timelines": lambda self: (1 / zero for zero in [0])}, "ZeroDivisionError"),
        ({"classify_events": lambda self, kinds: kinds.assign(role="boss")}, "unknown role 'boss'"),
        ({"read_trace": lambda self: "events"}, "RawTrace"),
        ({"read_trace": lambda self, source: next(source.chunks) and None}, "then declined"),
        ({"event_fields": lambda self: [EventField("category", "kind", str)]}, "it is ours"),
        ({"event_fields": lambda self: [EventField("stream", "lane", str)]}, "disagree"),
        (
            {"classify_events": lambda self, kinds: pd.concat([kinds] * 2).assign(role=None)},
            "duplicate",
        ),
        (
            {"normalize_events": lambda self, raw: attrs.evolve(raw, diagnostics=["text"])},
            "Diagnostic",
        ),
        ({"derive_timelines": lambda self, trace: [stepscope.table("no", trace)]}, "no table"),
        ({"event_fields": lambda self: ["tile"]}, "EventField"),
        ({"trace_class": lambda self: dict}, "subclass of Trace"),
        ({"normalize_events": lambda self: sys.exit(3)}, "SystemExit"),
        ({"normalize_events": lambda self, raw: attrs.evolve(raw, lines=())}, "no position"),
        ({"derive_timelines": lambda self: [Timeline("T", 0, LATER)]}, "no numbers"),
    ],
)
def test_an_error_in_a_hook_names_the_plugin(launched, hooks, message):
    with pytest.raises(PluginError, match=f"'acme'.*{message}"):
        launched.load(registry=only(claiming(50, **hooks)))


def test_plugins_lists_the_cause(command, monkeypatch):
    install(monkeypatch, broken=lambda: __import__("no_such_module"))

    assert "set aside: it failed to import: ModuleNotFoundError" in command("plugins").out


def test_an_error_in_a_plugins_table_names_the_plugin(launched, command, monkeypatch):
    install(monkeypatch, acme=with_table("acme", lambda trace: {}["missing"]))

    result = command("mine", launched.write())

    assert result.status == 2
    assert "the plugin 'acme' failed in the table 'mine': KeyError" in result.err
    assert "--disable-plugin" in result.err


@pytest.mark.parametrize("flag", [["--disable-plugin", "twin"], ["--disable-plugin=twin"]])
def test_disabling_a_plugin_settles_a_clash_of_tables(launched, command, monkeypatch, flag):
    install(
        monkeypatch,
        acme=with_table("acme", lambda trace: trace.steps),
        twin=with_table("twin", None),
    )

    assert "second 'mine' table" in command("mine", launched.write()).err
    assert command("mine", launched.write(), *flag).status == 0


def test_a_tables_own_option_outranks_a_shared_flag(launched, command, monkeypatch):
    def compute(trace, vendor):
        return pd.DataFrame({"given": [vendor]})

    install(monkeypatch, acme=with_table("acme", compute, Option("vendor", "", "")))

    result = command("mine", launched.write(), "--vendor", "any", "--format", "json")

    assert result.json == [{"rank": 0, "given": "any"}]


def test_a_disabled_plugin_is_not_imported_and_gives_no_warning(launched, command, monkeypatch):
    install(monkeypatch, acme=lambda: pytest.fail("imported"))

    result = command("summary", launched.write(), "--disable-plugin", "acme")
    listed = command("plugins", "--disable-plugin", "acme", "--format", "json").json[-1]

    assert (result.status, "plugin_set_aside" in result.out) == (0, False)
    assert (listed["name"], listed["loaded"], listed["problem"]) == (
        "acme",
        False,
        "it was disabled",
    )


@pytest.mark.parametrize(
    ("flags", "vendor"),
    [([], "cuda"), (["--disable-plugin", "cuda"], "generic"), (["--vendor", "rocm"], "rocm")],
)
def test_the_flags_choose_the_vendor(launched, command, tmp_path, flags, vendor):
    command("export", launched.write(), "-o", exported := tmp_path / "export.json")

    for path in (launched.path, exported):
        (row,) = command("devices", path, "--format", "json", *flags).json

        assert (row["vendor"], row["busy_ns"]) == (vendor, 20)


def test_a_named_vendor_gets_past_a_plugin_that_fails_to_claim(launched):
    registry = Registry([plugin(detect_vendor=lambda self: 1 / 0)])

    assert launched.load(registry=registry, vendor="cuda").vendor == "cuda"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vendor", "nvidia"], "one of these: cuda, generic, rocm, tpu, xpu"),
        (
            ["--vendor", "cuda", "--disable-plugin", "cuda"],
            "'cuda' cannot be used: it was disabled",
        ),
        (["--disable-plugin", "cdua"], "no plugin 'cdua'"),
        (["--disable-plugin", "generic"], "cannot be disabled"),
    ],
)
def test_a_wrong_name_is_refused(launched, command, flags, message):
    result = command("steps", launched.write(), *flags)

    assert (result.status, message in result.err) == (2, True)


def test_a_pickled_registry_keeps_its_plugins_disabled():
    registry = pickle.loads(pickle.dumps(Registry(disable=["xpu"])))

    assert problems(registry) == {"xpu": "it was disabled"}


def test_explain_shows_every_claim_and_its_reason(launched, command):
    launched.metadata["hip_runtime_version"] = 6

    rows = command("plugins", "--explain", launched.write(), "--format", "json").json

    assert [(row["plugin"], row["strength"], row["chosen"]) for row in rows] == [
        ("cuda", 90, True),
        ("rocm", 50, False),
        ("generic", 0, False),
        ("tpu", None, False),
        ("xpu", None, False),
    ]
    assert "cudaLaunchKernel" in rows[0]["reason"]
    assert (
        "its metadata has hip_runtime_version" in command("plugins", "--explain", launched.path).out
    )


def test_explain_goes_on_past_a_plugin_that_fails(launched, command, monkeypatch):
    install(monkeypatch, acme=lambda: plugin(detect_vendor=lambda self: 1 / 0))

    result = command("plugins", "--explain", launched.write(), columns=200)

    assert (result.status, "ZeroDivisionError" in result.out) == (0, True)


def test_a_claim_the_wrong_way_round_names_the_plugin(launched):
    with pytest.raises(PluginError, match=r"'acme'.*strength comes first"):
        launched.load(registry=only(plugin(detect_vendor=lambda self: Claim("it is mine", 90))))


def test_an_error_in_a_subclass_of_trace_names_its_plugin(launched):
    faulty = type("Faulty", (stepscope.Trace,), {"describe_device": lambda self, device: 1 / 0})
    trace = launched.load(registry=only(claiming(50, trace_class=lambda self: faulty)))

    with pytest.raises(PluginError, match="'acme' failed in describe_device"):
        stepscope.table("devices", trace)


def test_a_plugin_whose_hooks_are_all_unmarked_is_set_aside():
    unmarked = plugin()
    unmarked.stepscope_detect_vendor = lambda: None

    assert "mark stepscope_detect_vendor" in problems(only(unmarked))["acme"]


def test_a_plugins_times_and_numbers_are_checked_like_our_own(launched, tmp_path):
    def changed(self, raw):
        events = raw.events.assign(end_ns=[-1, 30])
        return attrs.evolve(raw, events=events, rank=np.int64(3), metadata={"n": np.int32(1)})

    def emptied(self, raw):
        return attrs.evolve(raw, events=raw.events.iloc[:0])

    trace = launched.load(registry=only(claiming(50, normalize_events=changed)))
    stepscope.export(trace, tmp_path / "export.json")

    assert counts(trace)["invalid_times"] == 1
    assert stepscope.load(tmp_path / "export.json")[3].metadata == {"n": 1}
    with pytest.raises(stepscope.TraceError, match="no events, as the vendor 'acme'"):
        launched.load(registry=only(claiming(50, normalize_events=emptied)))


def test_a_named_vendor_normalises_an_export_of_another(file, tmp_path):
    file.kernel("__amd_rocclr_copyBuffer", 10, 30)
    stepscope.export(file.load(vendor="cuda"), exported := tmp_path / "export.json")

    steps = stepscope.table("steps", stepscope.load(exported, vendor="rocm"))

    assert steps["device_to_device_ns"].tolist() == [20]


def test_a_plugins_table_outranks_a_built_in_one_that_is_not_reserved(
    launched, command, monkeypatch
):
    def declaring(name):
        declared = Analysis(name, "", lambda trace: pd.DataFrame({"mine": [1]}))
        return plugin(analyses=lambda self: [declared])

    install(monkeypatch, acme=lambda: declaring("memory"))

    assert command("memory", launched.write(), "--format", "json").json == [{"rank": 0, "mine": 1}]
    with pytest.raises(PluginError, match="second 'steps' table"):
        launched.table("steps", registry=only(declaring("steps")))
