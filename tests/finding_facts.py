"""Reads the facts of a finding in a test, and checks that the reference has each of their keys."""

import json
import re

import pytest

from places import ROOT

_PAGE = ROOT / "docs" / "reference" / "findings.md"
_COMMON, _BY_CODE = (
    _PAGE.read_text(encoding="utf-8").split("\n## Facts\n")[1].split("\n## ")[0].split("| Code |")
)


def documented(code=None):
    """Return the common keys and those of one code, or of all codes."""
    own = [row for row in _BY_CODE.splitlines() if not code or row.startswith(f"| `{code}` |")]
    common = [row.split("|")[1] for row in _COMMON.splitlines() if row.startswith("|")]
    return set(re.findall(r"`(\w+)`", " ".join([*common, *own])))


def _keys(value):
    if isinstance(value, dict):
        return set(value).union(*map(_keys, value.values()))
    return set().union(*map(_keys, value)) if isinstance(value, list) else set()


def facts_of(row):
    facts = json.loads(row.facts)
    assert _keys(facts) <= documented(row.code), _keys(facts) - documented(row.code)
    assert all(isinstance(facts[key], int) for key in facts if key.endswith("_ns")), facts
    assert {"time_ns", "share"} <= facts.keys(), facts
    return facts


def assert_facts(row, **expected):
    """Check some facts. A float may be 1% off, and None stands for a fact that is left out."""
    facts = facts_of(row)
    assert None not in facts.values(), facts
    assert {key: facts.get(key) for key in expected} == {
        key: pytest.approx(value, rel=0.01) if isinstance(value, float) else value
        for key, value in expected.items()
    }, facts
