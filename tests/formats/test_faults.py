import importlib
import pkgutil

import pytest

import faults
from faults.bench import Bench

MODULES = [
    importlib.import_module(f"faults.{one.name}") for one in pkgutil.iter_modules(faults.__path__)
]
CASES = [
    *(case for module in MODULES for row in getattr(module, "ROWS", ()) for case in row.items()),
    *(case for module in MODULES for case in getattr(module, "MORE", {}).items()),
]


# How many faults of each kind stepscope claims to handle.
CLAIMED = {
    "Broken JSON": 7,
    "Bytes and containers": 12,
    "Files, ranks and devices": 8,
    "Data not recorded": 8,
    "Bad times": 4,
    "Valid files, wrong answers": 8,
}
SLOW = {
    "a key with no opening quote",
    "that in the last event",
    "a lost bracket",
    "every table on one kernel",
    "a large file",
}


@pytest.mark.parametrize(
    "check",
    [
        pytest.param(check, id=name, marks=[pytest.mark.slow] * (name in SLOW))
        for name, check in CASES
    ],
)
def test_a_fault_gets_its_result(command, tmp_path, monkeypatch, check):
    check(Bench(command, tmp_path, monkeypatch))


def test_every_claimed_fault_has_a_case():
    tested = {one.SECTION: sum(map(bool, one.ROWS)) for one in MODULES if hasattr(one, "ROWS")}

    assert tested == CLAIMED
