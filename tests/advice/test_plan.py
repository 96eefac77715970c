"""The plan on simulated steps, against the same steps simulated again with the fixes made."""

import pytest

import stepscope
from places import RECORDINGS
from simulated_machine import Job

MS = 1_000_000
NARROW, WIDE = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n", "ampere_sgemm_128x64_nn"


def run(load_us, kernel, device_us):
    """The loader of the next step runs while the device works on this one."""

    def step(host):
        yield from host.operators(10, host=30, device=device_us, kernel=kernel)
        host.load(load_us)
        yield from host.item()

    return Job(step).load()


def step_ns(traces):
    return stepscope.table("steps", traces)["duration_ns"].mean()


def test_a_fix_that_gains_nothing_alone_follows_the_one_that_uncovers_it():
    traces = run(30_000, WIDE, 1000)

    plan = stepscope.table("plan", traces)

    assert stepscope.table("findings", traces)["code"].tolist() == ["input"]
    assert plan["code"].tolist() == ["input", "precision"]
    # With no known peaks, 16 bits are taken to be twice as fast.
    fixed = [step_ns(run(0, WIDE, 1000)), step_ns(run(0, NARROW, 500))]
    assert plan["step_ns"].tolist() == pytest.approx(fixed, rel=0.02)
    assert plan["alone_ns"].iloc[1] < 0.1 * MS
    assert plan["gain_ns"].sum() + plan["step_ns"].iloc[-1] == pytest.approx(step_ns(traces), abs=1)


def test_two_fixes_that_only_gain_together_are_planned_together():
    traces = run(9700, WIDE, 1000)

    plan = stepscope.table("plan", traces)

    assert stepscope.table("findings", traces).empty
    assert sorted(plan["code"]) == ["input", "precision"]
    assert plan["step_ns"].iloc[-1] == pytest.approx(step_ns(run(0, NARROW, 500)), rel=0.02)
    assert "do together" in stepscope.summary(traces)


def test_a_stragglers_cause_is_planned_and_leaves_no_straggler():
    plan = stepscope.table("plan", stepscope.load(RECORDINGS / "gloo" / "slow_loader"))

    assert plan["code"].tolist() == ["input"]
    assert plan["step_ns"].item() == pytest.approx(105 * MS, rel=0.03)  # gloo/balanced


def test_the_summary_gives_the_step_after_each_of_the_first_fixes():
    last = stepscope.summary(run(30_000, WIDE, 1000)).splitlines()[-1]

    words = last.replace(",", "").split()
    assert words[:1] + words[3:4] + words[6:8] + words[10:12] == [
        *("Plan:", "now", "after", "input", "after", "precision")
    ]
    assert [float(words[at]) for at in (1, 4, 8)] == pytest.approx([30.4, 10.1, 5.1], rel=0.03)
