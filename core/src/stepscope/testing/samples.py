"""The traces that a contract runs on: the author's samples, and traces that are no plugin's."""

import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import attrs

from stepscope.api.registry import Registry, sample_of
from stepscope.session.inputs import Input
from stepscope.support.frozen import frozen
from stepscope.testing.builder import TraceBuilder

# What `load` takes. A list holds the ranks of a job.
Source = Input | list[Input]


def _as_source(given: Source | TraceBuilder) -> Source:
    return bytes(given) if isinstance(given, TraceBuilder) else given


@frozen(eq=False)
class Known:
    """A sample, with figures from another source. Each is a sum over the sample's ranks.

    `work` counts kernels, copies and fills, and `linked` those whose launch is in the trace.
    `busy_ns` is the sum of that column of `devices`. `diagnostics` has the count of each code that
    the file itself causes, such as `unknown_copy_direction` if it states no directions.
    """

    source: Source = attrs.field(converter=_as_source, repr=False)
    work: int | None = attrs.field(default=None, kw_only=True)
    linked: int | None = attrs.field(default=None, kw_only=True)
    busy_ns: int | None = attrs.field(default=None, kw_only=True)
    steps: int | None = attrs.field(default=None, kw_only=True)
    diagnostics: Mapping[str, int] = attrs.field(factory=dict, kw_only=True)

    @property
    def name(self) -> str | None:
        return Path(self.source).name if isinstance(self.source, str | os.PathLike) else None


def as_known(sample: Known | Source | TraceBuilder) -> Known:
    return sample if isinstance(sample, Known) else Known(sample)


@cache
def traces_of_no_vendor() -> dict[str, Source]:
    """Return traces that no vendor may claim and any plugin must bear, each under what it is."""
    bare = TraceBuilder()
    bare.kernel("product", 0, 10)
    return {
        "a recording of a CPU": sample_of(Registry(discover=False), None).path,
        "a job of an unknown vendor": [_rank(0), _rank(1)],
        "a trace of one kernel": bytes(bare),
    }


@cache
def trace_of_no_framework() -> bytes:
    """Return a trace with events of each common category, and no name that a framework uses."""
    trace = TraceBuilder(runtime="stranger_runtime", launch_name="strangerLaunch")
    trace.annotation("region", 0, 1000)
    trace.operator("routine", 100, 400)
    trace.kernel("product", 300, 600, trace.launch(200, 250))
    trace.copy("DtoH", 600, 700, trace.launch(300, 350, "strangerCopy"))
    trace.fill(700, 800, trace.launch(360, 390, "strangerFill"))
    return json.dumps({"traceEvents": trace.events}).encode()


def _rank(rank: int) -> bytes:
    job = {"distributedInfo": {"rank": rank, "world_size": 2}}
    trace = TraceBuilder(runtime="stranger_runtime", launch_name="strangerLaunch", metadata=job)
    for step, at in enumerate((0, 1000), 1):
        trace.step(step, at, at + 1000)
        trace.operator("aten::mm", at + 100, at + 400)
        trace.kernel("product", at + 300, at + 600, trace.launch(at + 200, at + 250))
        trace.copy("DtoH", at + 600, at + 700, trace.launch(at + 300, at + 350, "strangerCopy"))
    return bytes(trace)
