"""What a framework must do: claim its traces, and add to what their vendor says of them."""

from collections.abc import Iterator

import pandas as pd

from stepscope.builtin import pytorch
from stepscope.hooks.declarations import Claim
from stepscope.hooks.manager import GENERIC
from stepscope.model.collective_columns import COLLECTIVE_COLUMNS
from stepscope.model.columns import CLASSIFICATION, has_role
from stepscope.model.raw import RawTrace
from stepscope.model.vocabulary import LAUNCH_ROLES, SYNC_ROLES, WORK_ROLES
from stepscope.pipeline.classification import classify, distinct_kinds
from stepscope.pipeline.vendor import normalised, strongest
from stepscope.spans.sets import Mask
from stepscope.testing.parts.base import DoesNotApplyError, Part, check
from stepscope.testing.parts.vendor import check_form
from stepscope.testing.samples import (
    Known,
    Source,
    as_known,
    trace_of_no_framework,
    traces_of_no_vendor,
)
from stepscope.testing.subject import explaining

# A vendor claims with this strength when it finds its own calls.
_SURE = 90
_NARROW_IT = "Claim by a name that only this framework writes."


class FrameworkPart(Part):
    @check("detect_framework")
    def test_it_claims_no_trace_without_its_framework(self) -> None:
        others: dict[str, Source] = {"a trace of no framework": trace_of_no_framework()}
        if self._subject.name != pytorch.STEPSCOPE_NAME:
            others |= {
                f"{what}, of PyTorch alone": one for what, one in traces_of_no_vendor().items()
            }
        for what, source in others.items():
            with explaining(what):
                for _, _, claims in self._recognised(source):
                    claim = claims.get(self._subject.name)

                    assert claim is None, f"It claims {what}, because {claim.reason}. {_NARROW_IT}"

    @check("detect_framework")
    def test_it_claims_its_sample_as_a_framework(self, sample: Known) -> None:
        name = self._subject.name
        for vendor, _, claims in self._recognised(as_known(sample).source):
            if vendor == name and name not in claims:
                raise DoesNotApplyError("the plugin is this sample's vendor, not its framework")

            assert name in claims, (
                "It does not claim its sample. `stepscope plugins --explain` shows every claim."
            )
            check_form(claims[name])

    @check("detect_framework")
    def test_it_leaves_the_vendor_in_place(self, sample: Known) -> None:
        subject = self._subject
        for raw in subject.read(as_known(sample).source):
            claims = subject.vendor_claims(raw)
            sure = [name for name, claim in claims.items() if claim.strength >= _SURE]
            displaced = [name for name in sure if name != subject.name]

            assert strongest(claims) != subject.name or not displaced, (
                f"It displaces the vendor {displaced[0]!r}, whose rules are then lost. Claim with "
                "stepscope_detect_framework alone."
            )

    @check("detect_framework")
    def test_it_keeps_the_vendors_work_and_calls(self, sample: Known) -> None:
        for vendor, raw, claims in self._recognised(as_known(sample).source):
            before, after = self._without_and_with(vendor, raw, claims)
            for roles in (WORK_ROLES, LAUNCH_ROLES, SYNC_ROLES):
                self._refuse(
                    before,
                    has_role(before, *roles) & ~has_role(after, *roles),
                    "It takes the roles from the vendor's work or calls",
                    "Give its rules a `category`, so that they match only the events meant.",
                )

    @check("detect_framework")
    def test_it_changes_no_event_that_is_not_its_own(self) -> None:
        subject = self._subject
        others = [trace_of_no_framework(), *traces_of_no_vendor().values()]
        others += [source for _, source in subject.samples_of_others()]
        for source in others:
            for vendor, raw, claims in self._recognised(source):
                # Events like these lie beside its own in any trace that it does claim.
                if subject.name not in claims:
                    before, after = self._without_and_with(vendor, raw, claims)

                    self._refuse(
                        before,
                        _differing(before, after),
                        "Its rules change events that are not its own",
                        "Anchor each pattern to a name that only this framework writes.",
                    )

    @check("detect_framework")
    def test_it_changes_something_in_its_samples(self) -> None:
        subject = self._subject
        if not subject.has("classify_events"):
            assert set(subject.status.hooks) - {"detect_framework", "sample"}, (
                "It changes nothing at all. Add stepscope_classify_events, or findings or a table."
            )
            return
        for sample in subject.samples:
            for vendor, raw, claims in self._recognised(sample.source):
                before, after = self._without_and_with(vendor, raw, claims)
                if vendor == subject.name or _differing(before, after).any():
                    return

        raise AssertionError(
            "Its rules change nothing in its samples. Compare their patterns and categories with "
            "`trace.events`, or add a sample with the events that they are for."
        )

    def _recognised(self, source: Source) -> Iterator[tuple[str, RawTrace, dict[str, Claim]]]:
        """Yield each rank's vendor, its normalised trace, and the frameworks' claims."""
        subject = self._subject
        for raw in subject.read(source):
            vendor, raw = normalised(raw, subject.hooks, strongest(subject.vendor_claims(raw)))
            asked = [
                name
                for name in subject.hooks.implementers("detect_framework")
                if name == subject.name or subject.hooks.is_built_in(name)
            ]
            yield (
                vendor,
                raw,
                subject.hooks.detect_framework(raw, distinct_kinds(raw.events), asked),
            )

    def _without_and_with(
        self, vendor: str, raw: RawTrace, claims: dict[str, Claim]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Classify the events without this framework, and with it in its place in the order."""
        hooks, name = self._subject.hooks, self._subject.name
        vendors, built_in = [vendor] * (vendor != GENERIC), [one for one in claims if one != name]
        first = [*vendors, name] if hooks.is_built_in(name) else [name, *vendors]
        before = classify(raw.events, hooks, [*vendors, *built_in, GENERIC])
        return before, classify(raw.events, hooks, [*first, *built_in, GENERIC])


def _differing(before: pd.DataFrame, after: pd.DataFrame) -> Mask:
    columns = [*CLASSIFICATION, *COLLECTIVE_COLUMNS]
    old, new = (one.reindex(columns=columns).astype(object) for one in (before, after))
    return (old.where(old.notna(), "") != new.where(new.notna(), "")).any(axis=1).to_numpy()
