"""What every vendor's plugin must do, as tests for it to inherit."""

import copy
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import attrs
import pandas as pd

from stepscope.api.loading import load
from stepscope.api.registry import Registry, sample_of
from stepscope.api.results import summary, table
from stepscope.api.writing import export
from stepscope.hooks.manager import GENERIC, Hooks, name_of, unmarked_hooks
from stepscope.model.columns import has_role
from stepscope.model.raw import RawTrace
from stepscope.model.trace import Trace
from stepscope.model.vocabulary import WORK_ROLES, Role
from stepscope.pipeline.classification import classify, distinct_kinds
from stepscope.pipeline.vendor import claims_on, normalised, strongest
from stepscope.session.discovery import find_job
from stepscope.session.inputs import Input, sort_inputs
from stepscope.session.reader import FileReader
from stepscope.session.request import offered
from stepscope.support.errors import PluginError
from stepscope.testing.builder import TraceBuilder

_IDENTITY = ["name", "line", "start_ns", "end_ns"]
_NOT_UNDERSTOOD = ("unknown_category", "unknown_copy_direction")


class VendorContract:
    """Inherit this in a class whose name starts with `Test`, and set `plugin`.

    `samples` are traces of the vendor, with device work: paths, bytes or `TraceBuilder`s. The
    plugin's own `stepscope_sample` is tested too.
    """

    plugin: ClassVar[object]
    samples: ClassVar[Sequence[Input | TraceBuilder]] = ()

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if "sample" in metafunc.fixturenames:
            samples = self._all_samples()
            names = [getattr(one, "name", f"sample{n}") for n, one in enumerate(samples)]
            metafunc.parametrize("sample", samples, ids=names)

    def test_the_plugin_loads_and_has_a_sample(self) -> None:
        status = self._registry().plugins[-1]

        assert status.problem is None, f"the plugin is set aside: {status.problem}"
        assert not (bare := unmarked_hooks(self._plugin())), f"{bare} lack @stepscope.hookimpl"
        assert self._all_samples(), "give the class `samples`, or the plugin `stepscope_sample`"

    def test_the_plugin_can_be_sent_to_another_process(self) -> None:
        copied = pickle.loads(pickle.dumps(self._registry()))

        assert copied.plugins == self._registry().plugins, "it does not survive pickling"

    def test_it_claims_no_trace_of_an_unknown_vendor_or_of_the_host_alone(self) -> None:
        for what, source in _traces_of_no_vendor().items():
            for raw in self._read(source):
                claim = claims_on(raw, self._hooks()).get(self._name())

                assert claim is None, f"it claims {what}, because {claim.reason}"

    def test_it_leaves_other_installed_plugins_their_samples(self) -> None:
        registry = Registry([self._plugin()])
        for other, source in _samples_of_others(self._name(), registry):
            for raw in self._read(source, registry.hooks):
                winner = strongest(claims_on(raw, registry.hooks))

                assert winner != self._name(), f"it takes the sample of {other!r}"

    def test_it_changes_no_result_of_a_trace_that_is_not_its_own(self) -> None:
        for what, source in _traces_of_no_vendor().items():
            (alone,) = load(source, registry=Registry(discover=False)).values()
            (beside,) = self._load(source)

            assert table("steps", beside).equals(table("steps", alone)), f"it changes {what}"
            self._compute_tables(beside)

    def test_it_takes_any_trace_when_the_user_names_it_as_the_vendor(self) -> None:
        for source in _traces_of_no_vendor().values():
            for trace in self._load(source, vendor=self._name()):
                assert trace.vendor == self._name()

    def test_it_claims_its_sample_with_a_reason(self, sample: Input) -> None:
        installed = Registry([self._plugin()]).hooks
        for raw in self._read(sample):
            claims = claims_on(raw, installed)
            claim = claims.get(self._name())

            assert claim is not None, "it does not claim its sample"
            assert 1 <= claim.strength <= 100, f"the strength {claim.strength} is not 1 to 100"
            assert claim.reason.strip(), "its claim has no reason"
            assert strongest(claims) == self._name(), f"another claim is stronger: {claims}"

    def test_no_event_or_work_is_lost_or_doubled_without_a_diagnostic(self, sample: Input) -> None:
        for raw in self._read(sample):
            events, known = len(raw.events), set(raw.diagnostics)
            name, changed = normalised(raw, self._hooks(), self._name())
            before = _work_before(raw, self._hooks(), name)
            after = _work(classify(changed.events, self._hooks(), [name, GENERIC]))
            counted = sum(one.count for one in changed.diagnostics if one not in known)
            lost = (_lengths(before) - _lengths(after)).total()
            doubled = after.duplicated().sum() - before.duplicated().sum()

            assert lost <= counted, f"{lost} kernels, copies or fills are dropped or resized"
            assert events - len(changed.events) <= counted, "events are dropped and not counted"
            assert doubled <= 0, f"{doubled} kernels, copies or fills count twice"

    def test_no_hook_changes_its_input(self, sample: Input) -> None:
        hooks, name = self._hooks(), self._name()

        def check(hook: Callable[..., object], **arguments: Any) -> None:
            _check_unchanged(f"stepscope_{hook.__name__}", partial(hook, **arguments), arguments)

        for raw in self._read(sample):
            check(hooks.detect_vendor, raw=raw, kinds=distinct_kinds(raw.events))
            check(hooks.normalize_events, raw=raw, vendor=name)
            kinds = distinct_kinds(normalised(raw, hooks, name)[1].events)
            check(hooks.classify_events, kinds=kinds, order=[name])
        for trace in self._load(sample, steps_only=True):
            check(hooks.derive_timelines, trace=trace, only=[name])
            check(hooks.findings, trace=trace, only=[name])
            _check_unchanged("a table", partial(self._compute_tables, trace), {"trace": trace})

    def test_its_sample_is_understood_and_gives_every_table(self, sample: Input) -> None:
        for trace in self._load(sample):
            unknown = [one.message for one in trace.diagnostics if one.code in _NOT_UNDERSTOOD]

            assert trace.devices, "no event of the sample is a kernel, a copy or a fill"
            assert not unknown, " ".join(unknown)
            assert self._name() in summary(trace, registry=self._registry())
            self._compute_tables(trace)

    def test_its_sample_gives_the_same_again_and_from_an_export(
        self, sample: Input, tmp_path: Path
    ) -> None:
        first = self._load(sample)
        export(first, tmp_path / "export.parquet")

        for source in (sample, tmp_path / "export.parquet"):
            for trace, again in zip(first, self._load(source), strict=True):
                for name in ("steps", "devices", "kernels"):
                    pd.testing.assert_frame_equal(table(name, again), table(name, trace))

    def _plugin(self) -> object:
        return type(self).plugin

    def _name(self) -> str:
        return name_of(self._plugin())

    def _registry(self) -> Registry:
        return Registry([self._plugin()], discover=False)

    def _hooks(self) -> Hooks:
        return self._registry().hooks

    def _all_samples(self) -> list[Input]:
        sample = self._hooks().sample(self._name())
        own = [sample.path] if sample else []
        return [
            *own,
            *(bytes(one) if isinstance(one, TraceBuilder) else one for one in self.samples),
        ]

    def _read(self, source: Input, hooks: Hooks | None = None) -> list[RawTrace]:
        job = find_job(sort_inputs(source), FileReader(hooks or self._hooks()))
        return [part.take_raw() for part in job.ranks.values()]

    def _load(self, source: Input, **options: Any) -> list[Trace]:
        return list(load(source, registry=self._registry(), **options).values())

    def _compute_tables(self, trace: Trace) -> None:
        registry = self._registry()
        for name, request in offered(registry.hooks).items():
            if request.plugin == self._name():
                table(name, trace, registry=registry)


def _work(events: pd.DataFrame) -> pd.DataFrame:
    return events.loc[has_role(events, *WORK_ROLES), _IDENTITY]


def _work_before(raw: RawTrace, hooks: Hooks, vendor: str) -> pd.DataFrame:
    """Return the raw trace's work, with what only the vendor calls overhead on a stream."""
    generic, own = (classify(raw.events, hooks, order) for order in ([GENERIC], [vendor, GENERIC]))
    is_work = has_role(generic, *WORK_ROLES) | has_role(own, *WORK_ROLES)
    on_stream = own["line"].isin(own.loc[is_work, "line"]).to_numpy()
    hidden = on_stream & has_role(own, Role.OVERHEAD) & ~has_role(generic, Role.OVERHEAD)
    return own.loc[is_work | hidden, _IDENTITY]


def _lengths(work: pd.DataFrame) -> Counter[int]:
    """Count the work by duration, which must stay even if a plugin renames or shifts it."""
    return Counter((work["end_ns"] - work["start_ns"]).tolist())


def _check_unchanged(what: str, call: Callable[[], object], arguments: dict[str, Any]) -> None:
    before = copy.deepcopy(_parts(arguments))
    call()
    for name, now in _parts(arguments).items():
        same = (
            now.equals(before[name])
            if isinstance(now, pd.DataFrame)
            else repr(now) == repr(before[name])
        )
        assert same, f"{what} changed {name}. Return a changed copy, as attrs.evolve makes."


def _parts(arguments: dict[str, Any]) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for name, value in arguments.items():
        if isinstance(value, RawTrace | Trace):
            fields = attrs.asdict(value, recurse=False)
            parts |= {f"{name}.{key}": part for key, part in fields.items() if "args" not in key}
        else:
            parts[name] = value
    return parts


def _traces_of_no_vendor() -> dict[str, Input]:
    stranger = TraceBuilder(runtime="stranger_runtime", launch_name="strangerLaunch")
    stranger.step(1, 0, 1000)
    stranger.operator("aten::mm", 100, 400)
    stranger.kernel("product", 300, 600, stranger.launch(200, 250))
    stranger.copy("DtoH", 600, 700, stranger.launch(300, 350, "strangerCopy"))
    bare = TraceBuilder()
    bare.kernel("product", 0, 10)
    return {
        "a recording of a CPU": sample_of(Registry(discover=False), None).path,
        "a trace of an unknown vendor": bytes(stranger),
        "a trace of one kernel": bytes(bare),
    }


def _samples_of_others(name: str, installed: Registry) -> Iterator[tuple[str, Input]]:
    """Yield each other plugin's name and sample, skipping plugins that fail to give one."""
    for other in sorted(set(installed.hooks.implementers("sample")) - {name}):
        try:
            yield other, sample_of(installed, other).path
        except PluginError:
            continue
