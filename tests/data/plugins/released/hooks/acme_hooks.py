import io
from pathlib import Path

import attrs
import pandas as pd

import stepscope as ss

STEPSCOPE_NAME = "acme"
STEPSCOPE_API = 1


@ss.hookimpl
def stepscope_event_fields():
    return [ss.EventField("tiles", "tiles", int)]


@ss.hookimpl
def stepscope_read_trace(source, fields):
    if not source.head.startswith(b"acme_category,"):
        return None
    rows = pd.read_csv(io.BytesIO(b"".join(source.chunks)))
    return ss.read_table(rows.rename(columns={"acme_category": "category"}), fields)


@ss.hookimpl
def stepscope_read_header(source):
    return ss.Header() if source.head.startswith(b"acme_category,") else None


@ss.hookimpl
def stepscope_detect_vendor(kinds):
    if (kinds["category"] == "acme_runtime").any():
        return ss.Claim(90, "it has acme_runtime events")
    return None


@ss.hookimpl
def stepscope_normalize_events(raw):
    ticks = raw.events["category"] == "heartbeat"
    dropped = ss.Diagnostic("heartbeats", ticks.sum(), "Heartbeats are left out.", warning=False)
    return attrs.evolve(raw, events=raw.events[~ticks], diagnostics=(*raw.diagnostics, dropped))


class AcmeTrace(ss.Trace):
    def describe_device(self, device):
        return "Acme One"


@ss.hookimpl
def stepscope_trace_class():
    return AcmeTrace


RULES = (
    ss.Rule(r"^acmeRun$", ss.Role.LAUNCH, category="acme_runtime"),
    ss.Rule(r"^tile_product", ss.Family.MATMUL, category="kernel"),
    ss.Rule(r"_h$", ss.Precision.FP16, category="kernel"),
)


@ss.hookimpl
def stepscope_classify_events(kinds):
    return ss.apply_rules(RULES, kinds)


@ss.hookimpl
def stepscope_derive_timelines(trace):
    if not isinstance(trace, AcmeTrace):
        return
    events = trace.events
    yield from ss.summarize_launches(trace, events["category"] == "acme_runtime")
    for device, tiled in events.dropna(subset="tiles").groupby("device"):
        yield ss.Timeline("Tiles", device, tiled[["name", "start_ns", "end_ns", "tiles"]])


def tiles(trace, least):
    return trace.events.loc[trace.events["tiles"] >= least, ["name", "tiles"]]


@ss.hookimpl
def stepscope_analyses():
    least = ss.Option("least", "Leave out kernels with fewer tiles.", 1)
    return [ss.Analysis("tiles", "The tiles of each kernel.", tiles, options=(least,))]


@ss.hookimpl
def stepscope_findings(trace):
    if not isinstance(trace, AcmeTrace):
        return
    small = (trace.events["tiles"] < 128).fillna(False) & (trace.events["role"] == ss.Role.KERNEL)
    evidence = f"{small.sum()} kernels fill under half of the tiles."
    yield ss.Finding("few_tiles", evidence, "Double the batch.", events=small, factor=0.5)
    yield ss.Fix("launch_bound", "Record the step with acmeCapture.")


@ss.hookimpl
def stepscope_device_specs():
    peaks = {ss.Precision.FP16: 100, ss.Precision.FP32: 25}
    source = "Invented for this example"
    return [
        ss.DeviceSpec(
            "Acme One", matches="^Acme One", tflops=peaks, bandwidth_gbps=800, source=source
        )
    ]


@ss.hookimpl
def stepscope_operator_costs(call):
    if call.name != "acme::square":
        return None
    ((rows, columns),) = call.shapes
    return ss.Cost(rows * columns, 2 * 2 * rows * columns, ss.Precision.FP16)


@ss.hookimpl
def stepscope_sample():
    return ss.Sample(Path(__file__).with_name("sample.csv"), "A simulated Acme run.")
