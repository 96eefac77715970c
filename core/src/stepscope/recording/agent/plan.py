"""Chooses which steps to record, alike on all ranks."""

from __future__ import annotations

import json
from typing import Any

from .capture import is_in_a_group
from .messages import Settings

DEFAULT_SKIP, DEFAULT_STEPS = 5, 5
# A job that still compiles at this step keeps doing so, and the recording should show that.
_LAST_OF_WARM_UP = 30
_MOST_WORKERS = 16
_STORE_KEY = "stepscope/record/plan"


class Plan:
    """The profiler is set up before step `prepare_at`, and records `steps` steps from `start`.

    What the user has left open only ever moves later, so the ranks agree on the latest of theirs.
    """

    def __init__(self, settings: Settings, torch: Any) -> None:
        self._settings, self._torch = settings, torch
        self._last_compile = self.queued = self._workers = 0

    @property
    def prepare_at(self) -> int:
        skip = self._settings.skip
        return self._last_compile + DEFAULT_SKIP - 1 if skip is None else max(skip - 1, 0)

    @property
    def start(self) -> int:
        skip = self._settings.skip
        return self.prepare_at + 1 + self.queued if skip is None else skip

    @property
    def steps(self) -> int:
        """Workers deliver in bursts, so only a whole number of bursts gives the true mean."""
        burst = self._workers if 0 < self._workers <= _MOST_WORKERS else 1
        return self._settings.steps or -(-DEFAULT_STEPS // burst) * burst

    def compiled_in(self, step: int) -> None:
        if step < min(self.start, _LAST_OF_WARM_UP):
            self._last_compile = max(self._last_compile, step)

    def loader_may_lag(self, workers: int, queued: int) -> None:
        """Wait out the batches that pile up during warm-up, as they hide a slow loader."""
        self._workers, self.queued = max(self._workers, workers), max(self.queued, queued)

    def agree(self) -> None:
        """Exchange plans through the job's store. Unlike a collective, that waits for no rank."""
        if not is_in_a_group(self._torch):
            return
        store = self._torch.distributed.distributed_c10d._get_default_store()
        own, stored = [self._last_compile, self.queued, self._workers], ""
        while True:
            wanted = json.dumps(own)
            stored = store.compare_set(_STORE_KEY, stored, wanted).decode()
            if stored in (wanted, ""):  # a store that only pretends has nothing
                break
            own = [max(pair) for pair in zip(own, json.loads(stored))]
        self._last_compile, self.queued, self._workers = own
