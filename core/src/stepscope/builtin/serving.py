"""The step markers of the serving engines vLLM and SGLang, a built-in plugin."""

import re

from stepscope.hooks.rules import Rule
from stepscope.hooks.specs import HOOK_API, hookimpl
from stepscope.model.serving_steps import Batch
from stepscope.model.vocabulary import Role

STEPSCOPE_NAME = "stepscope.serving"
STEPSCOPE_API = HOOK_API

_COUNT = r"(\d{1,15})"
_VLLM = re.compile(
    rf"^execute_.*context_{_COUNT}(?:\(\D*{_COUNT})?.*generation_{_COUNT}(?:\(\D*{_COUNT})?"
)
_SGLANG = re.compile(r"^step\[([A-Z][A-Z_\d]*)\b(.*)\]")
_SGLANG_PHASES = {"EXTEND": "prefill", "SPLIT_PREFILL": "prefill", "VERIFY": "target_verify"}

RULES = tuple(
    Rule(marker, Role.STEP_MARKER, category="cpu_op|user_annotation")
    for marker in (r"^execute_.*context_.*generation_", _SGLANG.pattern)
)


@hookimpl
def stepscope_describe_batch(marker: str) -> Batch | None:
    if found := _VLLM.match(marker):
        prefills, decodes = int(found[1]), int(found[3])
        phase = ["idle", "decode", "prefill", "mixed"][2 * bool(prefills) + bool(decodes)]
        tokens = int(found[2]) + int(found[4]) if found[2] and found[4] else None
        return Batch(phase, prefills + decodes, tokens)
    if not (found := _SGLANG.match(marker)):
        return None
    counts = {key: int(count) for key, count in re.findall(rf"(\w+)={_COUNT}", found[2])}
    queries = [counts[key] for key in ("c_sq", "g_sq") if key in counts]
    one_each = counts.get("bs") if found[1] == "DECODE" else None
    tokens = counts.get("toks", sum(queries) if queries else one_each)
    return Batch(_SGLANG_PHASES.get(found[1], found[1].lower()), counts.get("bs"), tokens)
