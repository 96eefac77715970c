"""Guards each call of a plugin, so that every answer and every error has the plugin's name.

pluggy itself returns a hook's answers as a bare list, and lets errors through unchanged.
"""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import pluggy

from stepscope.hooks.analysis import Analysis, Command
from stepscope.hooks.declarations import (
    Claim,
    Cost,
    DeviceSpec,
    EventField,
    FileFacts,
    Finding,
    Fix,
    Header,
    ReportSection,
    Sample,
    Source,
    Timeline,
)
from stepscope.model.raw import RawTrace
from stepscope.model.serving_steps import Batch
from stepscope.model.terms import Term, check_words, with_meanings
from stepscope.model.trace import Trace
from stepscope.support.errors import PluginError, TraceError

_ONE: dict[str, type] = {
    "stepscope_describe_file": FileFacts,
    "stepscope_detect_vendor": Claim,
    "stepscope_detect_framework": Claim,
    "stepscope_normalize_events": RawTrace,
    "stepscope_operator_costs": Cost,
    "stepscope_describe_batch": Batch,
    "stepscope_sample": Sample,
}
_ONE_OR_LIST: dict[str, type] = {"stepscope_read_trace": RawTrace, "stepscope_read_header": Header}
_MANY: dict[str, type] = {
    "stepscope_event_fields": EventField,
    "stepscope_derive_timelines": Timeline,
    "stepscope_analyses": Analysis,
    "stepscope_commands": Command,
    "stepscope_report_sections": ReportSection,
    "stepscope_findings": Finding,
    "stepscope_device_specs": DeviceSpec,
}

_TYPES = _ONE | _ONE_OR_LIST | _MANY
_COUNT = int | None | Real  # the test for `Real` is slow

_Answers = list[tuple[str, Any]]


class SourceUsedUpError(PluginError):
    """A reader declined a file of which it had already taken a part."""


class _Call(NamedTuple):
    """One call of a hook: the plugins that are asked, or None for all, and what they answered."""

    asked: Collection[str] | None
    set_aside: Collection[str]
    answers: _Answers


_CALL: ContextVar[_Call] = ContextVar("call")


def answers_of(
    hook: pluggy.HookCaller,
    asked: Collection[str] | None,
    set_aside: Collection[str],
    arguments: Mapping[str, object],
) -> _Answers:
    """Call a hook on the `asked` plugins and on all wrappers. Return each plugin and its answer."""
    wrappers = [one.plugin_name for one in hook.get_hookimpls() if is_wrapper(one)]
    wrappers = [name for name in wrappers if name not in set_aside]
    token = _CALL.set(call := _Call(asked, set_aside, []))
    try:
        if not wrappers:
            hook(**arguments)
            return call.answers
        with blaming(wrappers, hook.name):
            result = hook(**arguments)
            values = [result] if hook.spec and hook.spec.opts["firstresult"] else list(result)
            named = _with_authors(values, call.answers, wrappers[-1])
            return [(name, _checked(hook.name, one)) for name, one in named if one is not None]
    finally:
        _CALL.reset(token)


def guarded(hook: str, implementation: pluggy.HookImpl, *, is_built_in: bool) -> Callable[..., Any]:
    """Return a stand-in for a plugin's hook function, which checks and records its answer."""
    plugin, function = implementation.plugin_name, implementation.function

    def wrap(*arguments: object, **keywords: object) -> Generator[None, Any, Any]:
        if plugin in _CALL.get().set_aside:
            return (yield)
        with blaming(plugin, hook):
            return (yield from function(*arguments, **keywords))  # type: ignore[misc]

    def answer(*arguments: object, **keywords: object) -> object:
        call = _CALL.get()
        if plugin in call.set_aside or (call.asked is not None and plugin not in call.asked):
            return None
        try:  # `with blaming` would cost more than most answers do
            if (value := function(*arguments, **keywords)) is not None:
                call.answers.append((plugin, value := _checked(hook, value, is_built_in)))
                return value
        except BaseException:
            with blaming(plugin, hook):
                raise
        for source in (*arguments, *keywords.values()):
            if isinstance(source, Source) and not source.is_untouched:
                raise SourceUsedUpError(
                    f"the plugin {plugin!r} took from the chunks of {source.path} and then "
                    "declined it, so no other reader can read it. A reader must decide from "
                    "`head`.",
                    plugins=[plugin],
                )
        return None

    return wrap if is_wrapper(implementation) else answer


def cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def is_wrapper(implementation: pluggy.HookImpl) -> bool:
    return implementation.wrapper or implementation.hookwrapper


@contextmanager
def blaming(plugin: str | list[str], place: str) -> Iterator[None]:
    """Turn an error into one that names the plugin, unless it already names a file or a plugin."""
    try:
        yield
    except (TraceError, PluginError):
        raise
    except (Exception, SystemExit) as error:
        plugins = [plugin] if isinstance(plugin, str) else plugin
        raise PluginError(
            f"the plugin {' or '.join(map(repr, plugins))} failed in {place}: {cause(error)}",
            plugins=plugins,
        ) from error


def at_fault(plugin: str, fault: str) -> PluginError:
    """Return the error for an answer of the wrong form. `fault` goes on from the plugin's name."""
    return PluginError(f"the plugin {plugin!r} {fault}", plugins=[plugin])


def _with_authors(values: list[object], answers: _Answers, wrapper: str) -> _Answers:
    """Name the plugin behind each value that the wrappers returned.

    A value that no plugin gave is credited to a plugin whose answer is gone, else to the wrapper.
    """
    left = set(map(id, values))
    replaced = (plugin for plugin, value in answers if id(value) not in left)
    unchanged, named = list(answers), []
    for value in values:  # two plugins may give the same object
        at = next((at for at, (_, given) in enumerate(unchanged) if given is value), None)
        named.append((next(replaced, wrapper), value) if at is None else unchanged.pop(at))
    return named


def _checked(hook: str, answer: object, is_built_in: bool = False) -> object:
    """Return a hook's answer, with a generator run to its end. Raise if it has the wrong type."""
    is_class = isinstance(answer, type) and issubclass(answer, Trace)
    if hook == "stepscope_trace_class" and not is_class:
        raise TypeError(f"it must give a subclass of Trace, not {answer!r:.60}")
    if hook == "stepscope_terms":
        return _checked_terms(answer, is_built_in)
    wanted, parts = _TYPES.get(hook, object), [answer]
    allowed = (wanted, Fix) if wanted is Finding else wanted
    if hook in _MANY:
        if not isinstance(answer, Iterable):
            raise TypeError(f"it must give a list of {wanted.__name__}, not {answer!r:.60}")
        answer = parts = list(answer)
    elif hook in _ONE_OR_LIST and isinstance(answer, list | Iterator):
        answer = parts = list(answer)
        if not parts:
            raise TypeError(f"it must give at least one {wanted.__name__}, or None")
    for part in parts:
        if not isinstance(part, allowed):
            raise TypeError(f"it must give {wanted.__name__} objects, not {part!r:.60}")
    if isinstance(answer, Claim) and not isinstance(answer.strength, Real):
        raise TypeError(f"a Claim's strength comes first and is a number, not {answer.strength!r}")
    if isinstance(answer, Cost | Batch):
        counts = (
            (answer.flops, answer.bytes, answer.recomputed_flops)
            if isinstance(answer, Cost)
            else (answer.batch_size, answer.tokens, *chain.from_iterable(answer.lengths))
        )
        if not all(isinstance(count, _COUNT) for count in counts):
            raise TypeError(f"the counts of {answer!r:.80} must be numbers or None")
    return answer


def _checked_terms(answer: object, is_built_in: bool) -> dict[Term, dict[str, Any]]:
    if not isinstance(answer, Mapping):
        raise TypeError(f"it must give a dict with Term keys, not {answer!r:.60}")
    terms = {}
    for key, words in answer.items():
        term = Term(key)
        terms[term] = with_meanings(words)
        if not is_built_in:  # a test checks those, as compiling them all would slow each start
            check_words(term, terms[term])
    return terms
