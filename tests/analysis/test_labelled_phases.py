"""`phases`, where annotations name the passes. The traces are simulated."""

import pytest

from trace_file import column

BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


def by_phase(file, times="device_ns"):
    return {key: ns for key, ns in column(file.table("phases"), times, by="phase").items() if ns}


def labelled(file, label, at, work_ns, operator="aten::mm"):
    if label:
        file.annotation(label, at, at + 90)
    file.run(operator, at + 10, at + 20, "gemm", 10 * at, 10 * at + work_ns)


@pytest.mark.parametrize(
    ("forward", "inputs", "weights"),
    [
        ("PP:0F3", "PP:0I3", "PP:0W3"),
        ("PP:2RECV_F1", "PP:2SEND_B1", "PP:2REDUCE_GRAD"),
        ("Forward 3", "Backward 3", "Backward 4"),
        ("## forward ##", "loss.backward", "wgrad"),
        ("Forward 3", "Backward 3", "Weight 3"),
        ("F0", "B0", "W0"),
        ("runForward", "backward_no_sync", "weight_grad"),
        ("ForwardPass", "bwd_microbatch_0", "backward-compute"),
    ],
)
def test_a_label_tells_the_pass_of_plain_operators(file, forward, inputs, weights):
    labelled(file, forward, 100, 1)
    labelled(file, inputs, 200, 2, BACKWARD)
    labelled(file, weights, 300, 4)
    labelled(file, forward, 400, 8)
    labelled(file, None, 500, 16)

    assert by_phase(file) == {"forward": 1 + 8, "backward": 2 + 4, "other": 16}
    assert by_phase(file, "host_ns") == {"forward": 20, "backward": 20, "other": 10}


@pytest.mark.parametrize(
    "name", ["forward_backward", "register_backward_hooks", "backwardness", "B3", "weights"]
)
def test_a_name_that_only_mentions_a_pass_is_no_label(file, name):
    labelled(file, name, 100, 1)
    labelled(file, name, 200, 2, BACKWARD)

    assert by_phase(file) == {"forward": 1, "backward": 2}


def test_autograd_outranks_a_forward_label_around_it_or_inside_it(file):
    file.annotation("forward", 0, 500)
    file.operator(BACKWARD, 50, 300)
    labelled(file, "flash_fwd", 100, 1)

    assert by_phase(file) == {"backward": 1}


def test_ranges_give_phases_to_a_trace_with_no_operators(file):
    for number, label in enumerate(["forward", "backward", "optimizer step", "logging"]):
        at = 100 * number
        file.annotation(label, at, at + 90)
        call = file.call(at + 10, at + 20, thread=2 if label == "backward" else 1)
        file.kernel("gemm", at + 30, at + 30 + 2**number, call)

    assert by_phase(file) == {"forward": 1, "backward": 2, "optimiser": 4, "unknown": 8}


def test_a_pending_send_does_not_hide_the_label(file):
    labelled(file, "PP:0W0", 100, 1)
    file.annotation("gloo:send", 105, 400)
    labelled(file, "PP:0F1", 200, 2)

    assert by_phase(file) == {"forward": 2, "backward": 1}


def test_messages_and_syncs_between_the_passes_are_not_the_forward_pass(file):
    labelled(file, None, 100, 1)
    for at, kernel, work_ns in ((200, "SendRecv", 2), (250, "AllGather", 4)):
        file.annotation("nccl:coalesced", at, at + 20)
        call = file.call(at + 5, at + 10)
        file.kernel(f"ncclDevKernel_{kernel}", 10 * at, 10 * at + work_ns, call)
    labelled(file, None, 300, 8, BACKWARD)
    file.call(330, 380, "cudaDeviceSynchronize")
    labelled(file, None, 400, 16, BACKWARD)

    assert by_phase(file) == {"forward": 1 + 4, "backward": 8 + 16, "other": 2}
    assert by_phase(file, "host_ns")["backward"] == 10 + 50 + 10
