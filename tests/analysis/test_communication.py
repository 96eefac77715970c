"""Communication that no collective library's kernel does. All traces here are simulated."""

import pytest

import stepscope
from simulated_job import MS, SimulatedJob
from trace_file import column, load_one, rows

COMMUNICATION = [
    "void userbuffers_fp16_sum_inplace_gpu_mc_rs_oop<8>(int, int, int)",
    "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop_atomic_fp8<4, __nv_fp8_e4m3>(int)",
    "void tensorrt_llm::kernels::ub::userbuffers_fp16_sum_inplace_gpu_mc_rmsnorm<half>(int)",
    "kuserbuffers_pushrecv(int, int, int, int, int*)",
    "EpDispatchIntraNodeKernel_bf16",
    "EpCombineInterNodeV1KernelLowLatency_fp8_fnuz",
    "EpDispatchLowLatencyAsyncSendTransfer_bf16",
    "void hybrid_ep::dispatch_kernel<unsigned short, 8>(hybrid_ep::dispatch_kernel_param_t)",
    "void hybrid_ep::combine_kernel<8>(hybrid_ep::combine_kernel_param_t)",
    "void hybrid_ep::device_sync_kernel<8>(unsigned int*)",
    "void sglang::nvlink_push_kernel<__nv_bfloat16, 8u>(Params<8u>)",
    "void (anonymous namespace)::nvlink_pull_kernel<__half, 4u>(Params<4u>)",
    "void flashinfer::comm::ulysses_a2a_kernel<__nv_bfloat16, 8, 0>(int)",
    "void flashinfer::comm::pcie_ipc::ipc_push_kernel<__half>(int)",
    "void tensorrt_llm::kernels::moe_comm::moeA2ADispatchKernel<8>(int const*)",
    "c10d::symmetric_memory::barrier_kernel(unsigned int**, int)",
    "void flashinfer::trtllm_mnnvl_allreduce::twoshotAllreduceKernel<4>(Params)",
    "void flashinfer::trtllm_allreduce::allreduce_rmsnorm_kernel<4>(Params)",
    "_ZN7deep_ep9intranode8dispatchILi8ELi768EEEvP4int4",
]
COMPUTE = [
    "void flashinfer::trtllm_mnnvl_allreduce::rmsNormLamport<__nv_bfloat16>(AllReduceParams)",
    "void flashinfer::trtllm_allreduce::reduce_fusion::rms_norm_kernel<__half>(Params)",
    "void all_reduce::(anonymous namespace)::add_layernorm<float>(float*)",
    "_ZN10flashinfer22trtllm_mnnvl_allreduce14rmsNormLamportI13__nv_bfloat16EEvv",
    "void hybrid_ep::scan<512, 32>(bool const*)",
    "deepep_permute_triton_kernel",
    "StepDispatchKernel",
    "void tensorrt_llm::kernels::moe_comm::moeA2ASanitizeExpertIdsKernel(int*)",
    "void apply<userbuffers_config>(int)",
]
GATHER = {"Collective name": "_allgather_base", "dtype": "Float", "Group size": 2}
GATHER |= {"In msg nelems": 500, "Out msg nelems": 1000}


def test_kernels_of_other_libraries_are_communication_and_their_neighbours_are_not(file):
    for at, name in enumerate([*COMMUNICATION, *COMPUTE]):
        file.kernel(name, 10 * at, 10 * at + 5)

    family = column(file.table("kernels"), "family")

    assert {name for name in family if family[name] == "collective"} == set(COMMUNICATION)
    assert family[COMPUTE[0]] == "normalisation"


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (COMMUNICATION[0], "reduce_scatter"),
        ("void userbuffers_fp16_sum_inplace_gpu_mc_ag<8>(int)", "all_gather"),
        ("EpDispatchLowLatencyAsyncSendTransfer_bf16",) * 2,
    ],
)
def test_such_kernels_are_matched_and_show_the_late_rank(tmp_path, kernel, name):
    job = SimulatedJob(tmp_path, 3)
    with job.step(0):
        job.compute(5 * MS, {1: 3 * MS})
        end_ns = job.time(1) + MS
        for rank, file in enumerate(job.files):
            start_ns, job.now[rank] = job.time(rank), end_ns
            file.kernel(kernel, start_ns, end_ns, file.launch(start_ns - 5, start_ns))
    traces = job.load()

    assert set(stepscope.table("collectives", traces)["name"]) == {name}
    assert rows(stepscope.table("stragglers", traces).head(1), "rank", "delay_caused_ns") == [
        (1, 3 * MS)
    ]


def gather(file, title="nccl:_all_gather_base"):
    file.step(0, 0, 1000)
    file.operator("c10d::_allgather_base_", 10, 90)
    file.operator("record_param_comms", 12, 60, args=GATHER)
    file.annotation(title, 15, 55)


@pytest.mark.parametrize("title", ["nccl:_all_gather_base", "weights of layer 3"])
def test_copies_that_carry_a_collective_out_are_communication_in_every_table(file, title):
    gather(file, title)
    launch = file.call(20, 30, "cudaMemcpyBatchAsync")
    file.copy("PtoP", 100, 300, launch, args={"bytes": 2000})
    file.copy("DtoD", 300, 500, launch, args={"bytes": 2000})
    file.copy("DtoD", 600, 700, file.call(200, 210, "cudaMemcpyAsync"), args={"bytes": 10})
    trace = file.load()

    def table(name, *columns):
        return rows(stepscope.table(name, trace), *columns)

    assert table("steps", "device_to_device_ns", "device_collectives_ns") == [(100, 400)]
    assert table("devices", "communication_ns") == table("overlap", "communication_ns") == [(400,)]
    assert table("collectives", "name", "duration_ns", "algorithm_gbps") == [
        ("all_gather", 400, 10)
    ]
    assert table("copies", "direction", "bytes") == [("device_to_device", 4010)]


@pytest.mark.parametrize("name", ["a.json", "a.parquet", "a.xplane.pb"])
def test_they_stay_so_in_an_export(file, tmp_path, name):
    gather(file)
    file.copy("DtoH", 100, 300, file.call(20, 30, "cudaMemcpyAsync"))
    stepscope.export(file.load(), tmp_path / name)

    trace = load_one(tmp_path / name)

    assert rows(stepscope.table("devices", trace), "communication_ns") == [(200,)]
    assert rows(stepscope.table("copies", trace), "direction") == [("device_to_host",)]


def test_what_a_renamed_collective_launches_is_communication_whatever_its_name(file):
    gather(file, "weights of layer 3")
    file.kernel("ring_gather_kernel", 100, 300, file.call(20, 30))

    assert rows(file.table("collectives"), "name", "duration_ns") == [("all_gather", 200)]


def test_copies_that_only_stage_data_are_communication_but_no_call(file):
    file.operator("_c10d_functional::all_gather_into_tensor", 1, 95)
    file.copy("DtoD", 70, 100, file.call(3, 6, "cudaMemcpyAsync"))
    gather(file)
    file.kernel("ncclDevKernel_AllGather", 100, 300, file.call(20, 30))
    file.copy("DtoD", 300, 350, file.call(70, 80, "cudaMemcpyAsync"))

    assert rows(file.table("devices"), "communication_ns") == [(280,)]
    assert rows(file.table("collectives"), "start_ns", "duration_ns") == [(100, 200)]


def test_the_host_still_carries_out_a_collective_whose_data_it_copies(file):
    file.step(0, 0, 1000)
    file.operator("c10d::allreduce_", 10, 40)
    file.copy("DtoH", 30, 80, file.call(20, 30, "cudaMemcpyAsync"))
    file.annotation("gloo:all_reduce", 50, 700, thread=2)
    file.operator("aten::copy_", 640, 690, thread=2)
    file.copy("HtoD", 680, 730, file.call(650, 660, "cudaMemcpyAsync", thread=2))

    assert rows(file.table("collectives"), "device", "duration_ns") == [(None, 650)]
    assert rows(file.table("overlap"), "device", "communication_ns") == [(0, 100), (None, 650)]


def test_what_runs_while_a_send_is_pending_is_no_communication(file):
    file.annotation("gloo:send", 0, 500)
    file.copy("HtoD", 100, 200, file.call(20, 30, "cudaMemcpyAsync"))
    file.kernel("own_kernel", 200, 300, file.call(40, 50))

    assert rows(file.table("devices"), "communication_ns") == [(0,)]


@pytest.mark.parametrize("product", ["nvjet_tst_128x256", "own_kernel"])
def test_a_fused_operator_communicates_only_in_its_copies_and_barriers(file, product):
    file.step(0, 0, 2000)
    file.operator("symm_mem::fused_all_gather_matmul", 0, 90)
    file.kernel("barrier_kernel", 100, 110, file.call(5, 8))
    file.run("aten::mm", 10, 20, product, 110, 600)
    file.operator("aten::copy_", 30, 40)
    file.copy("PtoP", 200, 300, file.call(32, 38, "cudaMemcpyAsync"), stream=9)
    file.run("symm_mem::_async_input_mm", 50, 60, product, 600, 1100)
    file.kernel("barrier_kernel", 1100, 1110, file.call(70, 80))

    assert rows(file.table("overlap"), "communication_ns", "hidden_communication_ns") == [
        (120, 100)
    ]
    assert rows(file.table("collectives"), "name", "transfer_ns") == [("all_gather", 120)]


def test_a_message_of_the_host_is_found_under_any_title(tmp_path):
    job = SimulatedJob(tmp_path, 2)
    for file, operator, start_ns in zip(job.files, ("send", "recv_"), (60, 10), strict=True):
        file.step(0, 0, 100)
        file.operator(f"c10d::{operator}", start_ns, start_ns + 5)
        file.annotation("activations of stage 0", start_ns + 2, 70)

    assert rows(job.table("collectives"), "messages", "wait_ns") == [("0>1", 0), ("0>1", 50)]
