import importlib
import pkgutil

import pytest

import faults
from faults.bench import Bench

MODULES = [
    importlib.import_module(f"faults.{one.name}") for one in pkgutil.iter_modules(faults.__path__)
]
SECTIONS = {module.SECTION: module.ROWS for module in MODULES if hasattr(module, "ROWS")}
CASES = [
    *(case for rows in SECTIONS.values() for row in rows for case in row.items()),
    *(case for module in MODULES for case in getattr(module, "MORE", {}).items()),
]


@pytest.mark.parametrize("check", [pytest.param(check, id=name) for name, check in CASES])
def test_a_fault_gets_its_result(command, tmp_path, monkeypatch, check):
    check(Bench(command, tmp_path, monkeypatch))


def test_every_listed_fault_has_a_row(shared):
    sections = (shared.parent / "faults.md").read_text().split("\n## ")[1:]
    tables = {one.split("\n")[0].split(" (")[0]: one.count("\n| ") - 1 for one in sections}

    covered = {name: len(list(filter(None, rows))) for name, rows in SECTIONS.items()}

    assert covered == {name: rows for name, rows in tables.items() if rows > 0}
