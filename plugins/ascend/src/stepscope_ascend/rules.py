"""What Ascend's calls, tasks and collectives are."""

from functools import partial

from stepscope import CollectiveKind, EventType, Family, Role, Rule
from stepscope_ascend.dialect import CALL, PART, SUMMARY, TASK

_task = partial(Rule, category=TASK)


def _call(name: str, *answers: Role | EventType) -> Rule:
    return Rule(f"^(AscendCL|Runtime|Node|Model)@({name})", *answers, category=CALL)


def _op(types: str, family: Family) -> Rule:
    """Match a kernel's op type. It ends the name, as in aclnnMm_CastAiCore_Cast or Conv2D1."""
    return _task(rf"(^|_)({types})(V\d+|D)?(_?\d+)?$", family)


def _collective(name: str, kind: CollectiveKind) -> Rule:
    return _task(rf"(?i)^(hcom_?|hccl)({name})v?c?(?![a-z])", collective_kind=kind)


_HOST = (
    Rule("", Role.HAND_OFF, category="enqueue"),
    Rule("", Role.RUNTIME_CALL, category="dequeue"),
    Rule("", Role.GARBAGE_COLLECTION, category="gc"),
    Rule("", Role.DERIVED, category=f"{SUMMARY}|{PART}"),
    _call(r"(acl)?rtSynchronizeDevice|DeviceSynchronize", Role.DEVICE_SYNC),
    _call(r"(acl)?rtSynchronizeStream|StreamSynchronize", Role.STREAM_SYNC),
    _call(r"(acl)?rtSynchronizeEvent|EventSynchronize", Role.EVENT_SYNC),
    _call(r"(aclrt)?StreamWaitEvent", Role.STREAM_WAIT),
    _call(r"aclrtRecordEvent|EventRecord", Role.EVENT_RECORD),
    _call(r"aclrt\w*Query", Role.QUERY),
    _call(r"aclrtMemcpy\w*Async", Role.COPY_LAUNCH),
    _call(r"aclrtMemcpy", Role.BLOCKING_COPY),
    _call(r"aclrtMemset", Role.FILL_LAUNCH),
    _call(r"acl(rt)?Malloc", Role.ALLOCATION),
    _call(r"aclrtFree", Role.FREE),
    _call(r"aclmdl(RI)?Execute", Role.GRAPH_LAUNCH),
    _call(r"aclmdlRICaptureBegin", Role.CAPTURE_BEGIN),
    _call(r"aclmdlRICaptureEnd", Role.CAPTURE_END),
    _call(r"opCompile$", EventType.HOST_COMPILE),
)

_TASKS = (
    _task(r"_MemSet$|^MemSet(V\d+)?(_?\d+)?$|^MEMSET", Role.FILL),
    _task(r"^(MEMCPY|SDMA|PCIE_DMA)", Role.COPY),
    # A task that is no op is named after its type. These wait, signal or keep books.
    _task(
        r"^(EVENT|NOTIFY|MODEL|PROFIL\w+|STREAM|LABEL|CAPTURE|MEM_W\w+)_[A-Z_]+$", Role.SYNC_RECORD
    ),
    _task(r"^(WRITE_VALUE|PLACE_HOLDER|END_GRAPH|NOP|C_CORE)(_SQE)?$", Role.SYNC_RECORD),
    _task(r"^Notify_(Wait|Record)$", Role.SYNC_RECORD),
    # The turns within a kernel that both computes and communicates.
    _task(r"^(StartServer|Task[A-Z][A-Za-z]+|Finalize|(Wait)?Compute) \d+$", Role.DERIVED),
    _collective("all_?reduce", CollectiveKind.ALL_REDUCE),
    _collective("all_?gather", CollectiveKind.ALL_GATHER),
    _collective("reduce_?scatter", CollectiveKind.REDUCE_SCATTER),
    _collective("all_?to_?all", CollectiveKind.ALL_TO_ALL),
    _collective("broadcast", CollectiveKind.BROADCAST),
    _collective("barrier", CollectiveKind.BARRIER),
    _collective("batch_?send_?recv", CollectiveKind.SEND_RECV),
    _collective("send", CollectiveKind.SEND),
    _collective("receive|recv", CollectiveKind.RECV),
    _collective("reduce", CollectiveKind.REDUCE),
    _collective("gather", CollectiveKind.GATHER),
    _collective("scatter", CollectiveKind.SCATTER),
    _task(r"(?i)^(hcom|hccl)", Family.COLLECTIVE),
    _op(r"[A-Za-z]*Attention[A-Za-z]*", Family.ATTENTION),
    _op(r"[A-Za-z]*Mat[Mm]ul[A-Za-z]*|Gemm", Family.MATMUL),
    _op(r"[A-Za-z]*Conv[23]D[A-Za-z]*|Deconvolution", Family.CONVOLUTION),
    _op(
        r"[A-Za-z]*(Layer|Batch|Group|Instance|Rms)Norm[A-Za-z]*|BN[A-Z3][A-Za-z]+",
        Family.NORMALISATION,
    ),
    _op(r"[A-Za-z]*(Loss|CrossEntropy)[A-Za-z]*", Family.LOSS),
    _op(r"Moe[A-Za-z]+", Family.EXPERT_ROUTING),
    _op(r"[A-Za-z]*Softmax(Grad)?", Family.SOFTMAX),
    _op(r"[A-Za-z]*(Max|Avg)Pool[A-Za-z\d]*", Family.POOLING),
    _op(r"Embedding[A-Za-z]*", Family.EMBEDDING),
    _op(r"Apply(Adam|Momentum|Adagrad)[A-Za-z]*", Family.OPTIMISER),
    _op(r"[A-Za-z]*(Drop[Oo]ut|Random|Bernoulli)[A-Za-z]*", Family.RANDOM),
    _op(r"[A-Za-z]*([Qq]uant)[A-Za-z]*", Family.QUANTISATION),
    _op(r"Sort|TopK", Family.SORT),
    _op(r"Cum(sum|prod)", Family.SCAN),
    _op(r"(Gather|Scatter|Index)[A-Za-z]*|NonZero|MaskedSelect", Family.INDEXING),
    _op(r"Reduce[A-Z][a-z]+|Arg(Max|Min)[A-Za-z]*|LpNorm", Family.REDUCTION),
    _op(
        r"TransData|Transpose|Concat|ConcatV2|Pack|Split(V|)|(Strided)?Slice|AsStrided|ViewCopy|"
        r"TensorMove|BroadcastTo|Tile|Pad",
        Family.DATA_MOVEMENT,
    ),
    _op(
        r"Cast|Adds?|Sub|Muls?|(Real|Floor)?Div|Axpy|Addc(mul|div)|R?[Ss]qrt|Square|Pows?|Exp|Log|"
        r"Neg|Abs|Sin|Cos|(Zeros|Ones)Like|Fill|MaskedFill|Select|(Not)?Equal|"
        r"(Less|Greater)(Equal)?|Logical[A-Za-z]+|M(ax|in)imum|ClipByValue|Lerp|Foreach[A-Za-z]+|"
        r"(Relu|Gelu|FastGelu|Swish|Silu|SwiGlu|Sigmoid|Tanh)(Grad)?|Rotary[A-Za-z]+",
        Family.ELEMENTWISE,
    ),
)

RULES = (*_HOST, *_TASKS)
