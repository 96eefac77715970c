"""A recording's folder: where it is made, and what the job's processes have left in it."""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from stepscope.recording.agent import DETAIL_SUFFIX, LIGHT_SUFFIX, PROGRESS, messages
from stepscope.recording.agent.messages import Report, Settings, reports_in
from stepscope.support.frozen import frozen

_STARTUP = Path(__file__).parent / "startup"
_HELPERS = ".helpers"


def new_folder(parent: Path) -> Path:
    """Make a folder for one recording. It is always a new one, so no earlier file is replaced."""
    parent.mkdir(parents=True, exist_ok=True)
    name = time.strftime("%Y-%m-%d_%H-%M-%S")
    for number in count(1):
        with suppress(FileExistsError):
            (folder := parent / (name if number == 1 else f"{name}_{number}")).mkdir()
            break
    (folder / PROGRESS).mkdir()
    return folder


def temporary_folder() -> Path:
    return new_folder(Path(tempfile.mkdtemp(prefix="stepscope-")))


def with_agent(environment: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """Return the environment in which every Python process loads the agent."""
    path = os.pathsep.join(filter(None, [str(_STARTUP), environment.get("PYTHONPATH")]))
    return {**environment, **settings.as_variables(), "PYTHONPATH": path}


@frozen
class Progress:
    """What the processes have reported. `helpers` ran models beside the job, as a pool may."""

    ranks: list[Report]
    helpers: list[Report]
    marks: frozenset[str]

    @classmethod
    def of(cls, settings: Settings) -> "Progress":
        reports = reports_in(settings)
        strongest = max((one.source for one in reports), default=0)
        helpers = [one for one in reports if one.rank is None and one.source < strongest]
        ranks = [one for one in reports if one.rank is not None or one.source == strongest]
        marks = frozenset(one.name for one in settings.progress.glob("*"))
        return cls(_without_earlier_runs(ranks), helpers, marks)

    @property
    def is_over(self) -> bool:
        """Whether every process has stopped recording for good."""
        return bool(self.ranks) and all(
            one.phase == messages.DONE and not one.may_be_replaced for one in self.ranks
        )

    @property
    def recorded(self) -> list[Report]:
        return [one for one in self.ranks if one.recorded]


def _without_earlier_runs(reports: list[Report]) -> list[Report]:
    """Leave out the processes that another of their rank followed, as a second program does."""
    latest_s: dict[int | None, float] = {}
    for one in filter(lambda one: one.recorded, reports):
        latest_s[one.rank] = max(latest_s.get(one.rank, 0), one.first_sent_s)
    return [one for one in reports if one.last_sent_s >= latest_s.get(one.rank, 0)]


def tidy(settings: Settings, progress: Progress) -> Path | None:
    """Remove the reports, and the folder if it is empty. Return where helpers' files went."""
    shutil.rmtree(settings.progress, ignore_errors=True)
    aside = settings.folder / _HELPERS
    with suppress(OSError):
        for helper in progress.helpers if progress.recorded else ():
            for suffix in (LIGHT_SUFFIX, DETAIL_SUFFIX):
                if (file := settings.folder / (helper.stem + suffix)).exists():
                    aside.mkdir(exist_ok=True)
                    file.rename(aside / file.name)
        settings.folder.rmdir()
    return aside if aside.exists() else None
