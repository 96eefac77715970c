"""Tells whether forks answer. If one fails, `aside` silently computes the result itself."""

import os
from contextlib import contextmanager

from stepscope.support.processes import aside


def watch_forks(monkeypatch, module):
    """Return a list that gets, for each result of the module's `aside`, whether a fork gave it."""
    answered = []

    @contextmanager
    def watched(compute, **options):
        def value_of(result):
            process, value = result()
            answered.append(process != os.getpid())
            return value

        with aside(lambda: (os.getpid(), compute()), **options) as result:
            yield lambda: value_of(result)

    monkeypatch.setattr(module, "aside", watched)
    return answered
