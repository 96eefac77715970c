"""The generic vendor: what all vendors share. It answers after the trace's own vendor."""

import pandas as pd

from stepscope.builtin import pytorch, serving, xla
from stepscope.builtin.generic.kernels import GUESSES, KERNEL_RULES
from stepscope.builtin.generic.roles import ROLE_RULES
from stepscope.hooks.declarations import Claim, EventField, Fix
from stepscope.hooks.manager import GENERIC
from stepscope.hooks.rules import apply_rules
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.terms import Term, Words
from stepscope.model.vocabulary import Precision

STEPSCOPE_NAME = GENERIC
STEPSCOPE_API = HOOK_API

TERMS: dict[Term, Words] = {
    Term.DERIVED_LINE: r"(?i)^(steps?|free|idle|step trace|summary|overlap analysis)"
    r"( - from #.*)?$",
    Term.LIBRARY_PATH: r"(^|[/\\])numpy[/\\]|^(contextlib|functools|threading|typing|runpy)\.py$|"
    r"^<frozen |^<string>$",
    Term.INPUT_PRECISION: {
        r"^double": Precision.FP64,
        r"^float": Precision.FP32,
        r"^signed char": Precision.INT8,
    },
    Term.FUSED_OPTIMISER: r"(?i)fused_?(adam|sgd|adagrad|lamb|optimizer)",
    Term.LIKELY_FAMILY: {rule.name.pattern: rule.answers[0] for rule in GUESSES},
    Term.SHORTCUT_KERNEL: r"(?i)winograd|fft|cgemm",
    Term.COPYING_KERNEL: r"(?i)^mem(cpy|set)",
    Term.PEER_COPY: r"P2P",
    Term.NO_COUNTER: r"(?i)^(.*[ _])?(id|idx|correlation|device|context|stream|queue)$",
    Term.COLLECTIVE_KIND: {
        r"barrier": "barrier",
        r"reduce[-_]?scatter|userbuffers_\w*_rs(?![a-z])": "reduce_scatter",
        r"all[-_]?gather|userbuffers_\w*_ag(?![a-z])": "all_gather",
        r"(?<!sm)all[-_]?reduce|cross_device_reduce|quick_?reduce": "all_reduce",
        r"^p(sum|mean|max|min)|userbuffers_\w*_sum_": "all_reduce",
        r"all[-_]?(to|2)[-_]?all|ulysses_a2a": "all_to_all",
        # The stages of an exchange between experts keep their names: their send is no message.
        r"ep(dispatch|combine)": None,
        r"broadcast|bcast": "broadcast",
        r"send_?recv|permute": "send_recv",
        r"send": "send",
        r"recv": "recv",
        r"reduce": "reduce",
        r"gather": "gather",
        r"scatter": "scatter",
    },
    Term.SIGNAL_KERNEL: r"(?i)^(?:\(anonymous namespace\)|[^<(])*(barrier|signal|wait)",
    Term.GROUP_KERNEL: r"Gather|Reduce|Broadcast",
    Term.LAUNCH_ARGS: {"grid": "grid", "block": "block"},
}

FIXES = (
    Fix(
        "straggler",
        "Even out the work between the ranks, or look at that rank's machine: its loader, its "
        "other processes, its clocks. `stepscope stragglers` shows what differs.",
    ),
    Fix(
        "gc",
        "Call gc.freeze() after set-up, or gc.disable() and collect by hand, on all ranks in the "
        "same step.",
    ),
)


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
    of_frameworks = (*serving.RULES, *pytorch.RULES, *xla.RULES)
    return apply_rules((*of_frameworks, *ROLE_RULES, *KERNEL_RULES), kinds)


@hookimpl
def stepscope_terms() -> dict[Term, Words]:
    return TERMS


@hookimpl
def stepscope_findings() -> tuple[Fix, ...]:
    return FIXES
