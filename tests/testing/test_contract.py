"""A sound plugin keeps the contract, and plugins that are wrong do not."""

import inspect

import attrs
import pandas as pd
import pytest

from stepscope import Claim, Diagnostic, Role, Rule, apply_rules, hookimpl
from stepscope.testing import TraceBuilder, VendorContract


class Sound:
    STEPSCOPE_NAME = "acme"
    STEPSCOPE_API = 1

    @hookimpl
    def stepscope_detect_vendor(self, kinds):
        return Claim(90, "its calls") if "acme_runtime" in set(kinds["category"]) else None

    @hookimpl
    def stepscope_classify_events(self, kinds):
        return apply_rules([Rule("", Role.KERNEL, category="task")], kinds)


class ClaimsEverything(Sound):
    @hookimpl
    def stepscope_detect_vendor(self):
        return Claim(1, "why not")


class ClaimsByCudasCategory(Sound):
    @hookimpl
    def stepscope_detect_vendor(self, kinds):
        return (
            Claim(99, "calls")
            if {"acme_runtime", "cuda_runtime"} & set(kinds["category"])
            else None
        )


class DropsKernels(Sound):
    @hookimpl
    def stepscope_normalize_events(self, raw):
        return attrs.evolve(raw, events=raw.events[raw.events["name"] != "short"])


class DropsKernelsAndSaysSo(Sound):
    @hookimpl
    def stepscope_normalize_events(self, raw):
        short = raw.events["name"] == "short"
        said = Diagnostic("short", short.sum(), "They are the profiler's own.")
        return attrs.evolve(raw, events=raw.events[~short], diagnostics=(*raw.diagnostics, said))


class HidesKernels(Sound):
    @hookimpl
    def stepscope_classify_events(self, kinds):
        return apply_rules([Rule("short", Role.OVERHEAD), Rule("own", Role.KERNEL)], kinds)


class HidesItsOwnKindOfKernel(Sound):
    @hookimpl
    def stepscope_classify_events(self, kinds):
        return apply_rules(
            [Rule("own", Role.OVERHEAD), Rule("", Role.KERNEL, category="task")], kinds
        )


class ShrinksItsOwnKindOfKernel(Sound):
    @hookimpl
    def stepscope_normalize_events(self, raw):
        end_ns = raw.events["end_ns"].mask(raw.events["name"] == "own", raw.events["start_ns"])
        return attrs.evolve(raw, events=raw.events.assign(end_ns=end_ns))


class DoublesKernels(Sound):
    @hookimpl
    def stepscope_normalize_events(self, raw):
        return attrs.evolve(
            raw, events=pd.concat([raw.events, raw.events.query("name == 'short'")])
        )


class ChangesItsEvents(Sound):
    @hookimpl
    def stepscope_normalize_events(self, raw):
        raw.events.loc[:, "stream"] = 3
        return raw


class ChangesItsKinds(Sound):
    @hookimpl
    def stepscope_classify_events(self, kinds):
        kinds["name"] = kinds["name"].str.upper()


class ChangesItsMetadata(Sound):
    @hookimpl
    def stepscope_derive_timelines(self, trace):
        trace.metadata["seen"] = trace.metadata.get("seen", 0) + 1


class MarksItsMetadataOnce(Sound):
    @hookimpl
    def stepscope_derive_timelines(self, trace):
        trace.metadata["seen"] = True


def failed_tests(plugin, tmp_path):
    builder = TraceBuilder(runtime="acme_runtime")
    builder.kernel("long", 10, 90, builder.launch(0, 5))
    builder.kernel("short", 90, 91, builder.launch(5, 9))
    builder.kernel("own", 91, 99, category="task")
    contract = type("Contract", (VendorContract,), {"plugin": plugin, "samples": [builder]})()
    given = {"sample": bytes(builder), "tmp_path": tmp_path}
    for name, test in reversed(inspect.getmembers(contract, inspect.ismethod)):  # slow ones last
        if name.startswith("test_"):
            try:
                test(*(given[needed] for needed in inspect.signature(test).parameters))
            except AssertionError as error:
                yield str(error)


@pytest.mark.slow
@pytest.mark.parametrize("plugin", [Sound, DropsKernelsAndSaysSo])
def test_a_sound_plugin_passes(plugin, tmp_path):
    assert list(failed_tests(plugin(), tmp_path)) == []


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (ClaimsEverything, "it claims a recording of a CPU"),
        (ClaimsByCudasCategory, "it takes the sample of 'cuda'"),
        (DropsKernels, "1 kernels, copies or fills are dropped"),
        (HidesKernels, "1 kernels, copies or fills are dropped"),
        (HidesItsOwnKindOfKernel, "1 kernels, copies or fills are dropped"),
        (ShrinksItsOwnKindOfKernel, "1 kernels, copies or fills are dropped or resized"),
        (DoublesKernels, "count twice"),
        (ChangesItsEvents, "stepscope_normalize_events changed raw.events"),
        (ChangesItsKinds, "stepscope_classify_events changed kinds"),
        (ChangesItsMetadata, "stepscope_derive_timelines changed trace.metadata"),
        (MarksItsMetadataOnce, "stepscope_derive_timelines changed trace.metadata"),
    ],
)
def test_a_wrong_plugin_fails(plugin, message, tmp_path):
    assert any(message in failure for failure in failed_tests(plugin(), tmp_path))
