"""What the distributions require of the environment that they are installed into."""

import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from places import ROOT


def declared():
    """Yield what the core, its extras, the plugins and the example plugin require of others."""
    for pattern in ("core", "plugins/*", "examples/*"):
        for file in ROOT.glob(f"{pattern}/pyproject.toml"):
            project = tomllib.loads(file.read_text())["project"]
            for group in (
                project["dependencies"],
                *project.get("optional-dependencies", {}).values(),
            ):
                yield from (Requirement(one) for one in group if not one.startswith("stepscope-"))


def pins(name):
    lines = (ROOT / name).read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    return {(package.lower(), Version(version)) for package, version in pairs}


def test_each_dependency_has_a_lower_bound_and_no_other():
    assert [str(one) for one in declared() if [s.operator for s in one.specifier] != [">="]] == []


def test_the_lowest_versions_that_are_tested_are_the_declared_bounds():
    bounds = {(one.name, Version(bound.version)) for one in declared() for bound in one.specifier}

    assert bounds == pins("constraints-lowest.txt")
