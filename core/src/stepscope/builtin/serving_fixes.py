"""The remedies in the words of vLLM's and SGLang's settings, and the signs that one is in use."""

from stepscope.hooks.declarations import Fix
from stepscope.model.remedies import Remedy
from stepscope.model.terms import Term, Words

# An engine warms up by itself, but not with every size of batch.
_EVERY_SIZE = "Send requests of all the usual lengths and batch sizes before recording or serving"
_OF_FIRST_CALLS = (Remedy.RECORD_WARM, Remedy.STEADY_SHAPES)
_KERNEL_FIXES = (
    Fix(
        Remedy.FUSED_ATTENTION,
        "Choose a fused attention with --attention-backend. If the model's own code writes "
        "attention out, have it use the engine's attention layer.",
    ),
    Fix(
        Remedy.OTHER_ATTENTION_KERNEL,
        "This attention is fused already. Another --attention-backend may suit these sizes better.",
    ),
    Fix(Remedy.HALF_PRECISION, "Serve the model in 16 bits, with --dtype."),
)

VLLM_TERMS: dict[Term, Words] = {
    Term.SCHEDULES_AHEAD: (
        r"vllm/v1/core/sched/async_scheduler\.py",
        r"vllm/v1/worker/\S+\.py\(\d+\): get_output$",
    )
}
VLLM_FIXES = (
    *(
        Fix(
            remedy,
            "Lower --tensor-parallel-size if the model fits, and add replicas with "
            "--data-parallel-size. Keep each tensor-parallel group on the fastest links.",
        )
        for remedy in (Remedy.SPLIT_LESS, Remedy.FEWER_CALLS)
    ),
    Fix(
        Remedy.EXPERT_EXCHANGE,
        "Pick an --all2all-backend that suits the phase and the links, or overlap the exchange "
        "with --enable-dbo.",
    ),
    Fix(
        Remedy.FUSE,
        "Let vLLM compile the model, which --enforce-eager turns off, or use its fused layers, "
        "such as RMSNorm and SiluAndMul, in the model's code.",
    ),
    Fix(
        Remedy.FUSE_THE_REST,
        "vLLM compiles other parts already: bring these into the compiled model, or use its "
        "fused layers for them.",
    ),
    *_KERNEL_FIXES,
    *(
        Fix(remedy, f"{_EVERY_SIZE}, and keep vLLM's cache, in VLLM_CACHE_ROOT, between starts.")
        for remedy in _OF_FIRST_CALLS
    ),
    Fix(
        Remedy.GRAPHS,
        "vLLM runs these steps with no graph: leave out --enforce-eager, and set cudagraph_mode to "
        "FULL_AND_PIECEWISE in --compilation-config. A step with more tokens than the largest of "
        "cudagraph_capture_sizes gets no graph, so raise --max-cudagraph-capture-size to cover it.",
    ),
    Fix(
        Remedy.WIDER_GRAPHS,
        "vLLM replays graphs, but launches much outside them. With cudagraph_mode "
        "FULL_AND_PIECEWISE and an attention backend that allows it, a decode step is one graph. "
        "If large steps get none, raise --max-cudagraph-capture-size.",
    ),
    Fix(
        Remedy.SCHEDULE_AHEAD,
        "vLLM must read its tokens, but with --async-scheduling it prepares the next step first. "
        "If that is on, look at the operator that waits.",
    ),
)

SGLANG_TERMS: dict[Term, Words] = {
    Term.SCHEDULES_AHEAD: r"sglang/srt/.*(: event_loop_overlap|/tp_worker_overlap_thread\.py)"
}
SGLANG_FIXES = (
    *(
        Fix(
            remedy,
            "Lower --tp-size if the model fits, and add replicas with --dp-size. Keep each "
            "tensor-parallel group on the fastest links.",
        )
        for remedy in (Remedy.SPLIT_LESS, Remedy.FEWER_CALLS)
    ),
    Fix(
        Remedy.EXPERT_EXCHANGE,
        "Pick a --moe-a2a-backend that suits the links, or overlap the exchange with "
        "--enable-two-batch-overlap.",
    ),
    Fix(
        Remedy.FUSE,
        "Use SGLang's fused layers, such as RMSNorm and SiluAndMul, in the model's code, or try"
        " --enable-torch-compile.",
    ),
    Fix(
        Remedy.FUSE_THE_REST,
        "Other parts are compiled already: use SGLang's fused layers for these, or compile them"
        " too.",
    ),
    *_KERNEL_FIXES,
    *(
        Fix(remedy, f"{_EVERY_SIZE}. SGLang's --warmups runs such requests when the server starts.")
        for remedy in _OF_FIRST_CALLS
    ),
    Fix(
        Remedy.GRAPHS,
        "SGLang runs these steps with no graph: leave out --disable-cuda-graph, and raise "
        "--cuda-graph-max-bs to cover the batch. Prefill needs its piecewise graphs, which reach "
        "up to --piecewise-cuda-graph-max-tokens.",
    ),
    Fix(
        Remedy.WIDER_GRAPHS,
        "SGLang replays graphs, but launches much outside them. Raise --cuda-graph-max-bs to cover "
        "all decode batches. Prefill needs its piecewise graphs, which reach up to "
        "--piecewise-cuda-graph-max-tokens.",
    ),
    Fix(
        Remedy.SCHEDULE_AHEAD,
        "SGLang must read its tokens, but without --disable-overlap-schedule it prepares the next "
        "step first. If it does so already, look at the operator that waits.",
    ),
)
