"""Meta's MTIA accelerators. docs/plugins.md walks through this file."""

import attrs
import pandas as pd

import stepscope as ss

STEPSCOPE_NAME = "mtia"
STEPSCOPE_API = 1

HOST, DEVICE = "mtia_runtime", "mtia_ccp_events"
RULES = (
    ss.Rule(r"^runFunction", ss.Role.LAUNCH, category=HOST),
    ss.Rule(r"^enqueueCommand memcpy", ss.Role.COPY_LAUNCH, category=HOST),
    ss.Rule(r"^enqueueCommand waitOnEvent", ss.Role.STREAM_WAIT, category=HOST),
    ss.Rule(r"^recordEvent", ss.Role.EVENT_RECORD, category=HOST),
    ss.Rule(r"^synchronizeStream", ss.Role.STREAM_SYNC, category=HOST),
    ss.Rule(r"^synchronize$", ss.Role.SYNC_RECORD, category=HOST),  # the device's side of that
    ss.Rule(r"^gif_|^predictor_executor", ss.Role.ANNOTATION, category=HOST),
    ss.Rule(r"^event_(wait|record)$", ss.Role.SYNC_RECORD, category=DEVICE),
    ss.Rule(r"^dma_request", ss.Role.COPY, category=DEVICE),
    ss.Rule(r"HOST_TO_DEVICE$", ss.EventType.HOST_TO_DEVICE, category=DEVICE),
    ss.Rule(r"DEVICE_TO_HOST$", ss.EventType.DEVICE_TO_HOST, category=DEVICE),
    ss.Rule(r"", ss.Role.KERNEL, category=DEVICE),  # each program has a name of its own
)


@ss.hookimpl
def stepscope_detect_vendor(kinds: pd.DataFrame) -> ss.Claim | None:
    own = kinds.loc[kinds["category"].isin([HOST, DEVICE]), "category"]
    return ss.Claim(90, f"it has {own.iloc[0]} events") if len(own) else None


@ss.hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    return ss.apply_rules(RULES, kinds)


@ss.hookimpl
def stepscope_normalize_events(raw: ss.RawTrace) -> ss.RawTrace:
    """Rules see only names, so put each copy's direction into its name."""
    events = raw.events.astype({"name": "str"})
    rows = events.index[events["name"] == "dma_request"]
    args = pd.DataFrame(raw.args_of(rows), rows, ["direction", "size"])
    events.loc[rows, "name"] = "dma_request " + args["direction"].astype("str").fillna("")
    events.loc[rows, "bytes"] = args["size"].astype("Int64")
    return attrs.evolve(raw, events=events)


@ss.hookimpl
def stepscope_event_fields() -> list[ss.EventField]:
    return [ss.EventField("wait_on_stream", "wait_on_stream")]


def waits_in(trace: ss.Trace) -> pd.DataFrame:
    events = trace.events
    return events[(events["category"] == DEVICE) & (events["name"] == "event_wait")]


@ss.hookimpl
def stepscope_derive_timelines(trace: ss.Trace) -> list[ss.Timeline]:
    waits = waits_in(trace)
    waits["name"] = "waits for stream " + waits["wait_on_stream"].astype("str")
    columns = ["name", "start_ns", "end_ns", "step", "stream"]
    return [
        ss.Timeline("Stream Waits", device, waits.loc[waits["device"] == device, columns])
        for device in trace.devices
    ]


def stream_waits(trace: ss.Trace) -> pd.DataFrame:
    waits = waits_in(trace)
    waits["wait_ns"] = waits["end_ns"] - waits["start_ns"]
    pairs = waits.groupby(["device", "stream", "wait_on_stream"], as_index=False, dropna=False)
    table = pairs.agg(waits=("wait_ns", "size"), total_ns=("wait_ns", "sum"))
    return table.sort_values("total_ns", ascending=False)


@ss.hookimpl
def stepscope_analyses() -> list[ss.Analysis]:
    return [ss.Analysis("stream-waits", "How long each stream waited for another.", stream_waits)]
