"""Faulty plugins, and the flags that choose among plugins."""

import pickle
import re
import sys

import attrs
import numpy as np
import pandas as pd
import pytest

import stepscope
from made_up_plugins import claiming, failures, install, only, plugin, problems
from stepscope import Analysis, Claim, EventField, Option, PluginError, Registry, Timeline
from trace_file import counts

LATER = pd.DataFrame({"name": ["a"], "start_ns": ["later"], "end_ns": [1]})
NO_LEVEL = pd.DataFrame({"name": "a", "start_ns": 10, "end_ns": 20, "level": [0, None]})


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
        ({"detect_framework": lambda self: 1 / 0}, "ZeroDivisionError"),
        ({"detect_framework": lambda self: True}, "Claim"),
        ({"normalize_events": lambda self, raw: attrs.evolve(raw, metadata=None)}, "a dict"),
        ({"terms": lambda self: 1 / 0}, "ZeroDivisionError"),
        ({"classify_events": lambda self, kinds: kinds.assign(collective_kind="mix")}, "'mix'"),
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
        ({"derive_timelines": lambda self: [Timeline("T", 0, NO_LEVEL)]}, "level"),
        ({"derive_timelines": lambda self: [Timeline("T", 0, NO_LEVEL.convert_dtypes())]}, "level"),
    ],
)
def test_a_plugin_that_fails_in_a_load_is_set_aside_by_name(launched, hooks, message):
    found = launched.load(registry=only(claiming(50, **hooks)))

    assert re.search(f"'acme'.*{message}", failures(found))
    assert stepscope.table("devices", found)["busy_ns"].tolist() == [20]


@pytest.mark.parametrize("hook", ["findings", "device_specs", "operator_costs", "analyses"])
def test_a_plugin_that_fails_in_a_table_leaves_that_table_whole(file, hook):
    shapes = {"Input Dims": [[64, 64], [64, 64]], "Input type": ["float", "float"]}
    file.annotation("enumerate(DataLoader)#next", -900, 0)
    file.run("aten::mm", 0, 900, "sgemm", 1000, 1100, args=shapes)
    name = "findings" if hook == "findings" else "roofline"

    found = stepscope.table(name, file.load(registry=Registry([plugin(**{hook: lambda _: 1 / 0})])))

    assert f"'acme' failed in stepscope_{hook}" in failures(found)
    pd.testing.assert_frame_equal(found, file.table(name))
    assert len(found)


def test_a_failed_vendor_leaves_nothing_of_its_work_and_the_next_claim_wins(launched):
    def shortened(self, raw):
        return attrs.evolve(raw, events=raw.events.assign(end_ns=raw.events["end_ns"] - 1))

    faulty = claiming(100, normalize_events=shortened, classify_events=lambda self: 1 / 0)

    trace = launched.load(registry=Registry([faulty]))

    assert (trace.vendor, counts(trace)["plugin_set_aside"]) == ("cuda", 1)
    assert stepscope.table("devices", trace)["busy_ns"].tolist() == [20]


def test_the_vendor_that_the_user_names_is_not_replaced(launched):
    registry = Registry([claiming(10, classify_events=lambda self: 1 / 0)])

    with pytest.raises(PluginError, match="'acme' failed in stepscope_classify_events"):
        launched.load(registry=registry, vendor="acme")


def test_no_reader_follows_one_that_has_begun_on_the_file(launched):
    greedy = plugin(read_trace=lambda self, source: next(source.chunks) and None)

    with pytest.raises(PluginError, match="then declined"):
        launched.load(registry=only(greedy))


def test_a_file_that_only_a_failed_reader_knew_names_that_reader(tmp_path):
    (path := tmp_path / "own.csv").write_text("own,format")

    with pytest.raises(stepscope.TraceError, match="'acme' failed in stepscope_read_trace"):
        stepscope.load(path, registry=only(plugin(read_trace=lambda self: 1 / 0)))


def test_a_failure_lasts_for_one_answer(launched):
    faults = [KeyError("once")]

    def flaky(self):
        if faults:
            raise faults.pop()
        return Claim(100, "a test")

    registry = Registry([plugin(detect_vendor=flaky)])

    assert [launched.load(registry=registry).vendor for _ in range(2)] == ["cuda", "acme"]


def test_lack_of_memory_is_no_plugins_fault(launched):
    def hungry(self):
        raise MemoryError

    with pytest.raises(PluginError):
        launched.load(registry=only(plugin(detect_vendor=hungry)))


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
        (["--vendor", "nvidia"], "one of these: ascend, cuda, generic, rocm, tpu, xpu"),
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
        ("ascend", None, False),
        ("tpu", None, False),
        ("xpu", None, False),
        ("stepscope.pytorch", 50, False),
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
    found = launched.load(registry=only(plugin(detect_vendor=lambda self: Claim("it is mine", 90))))

    assert re.search(r"'acme'.*strength comes first", failures(found))


def test_an_error_in_a_subclass_of_trace_names_its_plugin(launched):
    faulty = type("Faulty", (stepscope.Trace,), {"describe_device": lambda self, device: 1 / 0})
    trace = launched.load(registry=only(claiming(50, trace_class=lambda self: faulty)))

    found = stepscope.table("devices", trace)

    assert re.search("'acme' failed in describe_device", failures(found))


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
    found = launched.table("steps", registry=only(declaring("steps")))

    assert re.search("second 'steps' table", failures(found))


def test_a_clash_of_fields_between_installed_plugins_sets_neither_aside(launched, monkeypatch):
    def declaring(name, kind):
        return lambda: plugin(name, event_fields=lambda self: [EventField(name, "queue", kind)])

    install(monkeypatch, acme=declaring("acme", str), zeta=declaring("zeta", int))

    with pytest.raises(PluginError, match="'acme' and 'zeta' disagree"):
        launched.load()


@pytest.mark.parametrize("hook", ["read_header", "describe_file"])
def test_a_plugin_that_fails_on_a_folders_files_is_named_once(launched, tmp_path, hook):
    (folder := tmp_path / "job").mkdir()
    for rank in range(2):
        (folder / f"rank{rank}.json").write_bytes(bytes(launched))

    traces = stepscope.load(folder, registry=Registry([plugin(**{hook: lambda self: 1 / 0})]))

    found = stepscope.table("devices", traces)
    assert found["busy_ns"].tolist() == [20, 20]
    assert failures(found).count(f"'acme' failed in stepscope_{hook}") == 1


def test_a_failed_vendors_rank_goes_with_it(launched):
    def ranked(self, raw):
        return attrs.evolve(raw, rank=7)

    faulty = claiming(100, normalize_events=ranked, classify_events=lambda self: 1 / 0)

    assert launched.load(registry=Registry([faulty])).rank == 0


def test_an_export_does_not_keep_the_failure_of_a_plugin_that_is_gone(launched, tmp_path):
    trace = launched.load(registry=Registry([plugin(detect_framework=lambda self: 1 / 0)]))
    stepscope.export(trace, tmp_path / "export.json")

    assert failures(trace)
    assert not failures(stepscope.load(tmp_path / "export.json")[0])


def test_a_table_keeps_its_own_option_named_plugin(launched, command, monkeypatch):
    def compute(trace, plugin):
        return pd.DataFrame({"given": [plugin]})

    install(monkeypatch, acme=with_table("acme", compute, Option("plugin", "", "")))

    result = command("mine", launched.write(), "--plugin", "ring", "--format", "json")

    assert result.json == [{"rank": 0, "given": "ring"}]


def test_a_cost_that_is_no_number_sets_its_plugin_aside(file):
    file.run("aten::mm", 0, 9, "sgemm", 10, 20, args={"Input Dims": [[2, 2], [2, 2]]})
    faulty = plugin(operator_costs=lambda self: stepscope.Cost("many", None))

    found = stepscope.table("roofline", file.load(registry=Registry([faulty])))

    assert (found["flops"].tolist(), "must be numbers" in failures(found)) == ([16], True)


def test_a_table_keeps_the_keys_in_its_index_and_needs_plain_columns(launched):
    def by_name(summed):
        declare = with_table(
            "acme", lambda trace: trace.events.groupby("name", observed=True).agg(summed)
        )
        return stepscope.table("mine", launched.load(registry=only(declare())))

    assert list(by_name({"end_ns": "max"})) == ["rank", "name", "end_ns"]
    with pytest.raises(PluginError, match=r"'acme' failed in the table 'mine'.*several levels"):
        by_name({"end_ns": ["min", "max"]})


def test_a_plugin_that_fails_on_one_rank_counts_on_none(launched, tmp_path):
    def findings(self, trace):
        yield stepscope.Finding(
            "mine", "", "", events=trace.events["name"] == "gemm", factor=1 / trace.rank - 1
        )

    (folder := tmp_path / "job").mkdir()
    for rank in range(2):
        (folder / f"rank{rank}.json").write_bytes(bytes(launched))

    found = stepscope.table(
        "findings", stepscope.load(folder, registry=Registry([plugin(findings=findings)]))
    )

    assert "mine" not in found["code"].tolist()
    assert failures(found).count("ZeroDivisionError") == 1
