"""XPU in the XPlane files of Intel's extensions for TensorFlow and OpenXLA."""

import attrs
import numpy as np

from stepscope import RawTrace

# The XPlane reader uses a line's name, in lower case, as the category of unknown events.
_QUEUE = "xpu queue"
_HOST_CALLS = "host runtime call"
_COPY = r"(?i)memcpy|MemoryCopy|[MHDS]2[MHDS]\b"
_FILL = r"(?i)memset|MemoryFill"


def has_queue_lines(raw: RawTrace) -> bool:
    return any((line.name or "").lower().startswith(_QUEUE) for line in raw.lines)


def with_categories(raw: RawTrace) -> RawTrace:
    """Categorise a queue's events as kernels, copies or fills, and the host's calls as runtime.

    The host's calls are recorded on the device's plane, but are not device work.
    """
    events = raw.events
    category, name = events["category"], events["name"]
    on_queue = category.str.startswith(_QUEUE)
    tests = {
        "xpu_runtime": category.str.startswith(_HOST_CALLS),
        "gpu_memset": on_queue & name.str.contains(_FILL),
        "gpu_memcpy": on_queue & (name.str.contains(_COPY) | events["bytes"].notna()),
        "kernel": on_queue,
    }
    chosen = np.select(list(tests.values()), list(tests), category.to_numpy(object))
    return attrs.evolve(raw, events=events.assign(category=chosen).astype({"category": "category"}))
