"""With no finding, stepscope says that the step is healthy or that it cannot tell."""

import stepscope
from simulated_machine import Job

US = 1000
GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n"


def verdict(table):
    codes = ("healthy", "cannot_tell", "only_together")
    (found,) = (one for one in table.attrs["diagnostics"] if one["code"] in codes)
    return found["code"], found["message"]


def test_a_healthy_step_says_what_bounds_it():
    def step(host):
        yield from host.operators(10, host=30, device=1000, kernel=GEMM)
        yield from host.item()

    traces = Job(step).load()

    code, said = verdict(stepscope.table("findings", traces))
    assert (code, stepscope.table("plan", traces).empty) == ("healthy", True)
    assert "bound by the device's compute (9" in said
    assert "100.0% of that is matmul kernels" in said
    assert "input shapes were not recorded" in said


def test_a_healthy_step_with_no_device_names_its_largest_operator(file):
    file.operator("aten::linear", 0, 700 * US)
    file.operator("aten::addmm", 10 * US, 700 * US)
    file.operator("aten::conv2d", 700 * US, 1000 * US)

    assert "69.0% of that is aten::addmm" in verdict(file.table("findings"))[1]


def test_work_that_waits_for_no_known_reason_is_unexplained(file, command):
    file.run("aten::mm", 0, 10 * US, GEMM, 10 * US, 2000 * US)
    file.run("aten::mm", 10 * US, 20 * US, GEMM, 8000 * US, 10_000 * US)

    said = " ".join(command("findings", file.write()).out.split())

    assert said.startswith("No findings. stepscope cannot tell what limits this step. 60.0% of it")
    assert "enable_cuda_sync_events" in said


def test_the_verdict_is_said_once_and_goes_to_standard_error_beside_a_machine_format(file, command):
    file.operator("aten::mm", 0, 1000 * US)

    for_people, for_programs = (
        command("findings", file.write(), "--format", one) for one in ("table", "json")
    )

    assert ("healthy" in for_people.out, "healthy" in for_people.err) == (True, False)
    assert ("healthy" in for_programs.out, "healthy" in for_programs.err) == (False, True)


def test_a_small_finding_does_not_silence_an_idle_device(file):
    file.step(5, 0, 100_000 * US)
    file.annotation("enumerate(DataLoader)#next", 0, 10_000 * US)
    file.run("mine::layer", 10_000 * US, 95_000 * US, GEMM, 95_000 * US, 100_000 * US)
    file.operator("aten::mm", 10_000 * US, 95_000 * US)

    found = file.table("findings")

    assert found["code"].tolist() == ["input"]
    assert "cannot tell what else would help. 85.0% of the step" in verdict(found)[1]
