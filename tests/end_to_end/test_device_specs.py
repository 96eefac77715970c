"""The peaks of all the plugins together. Each plugin tests which of its devices gets which."""

import re

import pytest

from device_specs import BY_NAME, SPECS
from places import ROOT


def addresses(text):
    return set(re.findall(r"https://[^\s)>]+", text))


def test_no_two_specs_have_the_same_name():
    assert sorted(spec.name for spec in SPECS) == sorted(BY_NAME)


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_a_spec_gives_its_source_and_what_it_was_assumed_from(spec):
    assert addresses(spec.source)
    assert spec.name.endswith("(assumed)") == spec.source.startswith("Assumed from")


def test_the_docs_give_the_same_peaks_and_sources():
    page = (ROOT / "docs" / "reference" / "devices.md").read_text(encoding="utf-8")
    table = re.search(r"(?m)^\| Device \| FP64.*\n(\|.*\n)+", page)[0]
    header, _, *rows = [line[2:-2].split(" | ") for line in table.splitlines()]

    documented = {
        name: {key: float(cell) for key, cell in zip(header[1:], cells, strict=True) if cell != "-"}
        for name, *cells in rows
    }

    assert documented == {
        spec.name: {key.name: peak for key, peak in spec.tflops.items()}
        | {"GB/s": spec.bandwidth_gbps}
        for spec in SPECS
    }
    assert addresses(page) == addresses(" ".join(spec.source for spec in SPECS))
