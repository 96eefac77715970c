"""Returns freed memory to the system."""

import pyarrow as pa

# With fewer events, there is too little to be worth taking again.
MANY_EVENTS = 500_000


def trim_heap(events: int) -> None:
    """glibc keeps freed arrays of under 32 MiB, and has no use for them when larger ones follow."""
    if events >= MANY_EVENTS:
        pa.system_memory_pool().release_unused()
