"""Writes a simulated unitrace file, as its chromelogger.h does. Times are in nanoseconds."""

import json
from itertools import count

EPOCH_US = 1_785_636_553_000_000
DEVICE = 4_251_509_375


class UnitraceFile:
    def __init__(self, rank=None, device="[Intel(R) Arc(TM) Pro B60 Graphics] 0:1e:0:0 #1"):
        prefix = "" if rank is None else f"RANK {rank} "
        self.host, self.device = 900 + (rank or 0), DEVICE - 8192 * (rank or 0)
        self.names = [
            self._line("M", "process_name", pid, args={"name": f"{prefix}{name}"})
            for pid, name in ((self.host, "HOST<node>"), (self.device, f"DEVICE<node>{device}"))
        ]
        self.lines = []
        self._ids = count(1)

    def _line(self, phase, name, pid, start=0, end=None, tid=1, **more):
        whole, part = divmod(start, 1000)
        times = f'"ts": {EPOCH_US + whole}.{part:03}000'
        times += "" if end is None else f', "dur": {(end - start) / 1000:.6f}'
        what = {"ph": phase, "tid": tid, "pid": pid, "name": name, "cat": more.pop("cat", None)}
        first = json.dumps({key: value for key, value in what.items() if value})
        return f"{first[:-1]}, {times}, {json.dumps(more)[1:]}"

    def on_host(self, name, start, end, *, submits=0, tid=1):
        """Return the ids of the commands that the call submits."""
        ids = [next(self._ids) for _ in range(submits)]
        self.lines.append(self._line("X", name, self.host, start, end, tid, cat="cpu_op", id=0))
        for id in ids:
            self._flow("s", "H2D", id, self.host, start, tid)
        return ids

    def command(self, name, start, end, id=None, *, engine=0):
        id, row = id or next(self._ids), self.device - engine
        self.lines.append(
            self._line("X", name, self.device, start, end, row, cat="gpu_op", args={"id": str(id)})
        )
        self._flow("t", "H2D", id, self.device, start, row)
        self._flow("s", "D2H", id, self.device, start, row)

    def _flow(self, phase, way, id, pid, at, tid):
        category = f"Flow_{way}_{id}_{self.host}"
        self.lines.append(self._line(phase, "dep", pid, at, tid=tid, cat=category, id=id))

    def content(self, names_last=False):
        lines = [*self.lines, *self.names] if names_last else [*self.names, *self.lines]
        return ('{ "traceEvents":[\n' + ",\n".join(lines) + "\n]\n}\n").encode()


def as_unitrace(run, kernels, **options):
    file = UnitraceFile(**options)
    for scope in run.scopes:
        file.on_host(f"PyTorch::{scope.name}", scope.start_ns, scope.end_ns, tid=scope.thread)
    ways = {"upload": "Copy(H2D)", "download": "Copy(D2M)", "fill": "Fill(D)"}
    for work in run.work:
        if work.kind in kernels:
            call, name = (
                "LaunchKernel",
                f"{kernels[work.kind].xpu}[SIMD32 {{{work.id}; 1; 1}} {{256; 1; 1}}]",
            )
        else:
            call = f"Memory{ways[work.kind][:4]}"
            name = f"zeCommandListAppendMemory{ways[work.kind]}[{work.size}]"
        (id,) = file.on_host(
            f"zeCommandListAppend{call}", *work.call_ns, submits=1, tid=work.scope.thread
        )
        file.command(name, *work.device_ns, id, engine=work.queue)
    return file
