"""Writes small simulated XPlane files from the format's field numbers, without our schema.

Times are in nanoseconds.
"""

import struct
from itertools import count

import stepscope
from trace_file import load_one

HOST = "/host:CPU"
GPU = "/device:GPU:0"
TPU = "/device:TPU:0"
DETAILS = "regs:32 static_shared:0 grid:1,1,1 block:128,1,1"


class Ref(str):
    """Text that is stored once, in the plane's table of stats."""


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


class Plane:
    def __init__(self, name):
        self.name = name
        self.stats = {}
        self.lines = {}
        self.origins = {}
        self.kinds = {}
        self.stat_ids = {}

    def stat(self, name, value):
        key = field(1, self.stat_ids.setdefault(name, len(self.stat_ids) + 1))
        if isinstance(value, Ref):
            return key + field(7, self.stat_ids.setdefault(value, len(self.stat_ids) + 1))
        if isinstance(value, int):
            return key + field(3 if value >= 2**63 else 4, value)
        return key + field({float: 2, str: 5, bytes: 6}[type(value)], value)

    def kind(self, name, display="", shared=None):
        stats = b"".join(field(5, self.stat(*pair)) for pair in (shared or {}).items())
        return self.kinds.setdefault(
            field(2, name) + field(4, display) + stats, len(self.kinds) + 1
        )

    def encoded(self):
        lines = [
            field(1, number) + field(2, name) + field(3, self.origins.get(name, 0)) + b"".join(rows)
            for number, (name, rows) in enumerate(self.lines.items(), 1)
        ]
        stats = [field(6, self.stat(*pair)) for pair in self.stats.items()]
        parts = [
            field(2, self.name),
            *(field(3, line) for line in lines),
            *(field(4, field(1, key) + field(2, kind)) for kind, key in self.kinds.items()),
            *(
                field(5, field(1, k) + field(2, field(2, name)))
                for name, k in self.stat_ids.items()
            ),
            *stats,
        ]
        return field(1, b"".join(parts))


class XPlaneFile:
    def __init__(self, path):
        self.path = path
        self.planes = {}
        self.tail = b""
        self._correlations = count(1)

    def plane(self, name):
        return self.planes.setdefault(name, Plane(name))

    def event(self, plane, line, name, start, end, /, *, display="", shared=None, **stats):
        plane = self.plane(plane)
        parts = [
            field(1, plane.kind(name, display, shared)),
            field(2, round(start * 1000)),
            field(3, round((end - start) * 1000)),
            *(field(4, plane.stat(*pair)) for pair in stats.items()),
        ]
        plane.lines.setdefault(line, []).append(field(4, b"".join(parts)))

    def host(self, name, start, end, /, thread="python", **stats):
        self.event(HOST, thread, name, start, end, **stats)

    def step(self, number, start, end):
        self.host("train", start, end, _r=1, step_num=number)

    def call(self, start, end, name="cuLaunchKernel", thread="python"):
        """Add a launch, and return its correlation id."""
        self.host(name, start, end, thread, correlation_id=(id := next(self._correlations)))
        return id

    def kernel(self, name, start, end, call=None, /, plane=GPU, **stats):
        stats |= {"kernel_details": DETAILS} | ({"correlation_id": call} if call else {})
        self.event(plane, "Stream #7(Compute)", name, start, end, **stats)

    def program(self, module, ops):
        """Add a compiled program. `ops` maps each HLO op to its op name, file and line."""
        instructions = b"".join(
            field(2, field(1, op) + field(7, field(2, name) + field(3, file) + field(4, line)))
            for op, (name, file, line) in ops.items()
        )
        self.plane("/host:metadata").kind(
            module, "", {"Hlo Proto": field(1, field(3, instructions))}
        )

    def encoded(self):
        return b"".join(plane.encoded() for plane in self.planes.values()) + self.tail

    def write(self):
        self.path.write_bytes(self.encoded())
        return self.path

    def load(self, **options):
        return load_one(self.write(), **options)

    def table(self, name, **options):
        return stepscope.table(name, self.load(), **options)


def spans(trace, timeline):
    """Return the level, name, start and end of a derived timeline's events."""
    columns = ["level", "name", "start_ns", "end_ns"]
    return list(trace.timeline(timeline)[columns].itertuples(index=False, name=None))
