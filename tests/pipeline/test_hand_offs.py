"""Launches in two hops, and records that are derived."""

import pytest

import stepscope
from made_up_plugins import claiming
from stepscope import Registry, Role, Rule, apply_rules
from trace_file import column, counts, rows

US = 1000
RULES = (
    Rule("^give$", Role.HAND_OFF),
    Rule("^wait$", Role.DEVICE_SYNC),
    Rule("", Role.DERIVED, category="summary"),
)
REGISTRY = Registry([claiming(99, classify_events=lambda self, kinds: apply_rules(RULES, kinds))])


def relayed(file, name, given, taken, launched, length=10):
    """Add an operator whose kernel another thread launches. Times are in microseconds."""
    file.operator(name, given * US, (given + 10) * US)
    own = file.call((given + 2) * US, (given + 8) * US, "give")
    file.call(taken * US, launched * US, "take", id=own, thread=2)
    call = file.call((launched - 6) * US, (launched - 1) * US, "fire", thread=2)
    file.kernel(f"of {name}", launched * US, (launched + length) * US, call)


@pytest.fixture
def queued(file):
    """The host gives three launches in 30 us. The other thread takes 300 us for each."""
    file.step(1, 0, 1000 * US)
    for number in range(3):
        relayed(file, f"op{number}", 10 * number, 10 + 300 * number, 310 + 300 * number)
    file.call(912 * US, 925 * US, "wait")
    return file.load(registry=REGISTRY)


def test_the_work_belongs_to_the_operator_that_handed_it_off(queued):
    operators = stepscope.table("operators", queued)

    assert [column(operators, "device_self_ns")[f"op{one}"] for one in range(3)] == [10 * US] * 3
    assert stepscope.table("launches", queued)["call"].tolist() == ["give"] * 3
    assert not {"unlinked_device_events", "launches_without_work"} & counts(queued).keys()


def test_the_work_belongs_to_the_step_of_its_hand_off(file):
    file.step(1, 0, 100 * US)
    file.step(2, 100 * US, 300 * US)
    relayed(file, "late", 80, 150, 160)

    events = file.load(registry=REGISTRY).events

    assert events.loc[events["role"] == Role.KERNEL, "step"].tolist() == [1]


def test_the_device_waits_for_the_real_launch_and_not_in_a_queue(queued):
    idle = column(stepscope.table("idle", queued), "idle_ns", by="cause")

    assert idle["launch"] == pytest.approx(880 * US, abs=10 * US)
    assert idle["queued"] == 3 * US


@pytest.mark.parametrize(("scale", "step_us"), [("name:take=0.5", 553), ("name:op[0-2]=0", 1000)])
def test_only_a_faster_second_hop_shortens_a_step_that_waits_for_it(queued, scale, step_us):
    (predicted_ns,) = stepscope.table("whatif", queued, scale=[scale])["predicted_ns"]

    assert predicted_ns == pytest.approx(step_us * US, abs=15 * US)


def test_work_with_the_hand_offs_own_id_is_linked_to_it(file):
    file.operator("op", 0, 100)
    own = file.call(10, 20, "give")
    file.call(30, 50, "take", id=own, thread=2)
    file.kernel("gemm", 60, 70, own)

    assert rows(stepscope.table("launches", file.load(registry=REGISTRY)), "operator", "call") == [
        ("op", "give")
    ]


def test_work_with_the_id_of_an_operator_is_linked_to_its_first_hand_off(file):
    file.operator("op", 0, 100, args={"correlation": 77})
    file.call(30, 45, "give")
    file.call(10, 20, "give")
    file.kernel("gemm", 60, 70, 77)

    launches = stepscope.table("launches", file.load(registry=REGISTRY))

    assert rows(launches, "operator", "call", "call_ns") == [("op", "give", 10)]


@pytest.mark.parametrize("extension", ["json", "parquet"])
def test_an_export_gives_the_same(queued, tmp_path, extension):
    stepscope.export(queued, path := tmp_path / f"export.{extension}")

    again = stepscope.load(path, registry=REGISTRY)

    for name in ("operators", "idle", "findings"):
        assert stepscope.table(name, again).equals(stepscope.table(name, queued))


def test_a_derived_record_is_no_work_and_no_unknown_event(file):
    file.kernel("gemm", 10, 20, file.call(0, 5))
    file.event("summary", "Free", 20, 90, process=0, thread=99)

    trace = file.load(registry=REGISTRY)

    assert rows(stepscope.table("devices", trace), "events", "busy_ns") == [(1, 10)]
    assert "unknown_category" not in counts(trace)
    assert "Free" not in stepscope.table("timelines", trace)["name"].tolist()


def test_a_user_can_call_a_kernel_derived(file, tmp_path):
    file.kernel("gemm", 10, 20, file.call(0, 5))
    file.kernel("all of it", 0, 90, stream=9)
    (path := tmp_path / "rules.toml").write_text("[[rule]]\nname = '^all of'\nrole = 'derived'")

    assert stepscope.table("devices", file.load(rules=path))["busy_ns"].tolist() == [10]


def test_a_step_is_complete_though_its_launches_all_follow_its_last_hand_off(file):
    for step in range(3):
        file.step(step + 1, step * 1000 * US, (step + 1) * 1000 * US)
        for number in range(3):
            at = step * 1000 + number * 10
            relayed(file, "op", at, at + 100 + number * 100, at + 150 + number * 100)

    assert stepscope.table("steps", file.load(registry=REGISTRY))["complete"].all()


def test_a_slow_second_hop_is_no_backlog(file):
    file.step(1, 0, 6000 * US)
    relayed(file, "op", 0, 10, 5000)

    assert stepscope.table("steps", file.load(registry=REGISTRY))["duration_ns"].tolist() == [
        6000 * US
    ]
