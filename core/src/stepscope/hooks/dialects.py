"""Helpers for a dialect of Chrome's JSON that tells events by their process and links by flows."""

import re
from collections.abc import Iterable, Mapping, Sequence

import attrs
import numpy as np
import pandas as pd

from stepscope.model.columns import among, first_present, ints, nullable, texts_at
from stepscope.model.raw import RawLine, RawTrace
from stepscope.spans.sets import NO_LINK
from stepscope.support.frozen import frozen

_HOST = "host"


@frozen
class Layer:
    """Gives a `category` to the events that have none, on some lines of a file.

    `process` is a regular expression for the whole name of their process, and `thread` one that is
    found in the line's name. The lines are a device's if `on_device`, and else threads of the host.
    """

    process: str
    category: str
    thread: str = attrs.field(default="", kw_only=True)
    on_device: bool = attrs.field(default=False, kw_only=True)


def apply_layers(
    layers: Iterable[Layer], raw: RawTrace, devices: Mapping[int | str, int] = {}
) -> RawTrace:
    """Apply to each line the first layer that fits, and put the lines on the host or on a device.

    Lines of the host with one thread id become one line, so that their events nest. `devices` has
    the device of a process. By default, the nth process of each name is on device n.
    """
    layers, names = tuple(layers), raw.process_names
    categories, places = [], []
    for line in raw.lines:
        name = names.get(line.process, "")
        layer = next((one for one in layers if _fits(one, name, line)), None)
        categories.append(layer.category if layer else None)
        if not (layer and layer.on_device):
            places.append(RawLine(_HOST, line.thread))
            continue
        namesakes = sorted((one for one in names if names[one] == name), key=_in_order)
        device = devices.get(line.process, namesakes.index(line.process) if namesakes else 0)
        # Two layers of a device may use one thread id, which only the first layer's streams keep.
        is_first = layer is next(one for one in layers if one.on_device)
        thread = line.thread if is_first else f"{name} {line.thread}"
        places.append(RawLine(device, thread, line.name))
    position = {place: at for at, place in enumerate(dict.fromkeys(places))}
    events, line_of = raw.events, ints(raw.events, "line")
    of_layer = texts_at(np.where(among(events, "category", [""]), line_of, -1), categories)
    events = events.assign(
        category=first_present(of_layer.set_axis(events.index), events["category"]),
        line=np.array([position[place] for place in places], np.int32)[line_of],
    )
    return attrs.evolve(raw, events=events, lines=tuple(position), plane_names={}, flow_points=None)


def _fits(layer: Layer, process: str, line: RawLine) -> bool:
    return bool(re.fullmatch(layer.process, process) and re.search(layer.thread, line.name or ""))


def _in_order(process: int | str) -> tuple[bool, int | str]:
    return isinstance(process, str), process


def link_by_flows(categories: Sequence[str], raw: RawTrace) -> RawTrace:
    """Give the two ends of each flow in these categories one `correlation`, which links them.

    If several flows end at one event, the first of `categories` counts. Earlier ids are replaced.
    """
    flows = raw.flows()
    order = pd.Index(categories).get_indexer(pd.Index(flows["category"]))
    source, target = (
        raw.events.index.get_indexer(pd.Index(flows[end])) for end in ("source", "target")
    )
    kept = np.flatnonzero((order >= 0) & (source != NO_LINK) & (target != NO_LINK))
    kept = kept[np.argsort(order[kept], kind="stable")]
    kept = kept[~pd.Index(target[kept]).duplicated()]
    ids = np.full(len(raw.events), NO_LINK)
    ids[source[kept]] = source[kept]
    ids[target[kept]] = source[kept]
    ids[target[kept]] = ids[source[kept]]  # an event that is both ends passes its id on
    correlation = nullable(ids, ids == NO_LINK).set_axis(raw.events.index)
    return attrs.evolve(raw, events=raw.events.assign(correlation=correlation))
