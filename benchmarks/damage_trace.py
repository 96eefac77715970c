"""Damages events all through a trace, in the ways that profilers do."""

import mmap
import re
from itertools import cycle
from pathlib import Path

_ARGS = re.compile(rb'"args": \{(?=\s*"External id")')
# Each is added as an arg, so that the damaged file must give the clean one's results.
_FAULTS = (
    b'"label": "load "train" split",',
    b'"frame": "{"k": "v"}(3): f",',
    rb'"path": "lib\nn\util.py",',
    b'"text": "a\nb\x1b",',
    b'"text": "caf\xe9",',
    b'"Process Group Description": ,',
    b'"bandwidth": inf,',
)


def damage(source: Path, output: Path, events: int) -> None:
    """Damage this many events, evenly spaced, so that they spoil as many blocks as they can."""
    with (
        source.open("rb") as clean,
        mmap.mmap(clean.fileno(), 0, access=mmap.ACCESS_READ) as content,
        output.open("wb") as file,
    ):
        done = 0
        for number, fault in zip(range(events), cycle(_FAULTS)):
            found = _ARGS.search(content, max(done, len(content) * number // events))
            if found is None:
                raise ValueError(f"{source} has too few events with args")
            file.write(content[done : found.end()] + fault)
            done = found.end()
        file.write(content[done:])
