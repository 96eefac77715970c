"""The generic vendor: what all vendors share. It answers after the trace's own vendor."""

import pandas as pd

from stepscope.builtin.generic.kernels import KERNEL_RULES
from stepscope.builtin.generic.operators import OPERATOR_RULES
from stepscope.builtin.generic.roles import ROLE_RULES
from stepscope.hooks.declarations import Claim, EventField
from stepscope.hooks.manager import GENERIC
from stepscope.hooks.rules import apply_rules
from stepscope.hooks.specs import HOOK_API, hookimpl

STEPSCOPE_NAME = GENERIC
STEPSCOPE_API = HOOK_API


@hookimpl
def stepscope_event_fields() -> list[EventField]:
    return [
        EventField("correlation", "correlation"),
        EventField("external_id", "External id"),
        EventField("external_id", "external id"),
        EventField("stream", "stream"),
        EventField("bytes", "bytes"),
        EventField("input_shapes", "Input Dims", str),
        EventField("input_shapes", "Input dims", str),
        EventField("input_types", "Input type", str),
    ]


@hookimpl
def stepscope_detect_vendor() -> Claim:
    return Claim(0, "it takes any trace that no plugin claims")


@hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    return apply_rules((*ROLE_RULES, *OPERATOR_RULES, *KERNEL_RULES), kinds)
