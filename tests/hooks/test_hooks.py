import pickle

import pandas as pd
import pytest

import stepscope
import stepscope_cuda
import stepscope_xpu
from made_up_plugins import claiming, install, only, plugin
from stepscope import (
    Analysis,
    EventField,
    Family,
    Option,
    Precision,
    Registry,
    Role,
    Rule,
    Timeline,
    apply_rules,
)
from trace_file import counts, load_one


@pytest.fixture
def launched(file):
    file.kernel("volta_sgemm_32x32_nn", 10, 30, file.call(0, 5), args={"tile": 64})
    return file


def test_installed_plugins_are_found_and_implement_all_three_kinds_of_hook():
    hooks = {status.name: set(status.hooks) for status in Registry().plugins}

    for vendor in ("cuda", "xpu"):
        assert {"normalize_events", "classify_events", "derive_timelines"} <= hooks[vendor]
    assert "read_trace" in hooks["kineto"]
    assert "derive_timelines" in hooks["steps"]


def test_without_its_plugin_a_trace_is_generic_with_the_same_busy_time(launched):
    trace = launched.load(registry=only(stepscope_xpu.plugin))

    assert (type(trace), trace.vendor) == (stepscope.Trace, "generic")
    assert "no_plugin" in counts(trace)
    assert stepscope.table("devices", trace)["busy_ns"].tolist() == [20]


@pytest.mark.parametrize(("strength", "vendor"), [(10, "cuda"), (100, "acme")])
def test_the_strongest_claim_wins(launched, strength, vendor):
    assert launched.load(registry=Registry([claiming(strength)])).vendor == vendor


def test_the_vendor_classifies_first_and_the_generic_rules_fill_the_rest(launched):
    def giving(*answers):
        return lambda self, kinds: apply_rules([Rule("sgemm", *answers)], kinds)

    vendor = claiming(50, classify_events=giving(Family.FFT))
    loser = claiming(40, "loser", classify_events=giving(Family.SORT, Precision.FP8))

    kernel = launched.load(registry=only(loser, vendor)).events.iloc[1]

    assert kernel[["role", "family", "precision"]].tolist() == ["kernel", "fft", "fp32"]


def test_hooks_see_each_distinct_name_once(file):
    seen = []
    for start in range(50):
        file.kernel("k", start, start + 1)

    file.load(registry=only(claiming(1, classify_events=lambda self, kinds: seen.append(kinds))))

    assert [kinds.to_dict("records") for kinds in seen] == [[{"category": "kernel", "name": "k"}]]


def test_the_first_matching_rule_wins_for_each_field():
    rules = [Rule("a", Family.SORT, category="kernel"), Rule("a|b", Family.SCAN, Role.KERNEL)]
    kinds = pd.DataFrame({"category": ["kernel", "kernels", "kernel"], "name": ["xa", "xa", "c"]})

    assert apply_rules(rules, kinds)[["family", "role"]].to_numpy().tolist() == [
        [Family.SORT, Role.KERNEL],
        [Family.SCAN, Role.KERNEL],
        [None, None],
    ]


def test_a_plugin_promotes_an_arg_and_derives_a_timeline_from_it(launched):
    def derive(self, trace):
        tiled = trace.events.dropna(subset="tile")
        return [Timeline("Tiles", 0, tiled[["name", "start_ns", "end_ns", "tile"]])]

    tiles = plugin(event_fields=lambda self: [EventField("tile", "tile")], derive_timelines=derive)

    trace = launched.load(registry=only(tiles))

    assert trace.timeline("Tiles")[["start_ns", "tile"]].to_numpy().tolist() == [[10, 64]]
    assert [line.name for line in trace.planes[1].lines] == ["stream 7", "Steps", "Tiles"]
    assert stepscope.table("devices", trace)["events"].tolist() == [1]


def test_a_plugins_table_becomes_a_command_with_its_flags(launched, command, monkeypatch):
    def longer(trace, least_ns):
        events = trace.events.query("role != 'derived' and end_ns - start_ns >= @least_ns")
        return events[["name"]]

    declared = Analysis("longer", "Long events.", longer, options=(Option("least_ns", "", 0),))
    install(monkeypatch, acme=lambda: plugin(analyses=lambda self: [declared]))

    result = command("longer", launched.write(), "--least-ns", 6, "--format", "json")

    assert result.json == [{"rank": 0, "name": "volta_sgemm_32x32_nn"}]
    assert "--least-ns" in command("tables").out


def test_a_registry_pickles(launched):
    registry = pickle.loads(pickle.dumps(only(stepscope_cuda.plugin)))

    assert launched.load(registry=registry).vendor == "cuda"
    assert "xpu" not in [status.name for status in registry.plugins]


def test_a_readers_row_with_no_time_is_counted_and_left_out():
    def read(self, fields):
        times = {"start_ns": [0, 20], "end_ns": [10, None]}
        place = {"name": "gemm", "category": "kernel", "process": 0, "thread": 1}
        return stepscope.read_table(pd.DataFrame(times | place), fields)

    trace = load_one(b"own format", registry=only(plugin(read_trace=read)))

    assert counts(trace)["invalid_times"] == 1
    assert stepscope.table("devices", trace)["busy_ns"].tolist() == [10]


def test_a_reader_gets_the_path_of_a_small_uncompressed_file(launched):
    paths = set()

    launched.load(registry=only(plugin(read_trace=lambda self, source: paths.add(source.plain))))

    assert paths == {launched.path.resolve()}
