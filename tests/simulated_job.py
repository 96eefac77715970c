"""Ranks that compute and then meet in collectives, each with a clock of its own."""

from collections import Counter
from contextlib import contextmanager

import stepscope
from stepscope.testing import TraceBuilder

MS = 1_000_000
CALL_NS = 10

# The category and name of a launch, the library, and its kernel.
DIALECTS = {
    "cuda": ("cuda_runtime", "cudaLaunchKernel", "nccl", "ncclDevKernel_Generic(ncclDevComm*)"),
    "rocm": ("cuda_runtime", "hipExtLaunchKernel", "nccl", "void rcclGenericKernel<1>(Comm*)"),
    "xpu": ("xpu_runtime", "urEnqueueKernelLaunch", "xccl", "Kernel_compute"),
}


class SimulatedJob:
    def __init__(self, folder, ranks, vendor="cuda", clocks=None):
        runtime, launch, self.library, self.kernel = DIALECTS[vendor]
        self.folder, self.everyone = folder, tuple(range(ranks))
        self.files = [TraceBuilder(runtime=runtime, launch_name=launch) for _ in range(ranks)]
        self.clocks = [(clocks or {}).get(rank, 0) for rank in self.everyone]
        self.now = [10_000 * MS] * ranks
        self.sequences = Counter()
        for rank, file in enumerate(self.files):
            job = {"backend": self.library, "rank": rank, "world_size": ranks}
            file.metadata["distributedInfo"] = job

    def on_hosts(self, *names):
        for file, name in zip(self.files, names, strict=True):
            file.metadata["host_name"] = name

    def time(self, rank):
        return self.now[rank] + self.clocks[rank]

    @contextmanager
    def step(self, number):
        starts = [self.time(rank) for rank in self.everyone]
        yield
        for rank, file in enumerate(self.files):
            file.step(number, starts[rank], self.time(rank))

    def compute(self, time_ns, extra=None, operator="aten::mm"):
        for rank in self.everyone:
            end_ns = self.now[rank] + CALL_NS + time_ns + (extra or {}).get(rank, 0)
            self._launch(rank, [(operator, {})], "gemm", end_ns)

    def stall(self, rank, time_ns, name, category="cpu_op"):
        self.files[rank].event(category, name, self.time(rank), self.time(rank) + time_ns)
        self.now[rank] += time_ns

    def collective(
        self, name="allreduce", transfer_ns=MS, ranks=None, counts=(1000, 1000), **options
    ):
        """Options: `numbered` records Seq, `bare` nothing, and ranks in `lost_on` no event."""
        ranks = ranks or self.everyone
        self.sequences[ranks] += 1
        args = {
            **{"Collective name": name, "dtype": "Float", "Group size": len(ranks)},
            **{"In msg nelems": counts[0], "Out msg nelems": counts[1]},
            **{
                "Process Group Name": "0"
                if ranks == self.everyone
                else f"every {ranks[1] - ranks[0]}"
            },
            **{"Process Group Ranks": str(list(ranks))},
            **({"Seq": self.sequences[ranks]} if options.get("numbered") else {}),
        }
        calls = [
            (f"c10d::{name}_", {}),
            ("record_param_comms", {} if options.get("bare") else args),
        ]
        end_ns = max(self.now[rank] for rank in ranks) + CALL_NS + transfer_ns
        for rank in ranks:
            if rank not in options.get("lost_on", ()):
                self._launch(rank, calls, self.kernel, end_ns)
            self.now[rank] = end_ns

    def exchange(self, *messages, transfer_ns=MS):
        """One batch of (source, destination): each rank's calls share a kernel."""
        ranks = {rank for message in messages for rank in message}
        end_ns = max(self.now[rank] for rank in ranks) + 3 * CALL_NS + transfer_ns
        for rank in ranks:
            for position, (source, destination) in enumerate(messages):
                if rank in (source, destination):
                    name, peer = ("send", "Dst Rank") if rank == source else ("recv", "Src Rank")
                    args = {"Collective name": name, "dtype": "BFloat16", "In msg nelems": 500}
                    args[peer] = source + destination - rank
                    start_ns = self.time(rank) + position * CALL_NS
                    self.files[rank].operator(
                        "record_param_comms", start_ns, start_ns + 5, args=args
                    )
            self.now[rank] += 2 * CALL_NS
            calls = [("record_param_comms", {"Collective name": "coalesced"})]
            self._launch(rank, calls, self.kernel, end_ns)

    def _launch(self, rank, operators, kernel, end_ns):
        file, start_ns = self.files[rank], self.time(rank)
        for depth, (name, args) in enumerate(operators):
            file.operator(name, start_ns + depth, start_ns + CALL_NS - depth, args=args)
        self.now[rank] = end_ns
        file.kernel(
            kernel, start_ns + CALL_NS, self.time(rank), file.launch(start_ns + 4, start_ns + 6)
        )

    def write(self):
        self.folder.mkdir(exist_ok=True)
        for rank, file in enumerate(self.files):
            file.write(self.folder / f"{rank}.json")
        return self.folder

    def load(self):
        """Held in memory, so that each table does not load the ranks again."""
        traces = stepscope.load(self.write())
        return stepscope.TraceCollection(dict(traces))

    def table(self, name, **options):
        return stepscope.table(name, self.load(), **options)


def with_a_slow_rank(folder, steps):
    """Two ranks that compute for 1 ms and then meet. Rank 1 takes 5 ms more in each step."""
    job = SimulatedJob(folder, 2)
    for step in range(steps):
        with job.step(step):
            job.compute(MS, {1: 5 * MS})
            job.collective()
    return job
