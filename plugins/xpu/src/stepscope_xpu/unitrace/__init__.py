"""Reads the Chrome JSON of Intel's unitrace, and gives it the form of a PyTorch trace."""

import re
from collections.abc import Sequence

import attrs

from stepscope import EventField, Header, RawLine, RawTrace, Source, read_chrome_json
from stepscope_xpu.unitrace.events import COMMAND_ID, as_pytorch_events

WRITER_KEY = "writer"
WRITER = "unitrace"

_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
# What marks a file as unitrace's. Older versions name their processes last, so events count too.
_SIGNS = re.compile(
    rb'"name"\s*:\s*"(RANK \d+ )?HOST<|"cat"\s*:\s*"(gpu_op"|(CL_)?Flow_[HD]2[HD]_)|'
    rb'"cat": "cpu_op", "ts": [\d.]+, "dur": [\d.]+, "id": '
)
_RANK = re.compile(rb'"RANK (\d{1,9}) HOST<')
_PROCESS = re.compile(
    r"(RANK (?P<rank>\d{1,9}) )?"
    r"(HOST<|DEVICE<[^>]*>(\[(?P<model>.*)\])?.*?( #(?P<number>\d{1,4}))?$)"
)
_TORCH = "run the model under torch.autograd.profiler.emit_itt(), with --chrome-itt-logging."
_ADVICE = {
    "no_steps": f"To record your annotations, {_TORCH}",
    "no_operators": f"To record PyTorch's, {_TORCH}",
    "no_shapes": "unitrace does not record them; the PyTorch profiler does.",
    "no_device_events": "Record with --chrome-kernel-logging.",
    "unlinked_device_events": "Record with --chrome-call-logging.",
    "no_sync_calls": "unitrace records them with --chrome-call-logging.",
}


def read_unitrace(source: Source, fields: Sequence[EventField]) -> list[RawTrace] | None:
    if not _is_unitrace(source):
        return None
    raw = read_chrome_json(source, [*fields, EventField(COMMAND_ID, "id")], flows=True)
    ranks = sorted({rank for name in raw.plane_names.values() if (rank := _rank(name)) is not None})
    if len(ranks) < 2:
        return [_trace(raw, next(iter(ranks), None))]
    # A file that was merged from those of several ranks.
    rank_of_line = [_rank(raw.plane_names.get(line.process, "")) for line in raw.lines]
    rank_of_event = raw.events["line"].map(dict(enumerate(rank_of_line))).fillna(ranks[0])
    parts = {rank: raw.events[rank_of_event == rank] for rank in ranks}
    return [_trace(attrs.evolve(raw, events=own), rank) for rank, own in parts.items() if len(own)]


def read_unitrace_header(source: Source) -> list[Header] | None:
    if not _is_unitrace(source):
        return None
    ranks, tail = set(), b""
    for chunk in source.chunks:
        ranks |= set(_RANK.findall(tail + chunk))
        tail = chunk[-32:]
    if len(ranks) > 1:
        return None  # only reading it all tells which of them have events
    return [Header(int(ranks.pop()) if ranks else None)]


def _is_unitrace(source: Source) -> bool:
    return bool(_JSON.match(source.head) and _SIGNS.search(source.head))


def _rank(process: str) -> int | None:
    return int(match["rank"]) if (match := _PROCESS.match(process)) and match["rank"] else None


def _trace(raw: RawTrace, rank: int | None) -> RawTrace:
    """Return one rank's trace in PyTorch's form.

    Devices keep their recorded numbers. If one is a tile (#0.1) or two share a number, all are
    numbered anew in the order of their names.
    """
    on_device = raw.events.loc[raw.events["category"] == "gpu_op", "line"].unique()
    names = {pid: raw.plane_names.get(pid, "") for pid in (raw.lines[n].process for n in on_device)}
    matches = {pid: _PROCESS.match(names[pid]) for pid in sorted(names, key=names.__getitem__)}
    stated = [match and match["number"] for match in matches.values()]
    usable = all(stated) and len(set(stated)) == len(stated)
    device_of = {pid: int(str(stated[n])) if usable else n for n, pid in enumerate(matches)}
    lines = [
        RawLine(device_of.get(one.process, one.process), one.thread, one.name) for one in raw.lines
    ]
    return attrs.evolve(
        raw,
        events=as_pytorch_events(raw.events, on_device),
        lines=tuple(lines),
        rank=rank,
        metadata={**raw.metadata, WRITER_KEY: WRITER},
        device_properties={
            device_of[pid]: {"name": match["model"]}
            for pid, match in matches.items()
            if match and match["model"]
        },
        plane_names={device_of[pid]: name for pid, name in names.items() if name},
        advice=_ADVICE,
    )
