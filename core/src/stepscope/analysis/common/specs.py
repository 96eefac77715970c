"""Finds the peaks of a device."""

import re

from stepscope.errors import StepscopeError
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import Precision
from stepscope.plugins.blame import blaming
from stepscope.plugins.hooks import Hooks
from stepscope.plugins.roofs import DeviceSpec

_BANDWIDTH = "gbps"
EXAMPLE = "bf16=989,tf32=494,fp32=67,gbps=3350"


def _spec_for(description: str | None, hooks: Hooks) -> DeviceSpec | None:
    return next((one for one in _known(hooks) if re.search(one.matches, description or "")), None)


def specs_of(trace: Trace, given: str, hooks: Hooks) -> dict[int | None, DeviceSpec | None]:
    if given:
        return dict.fromkeys(trace.devices or (None,), given_spec(given, hooks))
    with blaming(trace.vendor, "describe_device"):
        models = {device: trace.describe_device(device) for device in trace.devices}
    return {device: _spec_for(model, hooks) for device, model in models.items()}


def given_spec(text: str, hooks: Hooks) -> DeviceSpec:
    """Read the name of a known device, or peaks such as those of EXAMPLE."""
    if "=" not in text:
        return _named(text, _known(hooks))
    try:
        pairs = (part.partition("=") for part in text.lower().split(","))
        peaks = {key.strip(): float(value) for key, _, value in pairs}
        if _BANDWIDTH not in peaks or len(peaks) < 2:
            raise ValueError(f"it needs {_BANDWIDTH} and at least one precision")
        bandwidth = peaks.pop(_BANDWIDTH)
        tflops = {Precision(key): peak for key, peak in peaks.items()}
        return DeviceSpec("given", matches="", tflops=tflops, bandwidth_gbps=bandwidth, source=text)
    except ValueError as error:
        raise StepscopeError(
            f"the device spec {text!r} cannot be read: {error}. Give dense TFLOP/s for any of "
            f"{', '.join(Precision)}, and the memory's GB/s, as in {EXAMPLE}."
        ) from None


def _known(hooks: Hooks) -> list[DeviceSpec]:
    return [spec for _, specs in hooks.ask("device_specs") for spec in specs]


def _named(text: str, known: list[DeviceSpec]) -> DeviceSpec:
    wanted = _words(text)
    alike = [one for one in known if wanted and wanted <= _words(one.name)]
    exact = [one for one in alike if wanted == _words(one.name)]
    if exact or len(alike) == 1:
        return (exact or alike)[0]
    names = ", ".join(dict.fromkeys(one.name for one in alike or known)) or "none"
    raise StepscopeError(
        f"{'several devices are' if alike else 'no device is'} named {text!r}. Give peaks, as in "
        f"{EXAMPLE}, or one of these: {names}."
    )


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", name.lower()))
