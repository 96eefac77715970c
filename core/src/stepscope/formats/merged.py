"""Splits a file that was merged from several ranks, by the label on each process id."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from stepscope.formats.values import identifier
from stepscope.model.columns import among, ints
from stepscope.model.raw import RawTrace
from stepscope.model.stored import StoredTrace
from stepscope.support.deferred_regex import deferred

_AXIS = r"([TDPE]P|rank)[-_ ]?(\d{1,6})"
_LABEL = rf"\[(?P<label>(?:{_AXIS}[-_ ]?)+)\]"
_LABELLED = deferred(rf"(?is){_LABEL} ?(?P<process>.*)")
_LABELLED_IN_JSON = deferred(rf'(?i)"pid"\s*:\s*"{_LABEL}'.encode())


def has_labels(head: bytes) -> bool:
    return _LABELLED_IN_JSON.search(head) is not None


def split_by_labels(raw: RawTrace) -> list[RawTrace]:
    """Split a file that SGLang merged into a trace for each rank. Other files stay whole.

    The merge labels a pid, so 4000 becomes `[TP01] 4000`, and keeps only the first rank's metadata.
    """
    apart = [_taken_apart(line.process) for line in raw.lines]
    labels = [label for label, _ in apart]
    if not any(labels) or raw.events.empty or isinstance(raw, StoredTrace):
        return [raw]
    lines = tuple(
        attrs.evolve(line, process=process)
        for line, (_, process) in zip(raw.lines, apart, strict=True)
    )
    line_of_event, used = ints(raw.events, "line"), sorted(set(labels) - {""})
    places = _places([_axes_of(label) for label in used], raw)
    (first, _), *_ = ordered = sorted(zip(used, places, strict=True), key=lambda one: sum(one[1]))
    label_of_line = np.array([label or first for label in labels])
    traces: list[RawTrace] = []
    host, taken = 1, set[int | str]()
    for label, (start, rank) in ordered:
        events = raw.events[(label_of_line == label)[line_of_event]].reset_index(drop=True)
        for name in events.select_dtypes("category"):
            events[name] = events[name].cat.remove_unused_categories()
        # The ranks of a host are consecutive, so a repeated device number starts the next host.
        working = events["line"][among(events, "category", ["kernel"])].unique()
        devices = {lines[line].process for line in working}
        host, taken = (host + 1, devices) if taken & devices else (host, taken | devices)
        metadata = (
            _of_another_rank(raw.metadata, rank) if traces or raw.rank != rank else raw.metadata
        )
        if host > 1:
            metadata = {**metadata, "host_name": f"(host {host} of the merged file)"}
        traces.append(
            attrs.evolve(
                raw,
                events=events,
                lines=lines,
                rank=start + rank,
                world_size=raw.world_size and start + raw.world_size,
                metadata=metadata,
            )
        )
    return traces


def _taken_apart(process: int | str) -> tuple[str, int | str]:
    found = _LABELLED.fullmatch(process) if isinstance(process, str) else None
    return (found["label"], identifier(found["process"])) if found else ("", process)


def _axes_of(label: str) -> dict[str, int]:
    return {axis.lower(): int(number) for axis, number in re.findall(_AXIS, label, re.IGNORECASE)}


def _places(labels: Sequence[Mapping[str, int]], raw: RawTrace) -> list[tuple[int, int]]:
    """Return for each label the first rank of its replica, and its rank within that replica.

    Each pipeline stage (PP) has a run of tensor-parallel (TP) ranks. DP and EP only subdivide
    those, unless TP numbers repeat: then each DP number is a replica.
    """
    tensor, stage, data = ([one.get(axis, 0) for one in labels] for axis in ("tp", "pp", "dp"))
    width = max(max(tensor) + 1, (raw.world_size or 0) // (max(stage) + 1))
    ranks = [one.get("rank", stage[at] * width + tensor[at]) for at, one in enumerate(labels)]
    if len(set(ranks)) == len(labels):
        return [(0, rank) for rank in ranks]
    size = max(max(ranks) + 1, raw.world_size or 0)
    is_one_job = (raw.world_size or 0) >= len(labels)
    if len(set(zip(data, ranks, strict=True))) == len(labels) and not is_one_job:
        return [(replica * size, rank) for replica, rank in zip(data, ranks, strict=True)]
    keys = [[one.get(axis, 0) for axis in ("pp", "dp", "ep", "tp")] for one in labels]
    order = sorted(range(len(labels)), key=keys.__getitem__)
    return [(0, order.index(at)) for at in range(len(labels))]


def _of_another_rank(metadata: Mapping[str, Any], rank: int) -> dict[str, Any]:
    """Adapt the first rank's metadata to `rank`. Its process groups go if any lacks that rank."""
    own = {key: value for key, value in metadata.items() if key != "trace_id"}
    if isinstance(job := own.get("distributedInfo"), dict):
        own["distributedInfo"] = {**job, "rank": rank}
        groups = job.get("pg_config")
        if isinstance(groups, list) and not all(_may_hold(group, rank) for group in groups):
            del own["distributedInfo"]["pg_config"]
    return own


def _may_hold(group: object, rank: int) -> bool:
    """Whether a process group may include the rank. A group of all ranks lists no members."""
    members = group.get("ranks") if isinstance(group, dict) else None
    return not isinstance(members, list) or not members or rank in members
