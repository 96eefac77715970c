"""What no profiler's file comes near. docs/faults.md sets them beside real files."""

from pathlib import Path

from stepscope.errors import TraceError

LARGEST_EVENT = 64 * 2**20
LARGEST_METADATA = 64 * 2**20
MOST_EXPANSION = 500
# A small file may expand further, as one long name can make it do.
FREE_EXPANSION = 32 * 2**20
# The difference of two times must fit in 64 bits. From the epoch, this is the year 2116.
LATEST_NS = 2**62


def too_deep(path: Path | str, what: str) -> TraceError:
    """The limit is the decoder's stack, which is Python's."""
    return TraceError(
        f"{path}: {what} is nested too deeply. No profiler nests values hundreds of levels "
        "deep, so check what wrote this file."
    )


def too_large(path: Path, what: str, limit: int) -> TraceError:
    return TraceError(
        f"{path}: {what} does not end within the limit of {limit >> 20} MiB. "
        "The file is damaged there, or is not a trace."
    )


def check_expansion(path: Path, compressed: int, content: int) -> None:
    if content > max(FREE_EXPANSION, compressed * MOST_EXPANSION):
        raise TraceError(
            f"{path}: the file expands to over {MOST_EXPANSION} times its size, which is past "
            "the limit. If it really is a trace, decompress it first."
        )
