"""The hooks of the Ascend plugin. The built-in JSON reader reads the traces."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from stepscope import (
    Claim,
    FileFacts,
    Fix,
    RawTrace,
    Sample,
    Term,
    Timeline,
    Trace,
    apply_rules,
    hookimpl,
    summarize_launches,
)
from stepscope_ascend.dialect import CANN, HARDWARE, normalised
from stepscope_ascend.fixes import FIXES

STEPSCOPE_NAME = "ascend"
STEPSCOPE_API = 1
STEPSCOPE_THREAD_SAFE = True

_OUTPUT, _TIMELINE = "ASCEND_PROFILER_OUTPUT", "trace_view.json"
_INFO = re.compile(r"profiler_info(?:_(\d{1,9}))?\.json")


@hookimpl
def stepscope_describe_file(path: Path) -> FileFacts | None:
    """A rank is a folder *_ascend_pt with one timeline. Its number is in another file's name."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its place
    folder = next((one for one in path.parents if one.name.endswith("_ascend_pt")), None)
    if path.name.startswith(_TIMELINE):
        folder = path.parents[1] if path.parent.name == _OUTPUT else path.parent
        infos = (_INFO.fullmatch(one.name) for one in folder.glob("profiler_info*"))
        return FileFacts(rank=next((int(one[1]) for one in infos if one and one[1]), None))
    if folder is None:
        return None
    info = _INFO.fullmatch(path.name)
    if info and not any(any(one.glob(f"{_TIMELINE}*")) for one in (folder / _OUTPUT, folder)):
        problem = (
            f"{folder}: it has no {_OUTPUT}/{_TIMELINE}. Make that with "
            "torch_npu.profiler.profiler.analyse(FOLDER), with text as the export type."
        )
        return FileFacts(int(info[1]) if info[1] else None, problem=problem)
    return FileFacts(is_companion=True)


@hookimpl
def stepscope_detect_vendor(raw: RawTrace, kinds: pd.DataFrame) -> Claim | None:
    for process in (HARDWARE, CANN):
        if process in raw.process_names.values():
            return Claim(95, f"it has a process named {process}")
    if any(map(re.compile("AscendCL@|Dequeue@|aclnn").match, kinds["name"].tolist())):
        return Claim(70, "it has AscendCL's calls")
    return None


@hookimpl
def stepscope_normalize_events(raw: RawTrace) -> RawTrace:
    return normalised(raw)


@hookimpl
def stepscope_classify_events(kinds: pd.DataFrame) -> pd.DataFrame:
    from stepscope_ascend.rules import RULES  # slow to import

    return apply_rules(RULES, kinds)


@hookimpl
def stepscope_terms() -> dict[Term, dict[str, str]]:
    built = "Use the built kernels, with torch_npu.npu.set_compile_mode(jit_compile=False)."
    return {
        Term.COMPILER: {r"opCompile$": "Ascend's operator compiler"},
        Term.COMPILER_CACHE_FIX: {"^Ascend": built},
        Term.COMPILER_STEADY_FIX: {"^Ascend": built},
    }


@hookimpl
def stepscope_derive_timelines(trace: Trace) -> Iterator[Timeline]:
    if trace.vendor == STEPSCOPE_NAME:
        yield from summarize_launches(trace, trace.events["role"].notna())


@hookimpl
def stepscope_findings(trace: Trace) -> tuple[Fix, ...] | None:
    return FIXES if trace.vendor == STEPSCOPE_NAME and "pytorch" in trace.frameworks else None


@hookimpl
def stepscope_sample() -> Sample:
    return Sample(
        Path(__file__).with_name("simulated.json.gz"),
        "A simulated Ascend training run. It was not recorded on hardware.",
    )
