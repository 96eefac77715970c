"""What the parts share: the author's settings, and the choice of the tests that fit a plugin."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ClassVar, ParamSpec

import pandas as pd

from stepscope.spans.sets import Mask
from stepscope.testing.builder import TraceBuilder
from stepscope.testing.samples import Known, Source
from stepscope.testing.subject import Subject, explaining

_Arguments = ParamSpec("_Arguments")
_LISTED = 3
# Stands in for a test that does not fit a plugin. pytest collects only what can be called.
_LEFT_OUT = object()


class DoesNotApplyError(Exception):
    """A test has nothing to check in a sample. It passes, and prints this reason."""


def check(
    *hooks: str,
) -> Callable[[Callable[_Arguments, None]], Callable[_Arguments, None]]:
    """Mark a test as one for plugins that have any of these hooks, or for all."""

    def decorate(test: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
        @wraps(test)
        def run(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> None:
            try:
                with explaining():
                    test(*arguments, **keywords)
            except DoesNotApplyError as reason:
                print(f"This test does not apply: {reason}.")

        vars(run)["for_hooks"] = hooks
        return run

    return decorate


class Part:
    """Tests for a class to inherit. Those that do not fit its `plugin` are left out."""

    plugin: ClassVar[object]
    samples: ClassVar[Sequence[Known | Source | TraceBuilder]] = ()
    # Regular expressions for the names of events that are not what they seem to be.
    exempt_names: ClassVar[Sequence[str]] = ()
    # By command: the arguments of one that takes words, or None for one that must not be run.
    command_words: ClassVar[Mapping[str, Sequence[str] | None]] = {}
    _subject: ClassVar[Subject]

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "plugin"):
            return
        cls._subject = subject = Subject(cls.plugin, cls.samples)
        for name in dir(cls):
            # A parent with another plugin may have left out a test that fits this one.
            found = (vars(one).get(name, _LEFT_OUT) for one in cls.__mro__)
            test: Any = next((one for one in found if one is not _LEFT_OUT), None)
            if not (name.startswith("test_") and hasattr(test, "for_hooks")):
                continue
            if not _fits(test, subject):
                setattr(cls, name, _LEFT_OUT)
            elif getattr(cls, name) is _LEFT_OUT:
                setattr(cls, name, test)

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if "sample" in metafunc.fixturenames:
            samples = self._subject.samples
            names = [one.name or f"sample{number}" for number, one in enumerate(samples)]
            # An author's own test gets the trace itself.
            is_ours = hasattr(metafunc.function, "for_hooks")
            values = samples if is_ours else [one.source for one in samples]
            metafunc.parametrize("sample", values, ids=names)

    def _refuse(self, events: pd.DataFrame, rows: Mask, fault: str, remedy: str) -> None:
        """Fail if any of these rows has a name that is not exempt."""
        exempt = self.exempt_names
        patterns = [exempt] if isinstance(exempt, str) else exempt
        names = [
            repr(name[:80])
            for name in events["name"][rows].unique()
            if not any(re.search(pattern, name) for pattern in patterns)
        ]
        more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        assert not names, (
            f"{fault}: {', '.join(names[:_LISTED])}{more}. {remedy} If they are right as they are, "
            "list them in `exempt_names`."
        )


def _fits(test: Any, subject: Subject) -> bool:
    takes_samples = "sample" in test.__wrapped__.__annotations__
    if takes_samples and not subject.samples:  # pytest would skip it
        return False
    return subject.status.problem is None and (not test.for_hooks or subject.has(*test.for_hooks))
