import importlib
import pkgutil

import pytest

import faults
from faults.bench import Bench

MODULES = [
    importlib.import_module(f"faults.{one.name}") for one in pkgutil.iter_modules(faults.__path__)
]
SECTIONS = {module.SECTION: module.ROWS for module in MODULES if hasattr(module, "ROWS")}
CASES = {name: check for rows in SECTIONS.values() for row in rows for name, check in row.items()}


@pytest.mark.parametrize("name", CASES)
def test_a_fault_gets_its_result(command, tmp_path, name):
    CASES[name](Bench(command, tmp_path))
