"""The serving engines vLLM and SGLang, as built-in plugins that know their step markers."""

import re
from collections.abc import Iterable
from functools import partial

import pandas as pd

from stepscope.builtin.serving_fixes import SGLANG_FIXES, SGLANG_TERMS, VLLM_FIXES, VLLM_TERMS
from stepscope.hooks.declarations import Claim, Fix
from stepscope.hooks.manager import OWN_PREFIX
from stepscope.hooks.rules import Rule, apply_rules, first_match
from stepscope.hooks.specs import hookimpl
from stepscope.model.serving_steps import Batch, Lengths
from stepscope.model.terms import Term, Words
from stepscope.model.vocabulary import Role

_COUNT = r"(\d{1,15})"
_VLLM = re.compile(
    rf"^execute_.*context_{_COUNT}(?:\(\D*{_COUNT})?.*generation_{_COUNT}(?:\(\D*{_COUNT})?"
)
_VLLM_LENGTHS = re.compile(rf"\(sq{_COUNT}sk{_COUNT}sqsq{_COUNT}sqsk{_COUNT}\)")
_SGLANG = re.compile(r"^step\[([A-Z][A-Z_\d]*)\b(.*)\]")
_SGLANG_PHASES = {"EXTEND": "prefill", "SPLIT_PREFILL": "prefill", "VERIFY": "target_verify"}


_marker = partial(Rule, category="cpu_op|user_annotation")
_VLLM_MARKER = _marker(r"^execute_.*context_.*generation_", Role.STEP_MARKER)
_SGLANG_MARKER = _marker(_SGLANG.pattern, Role.STEP_MARKER)
_VLLM_SIGNS = (_VLLM_MARKER, Rule(r"^vllm::unified_attention|(^|/)vllm/(v1/)?worker/"))
_SGLANG_SIGNS = (_SGLANG_MARKER, Rule(r"^sglang::|(^|/)sglang/srt/"))


class Vllm:
    STEPSCOPE_NAME = f"{OWN_PREFIX}vllm"

    @hookimpl
    def stepscope_detect_framework(self, kinds: pd.DataFrame) -> Claim | None:
        # SGLang calls some of vLLM's operators, and may write its markers too.
        claim = _claim(_VLLM_SIGNS, kinds)
        return None if claim and _claim(_SGLANG_SIGNS, kinds) else claim

    @hookimpl
    def stepscope_classify_events(self, kinds: pd.DataFrame) -> pd.DataFrame:
        return apply_rules([_VLLM_MARKER], kinds)

    @hookimpl
    def stepscope_describe_batch(self, marker: str) -> Batch | None:
        return _batch_of_vllm(marker)

    @hookimpl
    def stepscope_terms(self) -> dict[Term, Words]:
        return VLLM_TERMS

    @hookimpl
    def stepscope_findings(self) -> tuple[Fix, ...]:
        return VLLM_FIXES


class Sglang:
    STEPSCOPE_NAME = f"{OWN_PREFIX}sglang"

    @hookimpl
    def stepscope_detect_framework(self, kinds: pd.DataFrame) -> Claim | None:
        return _claim(_SGLANG_SIGNS, kinds)

    @hookimpl
    def stepscope_classify_events(self, kinds: pd.DataFrame) -> pd.DataFrame:
        return apply_rules([_SGLANG_MARKER, _VLLM_MARKER], kinds)

    @hookimpl
    def stepscope_describe_batch(self, marker: str) -> Batch | None:
        return _batch_of_sglang(marker)

    @hookimpl
    def stepscope_terms(self) -> dict[Term, Words]:
        return SGLANG_TERMS

    @hookimpl
    def stepscope_findings(self) -> tuple[Fix, ...]:
        return SGLANG_FIXES


def _claim(signs: Iterable[Rule], kinds: pd.DataFrame) -> Claim | None:
    sign = first_match(signs, kinds)
    return None if sign is None else Claim(90, f"it has events such as {sign}")


def _batch_of_vllm(marker: str) -> Batch | None:
    if not (found := _VLLM.match(marker)):
        return None
    prefills, decodes = int(found[1]), int(found[3])
    phase = ["idle", "decode", "prefill", "mixed"][2 * bool(prefills) + bool(decodes)]
    tokens = int(found[2]) + int(found[4]) if found[2] and found[4] else None
    groups = [Lengths(*map(int, sums)) for sums in _VLLM_LENGTHS.findall(marker)]
    return Batch(phase, prefills + decodes, tokens, _credible(groups))


def _batch_of_sglang(marker: str) -> Batch | None:
    if not (found := _SGLANG.match(marker)):
        return None
    counts = {key: int(count) for key, count in re.findall(rf"(\w+)={_COUNT}", found[2])}
    queries = [counts[key] for key in ("c_sq", "g_sq") if key in counts]
    one_each = counts.get("bs") if found[1] == "DECODE" else None
    tokens = counts.get("toks", sum(queries) if queries else one_each)
    groups = [
        # With one kind of request, the marker may leave out the number of its tokens.
        Lengths(counts.get(f"{kind}_sq", 0 if queries else tokens or 0), *sums)
        for kind in "cg"
        if any(sums := [counts.get(f"{kind}_{key}", 0) for key in ("sk", "sqsq", "sqsk")])
    ]
    phase = _SGLANG_PHASES.get(found[1], found[1].lower())
    return Batch(phase, counts.get("bs"), tokens, _credible(groups))


def _credible(groups: list[Lengths]) -> tuple[Lengths, ...]:
    """Return the groups that have requests, or none if the sums of one cannot be true."""
    given = tuple(filter(any, groups))
    fit = (0 < one.queries <= min(one.squares, one.keys) <= one.products for one in given)
    return given if all(fit) else ()
