"""The hooks of the Acme plugin."""

from pathlib import Path

import pandas as pd

import stepscope as ss
from stepscope_acme.rules import RULES, RUNTIME

STEPSCOPE_NAME = "acme"
STEPSCOPE_API = 1


@ss.hookimpl
def stepscope_detect_vendor(kinds: pd.DataFrame) -> ss.Claim | None:
    if (kinds["category"] == RUNTIME).any():
        return ss.Claim(90, f"it has {RUNTIME} events")
    return None


@ss.hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    return ss.apply_rules(RULES, kinds)


@ss.hookimpl
def stepscope_derive_timelines(trace: ss.Trace) -> list[ss.Timeline] | None:
    if trace.vendor != STEPSCOPE_NAME:
        return None
    return ss.summarize_launches(trace, trace.events["category"] == RUNTIME)


@ss.hookimpl
def stepscope_sample() -> ss.Sample:
    return ss.Sample(
        Path(__file__).with_name("sample.json"),
        "A simulated Acme run. It was not recorded on hardware.",
    )
