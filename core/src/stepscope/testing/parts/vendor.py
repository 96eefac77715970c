"""What a vendor must do: claim its traces and no others, and keep their work as it normalises."""

from collections import Counter
from pathlib import Path

import pandas as pd

from stepscope.api.results import summary
from stepscope.api.writing import export
from stepscope.hooks.declarations import Claim
from stepscope.hooks.manager import GENERIC, Hooks
from stepscope.model.columns import has_role
from stepscope.model.raw import RawTrace
from stepscope.model.vocabulary import WORK_ROLES, Role
from stepscope.pipeline.classification import classify
from stepscope.pipeline.vendor import normalised, strongest
from stepscope.testing.parts.base import DoesNotApplyError, Part, check
from stepscope.testing.samples import Known, as_known, traces_of_no_vendor
from stepscope.testing.subject import explaining

_IDENTITY = ["name", "line", "start_ns", "end_ns"]
_NOT_UNDERSTOOD = ("unknown_category", "unknown_copy_direction")
_NARROW_IT = "Claim by something that only this vendor writes, such as the names of its calls."


class VendorPart(Part):
    @check("detect_vendor")
    def test_it_claims_no_trace_of_an_unknown_vendor_or_of_the_host_alone(self) -> None:
        subject = self._subject
        for what, source in traces_of_no_vendor().items():
            with explaining(what):
                for raw in subject.read(source):
                    claim = subject.vendor_claims(raw).get(subject.name)

                    assert claim is None, f"It claims {what}, because {claim.reason}. {_NARROW_IT}"

    @check("detect_vendor")
    def test_it_leaves_other_installed_plugins_their_samples(self) -> None:
        subject = self._subject
        for other, source in subject.samples_of_others():
            # A framework's sample ran on some vendor, which may be this one.
            if other in subject.installed.hooks.implementers("detect_vendor"):
                for raw in subject.read(source, subject.installed.hooks):
                    winner = strongest(subject.vendor_claims(raw))

                    assert winner != subject.name, f"It takes the sample of {other!r}. {_NARROW_IT}"

    @check("detect_vendor")
    def test_it_takes_any_trace_when_the_user_names_it_as_the_vendor(self) -> None:
        for what, source in traces_of_no_vendor().items():
            with explaining(f"{what}, with --vendor"):
                self._subject.load(source, vendor=self._subject.name)

    @check("detect_vendor")
    def test_it_claims_its_sample_with_a_reason(self, sample: Known) -> None:
        subject, source = self._subject, as_known(sample).source
        for raw in subject.read(source):
            claims = subject.vendor_claims(raw)
            claim = claims.get(subject.name)
            if claim is None and any(map(subject.is_framework_of, subject.loaded(source).values())):
                raise DoesNotApplyError("the plugin is this sample's framework, not its vendor")

            assert claim is not None, (
                "It does not claim its sample. `stepscope plugins --explain` shows every claim."
            )
            check_form(claim)
            assert strongest(claims) == subject.name, (
                f"Another claim is stronger: {claims}. Give 90 or more for the vendor's own calls."
            )

    @check("detect_vendor")
    def test_no_event_or_work_is_lost_or_doubled_without_a_diagnostic(self, sample: Known) -> None:
        subject, hooks = self._subject, self._subject.hooks
        for raw in subject.read(as_known(sample).source):
            events, known = len(raw.events), set(raw.diagnostics)
            name, changed = normalised(raw, hooks, subject.name)
            before = _work_before(raw, hooks, name)
            after = _work(classify(changed.events, hooks, [name, GENERIC]))
            counted = sum(one.count for one in changed.diagnostics if one not in known)
            lost = (_lengths(before) - _lengths(after)).total()
            doubled = after.duplicated().sum() - before.duplicated().sum()
            say_so = "Keep them, or count them in a Diagnostic."

            assert lost <= counted, (
                f"{lost} kernels, copies or fills are dropped or resized. {say_so}"
            )
            assert events - len(changed.events) <= counted, f"Events are dropped. {say_so}"
            assert doubled <= 0, f"{doubled} kernels, copies or fills count twice. Keep each once."

    @check("detect_vendor", "read_trace")
    def test_its_sample_is_understood(self, sample: Known) -> None:
        subject, sample = self._subject, as_known(sample)
        traces = subject.loaded(sample.source)
        for trace in traces.values():
            unknown = [
                f"{one.code}: {one.message}"
                for one in trace.diagnostics
                if one.code in _NOT_UNDERSTOOD and one.code not in sample.diagnostics
            ]

            assert trace.devices or trace.vendor != subject.name, (
                "No event of the sample is a kernel, a copy or a fill. Give its work those roles."
            )
            assert not unknown, (
                f"{' '.join(unknown)} Add a rule. If the file cannot tell, state the count: "
                "Known(sample, diagnostics={code: count})."
            )
        summary(traces, registry=subject.registry)

    @check("detect_vendor", "read_trace")
    def test_its_sample_gives_the_same_again_and_from_an_export(
        self, sample: Known, tmp_path: Path
    ) -> None:
        subject, source = self._subject, as_known(sample).source
        first, exported = subject.loaded(source), tmp_path / "export.parquet"
        export(first, exported, align_clocks=False)
        tables = {name: subject.table(name, first) for name in ("steps", "devices", "kernels")}

        for how, again in {"a second time": source, "from an export": exported}.items():
            traces = subject.load(again)
            for name, rows in tables.items():
                try:
                    pd.testing.assert_frame_equal(subject.table(name, traces), rows)
                except AssertionError as error:
                    raise AssertionError(
                        f"The table {name!r} differs {how}. Keep no state between calls. {error}"
                    ) from None


def check_form(claim: Claim) -> None:
    assert 1 <= claim.strength <= 100, (
        f"Its claim has the strength {claim.strength}. Give 1 to 100."
    )
    assert str(claim.reason or "").strip(), "Its claim has no reason. Say what it found."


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
