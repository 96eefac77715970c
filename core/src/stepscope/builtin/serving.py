"""The serving engines vLLM and SGLang, as built-in plugins that know their step markers."""

import re
from collections.abc import Callable

import pandas as pd

from stepscope.hooks.declarations import Claim
from stepscope.hooks.manager import OWN_PREFIX
from stepscope.hooks.rules import Rule, apply_rules, first_match
from stepscope.hooks.specs import hookimpl
from stepscope.model.serving_steps import Batch
from stepscope.model.vocabulary import Role

_COUNT = r"(\d{1,15})"
_VLLM = re.compile(
    rf"^execute_.*context_{_COUNT}(?:\(\D*{_COUNT})?.*generation_{_COUNT}(?:\(\D*{_COUNT})?"
)
_SGLANG = re.compile(r"^step\[([A-Z][A-Z_\d]*)\b(.*)\]")
_SGLANG_PHASES = {"EXTEND": "prefill", "SPLIT_PREFILL": "prefill", "VERIFY": "target_verify"}


class _Engine:
    """An engine's plugin. `own` matches its operators and frames, for a trace with no markers."""

    def __init__(
        self, name: str, marker: str, own: str, batch_of: Callable[[str], Batch | None]
    ) -> None:
        self.STEPSCOPE_NAME = OWN_PREFIX + name
        self._marker = Rule(marker, Role.STEP_MARKER, category="cpu_op|user_annotation")
        self._own = Rule(own, category="cpu_op|python_function")
        self._batch_of = batch_of

    @hookimpl
    def stepscope_detect_framework(self, kinds: pd.DataFrame) -> Claim | None:
        sign = first_match([self._marker, self._own], kinds)
        return None if sign is None else Claim(90, f"it has events such as {sign}")

    @hookimpl
    def stepscope_classify_events(self, kinds: pd.DataFrame) -> pd.DataFrame:
        return apply_rules([self._marker], kinds)

    @hookimpl
    def stepscope_describe_batch(self, marker: str) -> Batch | None:
        return self._batch_of(marker)


def _batch_of_vllm(marker: str) -> Batch | None:
    if not (found := _VLLM.match(marker)):
        return None
    prefills, decodes = int(found[1]), int(found[3])
    phase = ["idle", "decode", "prefill", "mixed"][2 * bool(prefills) + bool(decodes)]
    tokens = int(found[2]) + int(found[4]) if found[2] and found[4] else None
    return Batch(phase, prefills + decodes, tokens)


def _batch_of_sglang(marker: str) -> Batch | None:
    if not (found := _SGLANG.match(marker)):
        return None
    counts = {key: int(count) for key, count in re.findall(rf"(\w+)={_COUNT}", found[2])}
    queries = [counts[key] for key in ("c_sq", "g_sq") if key in counts]
    one_each = counts.get("bs") if found[1] == "DECODE" else None
    tokens = counts.get("toks", sum(queries) if queries else one_each)
    return Batch(_SGLANG_PHASES.get(found[1], found[1].lower()), counts.get("bs"), tokens)


# SGLang calls some of vLLM's operators, so only vLLM's own workers and layers are signs of it.
VLLM = _Engine(
    "vllm",
    r"^execute_.*context_.*generation_",
    r"^vllm::unified_attention|(^|/)vllm/(v1/)?worker/",
    _batch_of_vllm,
)
SGLANG = _Engine("sglang", _SGLANG.pattern, r"^sglang::|(^|/)sglang/srt/", _batch_of_sglang)
