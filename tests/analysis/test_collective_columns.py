"""The columns in which a reader, a vendor or a rule states the facts of a collective."""

import attrs
import pandas as pd
import pytest

import stepscope
from made_up_plugins import claiming, failures, plugin
from stepscope import Claim, EventField, Registry, Rule, apply_rules
from trace_file import TraceFile, counts, load_one, rows

FACTS = ("name", "group", "group_size", "bytes")
STATED = {
    **{"collective_kind": "all_gather", "collective_group": "tp"},
    **{"collective_group_size": 4, "collective_bytes": 8000},
}


@pytest.fixture
def ring(file):
    file.kernel("ring_tp_4", 20, 1020, file.call(0, 10), args={"size": 8000})
    file.kernel("gemm", 1020, 1030, file.call(10, 20))
    return file


def with_rules(*rules):
    classify = lambda self, kinds: apply_rules(rules, kinds)  # noqa: E731
    return plugin("mine", detect_framework=lambda self: Claim(1, ""), classify_events=classify)


def facts(trace):
    return rows(stepscope.table("collectives", trace), *FACTS)


RING = Rule(
    r"^ring_(\w+)_(\d+)",
    collective_kind="all_gather",
    collective_group=r"\1",
    collective_group_size=r"\2",
    collective_bytes=8000,
)


def test_a_plugins_rule_states_them_and_they_give_the_bandwidth(ring):
    trace = ring.load(registry=Registry([with_rules(RING)]))

    assert facts(trace) == [("all_gather", "tp", 4, 8000)]
    assert rows(stepscope.table("collectives", trace), "algorithm_gbps", "bus_gbps") == [(8, 6)]
    assert stepscope.table("devices", trace)["communication_ns"].tolist() == [1000]


def test_a_vendor_states_them_and_outranks_a_rule(ring):
    def normalize(self, raw):
        is_ring = raw.events["name"] == "ring_tp_4"
        return attrs.evolve(
            raw, events=raw.events.assign(collective_group=is_ring.map({True: "own"}))
        )

    fields = lambda self: [EventField("collective_bytes", "size")]  # noqa: E731
    vendor = claiming(99, normalize_events=normalize, event_fields=fields)
    ring.events[1]["args"]["size"] = 16

    assert facts(ring.load(registry=Registry([vendor, with_rules(RING)]))) == [
        ("all_gather", "own", 4, 16)
    ]


def test_a_table_of_events_states_them():
    events = pd.DataFrame(
        [
            {"name": "mystery", "category": "kernel", "start_ns": 0, "end_ns": 10, **STATED},
            {"name": "gemm", "category": "kernel", "start_ns": 10, "end_ns": 20},
        ]
    )

    assert facts(load_one(events)) == [("all_gather", "tp", 4, 8000)]
    with pytest.raises(stepscope.TraceError, match="'gossip' is no collective_kind"):
        load_one(events.assign(collective_kind="gossip"))


def test_a_users_rule_outranks_all(ring, tmp_path):
    (path := tmp_path / "rules.toml").write_text(
        "[[rule]]\nname = '^ring_.*(\\d)'\ncollective_kind = 'broadcast'\n"
        "collective_bytes = '\\1'\n"
        "collective_group_size = 2"
    )

    assert facts(ring.load(rules=path)) == [("broadcast", None, 2, 4)]
    assert facts(ring.load(rules=path, registry=Registry([with_rules(RING)]))) == [
        ("broadcast", "tp", 2, 4)
    ]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("collective_kind = 'gossip'", "is no collective_kind"),
        ("collective_peer = -1", "whole number"),
        ("collective_peer = '\\2'", "names no group"),
        ("collective_peer = '\\1'", "whole number from 0 up, not 'tp'"),
    ],
)
def test_a_wrong_fact_names_its_rule(ring, tmp_path, line, said):
    (path := tmp_path / "rules.toml").write_text(f"[[rule]]\nname = '^ring_(..)'\n{line}")

    with pytest.raises(stepscope.StepscopeError, match=f"rule 1 .*{said}"):
        ring.load(rules=path)


def test_a_wrong_fact_sets_its_plugin_aside(ring):
    trace = ring.load(registry=Registry([with_rules(Rule("^ring_(..)", collective_peer=r"\1"))]))

    assert "'mine' failed in its classification" in failures(trace)


@pytest.mark.parametrize("extension", ["json", "xplane.pb", "parquet"])
def test_an_export_keeps_them_without_the_plugin(ring, tmp_path, extension):
    stepscope.export(
        ring.load(registry=Registry([with_rules(RING)])), path := tmp_path / f"a.{extension}"
    )

    assert facts(load_one(path)) == [("all_gather", "tp", 4, 8000)]


def test_peers_pair_a_send_with_its_receive(tmp_path):
    for rank, (name, start) in enumerate([("push_1", 100), ("pull_0", 400), ("idle", 0)]):
        file = TraceFile(tmp_path / f"rank{rank}.json")
        file.metadata["host_name"] = "one"
        file.step(1, 0, 1000)
        file.kernel(name, start + 20, 500, file.call(start, start + 10))
        file.write()
    mine = with_rules(
        Rule(r"^push_(\d+)", collective_kind="send", collective_peer=r"\1"),
        Rule(r"^pull_(\d+)", collective_kind="recv", collective_peer=r"\1"),
    )

    found = stepscope.table("collectives", stepscope.load(tmp_path, registry=Registry([mine])))

    assert rows(found, "rank", "messages", "wait_ns") == [(0, "0>1", 300), (1, "0>1", 0)]


def test_an_event_field_with_other_words_costs_only_those_values(ring):
    ring.events[1]["args"] |= {"op": "gossip", "group": 3}
    fields = [
        EventField("collective_kind", "op", str),
        EventField("collective_group", "group", str),
    ]

    trace = ring.load(
        registry=Registry([plugin(event_fields=lambda self: fields), with_rules(RING)])
    )

    assert facts(trace) == [("all_gather", "3", 4, 8000)]
    assert counts(trace)["invalid_collective_facts"] == 1
