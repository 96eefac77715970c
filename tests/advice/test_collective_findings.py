"""Small and exposed collectives, and the advice that fits what they are for."""

import attrs
import pytest

import stepscope
from finding_facts import assert_facts
from simulated_job import MS, SimulatedJob
from simulated_machine import Job
from stepscope.advice.finders.communication.exposed import collective_findings
from stepscope.advice.finders.subject import Subject
from stepscope.advice.proposals import proposals_of
from stepscope.hooks.analysis import Scope

US = 1000
DDP = "DistributedDataParallel.forward"
HOOK = "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad"
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"
SCOPE, WORDINGS = Scope(stepscope.Registry().hooks), {}
CODES = ("small_collectives", "exposed_communication")


def findings(traces):
    table = stepscope.table("findings", traces)
    return {one.code: one for one in table.itertuples() if one.code in CODES}


def one_rank(file, calls, time_us, around=None, kind="AllReduce", **options):
    """Return the proposals for 1 ms of compute and then the calls, each issued in 20 us.

    Options: a `label` for the step, a layer `between` the calls, the `first` operator, and `size`.
    """
    args = {"dtype": "Float", "In msg nelems": options["size"] // 4} if "size" in options else {}
    file.run(options.get("first", "aten::mm"), 0, 10 * US, "gemm", 10 * US, MS)
    if label := options.get("label"):
        file.annotation(label, 0, 11 * US)
    now = MS
    for _ in range(calls):
        if options.get("between"):
            file.run("aten::mm", now, now + 5 * US, "gemm", now + 5 * US, now + 10 * US)
            now += 10 * US
        if around:
            file.operator(around, now, now + 22 * US)
        end = now + (22 + time_us) * US
        issued = (now + US, now + 21 * US)
        file.run(
            "record_param_comms", *issued, f"ncclDevKernel_{kind}", now + 22 * US, end, args=args
        )
        file.call(now + 22 * US, end, "cudaDeviceSynchronize")
        now = end
    file.step(0, 0, now)
    trace = file.load(steps_only=True)
    if trace.frameworks not in WORDINGS:
        WORDINGS[trace.frameworks] = proposals_of(trace, SCOPE).wording
    wording = WORDINGS[trace.frameworks]
    return [
        attrs.evolve(one, fix=wording.advice(one.code, one.remedies))
        for one in collective_findings(Subject(trace, SCOPE))
    ]


def test_merging_gains_what_the_merged_job_does():
    """Each all-reduce takes 10 us and more on the host, and 8 us of latency on the device."""

    def job(calls):
        def program(host):
            yield from host.backward(4, host=30, device=100)
            yield from host.sync()
            for _ in range(calls):
                yield from host.all_reduce(8, stream=7)
            host.python(3 * (60 - calls))  # the loop stays
            yield from host.sync()

        return Job(program, ranks=2, steps=1)

    many, one = job(60), job(1)

    (found,) = findings(many.load()).values()

    assert "A step has 60 all-reduces that reduce gradients one by one" in found.evidence
    assert found.gain_ns == pytest.approx(many.mean_step_ns() - one.mean_step_ns(), rel=0.1)
    assert "bucket_cap_mb" not in found.fix
    assert_facts(found, count=60, collective="all_reduce", purpose="gradients")


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"around": HOOK, "label": DDP}, "Raise DDP's bucket_cap_mb"),
        ({"around": HOOK}, "a few large buckets"),
        ({"around": "FSDP::all_gather (fc)", "kind": "AllGather"}, "FSDP's units larger"),
        ({"around": "SyncBatchNorm", "between": True, "label": DDP}, "plain BatchNorm"),
        ({"size": 4, "label": DDP, "between": True}, "torch.stack"),
        ({"kind": "Broadcast"}, "one flat buffer"),
    ],
)
def test_small_collectives_are_advised_by_their_cause(file, options, advice):
    (found,) = one_rank(file, 20, 10, **options)

    assert (found.code, advice in found.fix) == ("small_collectives", True)
    assert options.get("around", "").rpartition(": ")[2] in found.evidence.text
    facts = found.evidence.facts
    assert (facts["issue_ns"], facts["median_ns"]) == (20 * US, 10 * US)
    assert facts["time_ns"] == pytest.approx(20 * 30 * US, rel=0.01)
    assert facts.get("median_bytes") == options.get("size")


@pytest.mark.parametrize(
    ("calls", "time_us", "options"),
    [(8, 20, {}), (20, 2000, {})],
    ids=["few", "long and all alike"],
)
def test_few_or_large_collectives_are_not_small_ones(file, calls, time_us, options):
    assert [one.code for one in one_rank(file, calls, time_us, **options)] == [CODES[1]]


def test_an_engines_tensor_parallelism_is_not_merged(file):
    file.operator("vllm::unified_attention", 0, US)

    (found,) = one_rank(file, 20, 400, "vllm::all_reduce", between=True, size=4096)

    assert (found.code, "--tensor-parallel-size" in found.fix) == ("exposed_communication", True)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"around": HOOK, "label": DDP}, "bucket_cap_mb"),
        ({"first": BACKWARD}, "as soon as its gradients"),
        ({"around": "FSDP::all_gather (fc)", "kind": "AllGather"}, "Let FSDP prefetch"),
        ({"around": "FSDP::forward_prefetch for fc", "kind": "AllGather"}, "within a node"),
        ({"between": True}, "Split each layer over fewer devices"),
        ({"around": "MoELayer", "kind": "AllToAll"}, "group of experts"),
        ({"around": "All2All_Pooled_Req", "kind": "SendRecv", "label": DDP}, "embeddings"),
        ({"kind": "Barrier", "label": DDP}, "Take the barriers out"),
    ],
)
def test_exposed_collectives_are_advised_by_what_they_are_for(file, options, advice):
    (found,) = one_rank(file, 4, 1000, **options)

    assert (found.code, advice in found.fix) == ("exposed_communication", True)
    for word in ("bucket_cap_mb", "prefetch"):
        assert (word in found.fix) == (word in advice)


def test_the_hosts_collectives_get_no_advice_on_a_devices_library(file):
    file.annotation("gloo:all_reduce", 20 * US, 2 * MS, thread=2)

    (found,) = one_rank(file, 1, 100)

    assert found.fix.startswith("These collectives run on the host")
    assert "NCCL" not in found.fix


def test_messages_outside_a_pipeline_are_exposed_and_their_waits_told_from_transfer(tmp_path):
    job = SimulatedJob(tmp_path, 2)
    with job.step(0):
        job.compute(MS, extra={1: MS})
        job.exchange((0, 1), (1, 0), transfer_ns=3 * MS)

    (found,) = findings(job.load()).values()

    assert (found.rank, found.gain_ns) == (0, 3 * MS)
    assert "25.0% is waiting for other ranks" in found.evidence
    assert_facts(found, rank=0, time_ns=4 * MS, exposed_ns=4 * MS, share=0.8, exposed_share=0.8)
    assert_facts(found, waiting_share=0.25, purpose="messages")
