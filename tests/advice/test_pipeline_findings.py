"""Uneven stages and the schedule's bubble. Each gain is checked by simulating the fixed job."""

import pytest

import stepscope
from finding_facts import assert_facts
from simulated_pipeline import SimulatedPipeline, Sum, Work, in_waves, one_f_one_b
from stepscope.advice import job_finders
from stepscope.advice.gains import gain_of

pytestmark = pytest.mark.slow

MS = 1_000_000


def simulated(programs):
    """All ranks meet at the end of the step, as they do for the norm of the gradients."""
    meeting = Sum(tuple(sorted(programs)))
    return SimulatedPipeline({rank: [*one, meeting] for rank, one in programs.items()}, steps=1)


def findings(job, folder):
    table = stepscope.table("findings", job.load(folder))
    return {one.code: one for one in table.itertuples() if one.code != "host_sync"}


def replicated(first, second, count=4):
    programs = one_f_one_b((0, 2), first, count) | one_f_one_b((1, 3), second, count)
    return {rank: [*one, Sum((0, 1) if rank < 2 else (2, 3))] for rank, one in programs.items()}


def test_a_stage_that_is_slow_in_every_replica_is_evened_and_then_the_bubble_halved(
    tmp_path, monkeypatch
):
    """A slow first stage hides most of the bubble, until the stages are even."""
    uneven, even = (simulated(replicated(ms, ms)) for ms in ([48, 16], [32, 32]))
    fixed = simulated(replicated([16, 16], [16, 16], count=8))
    gains_ns, propose = [], job_finders.pipeline_findings

    def adding(replays):
        stages, bubble = propose(replays)
        for both in (stages.treatment + bubble.treatment, bubble.treatment + stages.treatment):
            gains_ns.append(gain_of(replays.steps(both, stages.ranks))[0])
        return stages, bubble

    monkeypatch.setattr(job_finders, "pipeline_findings", adding)

    (stage,) = findings(uneven, tmp_path).values()

    assert "Stage 0, the first stage (ranks 0, 1), computes for 576 ms" in stage.evidence
    assert_facts(stage, time_ns=576.0 * MS, others_ns=192.0 * MS, even_ns=384.0 * MS)
    assert_facts(stage, stages=[0], ranks=[0, 1], share=576 * MS / uneven.step_ns)
    assert stage.gain_ns == pytest.approx(uneven.step_ns - even.step_ns, rel=0.02)
    assert gains_ns == pytest.approx([uneven.step_ns - fixed.step_ns] * 2, rel=0.03)


def test_one_slow_replica_is_a_straggler_and_no_imbalance(tmp_path):
    found = findings(simulated(replicated([2, 2], [2, 4], count=8)), tmp_path)

    assert [(code, one.rank) for code, one in found.items()] == [("straggler", 3)]
    assert "throttled" in found["straggler"].fix


def test_an_annotated_stage_is_told_from_the_other_on_its_rank(tmp_path):
    def interleaved(forward_ms):
        programs = in_waves((0, 1), [1, 1], turns=2)
        for rank, program in programs.items():
            passes = [at for at, one in enumerate(program) if isinstance(one, Work)]
            for number, at in enumerate(passes):
                kind, stage = program[at].kind, rank + 2 * (4 <= number < 12)
                time_ms = program[at].time_ms * forward_ms[stage]
                program[at] = Work(kind, time_ms, f"PP:{stage}{kind}{number % 4}")
        return simulated(programs)

    uneven, even = interleaved([8, 24, 8, 8]), interleaved([12] * 4)

    found = findings(uneven, tmp_path)["pipeline_imbalance"]

    assert found.evidence.startswith("Stage 1 (rank 1) computes for 288 ms")
    assert found.gain_ns == pytest.approx(uneven.step_ns - even.step_ns, rel=0.03)


def test_a_replica_that_lacks_a_file_does_not_hide_the_imbalance(tmp_path):
    uneven, even = (simulated(replicated(one, one)) for one in ([48, 16], [32, 32]))
    uneven.write(tmp_path, range(3))

    with pytest.warns(stepscope.StepscopeWarning):
        found = stepscope.table("findings", stepscope.load(tmp_path)).set_index("code")

    gain_ns = found["gain_ns"]["pipeline_imbalance"]
    assert gain_ns == pytest.approx(uneven.step_ns - even.step_ns, rel=0.05)


def test_every_stage_of_a_slow_replica_is_a_straggler(tmp_path):
    slow, even = (simulated(replicated([8, 8], ms)) for ms in ([16, 16], [8, 8]))

    straggler = findings(slow, tmp_path)["straggler"]

    assert straggler.gain_ns == pytest.approx(slow.step_ns - even.step_ns, rel=0.05)
