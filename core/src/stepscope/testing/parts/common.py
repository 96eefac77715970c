"""What any plugin must do: load, never raise, and change neither its input nor others' traces."""

import copy
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from stepscope.api.loading import load
from stepscope.api.results import table
from stepscope.hooks.blame import blaming
from stepscope.hooks.declarations import OperatorCall
from stepscope.hooks.manager import unmarked_hooks
from stepscope.model.columns import has_role
from stepscope.model.raw import RawTrace
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WORK_ROLES, Role
from stepscope.pipeline.classification import distinct_kinds
from stepscope.pipeline.reading import event_fields
from stepscope.pipeline.vendor import normalised, strongest
from stepscope.support.errors import StepscopeError
from stepscope.testing.parts.base import DoesNotApplyError, Part, check
from stepscope.testing.samples import Known, as_known, traces_of_no_vendor
from stepscope.testing.subject import OWNING_HOOKS, explaining

# The hooks that are asked only after a claim, and the claims that do for each.
_AFTER_A_CLAIM = {
    "normalize_events": ("detect_vendor",),
    "trace_class": ("detect_vendor",),
    "classify_events": ("detect_vendor", "detect_framework"),
}


class CommonPart(Part):
    def test_the_plugin_loads_and_has_a_sample(self) -> None:
        assert hasattr(self, "_subject"), "Set `plugin` to a module, an object or a file's path."
        subject = self._subject
        status = subject.status

        assert status.problem is None, f"The plugin is set aside: {status.problem}."
        bare = unmarked_hooks(subject.plugin)
        assert not bare, f"{bare} are never called. Mark them with @stepscope.hookimpl."
        assert status.hooks, "It has no hooks. Their names start with stepscope_."
        with explaining():
            own = subject.hooks.sample(subject.name)
        assert own is None or Path(own.path).exists(), f"Its sample {own.path} is missing. Ship it."
        assert subject.samples or not subject.has(*OWNING_HOOKS), (
            "It has no sample. Give the class `samples`, or the plugin `stepscope_sample`."
        )

    @check(*_AFTER_A_CLAIM)
    def test_each_of_its_hooks_can_be_asked(self) -> None:
        for hook, claims in _AFTER_A_CLAIM.items():
            assert self._subject.has(*claims) or not self._subject.has(hook), (
                f"stepscope_{hook} is asked only after a claim, and the plugin makes none. Add "
                f"{' or '.join(f'stepscope_{one}' for one in claims)}."
            )

    @check()
    def test_the_plugin_can_be_sent_to_another_process(self) -> None:
        try:
            pickle.loads(pickle.dumps(self._subject.hooks))
        except StepscopeError as error:
            raise AssertionError(f"It does not survive pickling: {error}") from error

    @check()
    def test_no_hook_raises_on_any_trace(self) -> None:
        subject, hooks = self._subject, self._subject.hooks
        # Only some tables ask these, and some traces never do.
        event_fields(hooks), hooks.terms(), hooks.device_specs()
        hooks.analyses([subject.name]), hooks.commands([subject.name])
        hooks.describe_batch("a marker"), hooks.operator_costs(OperatorCall("an operator", ()))
        for what, source in subject.every_trace():
            with explaining(what):
                traces = subject.loaded(source)
                if subject.has("operator_costs"):
                    subject.table("roofline", traces)
                if subject.has("describe_batch"):
                    subject.table("serving", traces)
                for trace in traces.values():
                    if trace.vendor == subject.name:
                        _call_the_vendors_methods(trace)

    @check()
    def test_it_changes_no_result_of_a_trace_that_is_not_its_own(self) -> None:
        subject = self._subject
        for what, source in traces_of_no_vendor().items():
            with explaining(what):
                beside = subject.loaded(source)
            if not any(map(subject.is_framework_of, beside.values())):
                alone = load(source, registry=subject.without, steps_only=True)

                assert table("steps", beside).equals(table("steps", alone)), (
                    f"It changes the steps of {what}. Its fields, terms and wrappers apply to "
                    "every trace, so keep them to words that only its own traces have."
                )

    @check()
    def test_no_hook_changes_its_input(self) -> None:
        subject = self._subject
        hooks, name, only = subject.hooks, subject.name, [subject.name]

        def call(hook: Callable[..., object], **arguments: Any) -> None:
            if subject.has(hook.__name__):
                check_unchanged(f"stepscope_{hook.__name__}", partial(hook, **arguments), arguments)

        sources = [one.source for one in subject.samples] or traces_of_no_vendor().values()
        for source in sources:
            for raw in subject.read(source):
                call(hooks.detect_vendor, raw=raw, kinds=distinct_kinds(raw.events), only=only)
                call(hooks.normalize_events, raw=raw, vendor=name)
                _, raw = normalised(raw, hooks, strongest(subject.vendor_claims(raw)))
                call(hooks.detect_framework, raw=raw, kinds=distinct_kinds(raw.events), only=only)
                call(hooks.classify_events, kinds=distinct_kinds(raw.events), order=only)
            # With `steps_only`, neither of these hooks has met the trace yet.
            for trace in subject.load(source, steps_only=True).values():
                call(hooks.derive_timelines, trace=trace, only=only)
                call(hooks.findings, trace=trace, only=only)

    @check()
    def test_its_sample_has_the_known_figures(self, sample: Known) -> None:
        subject, sample = self._subject, as_known(sample)
        stated = {key: getattr(sample, key) for key in ("work", "linked", "busy_ns", "steps")}
        stated = {key: value for key, value in stated.items() if value is not None}
        stated |= sample.diagnostics
        if not stated:
            raise DoesNotApplyError("the sample is no `Known`, or states no figure")
        found: dict[str, int] = dict.fromkeys(("work", "linked", "steps", *sample.diagnostics), 0)
        traces = subject.loaded(sample.source)
        for trace in traces.values():
            work = trace.events[has_role(trace.events, *WORK_ROLES)]
            found["work"] += len(work)
            found["linked"] += int((work["launch"] >= 0).sum())
            found["steps"] += len(trace.steps)
            for one in trace.diagnostics:
                found[one.code] = found.get(one.code, 0) + one.count
        found["busy_ns"] = int(subject.table("devices", traces)["busy_ns"].sum())
        wrong = [
            f"{key} is {found[key]:,}, and known to be {value:,}"
            for key, value in stated.items()
            if found[key] != value
        ]

        assert not wrong, f"{'; '.join(wrong)}. Compare `trace.events` with the file."


def _call_the_vendors_methods(trace: Trace) -> None:
    events = trace.events
    with blaming(trace.vendor, "its subclass of Trace"):
        for device in trace.devices:
            trace.describe_device(device), trace.recorded_peaks(device)
            trace.may_start_early(device, None)
        for kernel in events["name"][has_role(events, Role.KERNEL)].unique():
            trace.uses_tensor_cores(kernel)
        for name in events["name"][has_role(events, Role.COPY)].unique():
            trace.host_memory(name)


def check_unchanged(what: str, call: Callable[[], object], arguments: dict[str, Any]) -> None:
    before = copy.deepcopy(_parts(arguments))
    call()
    for name, now in _parts(arguments).items():
        same = (
            now.equals(before[name])
            if isinstance(now, pd.DataFrame)
            else repr(now) == repr(before[name])
        )
        assert same, f"{what} changed {name}. Work on a copy, as assign and attrs.evolve make."


def _parts(arguments: dict[str, Any]) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for name, value in arguments.items():
        if isinstance(value, RawTrace | Trace):
            fields = attrs.asdict(value, recurse=False)
            parts |= {
                f"{name}.{key}": part
                for key, part in fields.items()
                if key not in ("args", "_args", "flow_points", "terms")
            }
        else:
            parts[name] = value
    return parts
