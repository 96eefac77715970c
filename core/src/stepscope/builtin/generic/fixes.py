"""Every remedy in words that fit any framework. A framework words most for its own API."""

from stepscope.hooks.declarations import Fix
from stepscope.model.remedies import Remedy

FIXES = (
    # Where the trace cannot tell.
    Fix(Remedy.RECORD_STACKS, "Record Python stacks, which show what function it is."),
    Fix(Remedy.RECORD_LIGHTLY, "Record without them to see the true one."),
    Fix(Remedy.RECORD_WAITS, "Record which stream waits for which, if the profiler can."),
    Fix(Remedy.OTHER_PROCESSES, "Check whether another process uses the device."),
    # Input, copies, syncs and memory.
    Fix(Remedy.LOADER_WORKERS, "Load in parallel and ahead."),
    Fix(
        Remedy.FASTER_LOADER,
        "The loader's workers do not keep up: add more if cores are free, or make each sample "
        "cheaper to read and prepare.",
    ),
    Fix(Remedy.PINNED_MEMORY, "Pin the host's memory, and copy asynchronously."),
    Fix(Remedy.OVERLAP_COPIES, "Copy the next batch while this one runs."),
    Fix(
        Remedy.COPY_LESS,
        "Copy fewer bytes: keep data on the device, or send it in a narrower type and convert "
        "it there.",
    ),
    Fix(
        Remedy.OFFLOAD_LESS,
        "The compiled program makes these copies itself, as when it offloads to the host's "
        "memory. Keep more on the device, or start each copy earlier so that compute hides it.",
    ),
    Fix(Remedy.FEWER_READS, "Keep values on the device, or read them only every so many steps."),
    Fix(Remedy.REUSE_MEMORY, "Allocate once, and reuse the memory in each step."),
    Fix(
        Remedy.FREEZE_COLLECTOR,
        "Call gc.freeze() after set-up, or gc.disable() and collect by hand, on all ranks in "
        "the same step.",
    ),
    # Launches.
    Fix(Remedy.GRAPHS, "Capture the step in a graph, and replay that."),
    Fix(
        Remedy.WIDER_GRAPHS,
        "Graphs are in use, but much is launched outside them: capture more of the step.",
    ),
    Fix(Remedy.LARGER_BATCH, "A larger batch gives each launch more work."),
    Fix(Remedy.FUSED_OPTIMISER, "Fuse the optimiser's update into a few kernels."),
    # Feeding the device.
    Fix(
        Remedy.LOAD_AHEAD,
        "Load in parallel and ahead. If that is done already, make each sample cheaper to read "
        "and prepare.",
    ),
    Fix(
        Remedy.KEEP_WORKERS,
        "If an epoch begins there, keep the workers alive between epochs, or record later steps.",
    ),
    Fix(
        Remedy.FEWER_COPIES,
        "Join the small arrays on the host and copy them at once, or keep them on the device.",
    ),
    Fix(
        Remedy.PINNED_RESULTS,
        "Copy results asynchronously into a pinned buffer that is reused, or fetch less.",
    ),
    Fix(
        Remedy.FEWER_SYNCS,
        "Drop the synchronisation, as a stream keeps its work in order anyway. To time the work, "
        "record events on the device.",
    ),
    Fix(
        Remedy.MASK_INSTEAD, "Keep shapes independent of the data: mask or pad, and do not select."
    ),
    Fix(
        Remedy.UPLOAD_AHEAD,
        "Make such arrays on the device or copy them once before the loop, or else copy without "
        "blocking.",
    ),
    Fix(
        Remedy.SCHEDULE_AHEAD,
        "The engine must read its tokens, but it can schedule the next step before it does.",
    ),
    Fix(
        Remedy.ENGINE_SYNCS,
        "These waits are in the engine's or the model's own code. Try a newer version, or another"
        " backend for the operator that waits.",
    ),
    Fix(
        Remedy.GRAPHS_OF_COMPILED,
        "A compiler is in use already, so capture its kernels in a graph, and replay that.",
    ),
    Fix(Remedy.MULTI_TENSOR_OPTIMISER, "Failing that, update many tensors in each kernel."),
    # First calls and compilers.
    Fix(Remedy.RECORD_WARM, "To see the steady state, run a few steps before recording."),
    Fix(
        Remedy.RECORD_REPLAYS,
        "Record steps that replay the graphs, and give this trace as their --graph-capture to see "
        "their operators.",
    ),
    Fix(Remedy.STEADY_SHAPES, "If shapes change, pad the inputs to a few fixed ones."),
    Fix(
        Remedy.STEADY_MEMORY,
        "If shapes change, run the largest batch first or pad to a few sizes. If they do not, "
        "look for tensors that are kept from step to step.",
    ),
    Fix(Remedy.GROWING_POOL, ""),  # only some allocators can
    Fix(Remedy.REUSE_PINNED, "Pin a few buffers of the largest size once, and reuse them."),
    Fix(
        Remedy.COLLECT_LESS,
        "Take gc.collect() out of the loop, or call it only every so many steps. Calling "
        "gc.freeze() after set-up makes each collection shorter.",
    ),
    # Work on the host.
    Fix(
        Remedy.FASTER_FUNCTION,
        "Make that function faster, call it only every so many steps, or move it to another "
        "thread or process.",
    ),
    Fix(
        Remedy.CUSTOM_KERNEL,
        "Give it less data or call it less often. If it is your own, see what bounds it with a "
        "profiler for kernels.",
    ),
    Fix(Remedy.SORT_LESS, "Order fewer elements, or do it once and reuse the result."),
    Fix(
        Remedy.SELECT_THE_TOP, "If only the largest few are needed, select those and sort no more."
    ),
    Fix(Remedy.SHORTER_SCAN, "Scan fewer elements, or along the last, contiguous dimension."),
    Fix(
        Remedy.INDEX_LESS,
        "Index fewer elements, in whole rows or slices. If it accumulates into an index that "
        "repeats often, sum such values first.",
    ),
    Fix(
        Remedy.SPARSE_GRADIENTS,
        "Look up fewer rows. In training, a sparse gradient spares a pass over the whole table.",
    ),
    Fix(Remedy.WHOLE_TENSORS, "Replace the loop with a few operations on whole tensors."),
    Fix(Remedy.DRAW_LESS, "Draw fewer random numbers, or draw them ahead of the step."),
    Fix(Remedy.MOVE_LESS, "Copy less: use views, or write the parts straight into one buffer."),
    Fix(
        Remedy.RUN_ON_DEVICE,
        "It computes on the host: put its inputs on the device, or if the device lacks this "
        "operator, write it with others.",
    ),
    Fix(
        Remedy.OPEN_THE_OPERATOR,
        "The time is in its own code: write that with the framework's operators on whole "
        "tensors, or as a kernel.",
    ),
    Fix(
        Remedy.TUNED_KERNEL,
        "That kernel is a slow fallback: try a layout, type or size for which the device's "
        "library has a tuned one.",
    ),
    Fix(Remedy.CHEAPER_OPERATOR, "Give it less data, call it less often, or use a cheaper one."),
    # Kernels.
    Fix(
        Remedy.FUSING_BACKEND,
        "A compiler is in use, but made none of the kernels: choose a backend that fuses.",
    ),
    Fix(Remedy.FUSE, "Fuse the small kernels, with a compiler or by hand."),
    Fix(
        Remedy.FUSE_THE_REST,
        "Other parts are compiled already: bring these into the compiled code.",
    ),
    Fix(Remedy.FUSED_ATTENTION, "Use a fused attention kernel, such as FlashAttention."),
    Fix(
        Remedy.FUSE_OTHER_ATTENTION,
        "Other layers have a fused attention already: give these the same. A custom mask or "
        "bias, or asking for the attention weights, often keeps a layer from it.",
    ),
    Fix(
        Remedy.ATTENTION_FALLBACK,
        "No fused kernel took these inputs. Check their type, head size and mask against what "
        "the fused kernels support.",
    ),
    Fix(
        Remedy.OTHER_ATTENTION_KERNEL,
        "This attention is fused already. Another library's kernel may suit these sizes better,"
        " and most are fastest with a head size of 64 or 128 and no explicit mask.",
    ),
    Fix(Remedy.CHANNELS_LAST, "Keep the convolutions' inputs and weights channels last (NHWC)."),
    Fix(
        Remedy.FEWER_TRANSPOSES,
        "Keep each tensor's axes in the order in which the next operator needs them.",
    ),
    Fix(Remedy.KEEP_VIEWS, "Pass views on where the next operator takes them, and do not copy."),
    Fix(
        Remedy.FEWER_CASTS,
        "Keep tensors in one type from one operator to the next, and cast constants once.",
    ),
    Fix(Remedy.HALF_PRECISION, "Compute matrix products in 16 bits."),
    Fix(Remedy.BFLOAT16, "Choose bfloat16, which needs no loss scaling."),
    Fix(Remedy.FLOAT16, "On this device that means float16, so scale the loss when training."),
    Fix(Remedy.TF32, "If 16 bits are too few, allow TF32 for the products."),
    Fix(
        Remedy.NARROW_THE_REST,
        "Other products run in 16 bits already. Give these 16-bit inputs too, unless they need "
        "the precision.",
    ),
    Fix(Remedy.PAD_SIZES, "Pad the product's sizes to a multiple of 64."),
    Fix(
        Remedy.TUNE_PRODUCTS,
        "Its sizes are aligned already. Join small products into larger ones, or let the "
        "library search for a faster kernel.",
    ),
    Fix(Remedy.TUNE_CONVOLUTIONS, "Let the library search for the fastest convolution algorithm."),
    Fix(
        Remedy.TUNE_COMPILED,
        "A compiler made this kernel: let it tune for longer, or write the kernel by hand.",
    ),
    Fix(
        Remedy.DENSE_ACCESS,
        "Such a kernel is fastest on dense inputs whose last axis is long. Check for strided or"
        " broadcast inputs, or try a compiled kernel in its place.",
    ),
    Fix(
        Remedy.ORDERED_ACCESS,
        "Scattered reads and writes cannot reach the memory's peak. Sort the indices, drop "
        "repeated ones, or move longer rows at a time.",
    ),
    # Communication.
    Fix(Remedy.OVERLAP_COLLECTIVES, "Overlap collectives with compute, or send less."),
    Fix(
        Remedy.GRADIENT_BUCKETS,
        "Reduce gradients in buckets while the backward pass runs, or in 16 bits.",
    ),
    Fix(Remedy.SHARD_PREFETCH, "Gather the next layer's weights while this one runs."),
    Fix(Remedy.CHECK_LINKS, "Check that the fastest links are used."),
    Fix(
        Remedy.EVEN_RANKS,
        "Even out the work between the ranks, or look at that rank's machine: its loader, its "
        "other processes, its clocks.",
    ),
    Fix(
        Remedy.OVERLAP_GRADIENTS,
        "Send gradients in 16 bits, or accumulate more between two reductions. A reduction that "
        "waits for the end of the backward pass can start as soon as its gradients are made.",
    ),
    Fix(Remedy.KEEP_GATHERED, "If memory allows, keep the gathered weights for the backward pass."),
    Fix(
        Remedy.SHARD_NEARBY,
        "Shard within a node and replicate across nodes, or give each rank a larger batch.",
    ),
    Fix(
        Remedy.SPLIT_LESS,
        "Split each layer over fewer devices, all on the fastest links, and use the rest for "
        "more replicas or pipeline stages.",
    ),
    Fix(Remedy.OVERLAP_LAYERS, "Or cut each product and its collective into chunks that overlap."),
    Fix(
        Remedy.EXPERT_EXCHANGE,
        "Keep each group of experts on the fastest links, or overlap one microbatch's exchange "
        "with another's compute.",
    ),
    Fix(
        Remedy.EMBEDDING_EXCHANGE,
        "Send the embeddings in a narrower type, replicate the small tables, or run the dense "
        "layers during the exchange.",
    ),
    Fix(
        Remedy.FEWER_BARRIERS,
        "Take the barriers out of the step: the other collectives already keep the ranks together.",
    ),
    Fix(
        Remedy.DEVICE_COLLECTIVES,
        "These collectives run on the host. For tensors on the device, use the device's own "
        "backend.",
    ),
    Fix(
        Remedy.MERGE_COLLECTIVES, "Put the tensors into one flat buffer, and send that in one call."
    ),
    Fix(
        Remedy.MERGE_GRADIENTS,
        "Reduce the gradients in a few large buckets: copy them into flat buffers, and send those.",
    ),
    Fix(
        Remedy.MERGE_VALUES,
        "Stack the values into one tensor and send that once, or only every so many steps.",
    ),
    Fix(
        Remedy.FEWER_CALLS,
        "If the layers are split over ranks, split them over fewer, or use a larger batch. If "
        "no layer needs the results, send them together in fewer, larger calls.",
    ),
    Fix(Remedy.LARGER_BUCKETS, "Make the buckets of gradients larger."),
    Fix(Remedy.LARGER_SHARDS, "Shard in larger units, such as whole blocks."),
    Fix(
        Remedy.LOCAL_STATISTICS,
        "Each layer needs its result at once, so the calls cannot be merged. If each rank's "
        "batch is large enough, normalise with its own statistics.",
    ),
    Fix(
        Remedy.EVEN_INPUT,
        "Look at that rank's loader: larger or slower samples, slower storage, or fewer free "
        "cores. Deal samples of like cost to all ranks.",
    ),
    Fix(
        Remedy.EVEN_HOSTS,
        "Look for work that only that rank does, such as logging or larger inputs, and spread "
        "it. If there is none, look for other processes on its cores.",
    ),
    Fix(
        Remedy.EVEN_DEVICES,
        "If that rank gets more work, such as longer sequences or busier experts, even that "
        "out. If not, check its device for throttled clocks and other processes.",
    ),
    Fix(
        Remedy.EVEN_COPIES,
        "Look for copies that only that rank makes, such as for checkpoints or logging. If "
        "there are none, check its device's link.",
    ),
    Fix(
        Remedy.RECORD_LONGER,
        "Record several steps before acting: a rank can be late in one by chance, or because "
        "its profiler started later.",
    ),
    Fix(
        Remedy.EVEN_STAGES,
        "Move layers from that stage to the others, until all compute equally long.",
    ),
    Fix(
        Remedy.LIGHTER_LAST_STAGE,
        "The last stage also runs the output layer and the loss, so it needs fewer layers than "
        "the rest.",
    ),
    Fix(Remedy.MORE_MICROBATCHES, "Cut the batch into more microbatches."),
    Fix(
        Remedy.ALTERNATE_PASSES,
        "The 1F1B schedule has the same bubble, but needs less memory for many microbatches.",
    ),
    Fix(
        Remedy.INTERLEAVE_STAGES,
        "An interleaved schedule, with several stages on each rank, divides the bubble by their "
        "number.",
    ),
    Fix(Remedy.SPLIT_BACKWARD, "A zero-bubble schedule fills it with the weights' gradients."),
)
