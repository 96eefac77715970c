"""The things that a user can do about a finding, in no vendor's or framework's words.

A finder picks the remedies that fit the trace, and each plugin words them for its own API.
docs/reference/remedies.md says when each is advised.
"""

from enum import StrEnum, auto


class Remedy(StrEnum):
    """A part of a finding's advice. A `Fix` with a remedy as its code gives the words."""

    # Where the trace cannot tell.
    RECORD_STACKS = auto()
    RECORD_LIGHTLY = auto()
    RECORD_WAITS = auto()
    OTHER_PROCESSES = auto()

    # Input, copies, syncs and memory.
    LOADER_WORKERS = auto()
    FASTER_LOADER = auto()
    PINNED_MEMORY = auto()
    OVERLAP_COPIES = auto()
    COPY_LESS = auto()
    OFFLOAD_LESS = auto()
    FEWER_READS = auto()
    REUSE_MEMORY = auto()
    FREEZE_COLLECTOR = auto()

    # Launches.
    GRAPHS = auto()
    WIDER_GRAPHS = auto()
    LARGER_BATCH = auto()
    FUSED_OPTIMISER = auto()

    # Feeding the device.
    LOAD_AHEAD = auto()
    KEEP_WORKERS = auto()
    FEWER_COPIES = auto()
    PINNED_RESULTS = auto()
    FEWER_SYNCS = auto()
    MASK_INSTEAD = auto()
    UPLOAD_AHEAD = auto()
    SCHEDULE_AHEAD = auto()
    ENGINE_SYNCS = auto()
    GRAPHS_OF_COMPILED = auto()
    MULTI_TENSOR_OPTIMISER = auto()

    # First calls and compilers.
    RECORD_WARM = auto()
    RECORD_REPLAYS = auto()
    STEADY_SHAPES = auto()
    STEADY_MEMORY = auto()
    GROWING_POOL = auto()
    REUSE_PINNED = auto()
    COLLECT_LESS = auto()

    # Work on the host.
    FASTER_FUNCTION = auto()
    SORT_LESS = auto()
    SELECT_THE_TOP = auto()
    SHORTER_SCAN = auto()
    INDEX_LESS = auto()
    SPARSE_GRADIENTS = auto()
    WHOLE_TENSORS = auto()
    DRAW_LESS = auto()
    MOVE_LESS = auto()
    RUN_ON_DEVICE = auto()
    OPEN_THE_OPERATOR = auto()
    TUNED_KERNEL = auto()
    CUSTOM_KERNEL = auto()
    CHEAPER_OPERATOR = auto()

    # Kernels.
    FUSE = auto()
    FUSE_THE_REST = auto()
    FUSED_ATTENTION = auto()
    HALF_PRECISION = auto()
    PAD_SIZES = auto()
    TUNE_CONVOLUTIONS = auto()
    FUSING_BACKEND = auto()
    FUSE_OTHER_ATTENTION = auto()
    ATTENTION_FALLBACK = auto()
    OTHER_ATTENTION_KERNEL = auto()
    CHANNELS_LAST = auto()
    FEWER_TRANSPOSES = auto()
    KEEP_VIEWS = auto()
    FEWER_CASTS = auto()
    BFLOAT16 = auto()
    FLOAT16 = auto()
    TF32 = auto()
    NARROW_THE_REST = auto()
    TUNE_PRODUCTS = auto()
    TUNE_COMPILED = auto()
    DENSE_ACCESS = auto()
    ORDERED_ACCESS = auto()

    # Communication.
    OVERLAP_COLLECTIVES = auto()
    GRADIENT_BUCKETS = auto()
    SHARD_PREFETCH = auto()
    CHECK_LINKS = auto()
    EVEN_RANKS = auto()
    OVERLAP_GRADIENTS = auto()
    KEEP_GATHERED = auto()
    SHARD_NEARBY = auto()
    SPLIT_LESS = auto()
    OVERLAP_LAYERS = auto()
    EXPERT_EXCHANGE = auto()
    EMBEDDING_EXCHANGE = auto()
    FEWER_BARRIERS = auto()
    DEVICE_COLLECTIVES = auto()
    MERGE_COLLECTIVES = auto()
    MERGE_GRADIENTS = auto()
    MERGE_VALUES = auto()
    FEWER_CALLS = auto()
    LARGER_BUCKETS = auto()
    LARGER_SHARDS = auto()
    LOCAL_STATISTICS = auto()
    EVEN_INPUT = auto()
    EVEN_HOSTS = auto()
    EVEN_DEVICES = auto()
    EVEN_COPIES = auto()
    RECORD_LONGER = auto()
    EVEN_STAGES = auto()
    LIGHTER_LAST_STAGE = auto()
    MORE_MICROBATCHES = auto()
    ALTERNATE_PASSES = auto()
    INTERLEAVE_STAGES = auto()
    SPLIT_BACKWARD = auto()


# What is advised for a plugin's finding that has one of our codes, and no words of its own.
USUAL = {
    "input": (Remedy.LOADER_WORKERS, Remedy.OVERLAP_COPIES),
    "pageable_copy": (Remedy.PINNED_MEMORY,),
    "host_sync": (Remedy.FEWER_READS,),
    "allocation": (Remedy.REUSE_MEMORY,),
    "gc": (Remedy.FREEZE_COLLECTOR,),
    "launch_bound": (Remedy.GRAPHS, Remedy.LARGER_BATCH),
    "optimizer": (Remedy.FUSED_OPTIMISER,),
    "warm_up": (Remedy.RECORD_WARM,),
    "compile": (Remedy.RECORD_WARM, Remedy.STEADY_SHAPES),
    "python": (Remedy.FASTER_FUNCTION,),
    "slow_operator": (Remedy.CHEAPER_OPERATOR,),
    "precision": (Remedy.HALF_PRECISION,),
    "unfused": (Remedy.FUSE,),
    "attention": (Remedy.FUSED_ATTENTION,),
    "layout": (Remedy.KEEP_VIEWS,),
    "below_roof": (Remedy.PAD_SIZES,),
    "exposed_communication": (Remedy.OVERLAP_COLLECTIVES,),
    "small_collectives": (Remedy.MERGE_COLLECTIVES,),
    "pipeline_imbalance": (Remedy.EVEN_STAGES,),
    "pipeline_bubble": (Remedy.MORE_MICROBATCHES,),
    "straggler": (Remedy.EVEN_RANKS,),
}
