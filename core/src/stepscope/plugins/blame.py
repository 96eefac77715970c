"""Makes a plugin's fault an error that names the plugin."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Real

from stepscope.errors import PluginError, TraceError
from stepscope.model.raw import RawTrace
from stepscope.model.trace import Trace
from stepscope.plugins.declarations import (
    Analysis,
    Claim,
    EventField,
    Finding,
    Fix,
    Header,
    Sample,
    Timeline,
)
from stepscope.plugins.roofs import Cost, DeviceSpec

_ONE: dict[str, type] = {
    "detect_vendor": Claim,
    "normalize_events": RawTrace,
    "operator_costs": Cost,
    "sample": Sample,
}
_ONE_OR_LIST: dict[str, type] = {"read_trace": RawTrace, "read_header": Header}
_MANY: dict[str, type] = {
    "event_fields": EventField,
    "derive_timelines": Timeline,
    "analyses": Analysis,
    "findings": Finding,
    "device_specs": DeviceSpec,
}


@contextmanager
def blaming(plugin: str, place: str) -> Iterator[None]:
    """An error that already names a file or a plugin passes."""
    try:
        yield
    except (TraceError, PluginError):
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(f"the plugin {plugin!r} failed in {place}: {cause(error)}") from error


def cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def checked(hook: str, answer: object) -> object:
    """Return a hook's answer, with a generator run to its end. Raise if it has the wrong type."""
    if hook == "trace_class" and not (isinstance(answer, type) and issubclass(answer, Trace)):
        raise TypeError(f"it must give a subclass of Trace, not {answer!r:.60}")
    wanted, parts = (_ONE | _ONE_OR_LIST | _MANY).get(hook, object), [answer]
    allowed = (wanted, Fix) if hook == "findings" else wanted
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
    return answer
