"""Runs a job on simulated threads and streams, and writes its trace. It shares no code with the
replay: to learn what a change gains, it runs the job again with other costs.

Times are microseconds. A thread or stream is a generator that yields the `Moment`s it waits for.
"""

import random
from collections import defaultdict, deque
from itertools import count

import stepscope
from stepscope.testing import TraceBuilder

# The category of calls, and the names of a launch, a copy, a sync, a record and a stream wait.
DIALECTS = {
    "cuda": (
        "cuda_runtime",
        *("cudaLaunchKernel", "cudaMemcpyAsync", "cudaStreamSynchronize"),
        *("cudaEventRecord", "cudaStreamWaitEvent"),
    ),
    "rocm": (
        "cuda_runtime",
        *("hipLaunchKernel", "hipMemcpyAsync", "hipStreamSynchronize"),
        *("hipEventRecord", "hipStreamWaitEvent"),
    ),
    "xpu": (
        "xpu_driver",
        *("zeCommandListAppendLaunchKernel", "zeCommandListAppendMemoryCopy"),
        *("zeCommandListHostSynchronize", "zeCommandListAppendSignalEvent"),
        "zeCommandListAppendWaitOnEvents",
    ),
}
LAUNCH_LATENCY, BETWEEN_KERNELS, SYNC, RESUME, WAKE, PYTHON = 8, 1, 2, 4, 12, 3


class Moment:
    def __init__(self, at=None):
        self.at = at


class Job:
    """`scales` maps a category, or an event's name, to its factor on the ranks in `on`.

    `hidden` names the calls that the profiler leaves out: `sync` and `wait`.
    """

    def __init__(self, program, ranks=1, scales=None, on=None, **options):
        self.processes, self.meetings, self.size = [], defaultdict(list), ranks
        self.ranks = [
            Rank(self, rank, scales if scales and on in (None, rank) else {}, **options)
            for rank in range(ranks)
        ]
        for rank in self.ranks:
            self.processes.append(rank.run(program))
        self._run()

    def _run(self):
        waiting = []
        while self.processes or any(moment.at is not None for _, moment in waiting):
            ready = self.processes + [one for one, moment in waiting if moment.at is not None]
            waiting = [(one, moment) for one, moment in waiting if moment.at is None]
            self.processes = []
            for process in ready:
                moment = next((one for one in process if one.at is None), None)
                waiting += [] if moment is None else [(process, moment)]
        assert not waiting, "the simulated job is deadlocked"

    def meet(self, key, arrived):
        """Return when the last rank arrives at a collective."""
        self.meetings[key].append((arrived, last := Moment()))
        if len(self.meetings[key]) == self.size:
            for _, moment in self.meetings[key]:
                moment.at = max(at for at, _ in self.meetings[key])
        return last

    def mean_step_ns(self):
        return 1000 * sum(rank.mean_step() for rank in self.ranks) / self.size

    def load(self):
        return stepscope.load([bytes(rank.file) for rank in self.ranks], steps_only=True)


class Rank:
    def __init__(
        self, job, number, scales, vendor="cuda", steps=4, queue=10**9, hidden=(), launch=5
    ):
        self.job, self.number, self.scales = job, number, scales
        self.steps, self.queue, self.hidden, self.launch = steps, queue, hidden, launch
        runtime, *calls = DIALECTS[vendor]
        self.calls = dict(zip(("launch", "copy", "sync", "record", "wait"), calls, strict=True))
        about = {"distributedInfo": {"rank": number, "world_size": job.size}}
        self.file = TraceBuilder(runtime=runtime, metadata=about)
        self.main, self.autograd = Thread(self, 1), Thread(self, 2)
        self.workers = deque([Thread(self, 3), Thread(self, 4)])
        self.last, self.awaited, self.launched = {}, defaultdict(list), []
        self.collectives, self.windows = count(), []

    def ns(self, at):
        """Each rank has a clock of its own."""
        return round(1000 * at) + self.number * 123_456_789

    def factor(self, *keys):
        return next((self.scales[key] for key in keys if key in self.scales), 1)

    def run(self, program):
        for step in range(self.steps):
            start, first = self.main.now, len(self.launched)
            yield from program(self.main)
            self.main.python()
            self.file.step(step, self.ns(start), self.ns(self.main.now))
            self.windows.append((start, self.main.now, self.launched[first:]))

    def mean_step(self):
        total = end = 0
        for start, host_end, work in self.windows:
            start, end = max(start, end), max(host_end, end, *(one.at for one in work))
            total += end - start
        return total / self.steps

    def enqueue(self, stream, called, record, time, meeting=None):
        before, done = self.last.get(stream, Moment(0)), Moment()
        awaited = self.awaited.pop(stream, [])

        def work():
            yield from (before, *awaited)
            start = max(
                called + LAUNCH_LATENCY, *(one.at + BETWEEN_KERNELS for one in (before, *awaited))
            )
            yield (ready := Moment(start) if meeting is None else self.job.meet(meeting, start))
            done.at = ready.at + time
            record(self.ns(start), self.ns(done.at))

        self.job.processes.append(work())
        self.last[stream] = done
        self.launched.append(done)
        return done


class Thread:
    def __init__(self, rank, id):
        self.rank, self.id, self.now, self.idle = rank, id, 0, Moment(0)
        self.noise = random.Random(100 * rank.number + id)

    def cost(self, time, *keys):
        """The noise is the same in each run."""
        return time * self.noise.uniform(0.9, 1.1) * self.rank.factor(*keys)

    def record(self, category, name, start):
        self.rank.file.event(
            category, name, self.rank.ns(start), self.rank.ns(self.now), thread=self.id
        )

    def python(self, time=PYTHON):
        self.now += self.cost(time, "other")

    def busy(self, name, time, category="cpu_op", scaled_by="host_compute"):
        start = self.now
        self.now += self.cost(time, name, scaled_by)
        self.record(category, name, start)
        self.python()

    def load(self, time):
        name = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
        self.busy(name, time, "user_annotation", "input")

    def call(self, kind, start):
        if kind not in self.rank.hidden:
            rank = self.rank
            return rank.file.launch(
                rank.ns(start), rank.ns(self.now), rank.calls[kind], thread=self.id
            )
        return None

    def launch(self, name, time, stream=7, category="kernel", meeting=None, inside=None):
        rank, start, id = self.rank, self.now, []

        def record(*span):
            rank.file.kernel(name, *span, id[0], stream=stream, category=category)

        self.now += self.cost(rank.launch, "host_prepare", inside, "host_compute")
        if len(rank.launched) >= rank.queue:
            yield (room := rank.launched[-rank.queue])
            self.now = max(self.now, room.at + RESUME)
        id.append(self.call("launch" if category == "kernel" else "copy", start))
        return rank.enqueue(stream, start, record, time, meeting)

    def operator(self, host, device, name="aten::mm", kernel="gemm", stream=7):
        start = self.now
        self.now += self.cost(host, name, "host_compute")
        yield from self.launch(
            kernel, self.cost(device, kernel, "device_compute"), stream, inside=name
        )
        self.record("cpu_op", name, start)
        self.python()

    def operators(self, times, host, device, **more):
        for _ in range(times):
            yield from self.operator(host, device, **more)

    def sync(self, stream=7):
        if "syncs" in self.rank.scales:
            return
        start = self.now
        yield (done := self.rank.last[stream])
        self.now = max(self.now + SYNC * self.rank.factor("host_compute"), done.at + RESUME)
        self.call("sync", start)

    def item(self):
        start = self.now
        time = self.cost(2, "syncs", "output")
        yield from self.launch("Memcpy DtoH (Device -> Pinned)", time, category="gpu_memcpy")
        if "syncs" in self.rank.scales:
            self.now = start
        yield from self.sync()
        self.record("cpu_op", "aten::item", start)
        self.python()

    def upload(self, time, stream=7, memory="Pinned"):
        start = self.now
        name = f"Memcpy HtoD ({memory} -> Device)"
        done = yield from self.launch(name, self.cost(time, "input"), stream, "gpu_memcpy")
        if memory == "Pageable":
            yield done
            self.now = done.at + RESUME
            call = next(
                one
                for one in reversed(self.rank.file.events)
                if one["name"] == self.rank.calls["copy"]
            )
            call["dur"] = self.now - start
        self.record("cpu_op", "aten::copy_", start)
        self.python()

    def wait(self, stream, on):
        """Make what `stream` gets next wait for all that `on` has now."""
        self.rank.awaited[stream].append(self.rank.last[on])
        for kind in ("record", "wait"):
            start = self.now
            self.now += self.cost(1, "host_compute")
            self.call(kind, start)

    def all_reduce(self, time, stream=20):
        start = self.now
        self.now += self.cost(10, "host_compute")
        if stream != 7:
            self.wait(stream, on=7)
        time *= self.rank.factor("device_collectives")
        yield from self.launch(
            "ncclDevKernel_AllReduce", time, stream, meeting=next(self.rank.collectives)
        )
        self.record("cpu_op", "c10d::allreduce_", start)
        self.python()

    def backward(self, times, host, device, after_each=None):
        autograd = self.rank.autograd
        autograd.now = self.now + WAKE
        for _ in range(times):
            yield from autograd.operator(
                host, device, "autograd::engine::evaluate_function: MmBackward0"
            )
            yield from after_each(autograd) if after_each else ()
        self.now = autograd.now + WAKE

    def host_all_reduce(self, time, recorded_late=0):
        """Hand a collective to a worker thread, and return when it will end."""
        rank, start, done = self.rank, self.now, Moment()
        self.now += self.cost(10, "host_compute")
        self.record("cpu_op", "c10d::allreduce_", start)
        rank.workers.rotate()
        worker, handed, meeting = rank.workers[0], self.now, next(rank.collectives)
        before, worker.idle = worker.idle, done

        def work():
            yield before
            start = max(handed + WAKE, before.at)
            yield (last := rank.job.meet(meeting, start))
            done.at = last.at + time * rank.factor("device_collectives")
            worker.now = done.at + recorded_late
            worker.record("user_annotation", "gloo:all_reduce", start)

        rank.job.processes.append(work())
        return done

    def join(self, done):
        yield done
        self.now = max(self.now, done.at + WAKE)
