"""What the command tells the job's processes, and what each of them reports back.

Settings travel in the environment and reports in files, so both also reach other nodes.
"""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from . import FOLDER_VARIABLE, PROGRESS

_OPTIONS_VARIABLE = "STEPSCOPE_RECORD_OPTIONS"
STOPPING = "stopping"

# What a process is doing. From DONE on, it records nothing more.
WARMING_UP, LIGHT, DETAILED, TIMING, DONE = range(5)
# What ends a step, from the weakest evidence to the strongest.
NOTHING, IDLE_LOADER, CALLS, LOADER, OPTIMISER = range(5)


@dataclass(frozen=True)
class Settings:
    """The flags of `record`. The agent chooses `skip` and `steps` where they are None."""

    folder: Path
    skip: int | None = None
    steps: int | None = None
    stop: bool = False

    @property
    def progress(self) -> Path:
        return self.folder / PROGRESS

    def as_variables(self) -> dict[str, str]:
        options = json.dumps([self.skip, self.steps, self.stop])
        return {FOLDER_VARIABLE: str(self.folder), _OPTIONS_VARIABLE: options}

    @classmethod
    def from_environment(cls) -> Settings:
        return cls(Path(os.environ[FOLDER_VARIABLE]), *json.loads(os.environ[_OPTIONS_VARIABLE]))


@dataclass
class Report:
    """How far one process has got. `stem` starts the names of its files.

    `finished` counts its steps so far, and `recorded` those in its light capture. `step_ns` has the
    mean and the fastest step of the `unprofiled`, `light` and `detailed` stretches that it timed.
    A recording `may_be_replaced` if it did not step by an optimiser, though the program has one.
    """

    stem: str = ""
    rank: int | None = None
    world_size: int = 1
    phase: int = WARMING_UP
    source: int = NOTHING
    source_name: str = ""
    may_be_replaced: bool = False
    finished: int = 0
    first_step: int = 0
    wanted: int = 0
    recorded: int = 0
    has_detail: bool = False
    step_ns: dict[str, list[float]] = field(default_factory=dict)
    problem: str = ""
    first_sent_s: float = 0
    last_sent_s: float = 0

    def send(self, settings: Settings) -> None:
        self.last_sent_s = time.time()
        self.first_sent_s = self.first_sent_s or self.last_sent_s
        # The command may be gone, and its folder with it.
        with suppress(OSError):
            draft = settings.progress / f"{self.stem}.part"
            draft.write_text(json.dumps(asdict(self)), "ascii")
            draft.replace(draft.with_suffix(".json"))


def reports_in(settings: Settings) -> list[Report]:
    found = []
    for file in sorted(settings.progress.glob("*.json")):
        with suppress(OSError, ValueError):  # a network file system may be replacing it
            found.append(Report(**json.loads(file.read_bytes())))
    return found
