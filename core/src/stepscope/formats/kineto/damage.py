"""Counts what was repaired or lost in a Chrome JSON file, and words the diagnostics."""

from collections.abc import Mapping
from typing import Any

import attrs

from stepscope.model.diagnostics import Diagnostic


@attrs.define
class Damage:
    """`stopped` is why the content ends early, or None if the file is whole."""

    repaired: int = 0
    not_utf8: int = 0
    malformed: int = 0
    repaired_metadata: int = 0
    lost_metadata: int = 0
    stopped: str | None = None
    has_all_events: bool = False

    @property
    def in_events(self) -> int:
        return self.repaired + self.not_utf8 + self.malformed

    def add(self, of_events: "Damage") -> None:
        self.repaired += of_events.repaired
        self.not_utf8 += of_events.not_utf8
        self.malformed += of_events.malformed

    def diagnostics(self, lacking: str = "") -> tuple[Diagnostic, ...]:
        events = (
            "All events were read."
            if self.has_all_events
            else "It is read to its last whole event. Events are not stored in order of time, so "
            "any step may lack some, and devices may have been busier than shown."
        )
        return (
            Diagnostic("truncated", self.stopped is not None, f"{self.stopped}. {events}{lacking}"),
            Diagnostic(
                "malformed_events",
                self.malformed,
                "Entries are past repair, or do not have the form of a trace event, and are left "
                "out. If several ranks wrote to this path, give each its own and record again.",
            ),
            Diagnostic(
                "lost_metadata",
                self.lost_metadata,
                f"Text around the events is past repair, and is left out.{lacking}",
            ),
            Diagnostic(
                "repaired_events",
                self.repaired,
                "Events were invalid JSON, as when a name holds a quote, and are repaired. Names "
                "are kept as written, and args with no valid value are absent.",
                warning=False,
            ),
            Diagnostic(
                "repaired_metadata",
                self.repaired_metadata,
                "The metadata was invalid JSON, and is repaired.",
                warning=False,
            ),
            Diagnostic(
                "invalid_utf8",
                self.not_utf8,
                "Events hold bytes that are not UTF-8. Those are replaced with U+FFFD.",
                warning=False,
            ),
        )


def lacking_in(metadata: Mapping[str, Any], *, is_relative: bool) -> str:
    """Return the sentences that say which metadata may have been in the lost part."""
    rank = " If it stated a rank, that is lost." if "distributedInfo" not in metadata else ""
    has_no_base = is_relative and "baseTimeNanoseconds" not in metadata
    base = " The base time is lost, so its clock cannot be compared with another file's."
    return rank + base * has_no_base
